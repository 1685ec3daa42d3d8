import assert from 'node:assert/strict';
import { test } from 'node:test';
import { isAllowedSkip } from '../support/requirements.js';

test("a strict run may skip only what lacks another project's program or data", () => {
  for (const reason of ['needs MOONCAKE_BENCH', 'needs BRPC_BIN lubm']) assert.ok(isAllowedSkip(reason), reason);
  const refused = ['needs nftables', 'needs MOONCAKE_BENCH root', 'needs constructor', 'FARLANE_SKIP_GUEST is set', ''];
  for (const reason of refused) assert.ok(!isAllowedSkip(reason), reason);
});
