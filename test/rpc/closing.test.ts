import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as turn } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Status, type Stream } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { withCode } from '../support/errors.js';
import { runProgram } from '../support/programs.js';
import { waitUntil } from '../support/waiting.js';
import { echoCall, RawPeer } from './raw-peer.js';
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

const afterATurn: EchoHandler = () => turn(HELLO);

for (const [kind, handler] of [
  ['at once', echoBack],
  ['later', afterATurn],
] as const) {
  test(`no call fails, or runs twice, while one of two servers that answer ${kind} stops`, async (t) => {
    const [leaving, staying] = [await serve(t, handler), await serve(t, handler)];
    const { echo } = await dial(t, [leaving.address, staying.address]);
    let [count, stop] = [0, undefined as Promise<void> | undefined];
    const caller = async () => {
      while (count < 1000) {
        const call = echo(HELLO);
        if (++count > 200 && callCountOf(leaving) > 0) stop ??= leaving.close();
        await call;
      }
    };
    await Promise.all(Array.from({ length: 16 }, caller));
    await stop;
    assert.equal(callCountOf(leaving) + callCountOf(staying), 1000);
    assert.ok(callCountOf(leaving) < 450);
  });
}

test("a stopping server lets a call finish, and gives brpc's new ones status 2003", async (t) => {
  const gate = deferred<typeof HELLO>();
  const server = await serve(t, () => gate.promise);
  const peer = await RawPeer.connect(t, server.address);
  peer.socket.write(echoCall(1));
  await waitUntil('it runs', () => runningAt(server) === 1);
  const stop = server.close();
  assert.equal((await peer.ask(echoCall(2))).status, Status.stopping);
  await assert.rejects(dial(t, server.address), withCode('PEER_UNREACHABLE'));
  gate.resolve(HELLO);
  const { status, meta } = await peer.next();
  assert.deepEqual([status, meta[4]], [0, 1n]);
  await Promise.all([stop, peer.closed()]);
});

test('a stopping server lets a stream finish', async (t) => {
  const accepted = deferred<Stream>();
  const { echo, server, client } = await pair(
    t,
    (_, context) => (context.acceptStreams().forEach(accepted.resolve), HELLO),
  );
  const [stream] = (await echo(HELLO, { streams: 1 })).streams;
  const stop = server.close({ timeoutMs: Infinity });
  await waitUntil('the client has heard', () => client.servers()[0]!.state === 'down');
  await stream!.write('still here');
  assert.equal(String(await (await accepted.promise).read()), 'still here');
  await Promise.all([stream!.close(), stop]);
});

test('at its deadline a stopping server aborts its handlers', async (t) => {
  const { echo, server } = await pair(t, hang);
  const failure = failureOf(echo(HELLO));
  await waitUntil('it runs', () => runningAt(server) === 1);
  await server.close({ timeoutMs: 5 });
  assert.equal((await failure).mayHaveRun, true);
  assert.equal(runningAt(server), 0);
});

test('a closing client lets calls finish until its deadline, and takes no new one', async (t) => {
  const { echo, client } = await pair(t, (request, context) => (request.message ? hang : afterATurn)(request, context));
  const [quick, stuck] = [echo({ message: '' }), failureOf(echo(HELLO))];
  const closed = client.close({ timeoutMs: Infinity });
  await assert.rejects(echo(HELLO), withCode('CLOSED'));
  await quick;
  await Promise.all([client.close({ timeoutMs: 0 }), closed]);
  const { code, mayHaveRun } = await stuck;
  assert.deepEqual([code, mayHaveRun], ['CLOSED', true]);
});

test('calls that wait for the connection keep their own messages', async (t) => {
  const { echo } = await pair(t, echoBack, {}, { lazy: true });
  const replies = await Promise.all(['one', 'two'].map((message) => echo({ message })));
  assert.deepEqual(
    replies.map(({ message }) => message.message),
    ['one', 'two'],
  );
});

test('a process exits by itself once its clients and servers are closed', async () => {
  const { stdout, stderr } = await runProgram([
    'timeout',
    '60',
    process.execPath,
    fileURLToPath(new URL('exit-main.js', import.meta.url)),
  ]);
  assert.deepEqual([stdout, stderr], ['closed\n', '']);
});
