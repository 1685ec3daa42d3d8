import assert from 'node:assert/strict';
import { MiB } from '../../../support/bytes.js';
import { waitUntil } from '../../../support/waiting.js';
import type { RawDialer } from './raw-dialer.js';
import { guardTests, noise, type Scene } from './scene.js';
import { count, dataReply, dataRequest, frame, frameHead, jsonFrame, Kind } from './wire.js';

const test = guardTests();
const request = (type: string, body: unknown, id: unknown = 1) => jsonFrame(Kind.request, { id, type, body });
const largestNotification = frame(Kind.notification, Buffer.alloc(MiB));

async function assertDropped({ rig }: Scene, peer: RawDialer, what?: string): Promise<void> {
  await peer.control.lost(what);
  await waitUntil('the owner forgets the peer', async () =>
    (await rig.owner.stats()).peers.every(({ id }) => id !== peer.engineId),
  );
}

/** Sends until the connection is lost, and fails if that takes more than `limit` times. */
async function flood({ control }: RawDialer, bytes: Buffer, limit: number): Promise<void> {
  for (let sent = 0; sent < limit && !control.socket.destroyed; sent++) await control.write(bytes);
  await control.lost(`a peer that sent ${limit} times ${bytes.length} bytes`);
}

test('a malformed frame drops the peer, with its data connections', async (scene) => {
  const frames = {
    'a frame one byte too long': frameHead(Kind.request, 4 * MiB + 1025),
    'a frame of 4 GiB': frameHead(Kind.notification, 2 ** 32 - 1),
    'an unknown kind': frameHead(10, 0),
    "a program's request with no head": frameHead(7, 0),
    "a program's request whose name runs past its end": frame(7, Buffer.alloc(8, 0xff)),
    "a program's reply to no request": frame(8, Buffer.alloc(8)),
    'a handshake step': jsonFrame(Kind.handshake, {}),
    'a request that is cut short': frame(Kind.request, Buffer.from('{"id":1,"ty')),
    'deep nesting': frame(Kind.request, Buffer.from('['.repeat(100_000) + ']'.repeat(100_000))),
    'a negative id': request('list', { after: 0 }, -1),
    'a long name': request('lookup', { name: 'n'.repeat(257) }),
    'a number past 2 ** 53': request('shmMap', { exposureId: 2 ** 60, tag: 3 }),
    'an unknown transport': request('dropLane', { transport: 'pigeon', laneId: 1 }),
    'a reply to no request': jsonFrame(Kind.reply, { id: 1, body: {} }),
    'a short acknowledgement': frame(Kind.acknowledge, Buffer.alloc(7)),
    'an acknowledgement of too much': frame(Kind.acknowledge, count(2n ** 64n - 1n)),
    'credit that is not owed': frame(Kind.credit, count(1)),
    'a long notification': frame(Kind.notification, Buffer.alloc(MiB + 1)),
  };
  for (const [what, bytes] of Object.entries(frames)) {
    const peer = await scene.dialer().open();
    const lane = await peer.lane(1);
    await peer.control.write(bytes);
    await assertDropped(scene, peer, what);
    await lane.lost(what);
  }
});

test('random bytes drop the peer', async (scene) => {
  const kinds = [Kind.acknowledge, Kind.request, Kind.reply, Kind.credit];
  for (let run = 0; run < 40; run++) {
    const peer = await scene.dialer().open();
    const kind = kinds[run % 5];
    await peer.control.write(kind ? frame(kind, noise(8 + 50 * (run >> 3), run)) : noise(5 * MiB, run));
    await assertDropped(scene, peer);
  }
});

test('a notification that is cut off is never delivered, and its sender is given up', async (scene) => {
  const inbox = await scene.rig.owner.listen();
  const peer = await scene.dialer().open();
  peer.control.socket.end(largestNotification.subarray(0, -1));
  await assertDropped(scene, peer);
  await scene.rig.peer.notify('whole');
  assert.deepEqual(await inbox.takeTexts(1), ['whole']);
});

test('a return that claims frames which were never sent is refused', async (scene) => {
  const peer = await scene.dialer().open();
  const { wire } = await peer.further({ purpose: 'resume', received: 5 });
  await wire.lost();
  await assertDropped(scene, peer);
});

test('notifications are taken up to the window, and one more drops the peer', async (scene) => {
  for (const messageBytes of [0, MiB]) {
    const peer = await scene.dialer().open();
    const notification = frame(Kind.notification, Buffer.alloc(messageBytes));
    const fitting = Math.floor((16 * MiB) / (messageBytes + 256));
    await peer.control.write(Buffer.alloc(fitting * notification.length, notification));
    assert.equal((await peer.ask('list', { after: 0 })).error, undefined);
    await peer.control.write(notification);
    await assertDropped(scene, peer);
  }
});

test('a peer that floods requests and reads nothing is dropped', async (scene) => {
  const peer = await scene.dialer().open();
  peer.control.socket.pause();
  // Each reply repeats the name, so 64 MiB of them are fewer than 200,000.
  const lookup = request('lookup', { name: 'n'.repeat(256) });
  let mostGrownBytes = 0;
  const meter = setInterval(() => (mostGrownBytes = Math.max(mostGrownBytes, scene.grownBytes())), 20);
  try {
    await flood(peer, Buffer.alloc(1000 * lookup.length, lookup), 300);
  } finally {
    clearInterval(meter);
  }
  assert.ok(mostGrownBytes < 256 * MiB, `the owner grew by ${mostGrownBytes} bytes`);
  await assertDropped(scene, peer);
});

test('a grant is served over tcp only to a peer that has opened it, and only within its range', async (scene) => {
  const grant = await scene.writable.region.grant({ offset: 100, length: 50 });
  const [holder, guesser] = [await scene.dialer().open(), await scene.dialer().open()];
  const { exposureId } = (await holder.ask<{ exposureId: number }>('open', { token: grant.token })).body;
  const guessed = await guesser.lane(1);
  await guessed.write(dataRequest('FL1R', exposureId, [[0, 50]]));
  assert.deepEqual(await guessed.take(64), dataReply('FL1-'));
  assert.equal((await guesser.ask('shmMap', { exposureId, tag: 3 })).error?.code, 'REGION_GONE');

  const [reading, writing] = [await holder.lane(1), await holder.lane(2)];
  await reading.write(dataRequest('FL1R', exposureId, [[0, 50]]));
  assert.deepEqual((await reading.take(178)).subarray(64, 114), scene.writable.expected.subarray(100, 150));
  await reading.write(dataRequest('FL1R', exposureId, [[1, 50]]));
  await writing.write(dataRequest('FL1W', exposureId, [[0, 1]]), Buffer.alloc(1));
  await Promise.all([reading.lost(), writing.lost()]);
});

test('a peer with too many requests in flight is dropped', async (scene) => {
  const peer = await scene.dialer().open();
  // This one is answered only after the rest of the chunk has been read.
  await peer.control.write(...Array.from({ length: 200 }, (_, id) => request('tcpDial', { laneId: id }, id)));
  await assertDropped(scene, peer);
});

test('peers that come and go cannot queue more than 256 MiB of notifications', async (scene) => {
  for (let run = 0; run < 30; run++) {
    const peer = await scene.dialer().open();
    await flood(peer, largestNotification, 16);
  }
  // Without the limit it would hold 450 MiB.
  assert.ok(scene.grownBytes() < 400 * MiB, `the owner grew by ${scene.grownBytes()} bytes`);
});
