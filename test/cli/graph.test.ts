import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { get, type IncomingMessage } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, describe, test } from 'node:test';
import { freePort, needsService, startMetadataServer } from '../support/metadata-servers.js';
import { farlane, RunningCommand } from './run-command.js';

const folder = mkdtempSync(join(tmpdir(), 'farlane-'));
after(() => rmSync(folder, { recursive: true }));
function file(name: string, content: string | Buffer) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}
const TURTLE = '<x:a> a <x:C>; <x:p> "é\\u001b" .';
const data = file('data.ttl', TURTLE);
const query = file('q.rq', Buffer.from('\ufeffSELECT ?o\r\n{ ?s <x:p> ?o }', 'utf16le'));
file('t.rq', 'PREFIX x: <x:>\nSELECT * { %x:C ?p ?o FILTER(?o != "%x:D") }');
const mix = file('mix', '1 0\r\nt.rq 5');

describe('farlane graph', { concurrency: 2 }, () => {
  test('query reads UTF-16 and standard input, and escapes control characters', async () => {
    const outcome = await farlane(`graph query --data - ${query}`, { input: TURTLE });
    assert.deepEqual(outcome, { status: 0, stdout: '?o\n"é\\u001B"\n', stderr: '' });
  });

  test('N-Triples has one name, as the data and as the result', async () => {
    const [input, all] = ['<x:a> <x:p> <x:b> .\n', file('all.rq', 'CONSTRUCT WHERE { ?s ?p ?o }')];
    const outcome = await farlane(`graph query --data - --data-format n-triples --format n-triples ${all}`, { input });
    assert.deepEqual(outcome, { status: 0, stdout: input, stderr: '' });
  });

  test('a query may be text, and bad lines are reported when they are skipped', async () => {
    const call = 'graph query --data - --data-format n-triples --skip-bad-lines --query ASK{<x:a>?p?o}';
    assert.deepEqual(await farlane(call, { input: 'oops\n<x:a> <x:p> <x:b> .\n' }), {
      status: 0,
      stdout: 'true\n',
      stderr: 'skipped standard input, line 1: Unexpected "oops"\nSkipped 1 bad line.\n',
    });
    assert.match((await farlane(`graph query --data ${data} ASK{}`)).stderr, /Put --query before it/);
  });

  test('CSV defuses text that a spreadsheet would run, and leaves numbers alone', async () => {
    const values = String.raw`"=1+1" "@A1" "-2+3" " +x" "\t1" "a;=1" -5 "+1.5e3" "a-b"`;
    const formulas = file('formulas.rq', `SELECT ?x { VALUES ?x { ${values} } }`);
    const { stdout } = await farlane(`graph query --data ${data} --format csv ${formulas}`);
    const cells = ["'=1+1", "'@A1", "'-2+3", "' +x", `"'\t1"`, '"a;=1"', '-5', '+1.5e3', 'a-b'];
    assert.deepEqual(stdout.split('\r\n'), ['x', ...cells, '']);
  });

  test('--union-default-graph reaches named graphs, in query and in serve', async () => {
    const words = `--data ${file('named.nq', '<x:a> <x:p> "named" <x:g> .\n')} --union-default-graph`;
    assert.equal((await farlane(`graph query ${words} ${query}`)).stdout, '?o\n"named"\n');
    await using server = new RunningCommand(`graph serve ${words}`);
    assert.match(await (await fetch(`http://${await server.address()}/sparql`)).text(), /#UnionDefaultGraph/);
  });

  test('a syntax error names the file and the line', async () => {
    const { status, stderr } = await farlane(`graph query --data ${data} ${file('bad.rq', 'SELECT *\n{ ?s ?p }')}`);
    assert.match(stderr, /bad\.rq: .*line 2/);
    assert.equal(status, 1);
  });

  test('--explain prints the plan, and check the counts', async () => {
    assert.match((await farlane(`graph query --data ${data} ${query} --explain`)).stdout, /^estimated.*x:p/s);
    assert.match((await farlane(`graph check --data ${data}`)).stdout, /^ok: 2 quads/);
  });

  test('bench fills in templates, in its own process and against serve', async () => {
    await using server = new RunningCommand(`graph serve --data ${data}`);
    for (const target of [`--data ${data}`, `--url http://${await server.address()}/sparql`]) {
      const { stdout, stderr } = await farlane(
        `graph bench ${mix} ${target} --seconds 0.1 --warm-up 0 --concurrency 2 --json`,
      );
      assert.equal(stderr, '');
      assert.equal((JSON.parse(stdout) as { classes: { meanRows: number }[] }).classes[0]!.meanRows, 2);
    }
    assert.equal((await server.stop('SIGTERM')).status, 0);
  });

  test('serve refuses to listen for nodes beyond loopback with no secret, and names the flag', async () => {
    const { status, stderr } = await farlane(`graph serve --data ${data} --members 127.0.0.1:1 --peer-listen :0`);
    assert.match(stderr, /--no-secret/);
    assert.notEqual(status, 0);
  });

  test('serve takes --no-secret for its engine, and --allow-host for its endpoint', async () => {
    const port = await freePort();
    const cluster = `--members 127.0.0.1:${port} --peer-listen 127.0.0.1:${port} --no-secret`;
    await using server = new RunningCommand(`graph serve --data ${data} ${cluster} --allow-host graph.example`);
    const url = `http://${await server.address()}/sparql?query=ASK{}`;
    for (const [host, status] of [
      ['graph.example', 200],
      ['other.example', 403],
    ] as const) {
      const [response] = (await once(get(url, { headers: { host } }), 'response')) as [IncomingMessage];
      assert.equal(response.resume().statusCode, status);
    }
  });

  test('a list of members without --peer-listen is a wrong call, and not a long wait', async () => {
    const { status, stderr } = await farlane(`graph serve --data ${data} --members 127.0.0.1:1 --join-timeout 1`);
    assert.match(stderr, /needs --peer-listen/);
    assert.equal(status, 2);
  });

  test('a count of members meet in Redis, and each answers for all the data', needsService('redis'), async () => {
    await using redis = await startMetadataServer('redis');
    const words = `graph serve --data ${data} --members 2 --metadata ${redis.url}`;
    assert.match((await farlane(words)).stderr, /a --name for each node/);
    await using one = new RunningCommand(`${words} --name one`);
    await using other = new RunningCommand(`${words} --name other`);
    for (const node of [one, other]) {
      const url = `http://${await node.address()}/sparql?query=${encodeURIComponent('SELECT (COUNT(*) AS ?n) { ?s ?p ?o }')}`;
      assert.equal(await (await fetch(url, { headers: { accept: 'text/csv' } })).text(), 'n\r\n2\r\n');
    }
    for (const { status, stderr } of await Promise.all([one.stop('SIGTERM'), other.stop('SIGTERM')])) {
      assert.match(stderr, /2 quads of 2 nodes/);
      assert.equal(status, 0);
    }
  });
});
