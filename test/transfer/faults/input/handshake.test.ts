import assert from 'node:assert/strict';
import { once } from 'node:events';
import { MiB } from '../../../support/bytes.js';
import { waitUntil } from '../../../support/waiting.js';
import { introduce, randomId } from './raw-dialer.js';
import { guardTests, noise } from './scene.js';
import { dataReply, dataRequest, frame, frameHead, jsonFrame, Kind, MAGIC, type Wire } from './wire.js';

const test = guardTests();

/** The code tells a guard from the time limit, which closes the connection too. */
async function assertRefused(wire: Wire, code: string, what?: string): Promise<void> {
  assert.equal((await wire.takeStep()).refusal?.code, code, what);
  await wire.lost(what);
}

test('a malformed first step is refused', async ({ dialer }) => {
  const peer = dialer();
  const hello = (fields: object) => jsonFrame(Kind.handshake, peer.hello(fields));
  const openings = {
    'another protocol': [Buffer.from('GET / HTTP/1.1\r\n\r\n')],
    'a frame one byte too long': [MAGIC, frameHead(Kind.handshake, 4097)],
    'a frame of 4 GiB': [MAGIC, frameHead(Kind.handshake, 2 ** 32 - 1)],
    'an empty frame': [MAGIC, frameHead(Kind.handshake, 0)],
    'a request': [MAGIC, jsonFrame(Kind.request, { id: 1, type: 'list', body: { after: 0 } })],
    'deep nesting': [MAGIC, frame(Kind.handshake, Buffer.from('['.repeat(2048) + ']'.repeat(2048)))],
    null: [MAGIC, jsonFrame(Kind.handshake, null)],
    'a short nonce': [MAGIC, hello({ nonce: 'ab' })],
    'a negative version': [MAGIC, hello({ versions: [-1, 1] })],
    '65 versions': [MAGIC, hello({ versions: Array<number>(65).fill(1) })],
  };
  for (const [what, parts] of Object.entries(openings)) {
    const wire = peer.dial();
    await wire.write(...parts);
    await assertRefused(wire, 'PROTOCOL_ERROR', what);
  }
});

test('random bytes are refused at each step', async ({ dialer }) => {
  const peer = dialer();
  for (let run = 0; run < 20; run++) {
    const [first, second, third] = [peer.dial(), peer.dial(), (await peer.prove()).wire];
    await first.write(MAGIC);
    await second.sendStep(peer.hello());
    await second.takeStep();
    for (const wire of [first, second, third]) {
      await wire.write(run % 2 ? noise(100, run) : frame(Kind.handshake, noise(1 + 200 * run, run)));
      await assertRefused(wire, 'PROTOCOL_ERROR');
    }
  }
});

test('a first step that is cut off at any byte leaves nothing behind', async ({ dialer, descriptorCount }) => {
  const peer = dialer();
  const countBefore = descriptorCount();
  const opening = Buffer.concat([MAGIC, jsonFrame(Kind.handshake, peer.hello())]);
  for (let length = 0; length <= opening.length; length++) {
    const wire = peer.dial();
    wire.socket.end(opening.subarray(0, length));
    await wire.lost();
  }
  await waitUntil('the descriptors are closed', () => descriptorCount() <= countBefore);
});

test('a wrong secret, no secret and a replayed proof get no proof back', async ({ dialer }) => {
  const peer = dialer();
  const { wire, answer } = await peer.prove('a guess');
  assert.deepEqual([answer.refusal?.code, answer.proof], ['ACCESS_DENIED', undefined]);
  await wire.lost();

  const unsecured = peer.dial();
  await unsecured.sendStep(peer.hello({ secured: false }));
  await assertRefused(unsecured, 'ACCESS_DENIED');

  const overheard = await peer.prove();
  const replay = peer.dial();
  await replay.sendStep(overheard.hello);
  await replay.takeStep();
  await replay.sendStep({ proof: overheard.proof });
  await assertRefused(replay, 'ACCESS_DENIED');
});

test("a further connection needs the session's key, and the secret will not do", async ({ dialer }) => {
  const peer = await dialer().open();
  const { sessionId } = peer.session;
  for (const key of ['', peer.secret, (await dialer().open()).session.key]) {
    const { wire, answer } = await peer.prove(key, { sessionId });
    assert.equal(answer.refusal?.code, 'ACCESS_DENIED');
    await wire.lost();
  }
  for (const purpose of [
    { purpose: 'lane', laneId: 1, dialerServes: false },
    { purpose: 'resume', received: 0 },
  ]) {
    const { wire } = await peer.prove();
    await wire.sendStep(purpose);
    await assertRefused(wire, 'PROTOCOL_ERROR');
  }
  const stranger = peer.dial();
  await stranger.sendStep(peer.hello({ sessionId: randomId() }));
  assert.equal((await stranger.takeStep()).knowsSession, false);
  await assertRefused(stranger, 'PEER_UNREACHABLE');

  const { answer } = await peer.further({ purpose: 'open', introduction: introduce(randomId()) });
  assert.equal(answer.refusal?.code, 'PROTOCOL_ERROR');
  assert.equal((await peer.ask('list', { after: 0 })).error, undefined);
});

test('a peer that speaks only an unknown version is told both versions', async ({ dialer }) => {
  const peer = dialer();
  const wire = peer.dial();
  await wire.sendStep(peer.hello({ versions: [99] }));
  const { refusal } = await wire.takeStep();
  assert.equal(refusal?.code, 'UNSUPPORTED');
  assert.match(refusal.message, /version 2\b.*99/);
  await wire.lost();
});

test('a later release, with more versions, fields and requests, is served', async ({ dialer, writable }) => {
  const peer = await dialer().open({ versions: [2, 3], compression: { kinds: ['new'] } });
  for (const type of ['teleport', 'constructor', '__proto__']) {
    assert.equal((await peer.ask(type)).error?.code, 'UNSUPPORTED');
  }
  const { body } = await peer.ask<{ exposureId: number }>('lookup', { name: 'writable', priority: 3 });
  const { wire } = await peer.further({ purpose: 'lane', laneId: 1, dialerServes: false, priority: 3 });
  await wire.write(dataRequest('FL1R', body.exposureId, [[5, 9]]));
  assert.deepEqual(await wire.take(73), Buffer.concat([dataReply('FL1+'), writable.expected.subarray(5, 14)]));
});

test('idle connections are capped, keep nobody out, and time out', async ({ dialer, descriptorCount, grownBytes }) => {
  const peer = dialer();
  const countBefore = descriptorCount();
  const wires: Wire[] = [];
  while (wires.length < 1100) {
    const wire = peer.dial();
    wires.push(wire);
    await once(wire.socket, 'connect');
    await wire.write(MAGIC, frameHead(Kind.handshake, 4096), Buffer.alloc(4095));
  }
  await dialer().open();
  await waitUntil('the oldest are closed', () => wires.slice(0, 77).every(({ socket }) => socket.closed));
  assert.ok(descriptorCount() <= countBefore + 1024);
  assert.ok(grownBytes() < 100 * MiB, `the owner grew by ${grownBytes()} bytes`);
  await assertRefused(wires.at(-1)!, 'TIMEOUT');
  await waitUntil('all are closed', () => wires.every(({ socket }) => socket.closed));
});
