import assert from 'node:assert/strict';
import { test } from 'node:test';
import type * as RDF from '@rdfjs/types';
import fc from 'fast-check';
import { parse } from 'oxigraph';
import { writeResult, type ResultFormat } from '#src/graph/formats/index.js';
import { factory, keyOf, RDF_NAMESPACE, XSD } from '#src/graph/model/terms.js';
import { fileWith, keysOf, load, shapeOf } from '../loading/loading.js';

const iri = (value: string) => factory.namedNode(value);
const write = (quads: RDF.Quad[], format: ResultFormat) => [...writeResult({ type: 'graph', quads }, format)].join('');
const shapeOfQuads = (quads: RDF.Quad[]) =>
  shapeOf(
    quads.map(({ subject, predicate, object, graph }) =>
      [subject, predicate, object, ...(graph.termType === 'DefaultGraph' ? [] : [graph])].map(keyOf),
    ),
  );

for (const [format, type, hasGraphs] of [
  ['rdf-xml', 'application/rdf+xml', false],
  ['json-ld', 'application/ld+json', true],
  ['n-quads', 'application/n-quads', true],
] as const) {
  test(`oxigraph and the loader read back what is written as ${format}`, async () => {
    const node = fc.constantFrom(
      ...['http://e.org/a?b&c', "http://e.org/é'"].map(iri),
      ...['0', 'a b'].map((label) => factory.blankNode(label) as RDF.NamedNode | RDF.BlankNode),
    );
    const predicate = fc
      .constantFrom('http://e.org/p', 'http://e.org/?&1a.b', 'urn:x:名', `${RDF_NAMESPACE}type`, `${RDF_NAMESPACE}_1`)
      .map(iri);
    const text = fc.constantFrom('', ' a ', '<b>&amp;]]>', '"\\\r\n\t', '😀\u0085\u2028', '01');
    const kind = fc.constantFrom(undefined, 'en-gb', iri(`${XSD}integer`), iri(`${RDF_NAMESPACE}XMLLiteral`));
    const literal = fc.tuple(text, kind).map((parts) => factory.literal(...parts));
    const graph = hasGraphs ? fc.option(node, { freq: 2, nil: undefined }) : fc.constant(undefined);
    const quad = fc.tuple(node, predicate, fc.oneof(node, literal), graph).map((parts) => factory.quad(...parts));
    const property = fc.asyncProperty(fc.array(quad, { maxLength: 30, size: 'max' }), async (quads) => {
      const written = write(quads, format);
      assert.deepEqual(shapeOfQuads(parse(written, { format: type })), shapeOfQuads(quads));
      assert.deepEqual(shapeOf(keysOf([await load(fileWith('a', written), { format })])), shapeOfQuads(quads));
    });
    await fc.assert(property, { seed: 20, numRuns: 40, examples: [[[]]] });
  });
}

test('what a format cannot hold is an error', () => {
  const [s, p] = [iri('a:s'), iri('a:p')];
  const cases: [ResultFormat[], RDF.Quad, RegExp][] = [
    [['turtle', 'n-triples', 'rdf-xml'], factory.quad(s, p, s, iri('a:g')), /cannot hold the named graph <a:g>/],
    [['rdf-xml'], factory.quad(s, iri('http://e.org/1'), s), /does not end in an XML name: <http:\/\/e\.org\/1>/],
    [['rdf-xml'], factory.quad(s, iri(`${RDF_NAMESPACE}li`), s), /its own syntax reserves/],
    [['rdf-xml'], factory.quad(s, p, factory.literal('\x01')), /cannot hold the character U\+0001/],
    [['rdf-xml', 'json-ld'], factory.quad(s, p, iri('a:b c')), /malformed IRI <a:b c>/],
    [['rdf-xml', 'json-ld'], factory.quad(iri('s'), p, s), /relative or malformed IRI <s>/],
    [['rdf-xml', 'json-ld', 'n-quads'], factory.quad(s, p, factory.literal('', 'e"n')), /as a language tag/],
  ];
  for (const [formats, quad, message] of cases) {
    for (const format of formats) assert.throws(() => write([quad], format), { code: 'UNSUPPORTED', message });
  }
});
