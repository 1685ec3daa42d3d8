import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test, type TestContext } from 'node:test';
import { Engine, FarlaneError, type Peer } from 'farlane';
import { assertBytes, MiB, pattern } from '../support/bytes.js';
import { withCode } from '../support/errors.js';
import { waitUntil } from '../support/waiting.js';

async function connect(context: TestContext): Promise<{ owner: Engine; engine: Engine; peer: Peer }> {
  const [owner, engine] = [await Engine.start({ transports: ['tcp'] }), await Engine.start({ transports: ['tcp'] })];
  context.after(() => Promise.all([engine.close({ timeoutMs: 0 }), owner.close({ timeoutMs: 0 })]));
  return { owner, engine, peer: await engine.connect(owner.address) };
}

/** Handlers that wait until the test lets them answer. */
function holdRequests(owner: Engine, name: string): (() => void)[] {
  const releases: (() => void)[] = [];
  owner.handle(name, () => new Promise<void>((resolve) => releases.push(resolve)));
  return releases;
}

test('text, bytes and nothing cross in both directions, up to the limit', async (context) => {
  const { owner, engine, peer } = await connect(context);
  owner.handle('écho', (request) => request);
  owner.handle('ask back', async (_, { from }) => `${from.id} says ${String(await from.request('name'))}`);
  owner.handle('nothing', () => {});
  engine.handle('name', () => 'größe');
  for (const bytes of [Buffer.alloc(0), pattern(100, 1), pattern(4 * MiB, 2)])
    assertBytes(await peer.request('écho', bytes), bytes);
  assert.equal(String(await peer.request('ask back')), `${engine.id} says größe`);
  assert.equal((await peer.request('nothing', 'x')).length, 0);
  await assert.rejects(peer.request('écho', Buffer.alloc(4 * MiB + 1)), {
    code: 'LIMIT_EXCEEDED',
    message: /4194305.*4194304/,
  });
});

test('the payload can be reused as soon as the call returns', async (context) => {
  const { owner, peer } = await connect(context);
  owner.handle('echo', (request) => request);
  const bytes = Buffer.alloc(MiB);
  const replies = Array.from({ length: 200 }, (_, index) => peer.request('echo', bytes.fill(index)));
  for (const [index, reply] of replies.entries()) assertBytes(await reply, bytes.fill(index));
});

test('a name has one handler, and none once that is closed', async (context) => {
  const { owner, peer } = await connect(context);
  await assert.rejects(peer.request('late'), { code: 'UNSUPPORTED', message: /no handler for "late"/ });
  const first = owner.handle('late', () => 'first');
  assert.throws(() => owner.handle('late', () => 'second'), withCode('NAME_IN_USE'));
  first.close();
  await assert.rejects(peer.request('late'), withCode('UNSUPPORTED'));
  owner.handle('late', () => 'second');
  first.close();
  assert.equal(String(await peer.request('late')), 'second');
});

test("a handler's failure is a REMOTE_ERROR, which has the text only of a FarlaneError", async (context) => {
  const { owner, peer } = await connect(context);
  const seen: unknown[] = [];
  const accident = new Error('the password is swordfish');
  owner.handle('accident', () => Promise.reject(accident), { onError: (error) => seen.push(error) });
  owner.handle('refusal', () => Promise.reject(new FarlaneError('OUT_OF_RANGE', 'no page 7')));
  owner.handle('number', () => 7 as never);
  owner.handle('large', () => Buffer.alloc(4 * MiB + 1));
  await assert.rejects(peer.request('accident'), { code: 'REMOTE_ERROR', message: /failed$/ });
  assert.deepEqual(seen, [accident]);
  await assert.rejects(peer.request('refusal'), (error: FarlaneError) => {
    assert.match(error.message, /no page 7/);
    return withCode('REMOTE_ERROR')(error) && withCode('OUT_OF_RANGE')(error.cause);
  });
  await assert.rejects(peer.request('number'), { code: 'REMOTE_ERROR', message: /reply must be a string/ });
  await assert.rejects(peer.request('large'), { code: 'REMOTE_ERROR', message: /4194305 bytes is over the limit/ });
});

test("an abort, a timeout and the caller's end each reach the handler", async (context) => {
  const { owner, peer } = await connect(context);
  const signals: AbortSignal[] = [];
  owner.handle('wait', async (_, { signal }) => void (signals.push(signal) && (await once(signal, 'abort'))));
  const controller = new AbortController();
  const aborted = assert.rejects(peer.request('wait', '', { signal: controller.signal }), /unwanted/);
  const closed = assert.rejects(peer.request('wait'), withCode('CLOSED'));
  await waitUntil('both run', () => signals.length === 2);
  controller.abort(new Error('unwanted'));
  await assert.rejects(peer.request('wait', '', { timeoutMs: 50 }), {
    code: 'TIMEOUT',
    message: /waiting for its handler/,
  });
  await peer.probe();
  assert.deepEqual(
    signals.slice(0, 2).map((signal) => signal.aborted),
    [true, false],
  );
  await peer.close({ timeoutMs: 0 });
  await Promise.all([aborted, closed]);
  await waitUntil('all are aborted', () => signals.every((signal) => signal.aborted));
});

test('a thousand slow requests hold up nothing else', async (context) => {
  const { owner, peer } = await connect(context);
  const releases = holdRequests(owner, 'slow');
  owner.handle('quick', () => 'here');
  const slow = Array.from({ length: 1000 }, () => peer.request('slow', pattern(1000, 1)));
  await waitUntil('all run', () => releases.length === 1000);
  await owner.allocate(64, { name: 'late' });
  await (await peer.region('late')).read(Buffer.alloc(64));
  assert.equal(String(await peer.request('quick')), 'here');
  for (const release of releases) release();
  await Promise.all(slow);
});

test('requests past the window wait at their sender, where one that is given up is never run', async (context) => {
  const { owner, engine, peer } = await connect(context);
  const releases = holdRequests(owner, 'slow');
  const payload = Buffer.alloc(4 * MiB);
  const requests = Array.from({ length: 33 }, () => peer.request('slow', payload));
  await waitUntil('the window is full', () => releases.length === 31);
  await assert.rejects(peer.request('slow', payload, { timeoutMs: 50 }), {
    code: 'TIMEOUT',
    message: /earlier requests/,
  });
  await peer.probe();
  owner.handle('farlane/own', () => 'apart');
  assert.equal(String(await peer.request('farlane/own')), 'apart');
  assert.equal(releases.length, 31);
  for (const release of releases) release();
  await waitUntil('the rest run', () => releases.length === 33);
  for (const release of releases) release();
  await Promise.all(requests);
  await peer.probe();
  assert.equal(releases.length, 33);
  assert.deepEqual([engine.stats().requests, engine.stats().errors], [33, 1]);
});

test('replies that add up to more than a connection may hold all arrive', async (context) => {
  const { owner, peer } = await connect(context);
  const reply = pattern(4 * MiB, 3);
  owner.handle('large', () => reply);
  await Promise.all(Array.from({ length: 40 }, async () => assertBytes(await peer.request('large'), reply)));
});

test('an engine that closes lets a running handler answer', async (context) => {
  const { owner, peer } = await connect(context);
  const releases = holdRequests(owner, 'slow');
  const reply = peer.request('slow');
  await waitUntil('it runs', () => releases.length === 1);
  const closed = owner.close();
  await waitUntil('the peer has heard', () => peer.isClosed);
  releases[0]!();
  await Promise.all([reply, closed]);
});

test('metrics count calls in a histogram, and take further figures under names of their own', async (context) => {
  const { owner, engine, peer } = await connect(context);
  owner.handle('echo', (request) => request);
  await owner.allocate(64, { name: 'data' });
  await (await peer.region('data')).read(Buffer.alloc(64));
  for (let count = 0; count < 3; count++) await peer.request('echo');
  engine.addMetrics((add) => add('prompts', 'Prompts that wait', [[{ stage: 'prefill' }, 4]]));
  const lines = (await engine.metrics()).split('\n');
  for (const line of [
    'farlane_call_duration_seconds_count{op="request"} 3',
    'farlane_call_duration_seconds_bucket{op="read",le="+Inf"} 1',
    'farlane_prompts{stage="prefill"} 4',
  ]) {
    assert.ok(lines.includes(line), line);
  }
  engine.addMetrics((add) => add('peers', 'Ours', [[{}, 99]]));
  await assert.rejects(engine.metrics(), withCode('NAME_IN_USE'));
});
