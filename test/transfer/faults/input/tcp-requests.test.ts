import assert from 'node:assert/strict';
import { assertBytes, MiB } from '../../../support/bytes.js';
import { waitUntil } from '../../../support/waiting.js';
import { guardTests, noise, WRITABLE_BYTES } from './scene.js';
import { dataReply, dataRequest, jsonFrame, Kind, type Ranges } from './wire.js';

const test = guardTests();
const lanePurpose = (laneId: number, dialerServes = false) => ({ purpose: 'lane', laneId, dialerServes });

test('a request that breaks a rule ends its connection, and moves no byte', async ({ dialer }) => {
  const peer = await dialer().open();
  const id = await peer.lookUp('writable');
  const badRanges: Record<string, Ranges> = {
    'no range': [],
    '1,025 ranges': Array.from({ length: 1025 }, () => [0, 1]),
    'an empty range': [[0, 0]],
    'one byte past the end': [[WRITABLE_BYTES - 9, 10]],
    'a bad range after a good one': [
      [0, 10],
      [WRITABLE_BYTES, 1],
    ],
    'an offset that wraps': [[2n ** 64n - 1n, 2]],
    'lengths that wrap': [
      [0, 2],
      [0, 2n ** 64n - 1n],
    ],
    'one byte over 4 MiB': [
      [0, 4 * MiB],
      [0, 1],
    ],
  };
  const requests: [string, Buffer][] = [
    ['an unknown kind', dataRequest('FL2W', id, [[0, 10]])],
    ['4 billion ranges', dataRequest('FL1W', id, [[0, 10]], 2 ** 32 - 1)],
    ['a write to a read-only region', dataRequest('FL1W', await peer.lookUp('read-only'), [[0, 10]])],
  ];
  for (const [what, ranges] of Object.entries(badRanges)) {
    for (const kind of ['FL1R', 'FL1W']) requests.push([`${kind} with ${what}`, dataRequest(kind, id, ranges)]);
  }
  for (let run = 0; run < 20; run++) {
    const goodBytes = run % 2 ? 16 : 0;
    const start = dataRequest('FL1W', id, [], 3).subarray(0, goodBytes);
    requests.push([`random bytes, run ${run}`, Buffer.concat([start, noise(64, run)])]);
  }
  for (const [laneId, [what, request]] of requests.entries()) {
    const lane = await peer.lane(laneId);
    await lane.write(request, noise(100, laneId));
    await lane.lost(what);
    assert.equal(lane.unreadBytes, 0, `${what} was answered`);
  }
});

test('a head that is cut off at any byte moves nothing, and frees its lane', async ({ dialer, descriptorCount }) => {
  const peer = await dialer().open();
  const request = dataRequest('FL1W', await peer.lookUp('writable'), [[0, 10]]);
  const countBefore = descriptorCount();
  for (let length = 0; length <= request.length; length++) {
    const lane = await peer.lane(length);
    lane.socket.end(request.subarray(0, length));
    await lane.lost();
  }
  await waitUntil('the descriptors are closed', () => descriptorCount() <= countBefore);
});

test('an unknown exposure is gone, and the connection stays in step', async ({ dialer, writable }) => {
  const peer = await dialer().open();
  const lane = await peer.lane(1);
  await lane.write(
    dataRequest('FL1W', 2 ** 40, [[0, MiB]]),
    noise(MiB, 0),
    dataRequest('FL1R', 2 ** 40, [[0, 10]]),
    dataRequest('FL1R', await peer.lookUp('writable'), [[0, 10]]),
  );
  const [gone, done] = [dataReply('FL1-'), dataReply('FL1+')];
  assertBytes(await lane.take(266), Buffer.concat([gone, gone, done, writable.expected.subarray(0, 10), done]));
});

test('a peer that asks for 400 GiB and reads nothing costs little, and holds no region open', async (scene) => {
  const peer = await scene.dialer().open();
  const { region } = await scene.rig.target(4 * MiB, { name: 'asked for' });
  const request = dataRequest('FL1R', await peer.lookUp('asked for'), [[0, 4 * MiB]]);
  const lane = await peer.lane(1);
  lane.socket.pause();
  void lane.write(Buffer.alloc(100_000 * request.length, request));
  const bytesServed = async () =>
    (await scene.rig.owner.stats()).peers.find(({ id }) => id === peer.engineId)!.bytesServed;
  await waitUntil('the owner has begun', async () => (await bytesServed()) > 0);
  await region.close();
  // What it has taken on is what the sockets' buffers hold, and one request more.
  assert.ok((await bytesServed()) <= 64 * MiB);
  assert.ok(scene.grownBytes() < 64 * MiB, `the owner grew by ${scene.grownBytes()} bytes`);
});

test('a lane id that is in use is refused, and its first lane goes on', async ({ dialer, writable }) => {
  const peer = await dialer().open();
  const first = await peer.lane(1);
  const { wire, answer } = await peer.further(lanePurpose(1));
  assert.equal(answer.refusal?.code, 'PROTOCOL_ERROR');
  await wire.lost();
  await first.write(dataRequest('FL1W', await peer.lookUp('writable'), [[3, 5]]), Buffer.from('first'));
  assert.deepEqual(await first.take(64), dataReply('FL1+'));
  writable.expected.write('first', 3);
});

test('the rest of a write does not land once its lane is dropped, even if the id is used again', async ({ dialer }) => {
  const peer = await dialer().open();
  const first = await peer.lane(1);
  await first.write(dataRequest('FL1W', await peer.lookUp('writable'), [[0, 100]]));
  await peer.ask('dropLane', { transport: 'tcp', laneId: 1 });
  await peer.lane(1);
  await first.write(noise(100, 0));
  await first.lost();
});

test('a lane that was not asked for, and data before the answer, are refused', async ({ dialer }) => {
  const peer = await dialer().open();
  assert.equal((await peer.further(lanePurpose(1, true))).answer.refusal?.code, 'PROTOCOL_ERROR');
  const request = dataRequest('FL1W', await peer.lookUp('writable'), [[0, 10]]);
  const { wire } = await peer.prove(peer.session.key, { sessionId: peer.session.sessionId });
  await wire.write(jsonFrame(Kind.handshake, lanePurpose(2)), request, noise(10, 0));
  await wire.lost();
});

test('a peer gets 128 idle lanes and no more', async ({ dialer, grownBytes }) => {
  const peer = await dialer().open();
  for (let laneId = 0; laneId < 128; laneId++) await peer.lane(laneId);
  assert.equal((await peer.further(lanePurpose(128))).answer.refusal?.code, 'LIMIT_EXCEEDED');
  assert.ok(grownBytes() < 64 * MiB, `the owner grew by ${grownBytes()} bytes`);
  await peer.ask('dropLane', { transport: 'tcp', laneId: 0 });
  await peer.lane(128);
});
