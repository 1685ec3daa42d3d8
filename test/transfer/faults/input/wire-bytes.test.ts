// The bytes that docs/wire-format.md describes. A change that older engines would misread needs a new version.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { RawDialer } from './raw-dialer.js';
import { RawListener } from './raw-listener.js';
import { dataReply, jsonFrame, Kind, type Wire } from './wire.js';

const bytes = (hex: string, byteLength?: number) =>
  Buffer.concat([Buffer.from(hex.replaceAll(' ', ''), 'hex')], byteLength);

/** With what differs from run to run replaced. `RawDialer` computes the proofs for itself. */
const transcriptOf = ({ transcript }: Wire) =>
  transcript.map((body) =>
    body
      .replace(/\b[0-9a-f]{64}\b/g, 'PROOF')
      .replace(/\b[0-9a-f]{32}\b/g, 'ID')
      .replace(/127\.0\.0\.1:\d+/, 'ADDRESS'),
  );

test('what a listener sends', { timeout: 60_000 }, async (context) => {
  await using engine = await Engine.start({ transports: ['tcp'], secret: 'golden' });
  const region = await engine.allocate(16, { name: 'cache', access: 'read-write' });
  const peer = new RawDialer(engine.address, 'golden');
  context.after(() => peer.close());
  await peer.open();
  assert.equal(await peer.lookUp('cache'), 1);
  await peer.ask('list', { after: 0 });
  assert.deepEqual(transcriptOf(peer.control), [
    '{"version":2,"nonce":"ID","engineId":"ID","knowsSession":false}',
    '{"proof":"PROOF"}',
    '{"introduction":{"engineId":"ID","address":"ADDRESS","transports":["tcp"],"dials":0}}',
    '{"id":1,"body":{"exposureId":1,"byteLength":16,"access":"read-write","memoryKind":"allocated"}}',
    '{"id":2,"body":{"names":["cache"],"last":1}}',
  ]);

  const lane = await peer.lane(1);
  await lane.write(bytes('464c3157 01000000 0100000000000000 0200000000000000 0300000000000000', 64), bytes('aabbcc'));
  assert.deepEqual(await lane.take(64), bytes('464c312b', 64));
  assert.deepEqual(Buffer.from(region.view()), bytes('0000aabbcc', 16));
  await lane.write(bytes('464c3152 01000000 0100000000000000 0300000000000000 0200000000000000', 64));
  assert.deepEqual(await lane.take(130), Buffer.concat([bytes('464c312b', 64), bytes('bbcc'), bytes('464c312b', 64)]));
  await lane.write(bytes('464c3152 01000000 6300000000000000 0000000000000000 0100000000000000', 64));
  assert.deepEqual(await lane.take(64), bytes('464c312d', 64));

  engine.once('notification', ({ from }) => void from.notify('hi'));
  await peer.control.write(bytes('00001000 05', 5 + 2 ** 20));
  const frames = new Set<string>();
  for (const expected of ['2 0300000000000000', '6 0001100000000000', '5 6869']) {
    while (!frames.has(expected)) {
      const { kind, body } = await peer.control.takeFrame();
      frames.add(`${kind} ${body.toString('hex')}`);
    }
  }
  await peer.control.write(jsonFrame(Kind.request, { id: 3, type: 'goodbye', body: {} }));
  await peer.control.lost();
});

test('what a dialer sends', async () => {
  await using engine = await Engine.start({ transports: ['tcp'], secret: false });
  using owner = await RawListener.start();
  let request: Buffer | undefined;
  owner.onLane = async (wire) => {
    request = await wire.take(68);
    await wire.write(dataReply('FL1+'));
  };
  await using peer = await engine.connect(owner.address);
  const remote = await peer.region('cache');
  await remote.writePages(bytes('aabbccdd'), { pageSize: 2, localPages: [1, 0], remotePages: [8, 128] });

  const head = '464c3157 02000000 0700000000000000 1000000000000000 0200000000000000 0001000000000000 0200000000000000';
  assert.deepEqual(request, Buffer.concat([bytes(head, 64), bytes('ccddaabb')]));
  assert.deepEqual(transcriptOf(owner.wires[0]!), [
    '{"versions":[2],"nonce":"ID","secured":false}',
    '{"proof":"PROOF"}',
    '{"purpose":"open","introduction":{"engineId":"ID","address":"ADDRESS","transports":["tcp"],"dials":1}}',
    '{"id":1,"type":"chose","body":{"transport":"tcp"}}',
    '{"id":2,"type":"lookup","body":{"name":"cache"}}',
  ]);
  assert.match(
    transcriptOf(owner.wires[1]!).join(' '),
    /^{"versions":\[2\],"nonce":"ID","secured":true,"sessionId":"ID"} {"proof":"PROOF"} {"purpose":"lane","laneId":\d,"dialerServes":false}$/,
  );
});
