import assert from 'node:assert/strict';
import { once } from 'node:events';
import { afterEach, describe, test } from 'node:test';
import { Engine } from 'farlane';
import { Client, Server, Status } from 'farlane/rpc';
import { Adapter } from 'farlane/verbs';
import { EchoService, echoServices } from '#src/cli/rpc/echo-server.js';
import { deferred } from '#src/core/async.js';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../support/simulation.js';
import { waitUntil } from '../../support/waiting.js';
import { declareScenarios, startPair } from './scenarios.js';

describe('RPC on the simulated card', needsSimulation, () => {
  const fabric = installFabric();
  const sendsOf = (device: string) => fabric.counters().devices[device]!.workRequests;
  const released = () =>
    waitUntil('all is released', () => {
      const { contexts, queuePairs, memoryRegions } = fabric.counters();
      return contexts + queuePairs + memoryRegions === 0;
    });
  afterEach(() => {
    assertNoMisuse(fabric);
    fabric.reset();
  });

  declareScenarios('sim');

  test('a path that connects and carries nothing is found out, and named or avoided', async (context) => {
    const client = { device: 'sim3' };
    await assert.rejects(startPair(context, 'sim', { client }), {
      message: /cannot use RDMA: an empty send from sim3:1 .* \(198.18.0.1\) at MTU 1024 failed: .*status 12/,
    });
    const warned = once(process, 'warning') as Promise<[Error & { code: string }]>;
    const pair = await startPair(context, 'sim', { client: { ...client, rdma: 'auto' }, server: { rdma: 'auto' } });
    assert.equal((await pair.echo({ message: '' })).transport, 'tcp');
    assert.match(pair.client.servers()[0]!.reason!, /sim3:1/);
    assert.equal((await warned)[0].code, 'FARLANE_RDMA_FALLBACK');
  });

  test('by default both ends find a device, and closing gives everything back', async () => {
    {
      await using server = await Server.start({ services: echoServices });
      await using client = await Client.connect(server.address);
      assert.equal((await client.service(EchoService).echo({ message: '' })).transport, 'rdma');
      assert.equal(client.servers()[0]!.reason, undefined);
    }
    await released();
  });

  test('a server with RDMA off refuses it, and a client that requires it says so', async (context) => {
    const server = { rdma: 'off' } as const;
    const { echo, client } = await startPair(context, 'sim', { server, client: { rdma: 'auto' } });
    assert.equal((await echo({ message: '' })).transport, 'tcp');
    assert.equal(client.servers()[0]!.reason, 'the server has refused RDMA');
    await assert.rejects(startPair(context, 'sim', { server }), { message: /cannot use RDMA: the server has refused/ });
  });

  test('a server that requires RDMA tells a caller on TCP why, and still serves its pages', async (context) => {
    const { echo, server } = await startPair(context, 'sim', { client: { rdma: 'off' } });
    await assert.rejects(echo({ message: '' }), {
      status: Status.rejected,
      mayHaveRun: false,
      message: /this server requires RDMA/,
    });
    assert.equal((await fetch(`http://${server.address}/health`)).status, 200);
  });

  test('a device that does not exist is an error even where RDMA is optional', async (context) => {
    const wrong = { rdma: 'auto', device: 'sim9' } as const;
    await assert.rejects(startPair(context, 'sim', { server: wrong }), withCode('INVALID_ARGUMENT'));
    await assert.rejects(startPair(context, 'sim', { client: wrong }), { message: /there is no RDMA device "sim9"/ });
  });

  test('small calls of one tick share a send', async (context) => {
    const { echo } = await startPair(context, 'sim');
    const before = sendsOf('sim1');
    await Promise.all(Array.from({ length: 50 }, () => echo({ message: 'x' })));
    assert.equal(sendsOf('sim1') - before, 1);
  });

  test('a post that is refused for good ends the connection, at any place in a chain', async (context) => {
    const seen: Buffer[] = [];
    const { echo } = await startPair(context, 'sim', {
      echo: (request, { attachment }) => (seen.push(attachment), request),
      client: { calls: { maxRetries: 0 } },
    });
    const attachment = pattern(30_000, 1);
    for (const [position, errno, times] of [
      [0, 'EIO', 1],
      [1, 'EINVAL', 1],
      [3, 'EIO', 1],
      [0, 'ENOMEM', Infinity],
    ] as const) {
      fabric.failCall('post_send', { device: 'sim1', position, errno, times });
      await assert.rejects(echo({ message: '' }, { attachment }), {
        status: Status.rdmaFailed,
        message: /ibv_post_send/,
      });
      fabric.heal();
      await waitUntil('it has connected again', () => echo({ message: '' }, { attachment }).then(Boolean, () => false));
    }
    assert.deepEqual(
      seen.map((bytes) => bytes.equals(attachment)),
      [true, true, true, true],
    );
  });

  test('a call that a broken queue pair may have carried is not sent again', async (context) => {
    const [began, mayEnd] = [deferred(), deferred()];
    let runCount = 0;
    const { echo } = await startPair(context, 'sim', {
      echo: (request) => (runCount++, began.resolve(), mayEnd.promise.then(() => request)),
    });
    const call = assert.rejects(echo({ message: '' }), { code: 'PEER_UNREACHABLE', mayHaveRun: true });
    await began.promise;
    fabric.queuePairFatal({ device: 'sim1' });
    await call;
    mayEnd.resolve();
    assert.equal(runCount, 1);
  });

  test('a completion wakes a side at any moment of its going to sleep', async (context) => {
    const { echo } = await startPair(context, 'sim');
    const attachment = pattern(20_000, 4);
    for (const delayMs of [0, 0.02, 0.05, 0.1, 0.15, 0.3, 2]) {
      fabric.delay('sim0', delayMs);
      for (let count = 0; count < 60; count++)
        assertBytes((await echo({ message: '' }, { attachment })).attachment, attachment);
    }
  });

  test('a new connection gets nothing of one that ended in mid-frame', async (context) => {
    const { server } = await startPair(context, 'sim');
    for (let seed = 0; seed < 10; seed++) {
      const client = await Client.connect(server.address, { rdma: 'required', device: 'sim1' });
      const { echo } = client.service(EchoService);
      assertBytes(
        (await echo({ message: '' }, { attachment: pattern(20_000, seed) })).attachment,
        pattern(20_000, seed),
      );
      const cut = assert.rejects(echo({ message: '' }, { attachment: Buffer.alloc(32 * MiB) }), withCode('CLOSED'));
      await Promise.all([client.close({ timeoutMs: 0 }), cut]);
    }
  });

  test('whichever verb fails on whichever side, TCP takes over and nothing is left', async () => {
    const verbs = ['open_device', 'query_port', 'reg_mr', 'create_cq', 'create_qp', 'post_recv', 'modify_qp'] as const;
    for (const verb of verbs) {
      for (const device of ['sim0', 'sim1']) {
        await released();
        await using server = await Server.start({ services: echoServices, device: 'sim0' });
        // A queue pair is asked for with each of five inline sizes.
        fabric.failCall(verb, { device, times: verb === 'create_qp' ? 5 : 1 });
        await using client = await Client.connect(server.address, { device: 'sim1' });
        assert.equal(
          (await client.service(EchoService).echo({ message: '' })).transport,
          'tcp',
          `${verb} on ${device}`,
        );
        assert.match(client.servers()[0]!.reason!, device === 'sim0' ? /refused RDMA/ : new RegExp(verb));
      }
    }
  });

  test('a region is read by the card and not copied, and any other buffer is copied', async (context) => {
    const { echo } = await startPair(context, 'sim');
    await using engine = await Engine.start({ transports: ['tcp'] });
    await using adapter = await Adapter.open({ device: 'sim2' });
    const regions = [await engine.allocate(64 * KiB), await adapter.allocate(64 * KiB)];
    for (const attachment of [...regions.map((region) => region.view(5)), Buffer.alloc(64 * KiB)]) {
      fabric.heal();
      await echo({ message: '' }, { attachment: attachment.fill(1) });
      fabric.blackHole('sim0');
      const [postedBefore, call] = [sendsOf('sim1'), echo({ message: '' }, { attachment })];
      await waitUntil('all is posted', () => sendsOf('sim1') >= postedBefore + 9);
      attachment.fill(2);
      fabric.heal();
      const expected = attachment.byteOffset === 5 ? 2 : 1;
      assertBytes((await call).attachment, Buffer.alloc(attachment.length, expected));
    }
  });

  test("sending from an engine's region leaves the engine's own RDMA working, and closing it deregisters it", async (context) => {
    const { echo } = await startPair(context, 'sim');
    await using owner = await Engine.start({ transports: ['rdma'], devices: ['sim0'] });
    await using engine = await Engine.start({ transports: ['rdma'], devices: ['sim1'] });
    const target = await owner.allocate(64 * KiB, { name: 'target', access: 'read-write' });
    const remote = await (await engine.connect(owner.address)).region('target');
    const before = fabric.counters().memoryRegions;
    const region = await engine.allocate(64 * KiB);
    await remote.write(region);
    region.view().set(pattern(64 * KiB, 5));
    await echo({ message: '' }, { attachment: region });
    await remote.write(region);
    assertBytes(target.view(), pattern(64 * KiB, 5));
    await region.close();
    assert.equal(fabric.counters().memoryRegions, before);
  });

  test('a region that cannot be registered is copied', async (context) => {
    const { echo } = await startPair(context, 'sim');
    await using engine = await Engine.start({ transports: ['tcp'] });
    const region = await engine.allocate(64 * KiB);
    region.view().set(pattern(64 * KiB, 7));
    fabric.failCall('reg_mr', { errno: 'ENOMEM' });
    assertBytes((await echo({ message: '' }, { attachment: region })).attachment, pattern(64 * KiB, 7));
    assert.equal(fabric.counters().faultsInjected, 1);
  });

  for (const how of ['the call times out', 'the region is closed']) {
    test(`the card lets go of a region when ${how}`, async (context) => {
      const { echo } = await startPair(context, 'sim');
      await using engine = await Engine.start({ transports: ['tcp'] });
      const region = await engine.allocate(64 * KiB);
      await echo({ message: '' }, { attachment: region });
      fabric.blackHole('sim0');
      const timesOut = how.includes('call');
      const options = { attachment: region, timeoutMs: timesOut ? 20 : undefined };
      const call = assert.rejects(echo({ message: '' }, options), withCode(timesOut ? 'TIMEOUT' : 'CLOSED'));
      if (!timesOut) await region.close({ timeoutMs: 20 });
      await call;
      assert.ok(fabric.counters().devices.sim1!.failedRequests > 0, 'the sends were not flushed');
    });
  }

  test('a server that reads no more holds its client back', async (context) => {
    const [door, sizes] = [deferred<boolean>(), new Array<number>(40).fill(256 * KiB)];
    const { echo } = await startPair(context, 'sim', { server: { authenticate: () => door.promise } });
    const calls = sizes.map((size, seed) => echo({ message: '' }, { attachment: pattern(size, seed) }));
    let [last, sent] = [-1, 0];
    await waitUntil('the client has stopped', async () => {
      await new Promise((resolve) => setTimeout(resolve, 50));
      [last, sent] = [sent, fabric.counters().devices.sim1!.bytesWritten];
      return sent > 0 && sent === last;
    });
    assert.ok(sent < 2 * MiB, `${sent} bytes were sent`);
    door.resolve(true);
    (await Promise.all(calls)).forEach(({ attachment }, seed) => assertBytes(attachment, pattern(sizes[seed]!, seed)));
  });

  test('a server that is paused by its own replies takes the credits that free them', async (context) => {
    const large = pattern(20 * MiB, 9);
    const { echo } = await startPair(context, 'sim', {
      echo: (request, { reply }) => ((reply.attachment = large), request),
    });
    const calls = [1, 2, 3].map(() => echo({ message: '' }, { attachment: Buffer.alloc(2 * MiB) }));
    for (const { attachment } of await Promise.all(calls)) assertBytes(attachment, large);
  });

  test('a busy connection starves neither timers nor handshakes', async (context) => {
    const { echo, server } = await startPair(context, 'sim');
    let isBusy = true;
    const load = Array.from({ length: 32 }, async () => {
      while (isBusy) await echo({ message: '' });
    });
    await once(AbortSignal.timeout(20), 'abort');
    await using second = await Client.connect(server.address, { rdma: 'required', device: 'sim1' });
    assert.equal((await second.service(EchoService).echo({ message: '' })).transport, 'rdma');
    isBusy = false;
    await Promise.all(load);
  });
});
