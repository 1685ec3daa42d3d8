import assert from 'node:assert/strict';
import { availableParallelism } from 'node:os';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { HostProcess } from '../../../support/host-process.js';
import { HostWorker } from '../../../support/host-worker.js';
import { OtherSideEnded, type Remote } from '../../../support/remote-calls.js';
import { waitUntil } from '../../../support/waiting.js';
import type { Actor } from './support/actor.js';
import { onEveryTransport, type TransportCase } from './support/cases.js';
import { assertFallsTo } from './support/holdings.js';
import { checkedLoad, LOAD_BYTES } from './support/load.js';
import { startActor, startSender } from './support/processes.js';

const writable = (name: string) => ({ name, access: 'read-write' }) as const;

function defineTests(setup: TransportCase): void {
  test('a killed initiator leaves nothing behind in its target', async () => {
    await using targetHost = new HostProcess();
    await using initiatorHost = new HostProcess();
    const target = await startActor(targetHost, setup.owner);
    const engine = await target.engine();
    await engine.allocate(LOAD_BYTES, writable('cache'));
    const visit = async (initiator: Remote<Actor>) => {
      const load = await (await initiator.call(target.address)).checkedLoad('cache');
      await load.advance();
      return load;
    };
    const isAlone = async () => (await engine.stats()).peers.length === 0;
    // Some things are made for the first peer and kept for all later ones.
    const first = await startActor(initiatorHost, setup.initiator);
    await (await visit(first)).finish();
    await (await first.engine()).close();
    await waitUntil('the first initiator has left', isAlone);
    const unused = await target.holdings();

    await visit(await startActor(initiatorHost, setup.initiator));
    const busy = await target.holdings();
    assert.ok(busy.descriptors > unused.descriptors && busy.handles > unused.handles);
    await initiatorHost.kill();
    await waitUntil('the target has given the initiator up', isAlone);

    // An engine starts its threads when it first needs them, and keeps them, each with two descriptors.
    let addedThreads = 0;
    await waitUntil('the threads of background steps have ended', async () => {
      addedThreads = (await target.holdings()).threads - unused.threads;
      return addedThreads < Math.min(8, availableParallelism() / 2);
    });
    await assertFallsTo(
      { ...unused, threads: unused.threads + addedThreads, descriptors: unused.descriptors + 2 * addedThreads },
      () => target.holdings(),
    );
  });

  test('engines that close with work in flight leave nothing behind in their process', async () => {
    await using host = new HostProcess();
    const observer = await startActor(host, setup.owner);
    const runAndClose = async () => {
      const actors = [await startActor(host, setup.initiator), await startActor(host, setup.owner)] as const;
      const engines = await Promise.all(actors.map((actor) => actor.engine()));
      for (const engine of engines) await engine.allocate(LOAD_BYTES, writable('cache'));
      const callers = [await actors[0].call(actors[1].address), await actors[1].answer()];
      const loads = await Promise.all(callers.map((caller) => caller.flood('cache')));
      for (const load of loads) await load.advance();
      await Promise.all(engines.map((engine) => engine.close()));
      for (const load of loads) await load.failures();
    };
    // Engines share their threads, which an open one would keep.
    await (await observer.engine()).close();
    const before = await observer.holdings();
    for (let round = 0; round < 2; round++) await runAndClose();
    await assertFallsTo(before, () => observer.holdings());
  });

  test('process.exit ends it cleanly, and a child that outlives it does not stand in for it', async (context) => {
    await using scene = await startSender(setup);
    const { host, engine, actor, caller, peer } = scene;
    await engine.allocate(LOAD_BYTES, writable('here'));
    await (await actor.engine()).allocate(LOAD_BYTES, writable('there'));
    const inbound = await caller.checkedLoad('here');
    const outbound = await checkedLoad(engine, await peer.region('there'));

    for (let round = 0; round < 3; round++) {
      const inherited = (await actor.descriptorsOfChild()).match(/\d+(?= -> (socket|anon_inode|\/memfd))/g);
      assert.deepEqual(inherited, ['0', '1', '2']);
      await Promise.all([inbound.advance(), outbound.advance()]);
    }
    const childId = await actor.leaveChild();
    context.after(() => process.kill(childId, 'SIGKILL'));

    await assert.rejects(actor.exit(), OtherSideEnded);
    assert.equal(await host.ended, 'status 0');
    assert.deepEqual(await outbound.failures(), ['PEER_UNREACHABLE']);
  });

  test('a terminated worker takes its engine with it, and no other', async () => {
    await using worker = new HostWorker();
    await using engine = await Engine.start(setup.initiator);
    await engine.allocate(LOAD_BYTES, writable('here'));
    const actor = await startActor(worker, setup.owner);
    const owner = await actor.engine();
    await owner.allocate(LOAD_BYTES, writable('allocated'));
    // This memory belongs to the worker's heap, which must not be freed under a thread that writes to it.
    await owner.register(LOAD_BYTES, writable('registered'));
    const peer = await engine.connect(actor.address);
    await peer.notify('hello');
    const inbound = await (await actor.answer()).checkedLoad('here');
    const loads = [
      await checkedLoad(engine, await peer.region('allocated')),
      await checkedLoad(engine, await peer.region('registered')),
    ];
    for (const load of [inbound, ...loads]) await load.advance();

    await worker.terminate();
    for (const load of loads) assert.deepEqual(await load.failures(), ['PEER_UNREACHABLE']);

    await using neighbour = await Engine.start(setup.owner);
    const later = await checkedLoad(neighbour, await (await neighbour.connect(engine.address)).region('here'));
    await later.advance();
    await later.finish();
  });
}

// Two of the tests wait for a dead peer's return, and do that side by side.
onEveryTransport('a process that goes away under load', defineTests, 2);
