import assert from 'node:assert/strict';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { expectAgreementOnUpdates } from './oracle.js';

const REQUEST_COUNT = 60;

async function expectAgreement(seed: number, path?: string): Promise<void> {
  const { changed, failed, answered } = await expectAgreementOnUpdates(seed, REQUEST_COUNT, { path });
  assert.ok(
    changed > REQUEST_COUNT / 2 && failed > 0 && answered > REQUEST_COUNT / 4,
    `${changed} ${failed} ${answered}`,
  );
}

test('random updates and queries agree with oxigraph, across merges', () => expectAgreement(1));

test('random updates and queries agree with oxigraph, across merges and reopenings', async (context) => {
  const path = await mkdtemp(join(tmpdir(), 'farlane-update-'));
  context.after(() => rm(path, { recursive: true }));
  await expectAgreement(2, path);
});
