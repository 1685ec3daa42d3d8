// The test plays brpc's part, send by send, on the simulated card.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo } from 'node:net';
import { describe, test, type TestContext } from 'node:test';
import { Client, Server } from 'farlane/rpc';
import { echoServices } from '#src/cli/rpc/echo-server.js';
import { Deadline } from '#src/core/deadline.js';
import { take } from '#src/core/socket.js';
import { endpointOf, openLocalEnd } from '#src/rpc/rdma/local-end.js';
import { decodeHello, encodeHello, type Hello } from '#src/rpc/rdma/hello.js';
import { decodeMeta } from '#src/rpc/wire/decode-meta.js';
import { Opcode } from '#src/rdma/index.js';
import { installFabric, needsSimulation } from '../../support/simulation.js';
import { waitUntil } from '../../support/waiting.js';
import { messagesOf } from './captures.js';

const [call, reply] = messagesOf('echo') as [Buffer, Buffer];

/** Up to the ack, which is the caller's to send. */
async function greet(context: TestContext, claims: Partial<Hello> = {}) {
  const server = await Server.start({ services: echoServices, rdma: 'required', device: 'sim0' });
  context.after(() => server.close({ timeoutMs: 0 }));
  const addresses = { localAddress: '127.0.0.1', remoteAddress: '127.0.0.1' };
  const { queue, hello } = await openLocalEnd({ device: 'sim1', gidIndex: undefined }, addresses);
  const socket = connect(Number(server.address.split(':')[1]), '127.0.0.1').on('error', () => {});
  context.after(() => (socket.destroy(), queue.close()));
  socket.write(encodeHello(2, { ...hello, ...claims }));
  const theirs = decodeHello(2, await take(socket, 40, new Deadline('the hello')))!;
  await queue.queuePair.connect(endpointOf(theirs));

  const { slots } = queue;
  const received: { bytes: Buffer; immediate: number }[] = [];
  let done = () => {};
  queue.listener.onCompletions = (chainCount, receives) => {
    for (const { slot, byteLength, immediate = 0 } of receives)
      received.push({ bytes: slots.received(slot, byteLength), immediate });
    queue.repost(receives.map(({ slot }) => slot));
    if (chainCount > 0) done();
  };
  const send = (bytes: Buffer, immediate = 0) => {
    const segment = { ...slots.forSends[0]!, byteLength: bytes.copy(slots.bytes, slots.forSends[0]!.offset) };
    queue.add({ opcode: Opcode.sendWithImmediate, segments: [segment], immediate });
    queue.post();
    return new Promise<void>((resolve) => (done = resolve));
  };
  const heard = (count: number) => waitUntil(`${count} sends have come`, () => received.length >= count);
  return { socket, send, received, heard, acknowledge: () => socket.write(Buffer.of(0, 0, 0, 1)) };
}

function assertIsReply(bytes: Buffer) {
  const contentOf = (frame: Buffer) => {
    const metaEnd = 12 + frame.readUInt32BE(8);
    const { idLow, idHigh, status, isReply } = decodeMeta(frame, 12, metaEnd);
    return { idLow, idHigh, status, isReply, message: frame.subarray(metaEnd) };
  };
  assert.deepEqual(contentOf(bytes), contentOf(reply));
}

describe('a peer that is not Farlane', needsSimulation, () => {
  installFabric();

  test("brpc's call is answered with its credit, also if it overtakes the ack", async (context) => {
    const { send, received, heard, acknowledge } = await greet(context);
    await send(call);
    acknowledge();
    await heard(1);
    assertIsReply(received[0]!.bytes);
    assert.equal(received[0]!.immediate, 1);
  });

  test("brpc's call may be cut between two sends at any byte", async (context) => {
    const { send, received, heard, acknowledge } = await greet(context);
    acknowledge();
    for (let cut = 1; cut < call.length; cut++) {
      await send(call.subarray(0, cut), cut === 1 ? 0 : 1);
      await send(call.subarray(cut));
      await heard(cut);
      assertIsReply(received.at(-1)!.bytes);
    }
    assert.equal(
      received.reduce((total, { immediate }) => total + immediate, 0),
      2 * (call.length - 1),
    );
  });

  test("sends keep to the peer's block size, and stop at its window", async (context) => {
    const { send, received, heard, acknowledge } = await greet(context, { blockBytes: 1024, receiveDepth: 16 });
    acknowledge();
    for (let count = 0; count < 5; count++) await send(Buffer.concat(new Array<Buffer>(120).fill(call)));
    await heard(13);
    await new Promise((resolve) => setTimeout(resolve, 50));
    assert.equal(received.length, 13);
    await send(Buffer.alloc(0), 2);
    await heard(15);
    assert.equal(Math.max(...received.map(({ bytes }) => bytes.length)), 1024);
  });

  test('a byte on TCP, a credit too many, or a frame that is not one ends the connection', async (context) => {
    type Peer = Awaited<ReturnType<typeof greet>>;
    const offences = [
      ({ socket }: Peer) => socket.write('P'),
      ({ send }: Peer) => send(Buffer.alloc(0), 1),
      ({ send }: Peer) => send(Buffer.from('not a frame')),
    ];
    for (const offend of offences) {
      const peer = await greet(context);
      peer.acknowledge();
      void offend(peer);
      await waitUntil('the server has closed', () => peer.socket.resume().destroyed);
    }
  });

  test('a server that closes at the hello is dialled again without one', async (context) => {
    const words: string[] = [];
    const listener = createServer((socket) => {
      words.push('');
      socket.once('data', (bytes: Buffer) => ((words[0] = bytes.toString('latin1', 0, 4)), socket.destroy()));
    }).listen(0, '127.0.0.1');
    context.after(() => listener.close());
    await once(listener, 'listening');
    await using client = await Client.connect(`127.0.0.1:${(listener.address() as AddressInfo).port}`);
    await waitUntil('it has dialled twice', () => words.length === 2);
    assert.deepEqual([words, client.servers()[0]!.transport], [['RDMA', ''], 'tcp']);
  });
});
