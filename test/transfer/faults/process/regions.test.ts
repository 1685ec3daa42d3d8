import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import type { Region } from 'farlane';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { HostProcess } from '../../../support/host-process.js';
import { waitUntil } from '../../../support/waiting.js';
import { onEveryTransport } from './support/cases.js';
import { assertFilled, checkedLoad, FLOOD_VALUES, LOAD_BYTES } from './support/load.js';
import { startSender, stop } from './support/processes.js';

const cache = { name: 'cache', access: 'read-write' } as const;

/** Both sides read and write each other on the same connection. Gives a function that checks that none of it failed. */
async function startBystanders({ engine, actor, caller, peer }: Awaited<ReturnType<typeof startSender>>) {
  const options = { name: 'bystander', access: 'read-write' } as const;
  await engine.allocate(256 * KiB, options);
  await (await actor.engine()).allocate(256 * KiB, options);
  const loads = [await caller.checkedLoad('bystander'), await checkedLoad(engine, await peer.region('bystander'))];
  return async () => {
    for (const load of loads) await load.advance();
    for (const load of loads) await load.finish();
  };
}

onEveryTransport('an owner changes its regions under load', (setup) => {
  const sharedHost = new HostProcess();
  after(() => sharedHost.close());

  test('a closed region takes no more bytes, and its memory can be registered again', async () => {
    await using scene = await startSender(setup, sharedHost);
    const { engine, caller } = scene;
    const finishBystanders = await startBystanders(scene);
    const memory = Buffer.from(new SharedArrayBuffer(LOAD_BYTES));
    for (let round = 0; round < 6; round++) {
      const region = await (round % 3 === 2 ? engine.allocate(LOAD_BYTES, cache) : engine.register(memory, cache));
      const view = region.view();
      const writes = await caller.flood('cache');
      await writes.advance();
      await region.close(round % 2 === 0 ? {} : { timeoutMs: 0 });
      view.fill(0);
      assert.deepEqual(await writes.failures(), ['REGION_GONE']);
      assertFilled(view, 0, 'the closed region');
    }
    await finishBystanders();
  });

  test('a handle follows the name to memory that was registered again', async () => {
    await using scene = await startSender(setup, sharedHost);
    const { engine, caller } = scene;
    const finishBystanders = await startBystanders(scene);
    const memory = Buffer.from(new SharedArrayBuffer(LOAD_BYTES)).fill(1);
    let region = await engine.register(memory, cache);
    const reads = await caller.readUniform('cache');
    for (let round = 0; round < 4; round++) {
      await reads.advance();
      const next = await engine.register(memory, { ...cache, replace: true });
      await region.close();
      region = next;
    }
    await reads.advance();
    await reads.finish();
    await finishBystanders();
  });

  test('a read never mixes two regions, while the name moves and the earlier one is refilled', async () => {
    await using scene = await startSender(setup, sharedHost);
    const { engine, caller, host } = scene;
    const finishBystanders = await startBystanders(scene);
    const regions = [await engine.allocate(LOAD_BYTES), await engine.allocate(LOAD_BYTES)];
    regions[0]!.view().fill(100);
    await regions[0]!.expose(cache);
    const reads = await caller.readUniform('cache');
    for (let round = 1; round <= 8; round++) {
      const [next, earlier] = [regions[round % 2]!, regions[(round + 1) % 2]!];
      await reads.advance(1);
      next.view().fill(round);
      // A stopped reader cannot give its word, so the move has to outwait the grace.
      const stopsReader = round === 6;
      if (stopsReader) await stop(host);
      await next.expose({ ...cache, replace: true });
      earlier.view().fill(0);
      if (stopsReader) host.signal('SIGCONT');
    }
    await reads.advance();
    await reads.finish();
    await finishBystanders();
  });

  test('a write lands whole in the region that had the name, or not in the next one at all', async () => {
    await using scene = await startSender(setup, sharedHost);
    const { engine, caller, host } = scene;
    const finishBystanders = await startBystanders(scene);
    const isWhole = (region: Region) => region.view().equals(Buffer.alloc(LOAD_BYTES, region.view()[0]));
    let current = await engine.allocate(LOAD_BYTES, cache);
    for (const stopsWriter of [false, false, false, false, true]) {
      const write = await caller.beginWrite('cache');
      if (stopsWriter) await stop(host);
      const next = await engine.allocate(LOAD_BYTES, { ...cache, replace: true });
      if (stopsWriter) host.signal('SIGCONT');
      const outcome = await write.outcome();
      const holders = [current, next].filter((region) => region.view().includes(FLOOD_VALUES[0]));
      if (outcome === 'written') assert.ok(holders.length === 1 && isWhole(holders[0]!));
      else assert.deepEqual([outcome, holders.includes(next)], ['REGION_GONE', false]);
      await current.close();
      current = next;
      current.view().fill(0);
    }
    await finishBystanders();
  });

  test('a writer that is stopped past the grace cannot reach a closed region when it wakes', async () => {
    await using scene = await startSender(setup, sharedHost);
    const { engine, caller, host } = scene;
    const finishBystanders = await startBystanders(scene);
    const memory = Buffer.from(new SharedArrayBuffer(LOAD_BYTES));
    const region = await engine.register(memory, cache);
    const writes = await caller.flood('cache');
    await waitUntil('bytes arrive', () => memory.at(-1) !== 0);
    await stop(host);
    await region.close();
    memory.fill(0);
    // The same address, and on the simulated card the same key, under another name.
    await engine.register(memory, { name: 'other', access: 'read-write' });
    host.signal('SIGCONT');
    assert.deepEqual(await writes.failures(), ['REGION_GONE']);
    await finishBystanders();
    assertBytes(memory, Buffer.alloc(LOAD_BYTES));
  });
});
