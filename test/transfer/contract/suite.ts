import { after, before, describe, test } from 'node:test';
import { MiB } from '../../support/bytes.js';
import { Rig, type RigOptions } from '../../support/rig.js';
import type { Contract, Scale } from './contract.js';
import { batches } from './parts/batches.js';
import { blockedOwner } from './parts/blocked-owner.js';
import { closing } from './parts/closing.js';
import { grants } from './parts/grants.js';
import { requests } from './parts/requests.js';
import { localMemory } from './parts/local-memory.js';
import { movingNames } from './parts/moving-names.js';
import { notifications } from './parts/notifications.js';
import { pages } from './parts/pages.js';
import { ranges } from './parts/ranges.js';
import { regions } from './parts/regions.js';
import { stats } from './parts/stats.js';
import { wrongCalls } from './parts/wrong-calls.js';

const parts = [
  regions,
  ranges,
  pages,
  batches,
  localMemory,
  notifications,
  requests,
  grants,
  blockedOwner,
  movingNames,
  stats,
  wrongCalls,
  closing,
];

const hostScale: Scale = { largeBytes: 40 * MiB, manyCount: 20_000, propertyRuns: 100 };
const TEST_LIMIT_MS = 90_000;

/** Declares, inside a `describe`, what an engine must do on every transport. */
export function engineContract(options: RigOptions, scale = hostScale): void {
  describe('the contract', () => {
    let shared: Rig | undefined;
    before(async () => {
      shared = await Rig.start(options);
    });
    after(() => shared?.close());

    const contract: Contract = {
      scale,
      test: (name, body) => {
        test(name, { timeout: TEST_LIMIT_MS }, async () => {
          await using rig = await shared!.borrow();
          await body(rig);
        });
      },
    };
    for (const part of parts) part(contract);
  });
}
