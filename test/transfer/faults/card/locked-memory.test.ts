import assert from 'node:assert/strict';
import type { TestContext } from 'node:test';
import { Engine } from 'farlane';
import { assertBytes, KiB, MiB } from '../../../support/bytes.js';
import { assertReaches } from '../../../support/exchange.js';
import { watchFallbacks } from '../../../support/fallbacks.js';
import { HostProcess } from '../../../support/host-process.js';
import { describeCard, oneLink } from './card.js';
import {
  limitInMessage,
  LOCKED_LIMIT_BYTES,
  lowerLockedLimit,
  unlockableRegionIsAnError,
  unlockableRegionUsesTcp,
} from './locked-memory.js';
import { overLinks, Pair } from './pair.js';

const withTcp = overLinks('sim', 1, 'tcp');

describeCard('the limit on locked memory', {}, ({ fabric, test }) => {
  /** The card enforces its own limit, and messages quote the process's, which a child inherits. */
  function limit(context: TestContext): void {
    fabric.limitLockedMemory(LOCKED_LIMIT_BYTES);
    lowerLockedLimit(context, process.pid);
  }

  test("an owner's region past it is an error that states it, and smaller ones work", async (context) => {
    limit(context);
    await using host = new HostProcess();
    await unlockableRegionIsAnError({ host, transport: 'rdma', ...oneLink });
  });

  test("an owner's region past it goes over tcp, with a warning that states it", async (context) => {
    limit(context);
    await using host = new HostProcess();
    await unlockableRegionUsesTcp({ host, transport: 'rdma', ...withTcp }, context);
  });

  test('a local region past it is an error that states it, until the limit is raised', async (context) => {
    limit(context);
    await using pair = await Pair.start(oneLink);
    const flow = await pair.flow(4 * KiB);
    const large = await pair.engine.allocate(MiB);
    const read = () => flow.remote.read(large, { length: 4 * KiB });
    await assert.rejects(read(), { code: 'LIMIT_EXCEEDED', message: limitInMessage });
    const bytes = await flow.write();

    fabric.limitLockedMemory(Infinity);
    await read();
    assertBytes(large.view(0, 4 * KiB), bytes);
  });

  test('a local region past it goes over tcp, and others stay on rdma', async (context) => {
    limit(context);
    const warnings = watchFallbacks(context);
    await using pair = await Pair.start(withTcp);
    const flow = await pair.flow(4 * KiB);
    const bytes = await flow.write();
    const large = await pair.engine.allocate(MiB);
    await flow.remote.read(large, { length: 4 * KiB });
    assertBytes(large.view(0, 4 * KiB), bytes);
    await flow.write();
    assert.equal(pair.path('tcp').bytes, 4 * KiB);
    assert.match((await warnings())[0]!.message, limitInMessage);
  });

  test('closing a region makes room for the next', async (context) => {
    limit(context);
    await using pair = await Pair.start(oneLink);
    for (let round = 0; round < 5; round++) {
      const flow = await pair.flow(LOCKED_LIMIT_BYTES / 4);
      await flow.write();
      await Promise.all([flow.local.close(), flow.region.close()]);
    }
  });

  test('with nothing to lock, connect is an error where only rdma is allowed, and else uses tcp', async () => {
    fabric.limitLockedMemory(0);
    await using owner = await Engine.start(withTcp.owner);
    await using strict = await Engine.start(oneLink.initiator);
    await assert.rejects(strict.connect(owner.address), { code: 'LIMIT_EXCEEDED', message: /limit on locked memory/ });
    await using lenient = await Engine.start(withTcp.initiator);
    assert.equal(await assertReaches(await lenient.connect(owner.address), owner), 'tcp');
  });
});
