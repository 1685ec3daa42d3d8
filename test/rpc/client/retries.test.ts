import assert from 'node:assert/strict';
import { test } from 'node:test';
import { RpcError, Status } from 'farlane/rpc';
import { Breaker } from '#src/rpc/client/breaker.js';
import { MiB } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { freePort } from '../../support/metadata-servers.js';
import { waitUntil } from '../../support/waiting.js';
import { frame, proto, rawServer, refusalOf, type Frame, type RawPeer } from '../raw-peer.js';
import { callCountOf, dial, echoBack, failureOf, hang, HELLO, pair, runningAt, serve } from '../rig.js';

const nowhere = async () => `127.0.0.1:${await freePort()}`;

const failWith = (call: Frame, text: string) =>
  frame(proto([2, proto([1, Status.overLimit], [2, text])], [4, call.meta[4]]));
const OWN_REFUSAL = "[192.0.2.1:8000][E2004]Reached server's max_concurrency=1";

const mishaps: Record<string, { act: (call: Frame, peer: RawPeer) => unknown; mayHaveRun: boolean }> = {
  'a lost connection': { act: (_, { socket }) => socket.destroy(), mayHaveRun: true },
  'status 2003': { act: (call, { socket }) => socket.write(refusalOf(call, Status.stopping)), mayHaveRun: false },
  'status 2004': { act: (call, { socket }) => socket.write(failWith(call, OWN_REFUSAL)), mayHaveRun: false },
  "a status 2004 that brpc's handler has passed on": {
    act: (call, { socket }) => socket.write(failWith(call, `[192.0.2.2:8000][E2004]${OWN_REFUSAL}`)),
    mayHaveRun: true,
  },
};

for (const [name, { act, mayHaveRun }] of Object.entries(mishaps)) {
  test(`after ${name} a call is sent again only if that is safe`, async (t) => {
    const [bad, good] = [await rawServer(t, act), await serve(t)];
    const servers = [{ address: bad.address, weight: 9 }, good.address];
    const connect = () => dial(t, servers, { balancing: 'weighted' });
    const error = await failureOf((await connect()).echo(HELLO, { maxRetries: mayHaveRun ? 3 : 0 }));
    assert.deepEqual([error.mayHaveRun, error.server, callCountOf(good)], [mayHaveRun, bad.address, 0]);
    if (!mayHaveRun) assert.equal((await (await connect()).echo(HELLO)).server, good.address);
    await failureOf((await connect()).safeEcho(HELLO, { maxRetries: 0 }));
    const { safeEcho, client } = await connect();
    assert.equal((await safeEcho(HELLO)).server, good.address);
    assert.deepEqual(
      client.servers().map(({ calls }) => calls),
      [1, 1],
    );
  });
}

test("a server's own refusal sends any call elsewhere, and a handler's does not", async (t) => {
  const good = await serve(t);
  const viaFirst = async ({ address }: { address: string }) =>
    (await dial(t, [{ address, weight: 9 }, good.address], { balancing: 'weighted' })).echo(HELLO);
  for (const options of [{ services: [] }, { authenticate: () => false }]) {
    assert.equal((await viaFirst(await serve(t, echoBack, options))).server, good.address);
  }
  const error = await failureOf(viaFirst(await serve(t, () => Promise.reject(new RpcError(Status.overLimit, 'no')))));
  assert.deepEqual([error.mayHaveRun, callCountOf(good)], [true, 2]);
});

test('retries are counted, and a try that may have run is not forgotten', async (t) => {
  let count = 0;
  const { address } = await rawServer(t, (call, peer) =>
    mishaps[count++ ? 'status 2004' : 'a lost connection']!.act(call, peer),
  );
  const error = await failureOf((await dial(t, address)).safeEcho(HELLO, { maxRetries: 2 }));
  assert.deepEqual([count, error.status, error.mayHaveRun], [3, Status.overLimit, true]);
});

test("a handler's failure is not tried again", async (t) => {
  const { safeEcho, server } = await pair(t, () => Promise.reject(new Error('broken')), { onError: () => {} });
  await failureOf(safeEcho(HELLO));
  assert.equal(callCountOf(server), 1);
});

test('a call that was never sent goes to another server, or says that it did not run', async (t) => {
  const [dead, live] = [await nowhere(), await serve(t)];
  await assert.rejects(dial(t, dead), { code: 'PEER_UNREACHABLE', message: /ECONNREFUSED/ });
  const error = await failureOf((await dial(t, dead, { lazy: true })).echo(HELLO));
  assert.deepEqual([error.code, error.mayHaveRun], ['PEER_UNREACHABLE', false]);
  const { echo, client } = await dial(t, [dead, live.address], { lazy: true });
  await Promise.all([echo(HELLO), echo(HELLO)]);
  assert.deepEqual([callCountOf(live), client.servers().map(({ state }) => state)], [2, ['down', 'up']]);
});

test('of the calls on a connection that breaks, only those that had not begun are sent again', async (t) => {
  const server = await rawServer(t, (call, { socket }) => socket.write(refusalOf(call, 7)));
  const [{ echo }, { socket }] = [await dial(t, server.address), await server.peer()];
  socket.pause();
  const failures = [32 * MiB, 0].map((size) => failureOf(echo(HELLO, { attachment: Buffer.alloc(size) })));
  socket.resetAndDestroy();
  assert.deepEqual(
    (await Promise.all(failures)).map(({ status }) => status),
    [Status.connectionFailed, 7],
  );
});

test('a server that is down is checked, and is used again once it is back', async (t) => {
  const [listen, steady] = [await nowhere(), await serve(t)];
  const { echo, client } = await dial(t, [listen, steady.address], { healthCheckMs: 5 });
  await waitUntil('it is down', () => client.servers()[0]!.state === 'down');
  const back = await serve(t, echoBack, { listen });
  await waitUntil('it is up', () => client.servers()[0]!.state === 'up');
  await Promise.all([echo(HELLO), echo(HELLO)]);
  assert.equal(callCountOf(back), 1);
});

test('with a health check path, a server is back only once that answers 200', async (t) => {
  const listen = await nowhere();
  const watch = async (healthCheckPath: string) => {
    const { client, echo } = await dial(t, listen, { lazy: true, healthCheckMs: 5, healthCheckPath });
    await failureOf(echo(HELLO));
    return () => client.servers()[0]!;
  };
  const [right, wrong] = [await watch('/health'), await watch('/missing')];
  await serve(t, echoBack, { listen });
  await waitUntil('both have asked', () => right().state === 'up' && /\/missing with .* 404/.test(wrong().reason!));
  assert.equal(wrong().state, 'down');
});

test('an idle connection that its server closes is no fault', async (t) => {
  const server = await rawServer(t);
  const { client } = await dial(t, server.address);
  (await server.peer()).socket.end();
  await waitUntil('it is idle', () => client.servers()[0]!.state === 'idle');
});

test('the circuit breaker takes out a server whose calls fail', async (t) => {
  const [bad, good] = [
    await serve(t, () => Promise.reject(new Error('broken')), { onError: () => {} }),
    await serve(t),
  ];
  const circuitBreaker = { windowCalls: 4, isolationMs: 600_000 };
  const { echo, client } = await dial(t, [bad.address, good.address], { circuitBreaker });
  for (let count = 0; count < 20; count++) await echo(HELLO).catch(withCode('REMOTE_ERROR'));
  assert.deepEqual([callCountOf(bad), client.servers()[0]!.state], [2, 'isolated']);
  const alone = await dial(t, bad.address, { circuitBreaker });
  for (const status of [Status.internal, Status.internal, Status.serverDown]) {
    assert.equal((await failureOf(alone.echo(HELLO))).status, status);
  }
});

test('a breaker lets one trial through after each pause, which doubles until a trial succeeds', () => {
  let nowMs = 0;
  const breaker = new Breaker({ failureRate: 0.5, windowCalls: 4, isolationMs: 100 }, () => nowMs);
  for (const hasFailed of [true, false, false, false, true]) breaker.noteEnd(hasFailed, breaker.noteStart());
  assert.ok(!breaker.isTripped);
  breaker.noteEnd(true, false);
  const allowsAfter = (pauseMs: number) => ((nowMs += pauseMs), breaker.allowsCall);
  for (const pauseMs of [100, 200, 400]) {
    assert.deepEqual(
      [allowsAfter(pauseMs - 1), allowsAfter(1), breaker.noteStart(), allowsAfter(0)],
      [false, true, true, false],
    );
    breaker.noteEnd(false, false);
    breaker.noteEnd(pauseMs < 400, true);
  }
  assert.ok(!breaker.isTripped);
});

test('a backup goes to a second server only for an idempotent call, and the loser is cancelled', async (t) => {
  const [slow, quick] = [await serve(t, hang), await serve(t)];
  const servers = [{ address: slow.address, weight: 99 }, quick.address];
  const { echo, safeEcho, client } = await dial(t, servers, { balancing: 'weighted', calls: { backupAfterMs: 1 } });
  await waitUntil('both are up', () => client.servers().every(({ state }) => state === 'up'));
  assert.equal((await safeEcho(HELLO, { timeoutMs: Infinity })).server, quick.address);
  await waitUntil('the loser ends', () => callCountOf(slow) === 1 && runningAt(slow) === 0);
  assert.equal((await failureOf(echo(HELLO, { timeoutMs: 30 }))).status, Status.timedOut);
  assert.deepEqual(
    client.servers().map(({ calls, inFlight }) => [calls, inFlight]),
    [
      [2, 0],
      [1, 0],
    ],
  );
});
