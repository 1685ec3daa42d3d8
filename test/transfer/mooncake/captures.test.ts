import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { parseJson } from '#src/transfer/mooncake/calls.js';
import { readSegment } from '#src/transfer/mooncake/descriptor.js';
import { MiB } from '../../support/bytes.js';
import { Inbox } from '../../support/inbox.js';
import { StandIn } from './stand-in.js';
import { callFrame, capture, dataPortOf, parse, portOf, talk } from './wire.js';

const RECORDED_ADDRESS = 0x7f0000000000n;
const options = { mooncake: true, transports: ['tcp'] } as const;
const recordedBytes = () => Buffer.from(Array.from({ length: MiB }, (_, index) => index % 256));
const byteByByte = (bytes: Buffer) => [...bytes].map((byte) => Buffer.of(byte));
const jsonOf = (frame: Buffer) => parse(frame.subarray(9).toString());

/** The recorded requests, aimed at our buffer. */
function aimedAt(address: bigint, recorded: Buffer): Buffer {
  const requests = Buffer.from(recorded);
  for (let at = 0; at < requests.length; at += 24 + (requests[at + 16]! & 1 ? 16 : 0)) {
    requests.writeBigUInt64LE(requests.readBigUInt64LE(at + 8) - RECORDED_ADDRESS + address, at + 8);
  }
  return requests;
}

const writtenAt: Record<string, number | undefined> = {
  'tcp-v2-read': undefined,
  'tcp-v1-read': undefined,
  'tcp-v2-write': 256,
  'tcp-v1-write': 256,
  'tcp-v2-read-refused': undefined,
  'tcp-v2-write-refused': undefined,
  'tcp-v2-write-then-read': 512,
};

for (const [name, offset] of Object.entries(writtenAt)) {
  test(`as a target we answer ${name} as Mooncake did, however it is split`, async () => {
    await using engine = await Engine.start(options);
    const region = await engine.allocate(MiB, { name: 'cache', access: 'read-write' });
    const request = aimedAt(region.mooncakeAddress!, capture(`${name}.request.bin`));
    const response = name === 'tcp-v1-write' ? Buffer.alloc(0) : capture(`${name}.response.bin`);
    const expected = offset === undefined ? recordedBytes() : recordedBytes().fill(0xab, offset, offset + 16);
    for (const parts of [[request], byteByByte(request)]) {
      region.view().set(recordedBytes());
      assert.deepEqual(await talk(await dataPortOf(engine), ...parts), response);
      assert.ok(region.view().equals(expected));
    }
  });
}

test('as a target we answer the recorded calls as Mooncake did', async () => {
  await using engine = await Engine.start(options);
  const inbox = new Inbox(engine);
  for (const name of ['probe', 'notify', 'notify-binary']) {
    const parts = byteByByte(capture(`${name}.request.bin`));
    assert.deepEqual(await talk(portOf(engine), ...parts), capture(`${name}.response.bin`));
  }
  const arrivals = await inbox.take(2);
  assert.deepEqual(
    arrivals.map(({ from, message }) => [from.name, message.toString()]),
    [
      ['sender', 'hello'],
      ['sender', '\0\x01\ufffd\ufffdé\ufffd'],
    ],
  );
});

test('our descriptor has the fields of the recorded one, with the same types', async () => {
  await using engine = await Engine.start(options);
  const region = await engine.allocate(MiB, { name: 'cache' });
  const { timestamp, ...recorded } = jsonOf(capture('metadata-tcp.response.bin'));
  assert.ok(timestamp);
  assert.deepEqual(jsonOf(await talk(portOf(engine), capture('metadata-tcp.request.bin'))), {
    ...recorded,
    name: engine.address,
    tcp_data_port: await dataPortOf(engine),
    buffers: [{ ...recorded.buffers[0], addr: Number(region.mooncakeAddress), name: engine.address }],
    farlane: { engineId: engine.id },
  });
});

for (const version of [1, 2]) {
  test(`as an initiator we send the recorded requests of framing ${version}`, async () => {
    using target = await StandIn.start([RECORDED_ADDRESS, recordedBytes()]);
    const recorded = capture('segment-tcp.json').toString().replace('15107', String(target.dataPort));
    target.replies.set(1, callFrame(1, recorded.replace('"tcp_proto_version":2', `"tcp_proto_version":${version}`)));
    await using engine = await Engine.start(options);
    const remote = await (await engine.connect(target.address)).region('0');
    const local = Buffer.alloc(16);
    await remote.read(local, { remoteOffset: 16 });
    assert.deepEqual(local, capture(`tcp-v${version}-read.response.bin`).subarray(-16));
    await remote.write(local.fill(0xab), { remoteOffset: 256 });
    const expected = Buffer.concat(['read', 'write'].map((op) => capture(`tcp-v${version}-${op}.request.bin`)));
    // In the first framing a read of the last byte follows, as the acknowledgement.
    assert.deepEqual(target.received.subarray(0, version === 1 ? -24 : undefined), expected);
  });
}

test('as an initiator we make the recorded calls, and understand their replies', async () => {
  using target = await StandIn.start();
  target.replies.set(2, capture('notify.response.bin')).set(3, capture('probe.response.bin'));
  await using engine = await Engine.start(options);
  const peer = await engine.connect(target.address);
  await peer.probe();
  await peer.notify('hello');
  const notify = capture('notify.request.bin').subarray(9).toString().replace('sender', engine.address);
  assert.deepEqual(target.calls.slice(1), [capture('probe.request.bin'), callFrame(2, notify)]);
});

test('the recorded RDMA descriptors are read', () => {
  const segment = readSegment(parseJson(capture('segment-rdma.json').toString(), 'descriptor'));
  assert.deepEqual(segment.buffers, [
    { address: RECORDED_ADDRESS, byteLength: MiB, location: 'cpu:0', remoteKeys: [556], protocols: ['rdma'] },
  ]);
  assert.deepEqual(segment.priorityMatrix, { 'cpu:0': [['rxe0'], []] });
  const two = readSegment(parseJson(capture('segment-rdma-two-devices.json').toString(), 'descriptor'));
  assert.deepEqual([two.devices.length, two.buffers[0]!.remoteKeys.length], [2, 2]);
});
