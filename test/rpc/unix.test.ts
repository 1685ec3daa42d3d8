import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { request, type IncomingMessage } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { test, type TestContext } from 'node:test';
import { assertBytes, MiB, pattern } from '../support/bytes.js';
import { testCertificate } from '../support/metadata-servers.js';
import { needs } from '../support/requirements.js';
import { waitUntil } from '../support/waiting.js';
import { dial, echoBack, HELLO, pair, serve, type EchoHandler } from './rig.js';

function socketPath(t: TestContext, name = 'rpc.sock') {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-unix-'));
  t.after(() => rmSync(folder, { recursive: true }));
  return join(folder, name);
}

function leaveStaleSocket(path: string) {
  const program = `require('net').createServer().listen(process.argv[1], () => process.kill(process.pid, 9))`;
  spawnSync(process.execPath, ['-e', program, path]);
  assert.ok(statSync(path).isSocket());
}

const whoCalls: EchoHandler = (_, { peerAddress, transport }) => ({ message: `${peerAddress} ${transport}` });

test('calls and large attachments cross a Unix socket, whose file goes with the server', async (t) => {
  const path = socketPath(t, 'with space, and comma.sock');
  const { server, client, echo } = await pair(t, echoBack, { listen: `unix:${path}`, rdma: 'auto' }, { rdma: 'auto' });
  const attachment = pattern(8 * MiB, 1);
  const reply = await echo(HELLO, { attachment });
  assertBytes(reply.attachment, attachment);
  assert.deepEqual([server.address, reply.server, reply.transport], [`unix:${path}`, `unix:${path}`, 'unix']);
  assert.match(await server.metrics(), /connections\{transport="unix"\} 1/);
  await client.close();
  await server.close();
  assert.equal(existsSync(path), false);
});

test("a path may be relative, in gRPC's form, or in a list", async (t) => {
  const path = socketPath(t, 'deep'.repeat(30));
  const before = process.cwd();
  mkdirSync(path);
  process.chdir(join(path, '..'));
  try {
    const whole = `unix:${process.cwd()}/a.sock`;
    const server = await serve(t, whoCalls, { listen: 'unix:a.sock' });
    assert.equal(server.address, whole);
    for (const servers of ['unix:a.sock', whole.replace(':', '://'), [`${whole} 3`], `list://${whole} 2,${whole}`]) {
      assert.equal((await (await dial(t, servers)).echo(HELLO)).message.message, `${whole} unix`);
    }
    process.chdir(path);
    const deep = await pair(t, echoBack, { listen: 'unix:b.sock' });
    assert.equal((await deep.echo(HELLO)).server, 'unix:b.sock');
    await deep.server.close({ timeoutMs: 0 });
  } finally {
    process.chdir(before);
  }
  const { client } = await dial(t, 'unix:8000', { lazy: true });
  assert.equal(client.servers()[0]!.address, 'unix:8000');
});

test('of the servers that find a stale socket, one takes its place', async (t) => {
  const path = socketPath(t);
  leaveStaleSocket(path);
  await assert.rejects(dial(t, `unix:${path}`), { code: 'PEER_UNREACHABLE', message: /no server listens on the file/ });
  const starts = await Promise.allSettled([1, 2, 3].map(() => serve(t, echoBack, { listen: `unix:${path}` })));
  const outcomes = starts.map((start) => ('reason' in start ? (start.reason as { code: string }).code : 'listens'));
  assert.deepEqual(outcomes.sort(), ['ADDRESS_IN_USE', 'ADDRESS_IN_USE', 'listens']);
  assert.equal((await (await dial(t, `unix:${path}`)).echo(HELLO)).message.message, HELLO.message);
});

test('a path that cannot be used is refused with its cause, and nothing is removed', async (t) => {
  const path = socketPath(t);
  const listenOn = (where: string, more = {}) => serve(t, echoBack, { listen: `unix:${where}`, ...more });
  await assert.rejects(dial(t, `unix:${path}`), { code: 'PEER_UNREACHABLE', message: /there is no socket at/ });
  await assert.rejects(listenOn(`${path}/in/it`), { code: 'INVALID_ARGUMENT', message: /there is no folder/ });
  for (const use of [listenOn, (where: string) => dial(t, `unix:${where}`)]) {
    await assert.rejects(use(path + 'é'.repeat(50)), { code: 'INVALID_ARGUMENT', message: /at most 107/ });
    for (const bad of ['', '//host/a.sock', 'a\0b'])
      await assert.rejects(use(bad), { code: 'INVALID_ARGUMENT', message: /path/ });
  }
  await assert.rejects(listenOn(path, { rdma: 'required' }), { code: 'INVALID_ARGUMENT', message: /rdma/ });
  await assert.rejects(dial(t, `unix:${path}`, { rdma: 'required' }), { code: 'INVALID_ARGUMENT', message: /rdma/ });
  await assert.rejects(listenOn(path, { socketMode: 660 }), { code: 'INVALID_ARGUMENT', message: /0o660/ });
  await assert.rejects(serve(t, echoBack, { socketMode: 0o660 }), { code: 'INVALID_ARGUMENT', message: /unix:PATH/ });
  writeFileSync(path, 'notes');
  await assert.rejects(listenOn(path), { code: 'INVALID_ARGUMENT', message: /no socket/ });
  assert.equal(readFileSync(path, 'utf8'), 'notes');
});

test("the file's permissions follow the umask, or socketMode", async (t) => {
  const before = process.umask(0o027);
  t.after(() => process.umask(before));
  for (const [socketMode, expected] of [
    [undefined, 0o750],
    [0o666, 0o666],
  ]) {
    const path = socketPath(t);
    await serve(t, echoBack, { listen: `unix:${path}`, socketMode });
    assert.equal(statSync(path).mode & 0o777, expected);
  }
});

test('HTTP answers there to any name, and a client finds a server that has come back', async (t) => {
  const path = socketPath(t);
  const options = { listen: `unix:${path}` };
  const { server, client, echo } = await pair(t, whoCalls, options, { healthCheckPath: '/health' });
  const asked = request({ socketPath: path, path: '/EchoService/Echo', method: 'POST', headers: { host: 'app' } });
  const [response] = (await once(asked.end(JSON.stringify(HELLO)), 'response')) as [IncomingMessage];
  assert.deepEqual(JSON.parse(await text(response)), { message: `unix:${path} http` });
  await echo(HELLO);
  await server.close();
  await waitUntil('the server is down', () => client.servers()[0]!.state === 'down');
  await serve(t, echoBack, options);
  await waitUntil('the server is up', () => client.servers()[0]!.state === 'up');
  assert.equal((await echo(HELLO)).message.message, HELLO.message);
});

test('TLS works over a Unix socket', needs('openssl'), async (t) => {
  const { cert, key } = testCertificate();
  const listen = `unix:${socketPath(t)}`;
  const { echo } = await pair(
    t,
    whoCalls,
    { listen, tls: { cert, key } },
    { tls: { ca: cert, host: '127.0.0.1', servername: '' } },
  );
  assert.equal((await echo(HELLO)).message.message, `${listen} tls`);
});
