import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { test, type TestContext } from 'node:test';
import { setImmediate as turn } from 'node:timers/promises';
import { Outbox } from '#src/rpc/connection/outbox.js';
import { SocketPipe } from '#src/rpc/connection/socket-pipe.js';
import { waitUntil } from '../support/waiting.js';

async function open(t: TestContext) {
  const listener = createServer({ noDelay: true }).listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const socket = connect((listener.address() as AddressInfo).port, '127.0.0.1');
  const [[peer]] = (await Promise.all([once(listener, 'connection'), once(socket, 'connect')])) as [[Socket], unknown];
  listener.close();
  const pipe = new SocketPipe(socket, 'tcp');
  t.after(() => [pipe, peer].forEach((end) => end.destroy()));
  const chunks: Buffer[] = [];
  const ends: string[] = [];
  pipe.start({
    outbox: new Outbox(),
    receive: (chunk) => chunks.push(chunk) === 0,
    room: () => undefined,
    received: () => assert.fail('it was given no room'),
    noteSent() {},
    endInOrder: () => ends.push('in order'),
    end: ({ message }) => ends.push(message),
  });
  await turn();
  return { pipe, socket, peer, chunks, ends };
}

test('a poll takes bytes without the event loop, and a later one leaves them alone', async (t) => {
  const { pipe, peer, chunks } = await open(t);
  for (const [index, word] of ['first', 'second'].entries()) {
    peer.write(word);
    for (const untilMs = Date.now() + 10_000; chunks.length === index && Date.now() < untilMs;) pipe.poll();
  }
  assert.deepEqual(chunks.map(String), ['first', 'second']);
});

test('a poll takes nothing while the pipe is paused, nor ahead of what Node has read', async (t) => {
  const { pipe, socket, peer, chunks } = await open(t);
  pipe.setPaused(true);
  peer.write('first');
  assert.equal(pipe.poll(), false);
  await waitUntil('Node has read it', () => socket.readableLength > 0);
  peer.write('second');
  pipe.setPaused(false);
  assert.equal(pipe.poll(), false);
  await waitUntil('both have come', () => chunks.join('').length === 11);
  assert.equal(chunks.join(''), 'firstsecond');
});

test('a poll does not turn a reset into an orderly end', async (t) => {
  const { pipe, peer, ends } = await open(t);
  peer.resetAndDestroy();
  while (pipe.poll());
  await waitUntil('it ends', () => ends.length > 0);
  assert.match(ends[0]!, /ECONNRESET/);
});
