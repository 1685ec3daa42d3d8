import assert from 'node:assert/strict';
import { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import { test } from 'node:test';
import type * as RDF from '@rdfjs/types';
import fc from 'fast-check';
import { factory, keyOf, RDF_NAMESPACE, TYPE_KEY } from '#src/graph/model/terms.js';
import { checkPartition, edgeDigests } from '#src/graph/storage/check.js';
import { Side, type Partition } from '#src/graph/storage/partition.js';
import { waitUntil } from '../../support/waiting.js';
import { emptyParts, keyOfId, linesOf, load, loadLines, loadParts } from './loading.js';

const iri = (name: string | number) => factory.namedNode(`a:${name}`);
const quad = (subject: RDF.Term, predicate: RDF.Term, object: RDF.Term, graph: RDF.Term = factory.defaultGraph()) =>
  ({ subject, predicate, object, graph }) as RDF.Quad;
const lineOf = ({ subject, predicate, object, graph }: RDF.Quad) =>
  [subject, predicate, object, ...(graph.value ? [graph] : [])].map(keyOf).join(' ');

function assertHolds(parts: Partition[], quads: RDF.Quad[]) {
  const expected = [...new Set(quads.map(lineOf))].sort();
  assert.deepEqual(linesOf(parts, Side.out), expected);
  assert.deepEqual(linesOf(parts, Side.in), expected);
  assert.deepEqual(parts.flatMap(checkPartition), []);
  assert.equal(new Set(parts.map((part) => part.generation)).size, 1);
  const totalOf = (side: Side) => parts.reduce((sum, part) => (sum + edgeDigests(part)[side]) >>> 0, 0);
  assert.equal(totalOf(Side.out), totalOf(Side.in));
}

test('after any loads, on any number of nodes, both sides hold exactly the quads', async () => {
  const vertex = fc.oneof(fc.constant(0), fc.nat(30)).map(iri);
  const object = fc.oneof(
    vertex,
    fc.string({ unit: 'grapheme', maxLength: 2 }).map((text) => factory.literal(text)),
  );
  const graph = fc.oneof(fc.constant(factory.defaultGraph()), fc.nat(2).map(iri));
  const quads = fc.array(fc.tuple(vertex, fc.nat(3).map(iri), object, graph), { maxLength: 120, size: 'max' });
  const loads = fc.array(
    quads.map((all) => all.map((terms) => quad(...terms))),
    { minLength: 1, maxLength: 3 },
  );
  const property = fc.asyncProperty(fc.integer({ min: 1, max: 4 }), loads, async (nodeCount, inputs) => {
    let parts = emptyParts(nodeCount);
    for (const [index, input] of inputs.entries()) {
      const [bases, generation] = [parts, parts[0]!.generation];
      parts = await loadParts(bases, input);
      assertHolds(parts, inputs.slice(0, index + 1).flat());
      assertHolds(bases, inputs.slice(0, index).flat());
      assert.notEqual(parts[0]!.generation, generation);
      for (const [
        node,
        {
          dictionary: { text },
        },
      ] of bases.entries()) {
        assert.deepEqual(parts[node]!.dictionary.text.subarray(0, text.length), text);
      }
    }
  });
  await fc.assert(property, { seed: 8, numRuns: 60 });
});

test('a load that takes a thread is the same, and keeps statistics of every class and of the longest lists', async () => {
  const type = factory.namedNode(`${RDF_NAMESPACE}type`);
  const typed = Array.from({ length: 4200 }, (_, at) => quad(iri(at), type, iri(at < 9 ? `rare${at}` : 'common')));
  const linked = Array.from({ length: 40 }, (_, at) => quad(iri(at), iri('p'), iri(Math.min(at, 5))));
  const parts = await loadParts(await loadParts(emptyParts(2), typed), linked);
  assertHolds(parts, [...typed, ...linked]);
  const popular = parts
    .flatMap((part) => [...part.statistics.popularObjects])
    .flatMap(([predicate, objects]) =>
      [...objects].map(([object, count]) => `${keyOfId(parts, predicate)} ${keyOfId(parts, object)} ${count}`),
    );
  const rare = Array.from({ length: 9 }, (_, at) => `${TYPE_KEY} <a:rare${at}> 1`);
  assert.deepEqual(popular.sort(), ['<a:p> <a:5> 35', `${TYPE_KEY} <a:common> 4191`, ...rare]);
});

test('the generation tells the input, its order and the loads before it', async () => {
  const [one, other] = [quad(iri(1), iri(2), iri(3)), quad(iri(3), iri(2), iri(1))];
  const first = await load([one, other]);
  assert.equal((await load(new Set([one, other]))).generation, first.generation);
  const others = [load([other, one]), load([one]), load([one, other], { graph: 'a:g' }), load([one, other], {}, first)];
  assert.equal(new Set([first, ...(await Promise.all(others))].map((each) => each.generation)).size, 5);
});

test('quads come from iterables and streams, and their blank nodes get labels that can be written', async () => {
  const quads = [quad(factory.blankNode('a b.'), iri('p'), factory.literal('x', 'EN'))];
  const waiting: RDF.Quad[] = [];
  const bare = Object.assign(new EventEmitter(), { read: () => waiting.shift() ?? null });
  bare.once('newListener', () => setImmediate(() => (waiting.push(...quads), bare.emit('readable'), bare.emit('end'))));
  for (const input of [quads, quads.values(), Readable.from(quads), bare]) {
    assert.deepEqual(await loadLines(input), ['_:b0_0_a-0020b-002e <a:p> "x"@en']);
  }
});

test('a bad quad is named by its number', async () => {
  const good = quad(iri(1), iri(2), iri(3));
  const cases: [unknown, string, RegExp][] = [
    [null, 'INVALID_ARGUMENT', /^quad 2: it must be an RDF\/JS quad/],
    [{ ...good, subject: factory.literal('a') }, 'INVALID_ARGUMENT', /the subject must be an IRI or a blank node/],
    [{ ...good, object: factory.variable('a') }, 'INVALID_ARGUMENT', /the object must be/],
    [{ ...good, graph: undefined }, 'INVALID_ARGUMENT', /the graph must be/],
    [
      { ...good, predicate: iri('> <') },
      'INVALID_ARGUMENT',
      /^quad 2: cannot store the term <a:> <>: it has a character/,
    ],
    [{ ...good, object: factory.literal('a', 'e"n') }, 'INVALID_ARGUMENT', /the language must be a tag/],
    [{ ...good, object: factory.literal('\ud800') }, 'INVALID_ARGUMENT', /half of a surrogate pair/],
    [{ ...good, object: factory.quad(iri(1), iri(2), iri(3)) }, 'UNSUPPORTED', /^quad 2: triple terms/],
  ];
  for (const [bad, code, message] of cases) await assert.rejects(load([good, bad as RDF.Quad]), { code, message });
});

test("a source's failure is the load's, and a source is closed when the load gives up", async () => {
  const reason = new Error('broken');
  function* failing() {
    for (let at = 0; at < 5000; at++) yield quad(iri(at), iri('p'), iri('o'));
    throw reason;
  }
  await assert.rejects(load(failing()), (error) => error === reason);
  const endless = new Readable({ objectMode: true, read: () => endless.push(quad(iri(1), iri(2), iri(3))) });
  await assert.rejects(load(endless, { timeoutMs: 50 }), { code: 'TIMEOUT' });
  await waitUntil('the source is closed', () => endless.destroyed);
  const silent = new Readable({ objectMode: true, read: () => undefined });
  await assert.rejects(load(silent, { timeoutMs: 1 }), { code: 'TIMEOUT' });
});
