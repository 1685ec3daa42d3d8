import assert from 'node:assert/strict';
import { test } from 'node:test';
import { implement, Server, Status, type CallContext } from 'farlane/rpc';
import { EchoService } from '../../fixtures/rpc/echo_pb.js';
import { Forest } from '../../fixtures/rpc/forest_pb.js';
import { Shop, type Query } from '../../fixtures/rpc/shop_pb.js';
import { withCode } from '../../support/errors.js';
import { echoCall, frame, HELLO_BYTES, proto, RawPeer, rawServer, replyTo } from '../raw-peer.js';
import { dial, failureOf, HELLO, pair, serve } from '../rig.js';

const callOf = (service: string, method: string, payload: Uint8Array, contentType = 0) =>
  frame(proto([1, proto([1, service], [2, method])], [4, 1], [10, contentType]), payload);

const shop = implement(Shop, { getItem: ({ itemName }) => ({ itemName, priceCents: 2n ** 60n, tags: ['new'] }) });

test('types come from the descriptor, and what does not compile fails when it runs too', async (t) => {
  const { client } = await pair(t, undefined, { services: [shop] });
  const stub = client.service(Shop);
  const { message } = await stub.getItem({ itemName: 'tea' });
  const typed: [string, bigint, string[]] = [message.itemName, message.priceCents, message.tags];
  assert.deepEqual(typed, ['tea', 2n ** 60n, ['new']]);
  // @ts-expect-error A reply has only its own fields.
  assert.equal(message.price, undefined);
  // @ts-expect-error A stream of replies is no promise.
  assert.equal(stub.watch({}).then, undefined);
  // @ts-expect-error A request is an object.
  await assert.rejects(stub.getItem('tea'), withCode('INVALID_ARGUMENT'));
  // @ts-expect-error A field has its type.
  await assert.rejects(client.service(Forest).plant({ top: { size: 'big' } }), withCode('INVALID_ARGUMENT'));
  // @ts-expect-error Only a method can be idempotent.
  assert.throws(() => client.service(Shop, { idempotent: ['sell'] }), withCode('INVALID_ARGUMENT'));
  // @ts-expect-error Only a method has a handler.
  assert.throws(() => implement(Shop, { sell: () => ({}) }), /no method "sell"; it has getItem, buy, watch/);
  assert.equal((await failureOf(stub.buy({}))).status, Status.noMethod);
});

test("a reply of the wrong type does not compile, and is the server's error", async (t) => {
  // @ts-expect-error A reply's field has its type.
  const wrong = implement(Shop, { buy: () => ({ priceCents: 'dear' }) });
  const { client } = await pair(t, undefined, { services: [wrong], onError: () => {} });
  const error = await failureOf(client.service(Shop).buy({}));
  assert.deepEqual([error.status, error.mayHaveRun], [Status.internal, true]);
});

test('an instance of a class serves as the handlers', async (t) => {
  class Till {
    #soldCount = 0n;
    buy({ itemName }: Query, { method }: CallContext) {
      return Promise.resolve({ itemName, priceCents: ++this.#soldCount, tags: [method.name] });
    }
  }
  const { client } = await pair(t, undefined, { services: [implement(Shop, new Till())] });
  const { message } = await client.service(Shop).buy({ itemName: 'tea' });
  assert.deepEqual([message.priceCents, message.tags], [1n, ['Buy']]);
});

test('a required field is checked in requests and replies, by both ends', async (t) => {
  const errors: unknown[] = [];
  const { echo } = await pair(t, () => ({}), { onError: (error) => errors.push(error) });
  await assert.rejects(echo({}), { code: 'INVALID_ARGUMENT', message: /example.EchoRequest.message/ });
  assert.equal((await failureOf(echo({ message: '' }))).status, Status.internal);
  assert.match(String(errors), /cannot send its reply.*EchoResponse.message/);
  const { address } = await rawServer(t, (call, { socket }) => socket.write(replyTo(call, Buffer.alloc(0))));
  const error = await failureOf((await dial(t, address)).echo(HELLO));
  assert.equal(error.status, Status.badReply);
  assert.match(error.message, /required field example.EchoResponse.message is missing/);
});

test('a required field is checked in nested messages, lists and maps', async (t) => {
  const { address } = await serve(t, undefined, { services: [implement(Forest, { plant: () => ({ size: 0 }) })] });
  const peer = await RawPeer.connect(t, address);
  const treesWith = (leaf: Buffer) => [
    proto([1, leaf]),
    proto([2, proto([1, 1])], [2, leaf]),
    proto([3, proto([1, 'oak'], [2, leaf])]),
    proto([4, proto([4, proto([1, leaf])])]),
  ];
  for (const [leaf, status] of [
    [proto([1, 0]), 0],
    [proto(), Status.badRequest],
  ] as const) {
    for (const tree of treesWith(leaf)) assert.equal((await peer.ask(callOf('Forest', 'Plant', tree))).status, status);
  }
});

test('a request may be JSON of either kind, or text format', async (t) => {
  const peer = await RawPeer.connect(t, (await serve(t, undefined, { services: [shop] })).address);
  const ask = (type: number, text: string) => peer.ask(callOf('shop.v1.Shop', 'GetItem', Buffer.from(text), type));
  const expected = proto([1, 'tea'], [2, 2n ** 60n], [3, 'new']);
  assert.deepEqual((await ask(1, '{"item_name":"tea","later":1}')).payload, expected);
  assert.deepEqual((await ask(2, '{"itemName":"tea"}')).payload, expected);
  assert.deepEqual((await ask(3, 'item_name: "tea"')).payload, expected);
  for (const type of [0, 1, 2, 3, 4]) assert.equal((await ask(type, '{{')).status, Status.badRequest);
});

test('a short name finds its service, and a correlation id comes back with all 64 bits', async (t) => {
  const peer = await RawPeer.connect(t, (await serve(t)).address);
  assert.equal((await peer.ask(callOf('EchoService', 'Echo', HELLO_BYTES))).status, 0);
  for (const id of [0n, -1n, 2n ** 63n - 1n, 2n ** 53n + 1n]) assert.equal((await peer.ask(echoCall(id))).meta[4], id);
});

test("a method's idempotency_level lets it be sent again", async (t) => {
  let count = 0;
  const { address } = await rawServer(t, (call, { socket }) =>
    ++count % 2 ? socket.destroy() : socket.write(replyTo(call)),
  );
  const stub = (await dial(t, address)).client.service(Shop);
  assert.equal((await stub.getItem({})).message.itemName, HELLO.message);
  await failureOf(stub.buy({}));
  assert.equal(count, 3);
});

test('wrong options are refused by name', async (t) => {
  const { echo, server } = await pair(t);
  const refuses = (promise: Promise<unknown>, name: string) =>
    assert.rejects(promise, { code: 'INVALID_ARGUMENT', message: new RegExp(name) });
  const forCalls = { timeout: 1, attachment: 'text', into: [], fields: { a: 1 }, compression: 'lz4', key: -1 };
  for (const [name, value] of Object.entries({ ...forCalls, streams: 65, logId: 2n ** 64n, trace: {} })) {
    await refuses(echo(HELLO, { [name]: value }), name);
  }
  for (const [name, value] of Object.entries({ balancing: 'best', calls: 1, credentials: 1, tls: 'yes', retries: 1 })) {
    await refuses(dial(t, server.address, { [name]: value }), name);
  }
  for (const [name, value] of Object.entries({ services: [EchoService], maxConcurrency: 0, tls: {}, port: 1 })) {
    await refuses(serve(t, undefined, { [name]: value }), name);
  }
  await assert.rejects(Server.start({ services: [shop, shop] }), withCode('NAME_IN_USE'));
});
