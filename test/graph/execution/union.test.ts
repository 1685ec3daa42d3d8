import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DataFactory } from 'rdf-data-factory';
import { linesOf, openGraph, quadsOf, startCluster, strategies } from '../cluster/rig.js';

const make = new DataFactory();
const SMALL = quadsOf(':a :p 0, 1 . :g { :a :p 1, 2 } :h { :a :p 2, 3 }');
const OBJECTS = 'SELECT (STR(?o) AS ?text) { :a :p ?o }';

test('the union has each triple once, and a dataset or the query overrides it', async (context) => {
  const [union, plain] = [await openGraph(context, { unionDefaultGraph: true }), await openGraph(context)];
  await Promise.all([union.load(SMALL), plain.load(SMALL)]);
  const digits = async (...call: Parameters<typeof linesOf>) => (await linesOf(...call)).join().replace(/\D/g, '');
  assert.equal(await digits(union, OBJECTS), '0123');
  assert.equal(await digits(union, OBJECTS, { unionDefaultGraph: false }), '01');
  assert.equal(await digits(plain, OBJECTS), '01');
  assert.equal(await digits(plain, OBJECTS, { unionDefaultGraph: true }), '0123');
  assert.equal(await digits(union, OBJECTS, { defaultGraphs: ['urn:h'] }), '23');
  assert.equal(await digits(union, OBJECTS.replace('{', 'FROM :g FROM :h {')), '123');
  assert.equal(await digits(union, OBJECTS.replace('{', 'FROM NAMED :g {')), '');
  assert.deepEqual(await linesOf(union, 'SELECT DISTINCT ?g { GRAPH ?g { ?s ?p ?o } }'), ['<urn:g>', '<urn:h>']);
  await assert.rejects(union.query('ASK {}', { unionDefaultGraph: 1 as never }), /unionDefaultGraph.*true or false/);
});

test('it answers as one graph of the same triples does, on one node and on three', async (context) => {
  let seed = 7;
  const draw = (count: number) => (seed = (seed * 48_271) % 0x7fffffff) % count;
  const name = (letter: string, count: number) => make.namedNode(`urn:${letter}${draw(draw(count) + 1)}`);
  const quads = Array.from({ length: 3000 }, () =>
    make.quad(name('v', 60), name('p', 3), name('v', 60), draw(9) ? name('g', 300) : undefined),
  );
  const [flat, single] = [await openGraph(context), await openGraph(context, { unionDefaultGraph: true })];
  const cluster = await startCluster(context, { unionDefaultGraph: true });
  await flat.load(quads.map(({ subject, predicate, object }) => make.quad(subject, predicate, object)));
  await Promise.all([single.load(quads), cluster.load(quads)]);
  for (const pattern of [
    '?s ?p ?o',
    '?s :p0 :v0',
    '?s ?p ?s',
    ':v0 ?p :v1',
    '?s :p2 ?o . ?o :p1 ?s',
    '?s :p2 ?o . ?o :p2 ?x . ?x :p2 ?s',
    ':v40 (:p2|^:p1)+ ?o',
    '?s :p2 ?o FILTER NOT EXISTS { ?o :p2 ?s }',
    '?s :p2 :v1 OPTIONAL { :v2 !:p0 ?s }',
  ]) {
    const text = `SELECT * { ${pattern} }`;
    const expected = await linesOf(flat, text);
    assert.ok(expected.length > 0, pattern);
    assert.deepEqual(await linesOf(single, text), expected, pattern);
    for (const strategy of strategies)
      assert.deepEqual(await linesOf(cluster.graphs[1]!, text, { strategy }), expected, `${pattern} by ${strategy}`);
  }
});
