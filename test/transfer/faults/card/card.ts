import assert from 'node:assert/strict';
import { describe, test, type TestContext } from 'node:test';
import { isDeepStrictEqual } from 'node:util';
import type { FabricOptions, ObjectCounts, SimulatedFabric } from '../../../support/simulated-fabric.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../../support/simulation.js';
import { waitUntil } from '../../../support/waiting.js';
import { overLinks } from './pair.js';

export const oneLink = overLinks('sim', 1);
export const twoLinks = overLinks('sim', 2);

interface Card {
  fabric: SimulatedFabric;
  /** Starts on a healthy fabric, and fails if the verbs were misused or an object is left over. */
  test: (name: string, body: (context: TestContext) => Promise<void>) => void;
}

const TEST_LIMIT_MS = 60_000;

function objectsOf(fabric: SimulatedFabric): ObjectCounts {
  const { contexts, protectionDomains, memoryRegions, lockedBytes, ...rest } = fabric.counters();
  const { completionChannels, completionQueues, queuePairs, heldWrites } = rest;
  const memory = { contexts, protectionDomains, memoryRegions, lockedBytes };
  return { ...memory, completionChannels, completionQueues, queuePairs, heldWrites };
}

/** It compares with the objects that were there before, so that one leak fails one test. */
export async function runCleanly(fabric: SimulatedFabric, body: () => Promise<void>): Promise<void> {
  fabric.reset();
  const before = objectsOf(fabric);
  try {
    await body();
  } finally {
    fabric.landHeldWrites();
  }
  await waitUntil('the cards are free', () => isDeepStrictEqual(objectsOf(fabric), before)).catch(() =>
    assert.deepEqual(objectsOf(fabric), before),
  );
  assertNoMisuse(fabric);
}

/** A process picks its cards once, so a file has only one of these. */
export function describeCard(title: string, options: FabricOptions, declare: (card: Card) => void): void {
  describe(title, needsSimulation, () => {
    const fabric = installFabric(options);
    declare({
      fabric,
      test: (name, body) => {
        test(name, { timeout: TEST_LIMIT_MS }, (context) => runCleanly(fabric, () => body(context)));
      },
    });
  });
}

export function failedRequests(fabric: SimulatedFabric): number {
  return Object.values(fabric.counters().devices).reduce((sum, device) => sum + device.failedRequests, 0);
}
