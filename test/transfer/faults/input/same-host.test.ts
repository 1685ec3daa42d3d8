import assert from 'node:assert/strict';
import { readdirSync, readlinkSync, statSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { constants } from 'node:os';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { addon, type Handle } from '#src/core/addon.js';
import { assertBytes, pattern } from '../../../support/bytes.js';
import { randomId, type RawDialer } from './raw-dialer.js';
import { RawListener } from './raw-listener.js';
import { guardTests, noise } from './scene.js';

const guardTest = guardTests();

async function askToListen(peer: RawDialer) {
  const { body } = await peer.ask<{ socketName: string; token: string }>('shmListen');
  return { name: `farlane-${body.socketName}`, token: body.token };
}

guardTest('a connection to the Unix socket without the token gets no file', async ({ dialer, descriptorCount }) => {
  const peer = await dialer().open();
  const countBefore = descriptorCount();
  const mistakes = [() => '', (token: string) => token.slice(0, -1), randomId, () => noise(50_000, 0).toString('hex')];
  for (const mistake of mistakes) {
    const { name, token } = await askToListen(peer);
    const socket = addon.connectLocal(name, mistake(token));
    assert.ok((await peer.ask('shmAccept')).error);
    assert.throws(() => addon.receiveMemory(socket, 1, 64, false), { errno: constants.errno.ECONNRESET });
    addon.release(socket);
  }
  assert.ok(descriptorCount() <= countBefore);
});

guardTest(
  'requests for shared memory out of turn are refused, and hold nothing',
  async ({ dialer, descriptorCount }) => {
    const peer = await dialer().open();
    const countBefore = descriptorCount();
    assert.equal((await peer.ask('shmAccept')).error?.code, 'PROTOCOL_ERROR');
    const exposureId = await peer.lookUp('writable');
    assert.equal((await peer.ask('shmMap', { exposureId, tag: 3 })).error?.code, 'UNSUPPORTED');
    for (let run = 0; run < 200; run++) await askToListen(peer);
    assert.ok(descriptorCount() <= countBefore + 1);
  },
);

guardTest('a peer that never takes its files is refused once the socket is full', async ({ dialer }) => {
  const peer = await dialer().open();
  const { name, token } = await askToListen(peer);
  const socket = addon.connectLocal(name, token);
  await peer.ask('shmAccept');
  const exposureId = await peer.lookUp('writable');
  for (let tag = 3; !(await peer.ask('shmMap', { exposureId, tag })).error; tag++) assert.ok(tag < 50_000);
  addon.release(socket);
});

guardTest('neither the board nor a read-only region can be mapped for writing', async ({ dialer }) => {
  const peer = await dialer().open();
  const { name, token } = await askToListen(peer);
  const [stranger, socket] = [addon.connectLocal(name, randomId()), addon.connectLocal(name, token)];
  assert.equal((await peer.ask('shmAccept')).error, undefined);
  assert.throws(() => addon.receiveMemory(stranger, 1, 64, false), { errno: constants.errno.ECONNRESET });
  const refused = { step: 'mmap', errno: constants.errno.EPERM };
  assert.throws(() => addon.receiveMemory(socket, 1, 64, true), refused);
  const exposureId = await peer.lookUp('read-only');
  for (const tag of [3, 4]) await peer.ask('shmMap', { exposureId, tag });
  assert.throws(() => addon.receiveMemory(socket, 3, 4096, true), refused);
  for (const handle of [addon.receiveMemory(socket, 4, 4096, false), stranger, socket]) addon.release(handle);
});

for (const access of ['read-only', 'read-write'] as const) {
  test(`the file of a ${access} region keeps its size and its access when it is opened anew`, async () => {
    const byteLength = 123 * 4096;
    await using engine = await Engine.start({ transports: ['shm'] });
    const region = await engine.allocate(byteLength, { name: 'sealed', access });
    const expected = pattern(byteLength, 1);
    region.view().set(expected);
    await using reader = await Engine.start({ transports: ['shm'] });
    await (await reader.connect(engine.address)).region('sealed');
    // A peer's descriptor is of this same file.
    const path = readdirSync('/proc/self/fd')
      .map((number) => `/proc/self/fd/${number}`)
      .find((link) => statSync(link, { throwIfNoEntry: false })?.size === byteLength)!;
    assert.match(readlinkSync(path), /memfd:farlane/);

    await assert.rejects(open(path, 'w'), { code: 'EPERM' });
    await using file = await open(path, 'r+');
    for (const size of [0, byteLength - 1, byteLength + 1])
      await assert.rejects(file.truncate(size), { code: 'EPERM' });
    await assert.rejects(file.write('x', byteLength), { code: 'EPERM' });
    if (access === 'read-only') await assert.rejects(file.write('x', 0), { code: 'EPERM' });
    else await file.write('x', 0).then(() => expected.write('x'));
    assertBytes(region.view(), expected);
  });
}

const lies = {
  'a file shorter than its region': { fileBytes: 4096, boardSlot: 0, tagShift: 0 },
  'a slot outside the board': { fileBytes: 2 ** 20, boardSlot: 2 ** 27, tagShift: 0 },
  'a file with the wrong tag': { fileBytes: 2 ** 20, boardSlot: 0, tagShift: 1 },
};

for (const [what, { fileBytes, boardSlot, tagShift }] of Object.entries(lies)) {
  test(`an owner that gives ${what} causes an error, not a crash`, async (context) => {
    await using engine = await Engine.start({ transports: ['shm'] });
    using owner = await RawListener.start();
    const [socketName, token] = [randomId(), randomId()];
    const listener = addon.listenLocal(`farlane-${socketName}`);
    const [board, gate, file] = [
      addon.allocateMemory(4096, false),
      addon.allocateMemory(4096, false),
      addon.allocateMemory(fileBytes, false),
    ];
    let socket: Handle<'localSocket'>;
    context.after(() => [listener, socket, board, gate, file].forEach((handle) => addon.release(handle)));
    let filesSent = 0;
    // Any word but 0 says that the owner lives.
    new Uint32Array(addon.viewMemory(board, 0, 4))[0] = 1;
    owner.replies.shmListen = () => ({ socketName, token });
    owner.replies.shmAccept = () => {
      socket = addon.acceptLocal(listener, token);
      addon.sendMemory(socket, board, 1);
      addon.sendMemory(socket, gate, 2);
      return { boardBytes: 4096 };
    };
    owner.replies.shmMap = ({ tag }: { tag: number }) => {
      addon.sendMemory(socket, file, tag + tagShift);
      filesSent++;
      return { boardSlot, fileOffset: 0, regionBytes: 2 ** 20, offset: 0 };
    };
    await using peer = await engine.connect(owner.address);
    const local = pattern(2 ** 20, 1);
    await assert.rejects(async () => (await peer.region('any')).read(local), { code: 'PROTOCOL_ERROR' });
    assert.ok(filesSent > 0);
    assertBytes(local, pattern(2 ** 20, 1));
  });
}
