import assert from 'node:assert/strict';
import { test, type TestContext } from 'node:test';
import type * as RDF from '@rdfjs/types';
import fc from 'fast-check';
import { Engine } from 'farlane';
import type { Graph } from 'farlane/graph';
import { ClusterBackend } from '#src/graph/cluster/cluster-backend.js';
import { Member } from '#src/graph/cluster/member.js';
import type { Partition } from '#src/graph/storage/partition.js';
import { waitUntil } from '../../support/waiting.js';
import { linesOf, openGraph, quadsOf, startCluster, strategies } from './rig.js';
import { chosenQueries, queries } from '../oracle-cases.js';
import { expectAgreement, graphOf } from '../oracle.js';
import type { Subject } from '../w3c-suite.js';

const ALL = 'SELECT * { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }';
const repeat = (count: number, text: (at: number) => string, joint = ' ') =>
  Array.from({ length: count }, (_, at) => text(at)).join(joint);
const chain = (name: string, count: number) => quadsOf(repeat(count, (at) => `:${name}${at} :p :${name}${at + 1} .`));

/** What each node has now, by its number. */
function watchPartitions(context: TestContext): () => Partition[] {
  const { mock } = context.mock.method(ClusterBackend.prototype, 'join');
  const backends = () => mock.calls.slice(-3).map((call) => call.this as ClusterBackend);
  return () =>
    backends()
      .map(({ partition }) => partition)
      .sort((one, other) => one.node - other.node);
}

async function expectSame(alone: Graph, graphs: Graph[], texts: string[]) {
  for (const text of texts) {
    const expected = await linesOf(alone, text);
    assert.ok(expected.length > 0, text);
    for (const graph of graphs)
      for (const strategy of strategies) assert.deepEqual(await linesOf(graph, text, { strategy }), expected, text);
  }
}

test('three nodes with unmerged layers agree with oxigraph, with each strategy', async (context) => {
  const partitions = watchPartitions(context);
  let editCount = 0;
  let queryCount = 0;
  async function open(): Promise<Subject> {
    const { graphs, load } = await startCluster(context);
    return {
      async load(input) {
        // Each load has blank nodes of its own.
        const isBlank = ({ subject, object }: RDF.Quad) =>
          [subject, object].some((term) => term.termType === 'BlankNode');
        const quads = (input as RDF.Quad[]).filter((quad) => !isBlank(quad));
        const size = Math.ceil(quads.length / 20);
        await load((input as RDF.Quad[]).filter((quad, at) => isBlank(quad) || at % 2 === 0));
        for (let first = 0; first < quads.length; first += size) await load(quads.slice(first, first + size));
        editCount += partitions().reduce((sum, { layer }) => sum + (layer?.editCount ?? 0), 0);
        for (const graph of graphs) assert.deepEqual(await graph.check(), []);
      },
      ask(text, options) {
        const first = queryCount++;
        return Promise.all(
          strategies.map((strategy, at) => graphs[(first + at) % 3]!.query(text, { ...options, strategy })),
        );
      },
      [Symbol.asyncDispose]: async () => void (await Promise.all(graphs.map((graph) => graph.close()))),
    };
  }
  const texts = fc.sample(queries, { seed: 2000, numRuns: 50, unbiased: true });
  for (const [data, asked] of [
    [graphOf(1), chosenQueries],
    [graphOf(2000), texts],
  ] as const) {
    editCount = 0;
    assert.ok((await expectAgreement(open, data, [...asked], asked === texts)) > 5);
    assert.ok(editCount > 10, `the layers had ${editCount} edits`);
  }
});

test('a small load registers nothing, and only what it changed is asked for, once', async (context) => {
  const partitions = watchPartitions(context);
  const { graphs, load } = await startCluster(context);
  await load(chain('v', 3000));
  await load(chain('w', 20));
  const flats = partitions().map(({ layer }) => layer!.flat);
  const register = context.mock.method(Engine.prototype, 'register');
  const send = context.mock.method(Member.prototype, 'send');
  const asked = () => send.mock.calls.map(({ arguments: [, type, body] }) => ({ type, ...body }));
  for (const { addedCount } of await load(quadsOf(':g { :v7 :p "new" } :v7 :p :v8 .'))) assert.equal(addedCount, 1);
  assert.equal(register.mock.callCount(), 0);
  partitions().forEach(({ layer }, node) => assert.equal(layer!.flat, flats[node]));
  assert.deepEqual(
    asked().flatMap((each) => ('isGrowth' in each ? [each.isGrowth] : [])),
    Array(6).fill(true),
  );
  const requestsFor = async (text: string, rowCount: number) => {
    send.mock.resetCalls();
    for (const graph of graphs) assert.equal((await linesOf(graph, text, { strategy: 'read' })).length, rowCount);
    return asked().map(({ type }) => type);
  };
  assert.deepEqual(await requestsFor('SELECT * { :v100 :p/:p ?o }', 1), []);
  assert.deepEqual(await requestsFor('SELECT * { GRAPH ?g { :v7 :p "new" } }', 1), ['copy', 'copy']);
  assert.deepEqual(await requestsFor('SELECT * { GRAPH ?g { :v7 :p "new" } }', 1), []);
  for (const graph of graphs) assert.equal((await linesOf(graph, 'SELECT * { GRAPH ?g {} }')).length, 1);
});

test('changed records that are larger than any one request arrive whole', async (context) => {
  const partitions = watchPartitions(context);
  const alone = await openGraph(context, { threads: 0 });
  const { graphs, load } = await startCluster(context, {}, [{}, {}]);
  const long = 'é'.repeat(100_000);
  const objects = (first: number, count: number) => repeat(count, (at) => `${first + at}`, ',');
  for (const quads of [
    `:g { :hub :p ${objects(0, 70_000)} } ${repeat(400, (at) => `:hub :q${at} 1 .`)}`,
    `:g { :hub :p -1 } :h { :hub :p ${objects(69_500, 1000)} } :hub :long "${long}" .`,
    ...[0, 1].map((half) => repeat(2200, (at) => `:v${half}x${at} :fresh ${at} .`)),
  ].map(quadsOf))
    await Promise.all([alone.load(quads), load(quads)]);
  for (const { layer } of partitions().slice(-2)) assert.ok(layer!.editCount > 2500);
  await expectSame(alone, graphs, [
    'SELECT (COUNT(*) AS ?n) { GRAPH :g { :hub :p ?o } }',
    'SELECT (COUNT(*) AS ?n) FROM :g FROM :h { :hub :p ?o }',
    'SELECT * { :hub ?p ?o }',
    `SELECT ?s { ?s :long "${long}" }`,
    'SELECT (COUNT(*) AS ?n) (SUM(?o) AS ?sum) { ?s :fresh ?o }',
  ]);
});

test('a load that fails leaves no term behind, and a node that repeats the others gets the same ids', async (context) => {
  const alone = await openGraph(context, { threads: 0 });
  const { engines, graphs, open, load } = await startCluster(context);
  const inputs = [chain('v', 2000), chain('w', 10), chain('x', 10)];
  for (const input of inputs.slice(0, 2)) await load(input);
  const send = Reflect.get(Member.prototype, 'send');
  const failing = context.mock.method(
    Member.prototype,
    'send',
    function (this: Member, ...words: Parameters<Member['send']>) {
      return words[1] === 'statistics' ? Promise.reject(new Error('after all have built')) : send.apply(this, words);
    },
  );
  await Promise.all(graphs.map((graph) => assert.rejects(graph.load(chain('lost', 10)), /after all have built/)));
  failing.mock.restore();
  for (const graph of graphs) assert.deepEqual(await linesOf(graph, 'SELECT * { :lost1 ?p ?o }'), []);
  await load(inputs[2]!);
  for (const input of inputs) await alone.load(input);
  await expectSame(alone, graphs.slice(0, 1), [ALL]);
  await graphs[1]!.close();
  graphs[1] = await open(engines[1]!);
  for (const input of inputs) await graphs[1].load(input);
  await expectSame(alone, graphs, [ALL]);
  assert.equal(
    graphs.reduce((sum, graph) => sum + graph.stats().termCount, 0),
    alone.stats().termCount,
  );
});

test('each node merges its layer by itself, while loads and queries go on', async (context) => {
  const partitions = watchPartitions(context);
  const alone = await openGraph(context, { threads: 0 });
  const { engines, graphs, load } = await startCluster(context);
  const both = (quads: RDF.Quad[]) => Promise.all([alone.load(quads), load(quads)]);
  const texts = (name: string, count: number) =>
    quadsOf(repeat(count, (at) => `:${name}${at} :p "${name}${at}${'x'.repeat(2000)}" .`));
  await both(texts('v', 900));
  await both(chain('w', 10));
  const [flats, regionCount] = [partitions().map(({ layer }) => layer!.flat), engines[0]!.stats().regions];
  for (let round = 0; round < 25; round++) await both(texts(`r${round}x`, 45));
  let round = 0;
  await waitUntil('all have merged', async () => {
    await both(chain(`late${round++}x`, 10));
    assert.equal((await linesOf(graphs[round % 3]!, `SELECT * { :late0x0 :p+ ?o }`, { strategy: 'read' })).length, 10);
    return partitions().every(({ layer }, node) => layer!.flat !== flats[node]);
  });
  await expectSame(alone, graphs.slice(0, 1), [ALL]);
  for (const graph of graphs) assert.deepEqual(await graph.check(), []);
  await waitUntil('the old arrays are freed', () => engines[0]!.stats().regions === regionCount);
});

test('a scan does not finish one layout of a node with the layer of another', async (context) => {
  const { engines, graphs, open, load } = await startCluster(context, {}, [{}, {}]);
  const inputs = [chain('v', 500), chain('w', 10)];
  for (const input of inputs) await load(input);
  const send = Reflect.get(Member.prototype, 'send');
  const restartFirst = async function (this: Member, ...words: Parameters<Member['send']>) {
    if (words[1] === 'newcomers') {
      restarting.mock.restore();
      await graphs[1]!.close();
      graphs[1] = await open(engines[1]!);
      for (const input of inputs) await graphs[1].load(input);
    }
    return send.apply(this, words);
  };
  const restarting: { mock: { restore(): void } } = context.mock.method(Member.prototype, 'send', restartFirst);
  const scan = () => linesOf(graphs[0]!, 'SELECT * { ?s :p ?o }', { strategy: 'read' });
  await assert.rejects(scan(), { code: 'PEER_UNREACHABLE', message: /node 1 \(b\).*restarted during the query/ });
  assert.equal((await scan()).length, 510);
});

test('a check finds a changed edit', async (context) => {
  const partitions = watchPartitions(context);
  const { graphs, load } = await startCluster(context);
  await load(chain('v', 2000));
  await load(quadsOf(repeat(20, (at) => `:v${at} :p :v${at + 100} .`)));
  const { arrays, editCount } = partitions()[1]!.layer!;
  for (let edit = 1; edit <= editCount; edit++) arrays.edits[7 * edit + 1]! += 3;
  assert.match((await graphs[0]!.check()).join(), /outward edges are not the same/);
});
