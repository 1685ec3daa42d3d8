// What must hold on every transport when a peer is slow, frozen or sends too much.
import assert from 'node:assert/strict';
import { on, once } from 'node:events';
import { existsSync, readdirSync, readlinkSync } from 'node:fs';
import { describe, test, type TestContext } from 'node:test';
import { setImmediate as turn, setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { Status, type ClientOptions, type ServerOptions, type Stream } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { rpcLimits } from '#src/rpc/limits.js';
import { KiB, MiB } from '../support/bytes.js';
import { waitUntil } from '../support/waiting.js';
import {
  callCountOf,
  dial,
  echoBack,
  failureOf,
  hang,
  HELLO,
  pair,
  runningAt,
  serve,
  type EchoHandler,
} from './rig.js';

export interface Ends {
  server: Partial<ServerOptions>;
  client: ClientOptions;
}

/** What a far client does after its first call. With `freezes`, it stops as soon as it has sent these. */
interface FarCalls {
  callCount?: number;
  streams?: number;
  freezes?: boolean;
}

/** A server, or with an address a client, that stops all work from `freeze` until `thaw`. */
class FarEnd {
  readonly #gate = new Int32Array(new SharedArrayBuffer(4));
  readonly #worker: Worker;
  readonly #messages: AsyncIterator<unknown[]>;

  constructor(t: TestContext, options: Ends[keyof Ends], address?: string, calls: FarCalls = {}) {
    Atomics.store(this.#gate, 0, Number(calls.freezes ?? false));
    const workerData = { gate: this.#gate, options, address, callCount: 8, streams: 0, ...calls };
    this.#worker = new Worker(new URL('far-end-main.js', import.meta.url), { workerData });
    this.#messages = on(this.#worker, 'message');
    const exited = once(this.#worker, 'exit');
    t.after(async () => {
      this.thaw();
      this.#worker.postMessage('close');
      await exited;
    });
  }

  async kill(): Promise<void> {
    await this.#worker.terminate();
  }

  async next(): Promise<unknown> {
    return ((await this.#messages.next()).value as unknown[])[0];
  }

  async freeze(): Promise<void> {
    Atomics.store(this.#gate, 0, 1);
    this.#worker.postMessage('freeze');
    assert.equal(await this.next(), 'frozen');
  }

  thaw(): void {
    Atomics.store(this.#gate, 0, 0);
    Atomics.notify(this.#gate, 0);
  }
}

const holdThread = (durationMs: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs);

const spillFileCount = () =>
  readdirSync('/proc/self/fd').filter((name) => {
    const link = `/proc/self/fd/${name}`;
    return existsSync(link) && /farlane-replies-.* \(deleted\)$/.test(readlinkSync(link));
  }).length;

async function farServer(t: TestContext, ends: () => Ends) {
  const far = new FarEnd(t, ends().server);
  return { far, address: String(await far.next()) };
}

/** These wait for seconds, and share nothing. */
function declareBusyPeers(ends: () => Ends): void {
  for (const isInTime of [true, false]) {
    const outcome = isInTime ? 'waits for' : 'says that it has given up on';

    test(`a client's close ${outcome} the end of a stream to a busy server`, async (t) => {
      const { far, address } = await farServer(t, ends);
      const { echo, client } = await dial(t, address, ends().client);
      const [stream] = (await echo(HELLO, { streams: 1 })).streams;
      await far.freeze();
      for (let count = 0; count < 50; count++) await stream!.write(Buffer.alloc(16 * KiB));
      await stream!.close();
      if (!isInTime)
        return assert.rejects(client.close({ timeoutMs: 50 }), { code: 'TIMEOUT', message: /may not have/ });
      await Promise.all([client.close({ timeoutMs: 60_000 }), sleep(1200).then(() => far.thaw())]);
      assert.equal(await far.next(), 50);
    });

    test(`a server's close ${outcome} its replies to a busy client`, async (t) => {
      const gate = deferred();
      const handler: EchoHandler = async (request, { reply, requestId }) => {
        if (request.message === 'later') await gate.promise;
        reply.attachment = Buffer.alloc(100 * KiB, `${requestId},`);
        return HELLO;
      };
      const server = await serve(t, handler, ends().server);
      const far = new FarEnd(t, ends().client, server.address);
      await far.next();
      await waitUntil('all run', () => runningAt(server) === 8);
      await far.freeze();
      gate.resolve();
      if (!isInTime)
        return assert.rejects(server.close({ timeoutMs: 50 }), { code: 'TIMEOUT', message: /may not have/ });
      await Promise.all([server.close({ timeoutMs: 60_000 }), sleep(2200).then(() => far.thaw())]);
      assert.equal(await far.next(), 8);
    });
  }

  test('a frozen server gets no more calls, its idempotent ones move, and it comes back', async (t) => {
    const [{ far, address }, steady] = [await farServer(t, ends), await serve(t, echoBack, ends().server)];
    const { echo, safeEcho, client } = await dial(t, [address, steady.address], ends().client);
    const serversOf = async (call: typeof echo) =>
      (await Promise.all([call(HELLO), call(HELLO)])).map(({ server }) => server).sort();
    await waitUntil('both answer', async () => new Set(await serversOf(echo)).size === 2);
    await far.freeze();
    assert.deepEqual(await serversOf(safeEcho), [steady.address, steady.address]);
    assert.match(client.servers()[0]!.reason!, /has not answered/);
    assert.deepEqual(await serversOf(echo), [steady.address, steady.address]);
    far.thaw();
    await waitUntil('it is back', async () => (await serversOf(echo)).includes(address));
  });

  for (const byteLength of [0, MiB]) {
    test(`calls of ${byteLength} bytes that ran out of time before a busy server read them are not run`, async (t) => {
      const { far, address } = await farServer(t, ends);
      const { echo } = await dial(t, address, ends().client);
      const options = { attachment: Buffer.alloc(byteLength), timeoutMs: 50 };
      for (const runCount of ['1', '2']) {
        await far.freeze();
        await Promise.all(Array.from({ length: 20 }, () => failureOf(echo(HELLO, options))));
        await sleep(400);
        far.thaw();
        assert.equal((await echo(HELLO)).message.message, runCount);
      }
    });
  }

  test('the time that a call waited for a busy server is not left to its handler', async (t) => {
    const { far, address } = await farServer(t, ends);
    const { echo } = await dial(t, address, ends().client);
    await far.freeze();
    const [{ fields }] = await Promise.all([echo(HELLO, { timeoutMs: 60_000 }), sleep(1500).then(() => far.thaw())]);
    assert.ok(Number(fields.timeoutMs) < 59_700, `it had ${fields.timeoutMs} ms`);
  });
}

function declareFreezes(ends: () => Ends): void {
  /** All 48 calls are running when the method's replies grow from nothing to 2 MiB. Each has bytes of its own. */
  async function surpriseFrozenClient(t: TestContext, streams: number, options: Partial<ServerOptions> = {}) {
    const gate = deferred();
    const handler: EchoHandler = async ({ message }, { reply, requestId }) => {
      if (message === 'later') reply.attachment = await gate.promise.then(() => Buffer.alloc(2 * MiB, `${requestId},`));
      return HELLO;
    };
    const server = await serve(t, handler, { ...ends().server, ...options });
    const far = new FarEnd(t, ends().client, server.address, { callCount: 48, streams, freezes: true });
    assert.deepEqual([await far.next(), await far.next()], ['calling', 'frozen']);
    await waitUntil('all run', () => runningAt(server) === 48);
    gate.resolve();
    await waitUntil('all have ended', () => runningAt(server) === 0);
    const connection = server.stats().connections[0]!;
    assert.ok(connection.unsentBytes <= 64 * MiB, `${connection.unsentBytes} bytes are in memory`);
    return { server, far, connection };
  }

  for (const streams of [0, 1]) {
    test(`a frozen client with ${streams} streams to a call holds bounded memory, and gets all its replies`, async (t) => {
      const { server, far, connection } = await surpriseFrozenClient(t, streams);
      assert.ok(connection.spilledBytes > 16 * MiB);
      assert.equal(spillFileCount(), 1);
      far.thaw();
      await server.close({ timeoutMs: 60_000 });
      assert.deepEqual([await far.next(), spillFileCount()], [48, 0]);
    });
  }

  test('the spill file of a client that dies is given back', async (t) => {
    await (await surpriseFrozenClient(t, 0)).far.kill();
    await waitUntil('it is closed', () => spillFileCount() === 0);
  });

  test('a reply that has room neither in memory nor in a file fails alone, and says why', async (t) => {
    const [{ env }, errors] = [process, [] as unknown[]];
    t.after(() => void (process.env = env));
    process.env = { ...env, TMPDIR: '/dev/null' };
    const { far } = await surpriseFrozenClient(t, 0, { onError: (error) => errors.push(error) });
    assert.match(String(errors[0]), /has not read its earlier replies.*ENOTDIR.*TMPDIR/);
    far.thaw();
    assert.equal(await far.next(), 48 - errors.length);
    assert.ok(errors.length <= 48 - 27);
  });

  for (const isTold of [false, true]) {
    test(`a client's close ${isTold ? 'does not repeat' : 'says'} that its server died under a write`, async (t) => {
      const { far, address } = await farServer(t, ends);
      const { echo, client } = await dial(t, address, ends().client);
      const [stream] = (await echo(HELLO, { streams: 1 })).streams;
      await far.freeze();
      await stream!.write('unread');
      await far.kill();
      await waitUntil('the end is seen', () => client.servers()[0]!.transport === undefined);
      if (!isTold) return assert.rejects(client.close(), { message: /may not have/ });
      await assert.rejects(stream!.read(), { message: /broke/ });
      await client.close();
    });
  }

  for (const when of ['before', 'during']) {
    test(`a server's close says that a client died under a write ${when} it`, async (t) => {
      const accepted: Stream[] = [];
      const server = await serve(t, (_, context) => (accepted.push(...context.acceptStreams()), HELLO), ends().server);
      const far = new FarEnd(t, ends().client, server.address, { callCount: 0, streams: 1 });
      assert.deepEqual([await far.next(), await far.next()], ['calling', 0]);
      await far.freeze();
      await accepted[0]!.write('unread');
      await accepted[0]!.close();
      const death = far.kill();
      if (when === 'before') await waitUntil('the end is seen', () => server.stats().connections.length === 0);
      await Promise.all([death, assert.rejects(server.close({ timeoutMs: 60_000 }), { message: /may not have/ })]);
    });
  }

  test("a server's close says nothing of the replies for a client that had gone", async (t) => {
    const server = await serve(t, echoBack, ends().server);
    const far = new FarEnd(t, ends().client, server.address);
    assert.deepEqual([await far.next(), await far.next()], ['calling', 8]);
    await far.kill();
    await waitUntil('the end is seen', () => server.stats().connections.length === 0);
    await server.close();
  });
}

export function declarePressure(ends: () => Ends): void {
  const connect = (t: TestContext, handler: EchoHandler, more: Partial<Ends> = {}) =>
    pair(t, handler, { ...ends().server, ...more.server }, { ...ends().client, ...more.client });

  describe('with a busy peer', { concurrency: 3 }, () => declareBusyPeers(ends));
  declareFreezes(ends);

  test('cancels and a later call get through when more calls wait than may run', async (t) => {
    const { echo, server } = await connect(t, (request, context) => (request.message ? hang(request, context) : HELLO));
    const controller = new AbortController();
    const polls = Promise.allSettled(Array.from({ length: 5000 }, () => echo(HELLO, { signal: controller.signal })));
    await waitUntil('the limit is reached', () => runningAt(server) === rpcLimits.callsPerConnection);
    controller.abort();
    await polls;
    await echo({ message: '' });
    await waitUntil('all have ended', () => runningAt(server) === 0);
  });

  test('more calls than the server holds for a connection all get their turn', async (t) => {
    const { echo } = await connect(t, ({ message }) => turn({ message }));
    const replies = await Promise.all(Array.from({ length: 22_000 }, (_, index) => echo({ message: `${index}` })));
    assert.ok(replies.every(({ message }, index) => message.message === `${index}`));
  });

  test('a burst of async calls whose replies are likely to be large starts with those that have room', async (t) => {
    const attachment = Buffer.alloc(8 * MiB);
    let firstWave: number | undefined;
    const { echo, server } = await connect(t, async ({ message }, { reply }) => {
      await turn();
      if (message) firstWave ??= runningAt(server);
      reply.attachment = attachment;
      return HELLO;
    });
    await echo({ message: '' });
    await Promise.all(Array.from({ length: 12 }, () => echo(HELLO)));
    assert.ok(firstWave! <= 7, `${firstWave} ran at once`);
  });

  test('long polls with large replies all get to run, and so does a call behind them', async (t) => {
    const [gate, attachment] = [deferred<typeof HELLO>(), Buffer.alloc(8 * MiB)];
    const { echo, server } = await connect(t, async ({ message }, { reply }) => {
      if (message === 'large') reply.attachment = attachment;
      return message === 'poll' ? await gate.promise : HELLO;
    });
    await echo({ message: 'large' });
    const polls = Array.from({ length: 8 }, () => echo({ message: 'poll' }));
    await echo(HELLO);
    assert.equal(runningAt(server), 8);
    gate.resolve(HELLO);
    await Promise.all(polls);
  });

  test('handlers may write before they return, although nothing is read until all streams are open', async (t) => {
    const greeting = Buffer.alloc(MiB);
    const { echo } = await connect(t, (_, context) =>
      context
        .acceptStreams()[0]!
        .write(greeting)
        .then(() => HELLO),
    );
    const streams: Stream[] = [];
    while (streams.length < rpcLimits.unreadStreamBytes / MiB + 6)
      streams.push(...(await echo(HELLO, { streams: 1 })).streams);
    for (const stream of streams.toReversed()) assert.equal((await stream.read({ timeoutMs: 20_000 }))!.length, MiB);
  });

  test('streams that together hold more than the connection may are read in any order', async (t) => {
    const chunk = Buffer.alloc(256 * KiB);
    const { echo } = await connect(t, (_, context) => {
      for (const stream of context.acceptStreams())
        void Promise.all([
          ...Array.from({ length: 9 }, () => stream.write(chunk)),
          stream.close({ timeoutMs: Infinity }),
        ]);
      return HELLO;
    });
    const { streams } = await echo(HELLO, { streams: 40 });
    for (const stream of streams.toReversed()) {
      let count = 0;
      while (await stream.read({ timeoutMs: 20_000 })) count++;
      assert.equal(count, 9);
      await echo(HELLO);
    }
  });

  test('streams that are closed and unread count, until they are read or closed here too', async (t) => {
    const [chunk, unread] = [Buffer.alloc(MiB), [] as Stream[]];
    const { echo } = await connect(t, (_, context) => (unread.push(...context.acceptStreams()), HELLO));
    const open = async () => (await echo(HELLO, { streams: 1 })).streams[0]!;
    for (let count = 0; count < rpcLimits.unreadStreamBytes / MiB; count++) {
      await using stream = await open();
      await stream.write(chunk);
    }
    const last = await open();
    await assert.rejects(last.write(chunk, { timeoutMs: 100 }), { code: 'TIMEOUT' });
    await last.write('a short message still passes');
    await Promise.all([unread[0]!.read(), unread[1]!.close(), last.write(chunk)]);
  });

  test('a call with no time left is not sent, and one whose time ran out in the queue is not run', async (t) => {
    const { echo, server } = await connect(t, ({ message }) => (holdThread(Number(message)), HELLO));
    await echo({ message: '0' });
    for (const timeoutMs of [0, 0.5]) {
      const error = await failureOf(echo({ message: '0' }, { timeoutMs }));
      assert.deepEqual([error.status, error.mayHaveRun], [Status.timedOut, false]);
    }
    await Promise.all([echo({ message: '100' }), failureOf(echo({ message: '0' }, { timeoutMs: 50 }))]);
    await echo({ message: '0' });
    assert.equal(callCountOf(server), 3);
  });

  test('a finished reply does not wait for the rest of a burst', async (t) => {
    const { echo, server } = await connect(t, () => Promise.resolve().then(() => (holdThread(10), HELLO)));
    const calls = Array.from({ length: 40 }, () => echo(HELLO));
    await calls[0];
    assert.ok(callCountOf(server) < 40);
    await Promise.all(calls);
  });

  test('a request, a reply or a message that is too large fails alone, with both sizes', async (t) => {
    const [gate, limit, large] = [deferred<typeof HELLO>(), { maxFrameBytes: 64 * KiB }, Buffer.alloc(100_000)];
    const handler: EchoHandler = ({ message }, context) => {
      context.acceptStreams();
      if (message === 'large') context.reply.attachment = large;
      return message === 'wait' ? gate.promise : { message: '' };
    };
    const { safeEcho, client } = await connect(t, handler, { server: { ...limit, onError: () => {} }, client: limit });
    const neighbour = safeEcho({ message: 'wait' });
    const tooLarge = { code: 'LIMIT_EXCEEDED', message: /has 10000\d bytes.* is 65536/ };
    // The client learns the limit only with the first answer.
    for (const streams of [0, 1]) {
      await assert.rejects(safeEcho({ message: '' }, { attachment: large }), { ...tooLarge, mayHaveRun: false });
      await assert.rejects(safeEcho({ message: 'large' }, { streams }), { ...tooLarge, mayHaveRun: true });
    }
    const [stream] = (await safeEcho({ message: '' }, { streams: 1 })).streams;
    await assert.rejects(stream!.write(large), tooLarge);
    await stream!.write('next');
    gate.resolve(HELLO);
    await neighbour;
    assert.equal(client.servers()[0]!.calls, 6);
  });

  test("the text of an accident goes to `onError` alone, also an interceptor's", async (t) => {
    const errors: unknown[] = [];
    const server: Ends['server'] = {
      onError: (error) => errors.push(error),
      interceptors: [
        (request, { fields }, next) => (fields.early ? Promise.reject(new Error('swordfish')) : next(request)),
      ],
    };
    const { echo } = await connect(t, () => Promise.reject(new Error('swordfish')), { server });
    for (const options of [{}, { streams: 1 }, { fields: { early: 'yes' } }]) {
      assert.doesNotMatch((await failureOf(echo(HELLO, options))).message, /swordfish/);
    }
    assert.deepEqual(errors.map(String), Array(3).fill('Error: swordfish'));
  });
}
