import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import type { QueryPlan } from 'farlane/graph';
import { needs } from '../../support/requirements.js';
import { linesOf, openGraph, quadsOf, select, startCluster, strategies } from './rig.js';
import { lubmAnswer, lubmExpected, lubmQuery, writeLubm } from '../lubm.js';

function scratchPath(context: TestContext, name: string) {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-cluster-'));
  context.after(() => rmSync(folder, { recursive: true }));
  return join(folder, name);
}

const flatten = (step: QueryPlan): QueryPlan[] => [step, ...step.children.flatMap(flatten)];

test('LUBM on three nodes', needs('lubm'), async (context) => {
  const path = scratchPath(context, 'lubm.nt');
  await writeLubm(path, 2);
  const { triples, queries } = lubmExpected(2);
  const { graphs, load } = await startCluster(context, { threads: 1 });
  for (const { addedCount } of await load(path)) assert.equal(addedCount, triples);

  for (const [at, strategy] of strategies.entries()) {
    await context.test(`every query has oxigraph's answer with ${strategy}`, async () => {
      for (const [name, expected] of Object.entries(queries))
        assert.deepEqual(lubmAnswer(await select(graphs[at]!, lubmQuery(name), { strategy })), expected, name);
    });
  }

  await context.test('a plan tells the way that was asked for, and the same rows either way', async () => {
    const explain = async (strategy: 'read' | 'ship') =>
      flatten(await graphs[0]!.explain(lubmQuery('L7'), { strategy }));
    const [read, shipped] = [await explain('read'), await explain('ship')];
    assert.deepEqual(new Set(read.flatMap(({ ways }) => ways)), new Set(['read']));
    assert.deepEqual(new Set(shipped.flatMap(({ ways }) => ways)), new Set(['ship']));
    assert.deepEqual(
      read.map(({ rows }) => rows),
      shipped.map(({ rows }) => rows),
    );
  });

  await context.test('each node holds about a third of what one alone does', async () => {
    const alone = await openGraph(context);
    await alone.load(path);
    const { byteLength, termCount } = alone.stats();
    for (const graph of graphs) assert.ok(graph.stats().byteLength < 0.42 * byteLength);
    assert.equal(
      graphs.reduce((sum, graph) => sum + graph.stats().termCount, 0),
      termCount,
    );
  });
});

test('every kind of step gives on each node what it gives in one process', async (context) => {
  const edges = (shift: number) =>
    Array.from({ length: 40 }, (_, at) => `:v${at % 13} :p${at % 3} :v${(at * 7 + shift) % 17} .`).join(' ');
  const wide = Array.from({ length: 400 }, (_, at) => `:wide :q${at} ${at % 9} .`).join(' ');
  const quads = quadsOf(`${edges(0)} ${wide} :p0 :p0 :p0 . :g { ${edges(1)} } :h { ${edges(1)} ${edges(2)} }`);
  const alone = await openGraph(context, { threads: 0 });
  const { graphs, load } = await startCluster(context);
  await Promise.all([alone.load(quads), load(quads)]);
  for (const text of [
    'SELECT * { ?s ?p ?o }',
    'SELECT * { ?x ?x ?x }',
    'SELECT * { :wide ?p ?o }',
    'SELECT * { :wide :q399 ?o . ?s ?p ?o }',
    'SELECT * { GRAPH ?g { ?s :p1 ?o . ?t :p2 ?s } }',
    'SELECT * FROM :g FROM :h { ?s ?p ?o . ?s :p0 ?t }',
    'SELECT * FROM NAMED :h { GRAPH ?g { :v1 ?p ?o } }',
    'SELECT * { VALUES (?s ?p) { (:v1 UNDEF) (UNDEF :p1) (:v2 :p2) (:absent UNDEF) } ?s ?p ?o }',
    'SELECT * { ?s :p0 ?o OPTIONAL { ?o :p1 ?t FILTER (STR(?t) > "urn:v3") } ?t :p2 ?u }',
    'SELECT * { :v1 (:p0|^:p1)+ ?o }',
  ]) {
    const expected = await linesOf(alone, text);
    assert.ok(expected.length > 0, text);
    for (const graph of graphs)
      for (const strategy of strategies) assert.deepEqual(await linesOf(graph, text, { strategy }), expected, text);
  }
});

test('lists and terms that are larger than any one read or request arrive whole', async (context) => {
  const path = scratchPath(context, 'large.trig');
  const objects = (first: number, count: number) => Array.from({ length: count }, (_, at) => first + at).join();
  const long = 'é\u0001'.repeat(800_000);
  writeFileSync(
    path,
    `@prefix : <urn:> . :g { :hub :p ${objects(0, 70_000)} } :h { :hub :p ${objects(60_000, 20_000)} }
    :a :long "${long}" . :b :long "${long}" . :c :long "${long}" . :d :long "${long}" .`,
  );
  const { graphs, load } = await startCluster(context);
  await load(path);
  const integer = (value: number) => `"${value}"^^<http://www.w3.org/2001/XMLSchema#integer>`;
  for (const graph of graphs.slice(0, 2)) {
    for (const strategy of ['read', 'ship'] as const) {
      const count = (where: string) => linesOf(graph, `SELECT (COUNT(*) AS ?n) ${where}`, { strategy });
      assert.deepEqual(await count('{ GRAPH :g { :hub :p ?o } }'), [integer(70_000)]);
      assert.deepEqual(await count('{ GRAPH ?g { :hub ?p ?o } }'), [integer(90_000)]);
      assert.deepEqual(await count('FROM :g FROM :h { :hub :p ?o }'), [integer(80_000)]);
      assert.equal((await linesOf(graph, 'SELECT * { GRAPH :g { :hub :p ?o } } LIMIT 3', { strategy })).length, 3);
    }
    const { rows } = await select(graph, 'SELECT ?o { ?s <urn:long> ?o }');
    assert.deepEqual(
      Array.from(rows, ({ o }) => o!.value === long),
      [true, true, true, true],
    );
  }
});

test("other nodes' long terms count against a query's memory, and come back whole if they fit", async (context) => {
  const { graphs, load } = await startCluster(context, { threads: 1 });
  const texts = Array.from({ length: 60 }, (_, at) => `${at}${'é'.repeat(20_000)}`);
  await load(quadsOf(texts.map((text) => `:s :p "${text}" .`).join(' ')));
  const query = 'SELECT ?o { ?s ?p ?o }';
  await assert.rejects(graphs[0]!.query(query, { memoryBytes: 300_000 }), { code: 'LIMIT_EXCEEDED' });
  assert.deepEqual(await linesOf(graphs[0]!, query), texts.map((text) => `"${text}"`).sort());
});
