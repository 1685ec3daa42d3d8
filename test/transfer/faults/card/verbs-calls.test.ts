import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { Engine, FarlaneError } from 'farlane';
import { KiB } from '../../../support/bytes.js';
import { verbs, type Verb } from '../../../support/simulated-fabric.js';
import { describeCard, oneLink, runCleanly } from './card.js';
import { Load } from './load.js';
import { Flow, Pair, sharedBytes } from './pair.js';

/** No engine with only host memory calls these on a RoCE card that lists its GIDs at once, apart from `fork_init`, once for a process. */
const outsideAnEngine: Verb[] = ['post_recv', 'query_qp', 'query_gid', 'query_pkey', 'fork_init', 'reg_dmabuf_mr'];
/** The engine calls these only when it sleeps until a completion. */
const forSleeping: Verb[] = ['get_cq_event', 'req_notify_cq'];

/** A step that sets something up may fail, if it names the verb and works when it is called again. */
async function setUp<Result>(verb: Verb, step: () => Promise<Result>): Promise<Result> {
  try {
    return await step();
  } catch (error) {
    assert.ok(error instanceof FarlaneError && error.message.includes(`ibv_${verb}`), inspect(error));
    return step();
  }
}

/** Transfers and closes may not fail at all. */
async function liveOnce(verb: Verb): Promise<void> {
  await using owner = await setUp(verb, () => Engine.start(oneLink.owner));
  await using engine = await setUp(verb, () => Engine.start(oneLink.initiator));
  const peer = await setUp(verb, () => engine.connect(owner.address));
  const memory = sharedBytes(16 * KiB);
  const region = await owner.register(memory);
  await setUp(verb, () => region.expose({ name: 'data', access: 'read-write' }));
  const remote = await setUp(verb, () => peer.region('data'));
  const flow = new Flow(await engine.allocate(16 * KiB), remote, region, memory);
  await flow.write();
  await flow.read();
  await Promise.all([region.close(), flow.local.close()]);
  await peer.close();
}

describeCard('a verbs call that fails', {}, ({ fabric, test }) => {
  for (const verb of verbs.filter((name) => !outsideAnEngine.includes(name))) {
    test(`${verb}, at each of its calls from start to close`, async () => {
      // How often the engine polls, or reads a GID table, is open-ended. Later calls of those are sampled.
      for (let nth = 1; ; nth = nth < 12 ? nth + 1 : 2 * nth + 1) {
        await runCleanly(fabric, async () => {
          if (forSleeping.includes(verb)) fabric.delay('sim0', 3);
          fabric.failCall(verb, { nth });
          await liveOnce(verb);
        }).catch((error: unknown) => assert.fail(`when call ${nth} fails: ${inspect(error)}`));
        if (fabric.counters().faultsInjected > 0) continue;
        assert.ok(nth > 1, `${verb} was never called`);
        return;
      }
    });
  }

  for (const verb of ['post_send', 'poll_cq', ...forSleeping] as const) {
    test(`${verb}, again and again under load`, async () => {
      await using pair = await Pair.start(oneLink);
      fabric.delay('sim0', 2);
      await using load = await Load.start(pair, 16 * KiB);
      for (let round = 1; round <= 3; round++) {
        fabric.failCall(verb);
        await load.until('the queue pair breaks', () => pair.path('sim0').errors >= round);
        await load.goesOn();
      }
      assert.equal(fabric.counters().faultsInjected, 3);
    });
  }

  for (const verb of ['query_port', 'create_comp_channel', 'create_cq', 'create_qp', 'modify_qp'] as const) {
    test(`${verb}, while a broken queue pair is being replaced`, async () => {
      await using pair = await Pair.start(oneLink);
      const flow = await pair.flow(16 * KiB);
      fabric.failRequest();
      fabric.failCall(verb, { times: 3 });
      await flow.write();
      assert.equal(fabric.counters().faultsInjected, 4);
    });
  }
});
