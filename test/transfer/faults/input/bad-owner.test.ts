import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Engine } from 'farlane';
import { assertBytes, MiB, pattern } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { assertReaches } from '../../../support/exchange.js';
import { RawListener } from './raw-listener.js';
import { noise } from './scene.js';
import { dataReply, frame, frameHead, Kind, MAGIC, type Wire } from './wire.js';

const engine = await Engine.start({ transports: ['tcp'] });
const goodOwner = await Engine.start({ transports: ['tcp'] });
const goodPeer = await engine.connect(goodOwner.address);
after(() => Promise.all([engine.close(), goodOwner.close()]));

const challenge = { version: 2, nonce: 'a'.repeat(32), engineId: 'b'.repeat(32), knowsSession: false };
const answersToHello: Record<string, (wire: Wire) => unknown> = {
  'random bytes': (wire) => wire.write(noise(1000, 0)),
  'a frame of random bytes': (wire) => wire.write(MAGIC, frame(Kind.handshake, noise(1000, 1))),
  'a frame of 4 GiB': (wire) => wire.write(MAGIC, frameHead(Kind.handshake, 2 ** 32 - 1)),
  'half a frame': (wire) => wire.socket.end(Buffer.concat([MAGIC, frameHead(Kind.handshake, 100)])),
  'a version that was not offered': (wire) => wire.sendStep({ ...challenge, version: 3 }),
};

for (const [what, answer] of Object.entries(answersToHello)) {
  test(`a listener that answers with ${what} is unreachable`, async () => {
    using owner = await RawListener.start();
    owner.onConnection = (wire) => wire.takeStep().then(() => void answer(wire));
    await assert.rejects(engine.connect(owner.address), withCode('PEER_UNREACHABLE'));
    await owner.wires[0]!.lost();
  });
}

test("a listener that gives the dialer's own proof back is told nothing more", async () => {
  using owner = await RawListener.start();
  owner.onConnection = async (wire) => {
    await wire.takeStep();
    await wire.sendStep(challenge);
    await wire.sendStep(await wire.takeStep());
  };
  await assert.rejects(engine.connect(owner.address), withCode('ACCESS_DENIED'));
  await owner.wires[0]!.lost();
  assert.equal(owner.wires[0]!.unreadBytes, 0);
});

test('a reply that is out of range ends the peer', async () => {
  using owner = await RawListener.start();
  owner.replies.lookup = () => ({ exposureId: 1, byteLength: -1, access: 'read-write', memoryKind: 'borrowed' });
  const peer = await engine.connect(owner.address);
  await assert.rejects(peer.region('any'), withCode('PROTOCOL_ERROR'));
  assert.equal((await peer.closed)?.code, 'PROTOCOL_ERROR');
  await assertReaches(goodPeer, goodOwner);
});

const done = dataReply('FL1+');
const payload = pattern(1000, 1);
const answersToRead: Record<string, (wire: Wire) => unknown> = {
  'an unknown status': (wire) => wire.write(dataReply('FL2+')),
  'random bytes': (wire) => wire.write(noise(MiB, 2)),
  'more bytes than were asked for': (wire) => wire.write(done, noise(MiB, 3), done),
  'fewer bytes than were asked for': (wire) => wire.write(done, noise(999, 4), done, done),
  'half a reply': (wire) => wire.socket.end(done.subarray(0, 32)),
  'bytes and no second reply': (wire) => wire.socket.end(Buffer.concat([done, noise(1000, 5)])),
  'a reply too many': (wire) => wire.write(done, payload, done, done, noise(1000, 6)),
};

for (const [what, answer] of Object.entries(answersToRead)) {
  test(`a lane that answers a read with ${what} is closed, and the read gets its bytes and no others`, async () => {
    using owner = await RawListener.start();
    let badLane: Wire | undefined;
    owner.onLane = async (wire) => {
      for (;;) {
        await wire.take(64);
        if (badLane) await wire.write(done, payload, done);
        else answer((badLane = wire));
      }
    };
    await using peer = await engine.connect(owner.address);
    await using local = await engine.allocate(2 * MiB);
    const remote = await peer.region('any');
    await Promise.all([remote.read(local, { localOffset: 100, length: 1000 }), assertReaches(goodPeer, goodOwner)]);
    await badLane!.lost();
    assertBytes(local.view(), Buffer.concat([Buffer.alloc(100), payload], 2 * MiB));
  });
}

test('a write to an owner that never reads ends at its timeout', async () => {
  using owner = await RawListener.start();
  owner.onLane = (wire) => Promise.resolve(void wire.socket.pause());
  await using peer = await engine.connect(owner.address);
  const remote = await peer.region('any');
  await assert.rejects(remote.write(pattern(MiB, 2), { timeoutMs: 100 }), withCode('TIMEOUT'));
  await assertReaches(goodPeer, goodOwner);
});
