import assert from 'node:assert/strict';
import { test } from 'node:test';
import { create, createFileRegistry } from '@bufbuild/protobuf';
import { file_google_protobuf_any, FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import { implement, Status } from 'farlane/rpc';
import { Forest } from '../../fixtures/rpc/forest_pb.js';
import { Shop } from '../../fixtures/rpc/shop_pb.js';
import { echoCall, frame, proto, RawPeer, rawServer, replyTo } from '../raw-peer.js';
import { dial, echoBack, failureOf, HELLO, pair, serve } from '../rig.js';

const GBK = Buffer.from('d6d0cec4', 'hex');
const HALF_A_PAIR = '😀'.slice(0, 1);

test('a string that is not UTF-8 is refused by its name, however deep it is and in either syntax', async (t) => {
  const services = [implement(Forest, { plant: () => ({ size: 1 }) }), implement(Shop, { buy: () => ({}) })];
  const peer = await RawPeer.connect(t, (await serve(t, echoBack, { services })).address);
  const ask = (service: string, method: string, payload: Buffer) =>
    peer.ask(frame(proto([1, proto([1, service], [2, method])], [4, 1]), payload));
  const treeWith = (key: Buffer | string) => proto([4, proto([3, proto([1, key], [2, proto([1, 300])])])]);
  assert.match(String((await ask('Forest', 'Plant', treeWith(GBK))).bytes), /forest.Tree.named is not UTF-8/);
  assert.match(String((await ask('Shop', 'Buy', proto([1, GBK]))).bytes), /shop.v1.Query.item_name is not UTF-8/);
  assert.equal((await ask('Forest', 'Plant', treeWith('\ufffd中文'))).status, 0);
});

test('so is one in a reply, a user field or a request id', async (t) => {
  const { address } = await rawServer(t, (call, { socket }) => socket.write(replyTo(call, proto([1, GBK]))));
  assert.match((await failureOf((await dial(t, address)).echo(HELLO))).message, /EchoResponse.message is not UTF-8/);
  const server = await serve(t);
  const peer = await RawPeer.connect(t, server.address);
  const refusal = await peer.ask(echoCall(1, undefined, [9, proto([1, 'city'], [2, GBK])]));
  assert.equal(refusal.status, Status.badRequest);
  assert.match(String(refusal.bytes), /user field "city" is not UTF-8/);
  const request = proto([1, 'EchoService'], [2, 'Echo'], [7, GBK]);
  assert.match(String((await peer.ask(frame(proto([1, request], [4, 2])))).bytes), /request_id is not UTF-8/);
  const options = { method: 'POST', body: JSON.stringify(HELLO), headers: { 'x-field-city': '%D6%D0' } };
  assert.match(await (await fetch(`http://${server.address}/EchoService/Echo`, options)).text(), /x-field-city is not/);
});

test('half of a surrogate pair is never sent as something else', async (t) => {
  const { echo, client } = await pair(t, () => ({ message: HALF_A_PAIR }), { onError: () => {} });
  await assert.rejects(echo({ message: HALF_A_PAIR }), { code: 'INVALID_ARGUMENT', message: /EchoRequest.message/ });
  await assert.rejects(echo(HELLO, { fields: { city: HALF_A_PAIR } }), /"city" is not UTF-8/);
  const tree = { branch: { named: { [HALF_A_PAIR]: { size: 1 } } } };
  await assert.rejects(client.service(Forest).plant(tree), /forest.Tree.named is not UTF-8/);
  assert.match((await failureOf(echo(HELLO))).message, /EchoResponse.message is not UTF-8/);
});

test('an Any holds well-known types that its file does not import', async (t) => {
  const file = create(FileDescriptorProtoSchema, {
    name: 'box.proto',
    syntax: 'proto3',
    dependency: [file_google_protobuf_any.proto.name],
    messageType: [
      {
        name: 'Box',
        field: [{ name: 'held', jsonName: 'held', number: 1, type: 11, typeName: '.google.protobuf.Any' }],
      },
    ],
    service: [{ name: 'Boxes', method: [{ name: 'Pass', inputType: '.Box', outputType: '.Box' }] }],
  });
  const boxes = createFileRegistry(file, () => file_google_protobuf_any).getService('Boxes')!;
  const { address } = await serve(t, echoBack, { services: [implement(boxes, { pass: (box) => box })] });
  for (const [name, value] of Object.entries({
    Timestamp: '2020-01-02T03:04:05Z',
    Struct: { a: [1] },
    BoolValue: true,
  })) {
    const body = JSON.stringify({ held: { value, '@type': `type.googleapis.com/google.protobuf.${name}` } });
    assert.equal(await (await fetch(`http://${address}/Boxes/Pass`, { method: 'POST', body })).text(), body);
  }
});
