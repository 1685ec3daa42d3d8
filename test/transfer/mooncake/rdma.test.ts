import assert from 'node:assert/strict';
import { afterEach, describe, test } from 'node:test';
import { assertBytes, pattern } from '../../support/bytes.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../support/simulation.js';
import { waitUntil } from '../../support/waiting.js';
import { declareScenarios, REGION_BYTES, startPair, writeAndReadBack } from './rdma-scenarios.js';

describe("Mooncake's protocol on the simulated card", needsSimulation, () => {
  const fabric = installFabric();
  const devices = { target: ['sim0'], initiator: ['sim1'] };
  afterEach(() => {
    assertNoMisuse(fabric);
    fabric.reset();
  });

  declareScenarios('sim');

  test('opening a path writes nothing, and closing leaves nothing', async (context) => {
    const { target, initiator, open } = await startPair(context, devices, { target: { MC_MTU: '512' } });
    await open();
    assert.equal(fabric.counters().devices.sim1!.bytesWritten, 0);
    await initiator.close();
    await target.close();
    const { queuePairs, memoryRegions, contexts } = fabric.counters();
    assert.deepEqual([queuePairs, memoryRegions, contexts], [0, 0, 0]);
  });

  test('a resolved write is in memory, although the peer has no scratch to read', async (context) => {
    const { region, open } = await startPair(context, devices);
    const remote = await open();
    fabric.deferPlacement(60_000);
    const bytes = pattern(REGION_BYTES, 1);
    await remote.write(bytes);
    assertBytes(region.view(), bytes);
  });

  test('a write that was given up does not land after its path has been replaced', async (context) => {
    const { region, initiator, open } = await startPair(context, devices);
    const remote = await open();
    fabric.failRequest({ only: 'write', lands: 'late', lateByMs: Infinity });
    await writeAndReadBack(initiator, remote, 2);
    const later = await writeAndReadBack(initiator, remote, 3);
    fabric.landHeldWrites();
    await waitUntil('the held write is dealt with', () => fabric.counters().heldWrites === 0);
    assertBytes(region.view(), later);
    assert.equal(fabric.counters().faultsInjected, 1);
  });

  test('broken queue pairs and a dead link heal', async (context) => {
    const both = { target: ['sim0', 'sim2'], initiator: ['sim1', 'sim3'] };
    const { region, initiator, open } = await startPair(context, both);
    const remote = await open();
    assert.ok(fabric.queuePairFatal() > 0);
    assertBytes(await writeAndReadBack(initiator, remote, 4), region.view());
    fabric.linkDown('sim0');
    assertBytes(await writeAndReadBack(initiator, remote, 5), region.view());
    fabric.linkUp('sim0');
    fabric.linkDown('sim2');
    assertBytes(await writeAndReadBack(initiator, remote, 6), region.view());
  });
});
