import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { get, type IncomingMessage } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { Engine } from 'farlane';
import { serveMetrics } from '#src/cli/metrics.js';
import { freePort } from '../support/metadata-servers.js';
import { waitUntil } from '../support/waiting.js';
import { farlane, RunningCommand } from './run-command.js';

const scrape = async (url: string): Promise<string[]> => (await (await fetch(url)).text()).split('\n');

function waitForLine(url: string, line: string): Promise<void> {
  return waitUntil(`the metrics have ${line}`, async () => (await scrape(url)).includes(line));
}

test('serve --metrics counts what a peer moves, and forgets its labels when it goes', async () => {
  await using server = new RunningCommand('serve --size 1MiB --metrics 127.0.0.1:0');
  let stdout = '';
  server.child.stdout!.on('data', (text: string) => (stdout += text));
  const address = await server.address();
  const url = /^metrics at (\S+)$/m.exec(stdout)![1]!;
  assert.match((await fetch(url, { method: 'HEAD' })).headers.get('content-type')!, /^text\/plain; version=0\.0\.4/);
  await waitForLine(url, 'farlane_regions 2');

  await using engine = await Engine.start({ transports: ['tcp'] });
  const peer = await engine.connect(address);
  await (await peer.region('bench-read')).read(Buffer.alloc(5000));
  await (await peer.region('bench-write')).write(Buffer.alloc(300));
  await waitForLine(
    url,
    `farlane_peer_served_bytes_total{peer="${engine.address}",peer_id="${engine.id}",peer_name=""} 5300`,
  );
  await waitForLine(url, 'farlane_peers 1');

  await peer.close();
  await waitForLine(url, 'farlane_peers 0');
  const lines = await scrape(url);
  assert.ok(!lines.some((line) => line.includes(engine.id)));
  assert.ok(lines.includes('farlane_served_bytes_total 5300'));
  assert.ok(lines.includes('farlane_events_total{kind="disconnect"} 1'));
  assert.equal((await server.stop('SIGTERM')).status, 0);
});

test('paths are exported, and the text of a peer stays inside its label', async (context) => {
  await using engine = await Engine.start({ transports: ['tcp'] });
  await using owner = await Engine.start();
  await owner.allocate(1000, { name: 'data' });
  await (await (await engine.connect(owner.address)).region('data')).read(Buffer.alloc(1000));
  const stats = engine.stats();
  stats.peers[0]!.address = 'a"} 1\nfarlane_forged 1\u001b\\';
  context.mock.method(engine, 'stats', () => stats);

  using metrics = await serveMetrics(engine, { host: '127.0.0.1', port: 0 });
  const lines = await scrape(metrics.url);
  const labels = String.raw`peer="a\"} 1\\u000afarlane_forged 1\\u001b\\",peer_id="${owner.id}",peer_name=""`;
  assert.ok(lines.includes(`farlane_peer_read_bytes_total{${labels}} 1000`), lines.join('\n'));
  const path = lines.find((line) => line.startsWith(`farlane_path_bytes_total{${labels},transport="tcp",`));
  assert.match(path!, /} 1000$/);
  assert.ok(!lines.some((line) => line.startsWith('farlane_forged')));
  assert.equal((await fetch(new URL('/other', metrics.url))).status, 404);
  assert.equal((await fetch(metrics.url, { method: 'POST' })).status, 405);
});

test('metrics on loopback answer only to its names, and to those that are given', async () => {
  await using engine = await Engine.start();
  using metrics = await serveMetrics(engine, { host: '127.0.0.1', port: 0 }, ['Metrics.Example']);
  const statusFor = async (host: string) =>
    ((await once(get(metrics.url, { headers: { host } }), 'response'))[0] as IncomingMessage).resume().statusCode;
  for (const host of ['localhost', 'LOCALHOST.:80', 'a.localhost', '127.0.0.9:1', '[::1]:9', 'metrics.example:81']) {
    assert.equal(await statusFor(host), 200, host);
  }
  for (const host of ['other.example', '127.0.0.1.other.example', 'localhost.other.example', 'x@localhost', '[']) {
    assert.equal(await statusFor(host), 403, host);
  }
});

test('serve fails on a metrics address that is malformed or taken', async () => {
  const malformed = await farlane('serve --size 1MiB --metrics nonsense');
  assert.equal(malformed.status, 2);
  assert.match(malformed.stderr, /--metrics/);
  await using holder = await Engine.start();
  const taken = await farlane(`serve --size 1MiB --metrics ${holder.address}`);
  assert.deepEqual([taken.status, taken.stdout], [1, '']);
  assert.match(taken.stderr, /ADDRESS_IN_USE/);
});

const folder = mkdtempSync(join(tmpdir(), 'farlane-'));
after(() => rmSync(folder, { recursive: true }));
const data = join(folder, 'data.nt');
writeFileSync(data, '<a:s> <a:p> <a:o> .\n');

/** It must be called as soon as the command has been started. */
async function addressesOf(command: RunningCommand): Promise<{ address: string; url: string }> {
  let stdout = '';
  command.child.stdout!.on('data', (text: string) => (stdout += text));
  const address = await command.address();
  return { address, url: /^metrics at (\S+)$/m.exec(stdout)![1]! };
}

test('publish and pull serve their metrics, also to a host name that is given', async () => {
  const flags = '--metrics 127.0.0.1:0 --allow-host metrics.example';
  await using publisher = new RunningCommand(`publish model ${data} ${flags}`);
  const source = await addressesOf(publisher);
  await waitForLine(source.url, 'farlane_peers 0');
  await using seed = new RunningCommand(`pull model ${join(folder, 'copy')} --from ${source.address} --seed ${flags}`);
  const { url } = await addressesOf(seed);
  assert.ok((await scrape(url)).includes('# TYPE farlane_regions gauge'));
  const [response] = (await once(get(url, { headers: { host: 'metrics.example' } }), 'response')) as [IncomingMessage];
  assert.equal(response.resume().statusCode, 200);
  assert.equal((await seed.stop('SIGINT')).status, 0);
});

test("graph serve counts its queries, and in a cluster has the engine's metrics too", async () => {
  const peer = `127.0.0.1:${await freePort()}`;
  for (const cluster of ['', ` --members ${peer} --peer-listen ${peer}`]) {
    await using server = new RunningCommand(`graph serve --data ${data} --metrics 127.0.0.1:0${cluster}`);
    const { address, url } = await addressesOf(server);
    for (const query of ['ASK{}', 'ASK{}', 'oops'])
      await (await fetch(`http://${address}/sparql?query=${query}`)).text();
    const lines = await scrape(url);
    for (const line of ['queries_total 3', 'errors_total 1', 'running_queries 0', 'quads 1']) {
      assert.ok(lines.includes(`farlane_sparql_${line}`), line);
    }
    assert.equal(lines.includes('farlane_peers 0'), cluster !== '');
  }
});

test('rpc echo counts its calls', async () => {
  await using server = new RunningCommand('rpc echo --transport tcp --metrics 127.0.0.1:0');
  const { address, url } = await addressesOf(server);
  await waitForLine(url, 'farlane_rpc_calls_total{method="example.EchoService/Echo"} 0');
  await (await fetch(`http://${address}/EchoService/Echo`, { method: 'POST', body: '{"message":"hi"}' })).text();
  await waitForLine(url, 'farlane_rpc_calls_total{method="example.EchoService/Echo"} 1');
});
