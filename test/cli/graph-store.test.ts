import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { promisify } from 'node:util';
import { freePort } from '../support/metadata-servers.js';
import { projectRoot } from '../support/requirements.js';
import { farlane, RunningCommand } from './run-command.js';

const folder = mkdtempSync(join(tmpdir(), 'farlane-'));
after(() => rmSync(folder, { recursive: true }));
function file(name: string, content: string | Buffer) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}
const DATA = '_:a <x:p> "blank" .\n<x:a> <x:p> "old" .\n';

async function objectsAt(server: RunningCommand): Promise<string[]> {
  const query = encodeURIComponent('SELECT ?o { ?s ?p ?o } ORDER BY ?o');
  const response = await fetch(`http://${await server.address()}/sparql?query=${query}`, {
    headers: { accept: 'text/csv' },
  });
  return (await response.text()).split('\r\n').slice(1, -1);
}

describe('farlane graph, with a folder', { concurrency: 2 }, () => {
  test('update says that it may have taken effect only if it was sent and got no answer', async () => {
    const server = createServer((request) => request.resume().on('end', () => request.socket.destroy()));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const { port } = server.address() as AddressInfo;
    const call = `graph update ${file('clear.ru', 'CLEAR ALL')} --url http://127.0.0.1:${port}/sparql`;
    const cutOff = await farlane(call).finally(() => server.close());
    assert.match(`${cutOff.status} ${cutOff.stderr}`, /^1 error: .*\nhint: .*may have taken effect/);
    const refused = await farlane(call);
    assert.match(`${refused.status} ${refused.stderr}`, /^1 error: .*ECONNREFUSED/);
    assert.doesNotMatch(refused.stderr, /may have taken effect/);
  });

  test('a dump to a full disk fails, and says so in one line', async () => {
    const words = [process.execPath, join(projectRoot, 'dist/cli/main.js'), file('dumped.nt', DATA)];
    await assert.rejects(promisify(execFile)('sh', ['-c', '"$0" "$1" graph dump --data "$2" >/dev/full', ...words]), {
      code: 1,
      stderr: 'error: the output is cut short: ENOSPC: no space left on device, write\n',
    });
  });

  test('serve reads its data once, and keeps an update through kill -9', async () => {
    const data = file('once.nt', DATA);
    const words = `graph serve --store ${join(folder, 'served')} --allow-updates ${data}`;
    await using first = new RunningCommand(words, { env: { FARLANE_GRAPH_TOKEN: 'token' } });
    const change = file(
      'change.ru',
      Buffer.from('\ufeffDELETE DATA { <x:a> <x:p> "old" };\r\nINSERT DATA { <x:a> <x:p> "é" }', 'utf16le'),
    );
    const call = `graph update ${change} --url http://${await first.address()}/sparql`;
    const refused = await farlane(call);
    assert.match(`${refused.status} ${refused.stderr}`, /^1 error: .*401.*\nhint: .*FARLANE_GRAPH_TOKEN/);
    assert.deepEqual(await farlane(`${call} --token-file ${file('token', 'token\r\n')}`), {
      status: 0,
      stdout: 'added 1 quad, deleted 1 quad\n',
      stderr: '',
    });
    await first.stop('SIGKILL');
    writeFileSync(data, 'It would fail if it were parsed.');
    await using second = new RunningCommand(words);
    assert.deepEqual(await objectsAt(second), ['blank', 'é']);
    const { status, stderr } = await second.stop('SIGTERM');
    assert.match(`${status} ${stderr}`, /^0 .*holds a graph already, so the data was not read.*graph load/);
  });

  test('load, update, query, dump and check share a folder, and serve does not refill one that was emptied', async () => {
    const [store, data] = [`--store ${join(folder, 'shared')}`, file('shared.nt', '<x:a> <x:p> "old" .\n')];
    const printed = async (words: string, input?: string) => {
      const { status, stdout, stderr } = await farlane(`graph ${words} ${store}`, { input });
      assert.equal(status, 0, stderr);
      return stdout;
    };
    assert.equal(await printed(`load ${data}`), 'added 1 quad, deleted 0 quads\n');
    const relative = file('relative.ru', 'CLEAR DEFAULT; LOAD <shared.nt> INTO GRAPH <x:g>');
    assert.deepEqual(JSON.parse(await printed(`update ${relative} --json`)), { addedCount: 1, deletedCount: 1 });
    assert.equal(
      await printed('load - --graph x:g --replace', '<x:a> <x:p> "new" .'),
      'added 1 quad, deleted 1 quad\n',
    );
    assert.equal(await printed('query --query ASK{GRAPH<x:g>{?s?p"new"}}'), 'true\n');
    assert.equal(await printed('dump'), '<x:a> <x:p> "new" <x:g> .\n');
    assert.match(await printed('check'), /^ok: 1 quad/);
    await printed('update -', 'DROP ALL');
    await using server = new RunningCommand(`graph serve ${store} --data ${data}`);
    assert.deepEqual(await objectsAt(server), []);
  });

  test("a cluster's nodes load into their own folders, and serve them with no parsing", async () => {
    const members = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
    const nodes = members.map(
      (own, at) =>
        `--store ${join(folder, `node-${at}`)} --members ${members.join()} --peer-listen ${own} --transport tcp`,
    );
    const data = file('cluster.nt', DATA);
    for (const outcome of await Promise.all(nodes.map((node) => farlane(`graph load ${node} ${data}`))))
      assert.deepEqual([outcome.status, outcome.stdout], [0, 'added 2 quads, deleted 0 quads\n'], outcome.stderr);
    rmSync(data);
    await using one = new RunningCommand(`graph serve ${nodes[0]} ${data}`);
    await using other = new RunningCommand(`graph serve ${nodes[1]}`);
    assert.deepEqual(await Promise.all([one, other].map(objectsAt)), [
      ['blank', 'old'],
      ['blank', 'old'],
    ]);
  });

  test('a command that only reads makes no graph', async () => {
    const [absent, empty] = [join(folder, 'absent'), join(folder, 'empty')];
    mkdirSync(empty);
    for (const words of [
      `query --query ASK{} --store ${absent}`,
      `serve --store ${absent}`,
      `check --store ${empty}`,
      `dump --store ${empty}`,
    ]) {
      const { status, stderr } = await farlane(`graph ${words}`);
      assert.match(`${status} ${stderr}`, /^2 error: no graph is stored in/);
    }
    assert.deepEqual([existsSync(absent), readdirSync(empty)], [false, []]);
  });

  test('a wrong call is refused before a folder is made', async () => {
    const store = join(folder, 'never');
    for (const [words, reason] of [
      ['serve --allow-updates --listen :0', /no token.*\nhint: .*FARLANE_GRAPH_TOKEN/],
      ['serve --allow-updates --members 127.0.0.1:1 --peer-listen 127.0.0.1:0', /cluster takes no updates/],
      ['query --query ASK{} --data data.nt', /either --data or --store/],
    ] as const) {
      const { status, stderr } = await farlane(`graph ${words} --store ${store}`, { env: { FARLANE_GRAPH_TOKEN: '' } });
      assert.match(stderr, reason);
      assert.deepEqual([status, existsSync(store)], [2, false]);
    }
  });
});
