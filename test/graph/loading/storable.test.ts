import assert from 'node:assert/strict';
import { test } from 'node:test';
import type * as RDF from '@rdfjs/types';
import { Graph, type LoadInput } from 'farlane/graph';
import { factory, LANG_STRING, RDF_NAMESPACE } from '#src/graph/model/terms.js';
import { dumpedText } from '../update/rig.js';
import { fileWith } from './loading.js';

const iri = (value: string) => factory.namedNode(value);
const [s, p] = [iri('a:s'), iri('a:p')];
const withObject = (object: RDF.Quad_Object) => [factory.quad(s, p, object)];

/** The same triple as RDF/JS and in each format. `tag` is a language, or a datatype if it has a colon. */
function inputsWith(tag: string): LoadInput[] {
  const isType = tag.includes(':');
  const line = `<a:s> <a:p> "x"${isType ? `^^<${tag}>` : `@${tag}`} .\n`;
  const property = `<p xmlns="a:" ${isType ? 'rdf:datatype' : 'xml:lang'}="${tag}">x</p>`;
  return [
    withObject(factory.literal('x', isType ? iri(tag) : tag)),
    ...['nt', 'nq', 'ttl', 'trig'].map((extension) => fileWith(`data.${extension}`, line)),
    fileWith('data.rdf', `<rdf:Description xmlns:rdf="${RDF_NAMESPACE}" rdf:about="a:s">${property}</rdf:Description>`),
    fileWith(
      'data.jsonld',
      JSON.stringify({ '@id': 'a:s', 'a:p': { '@value': 'x', [isType ? '@type' : '@language']: tag } }),
    ),
  ];
}

test('no format brings in a literal that a dump could not bring back', async () => {
  await using graph = await Graph.open();
  for (const tag of [LANG_STRING, `${RDF_NAMESPACE}dirLangString`, 'toolongatag', 'en-toolongapart', 'Version']) {
    for (const input of inputsWith(tag)) {
      const code = typeof input === 'string' ? 'SYNTAX_ERROR' : 'INVALID_ARGUMENT';
      await assert.rejects(graph.load(input), { code, message: /language/ }, `${tag} in ${JSON.stringify(input)}`);
    }
  }
  for (const tag of ['a:type', 'English-longpart']) for (const input of inputsWith(tag)) await graph.load(input);
  assert.equal(await dumpedText(graph), '<a:s> <a:p> "x"^^<a:type> .\n<a:s> <a:p> "x"@english-longpart .\n');
});

test('a relative IRI in a quad is resolved against baseIri, and refused without one', async () => {
  await using graph = await Graph.open();
  const quads = [
    factory.quad(iri('s'), p, s),
    factory.quad(s, iri('#p'), s),
    factory.quad(s, p, iri('')),
    factory.quad(s, p, factory.literal('x', iri('../type'))),
    factory.quad(s, p, s, iri('/g')),
  ];
  for (const quad of quads)
    await assert.rejects(graph.load([quad]), { code: 'INVALID_ARGUMENT', message: /absolute IRI/, hint: /baseIri/ });
  await graph.load(quads, { baseIri: 'http://e/a/b' });
  assert.deepEqual((await dumpedText(graph)).split(' .\n').sort(), [
    '',
    '<a:s> <a:p> "x"^^<http://e/type>',
    '<a:s> <a:p> <a:s> <http://e/g>',
    '<a:s> <a:p> <http://e/a/b>',
    '<a:s> <http://e/a/b#p> <a:s>',
    '<http://e/a/s> <a:p> <a:s>',
  ]);
});

test('a dump of the oddest terms that are taken loads again', async () => {
  const texts = ['', '.', '-', 'a b.', '"\\\n\r\0', '\x7f\x85\u00a0\u2028\ufeff\uffff😀', '\\u0041', 'x-00'];
  await using graph = await Graph.open();
  await graph.load([
    factory.quad(iri("a:b\u00a0c='\x7f\x85\u2028\ufeff😀"), iri('A+:'), factory.literal('', iri('a:\x7f'))),
    ...texts.map((text) =>
      factory.quad(factory.blankNode(text), p, factory.literal(text, 'x-1'), factory.blankNode(text)),
    ),
  ]);
  const values = texts.map((text) => JSON.stringify(text)).join(' ');
  await graph.update(
    `INSERT { GRAPH ?b { ?b <a:q> ?text } } WHERE { VALUES ?text { ${values} } BIND (BNODE(?text) AS ?b) }`,
  );
  await using again = await Graph.open();
  await again.load(fileWith('dump.nq', await dumpedText(graph)));
  assert.deepEqual([again.stats().quadCount, again.stats().termCount], [1 + 2 * texts.length, graph.stats().termCount]);
  const linesOf = async (each: Graph) => (await dumpedText(each)).replace(/_:\S+/g, '_:').split('\n').sort();
  assert.deepEqual(await linesOf(again), await linesOf(graph));
});
