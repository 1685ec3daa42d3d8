import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Graph, serveSparql, type QueryResult } from 'farlane/graph';
import { greedyQueries, numbers, times, withLongText } from './memory-queries.js';

const MIB = 2 ** 20;
const graph = await Graph.open({ threads: 1 });
after(() => graph.close());
const valuesOf = (result: QueryResult) => (result.type === 'select' ? [...result.rows].map(({ n }) => n?.value) : []);

test("whatever a query keeps counts against the query's limit", async () => {
  for (const [name, query] of Object.entries(greedyQueries))
    await assert.rejects(graph.query(query, { memoryBytes: 4 * MIB }), { code: 'LIMIT_EXCEEDED' }, name);
});

test('what a query has let go of does not count', async () => {
  const cases = [
    ['900', withLongText('(COUNT(CONCAT(?long, STR(?i))) AS ?n)', numbers(30, 'i', 'j'))],
    [
      '400',
      `SELECT (COUNT(*) AS ?n) { ${numbers(400, 'x')} FILTER EXISTS { SELECT (MAX(?i + ?x) AS ?m) { ${numbers(100, 'i')} } GROUP BY ?i } }`,
    ],
  ];
  for (const [count, query] of cases)
    assert.deepEqual(valuesOf(await graph.query(query!, { memoryBytes: 4 * MIB })), [count]);
});

test('many computed terms come back whole', async () => {
  const query = `SELECT (CONCAT("é😀 ", STR(100 * ?i + ?j)) AS ?n) { ${numbers(100, 'i', 'j')} } ORDER BY ?i ?j`;
  const expected = Array.from({ length: 10_000 }, (_, at) => `é😀 ${at}`);
  assert.deepEqual(valuesOf(await graph.query(query)), expected);
});

test('all queries share one limit, which answers that are not read count against, and get it back', async () => {
  await using own = await Graph.open({ threads: 2, processMemoryBytes: 20 * MIB });
  await using server = await serveSparql(own);
  const twelveMib = `SELECT * { ${numbers(100, 'i', 'j', 'k')} }`;
  await assert.rejects(own.query(`SELECT * { ${numbers(200, 'i', 'j', 'k')} }`), { message: /all requests may hold/ });
  const url = `${server.url}?query=${encodeURIComponent(twelveMib)}`;
  const [unread] = (await once(get(url), 'response')) as [IncomingMessage];
  assert.equal(unread.statusCode, 200);
  const refused = await fetch(url);
  assert.match(await refused.text(), /requests that are running/);
  assert.deepEqual([refused.status, refused.headers.get('retry-after')], [503, '1']);
  unread.destroy();
  await server.close();
  const stopped = `SELECT * { { ${numbers(100, 'i', 'j', 'k')} } UNION { FILTER REGEX("${'a'.repeat(50)}!", "^(a+)+\\\\1$") } }`;
  await assert.rejects(own.query(stopped, { timeoutMs: 1500 }), { code: 'TIMEOUT' });
  assert.equal((await own.query(twelveMib)).type, 'select');
});

// A large young generation raises V8's limit, and gives queries no more room.
const SMALL_HEAP = ['--max-old-space-size=64', '--max-semi-space-size=128'];

for (const threads of [0, 2]) {
  test(`with ${threads} threads and a small heap, no query ends an endpoint`, async () => {
    const program = fileURLToPath(new URL('./memory-main.js', import.meta.url));
    const { stdout } = await promisify(execFile)(process.execPath, [...SMALL_HEAP, program, `${threads}`]);
    const answers = JSON.parse(stdout) as Record<string, string>;
    assert.equal(answers.last, '200');
    for (const [name, answer] of Object.entries(answers)) assert.match(answer, /^(200|400 LIMIT_EXCEEDED)/, name);
  });
}

test('on the calling thread, a timeout ends a regular expression and the parser', async () => {
  await using own = await Graph.open({ threads: 0 });
  for (const query of [`ASK { FILTER REGEX("${'a'.repeat(50)}!", "^(a+)+\\\\1$") }`, `ASK { <${'a'.repeat(1_000_000)}`])
    await assert.rejects(own.query(query, { timeoutMs: 200 }), { code: 'TIMEOUT' });
  assert.deepEqual(await own.query('ASK { FILTER REGEX("a", "a") }'), { type: 'ask', value: true });
});

test('the longest chains that are allowed fit the stack', async () => {
  await using own = await Graph.open({ threads: 0 });
  const [vertex, edge] = ['x:a', 'x:p'].map((value) => ({ termType: 'NamedNode', value }));
  await own.load([
    { subject: vertex, predicate: edge, object: vertex, graph: { termType: 'DefaultGraph', value: '' } },
  ] as never);
  const chain = times(990, (at) => `?v${at} <x:p> ?v${at + 1} .`);
  const path = (length: number) => `<x:a> (${times(length, () => '<x:p>', '/')})+ ?o`;
  for (const pattern of [chain, path(990)])
    assert.deepEqual(await own.query(`ASK { ${pattern} }`), { type: 'ask', value: true });
  await assert.rejects(own.query(`ASK { ${path(1001)} }`), { code: 'LIMIT_EXCEEDED' });
});
