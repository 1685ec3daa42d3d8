// RDF as people publish it: RDF/XML, JSON-LD, and dumps with bad lines.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { Graph } from '#src/graph/index.js';
import { RDF_NAMESPACE, TYPE_KEY } from '#src/graph/model/terms.js';
import { emptyParts, fileWith, folderWith, linesOf, load, loadLines, loadParts } from './loading.js';

const NAMESPACES = `xmlns:rdf="${RDF_NAMESPACE}" xmlns:a="a:"`;
const xml = (properties: string, start = '') =>
  `${start}<rdf:RDF ${NAMESPACES}>\n<rdf:Description rdf:about="a:s">\n${properties}\n</rdf:Description></rdf:RDF>\n`;
const withEntities = (entities: string, text: string) => xml(`<a:p>${text}</a:p>`, `<!DOCTYPE rdf:RDF [${entities}]>`);
const utf16 = (text: string) => Buffer.from(`\ufeff${text}`, 'utf16le');
const LINE = '<a:s> <a:p> <a:o> .\n';

test('each extension is read, in any encoding and packed', async () => {
  const declared = (encoding: string) => xml('<a:p>é €</a:p>', `<?xml version="1.0" encoding="${encoding}"?>\n`);
  const [turtle, json] = ['<a:s> <a:p> "é €" .', '{\n"@id": "a:s", "a:p": "é €"}'];
  const samples = {
    rdf: declared('UTF-16'),
    owl: turtle,
    rdfs: json,
    xml: declared('utf-8'),
    n3: turtle,
    jsonld: json,
  };
  for (const [extension, text] of Object.entries(samples)) {
    for (const form of [text, `\ufeff${text.replaceAll('\n', '\r\n')}`, utf16(text), gzipSync(utf16(text).swap16())]) {
      assert.deepEqual(await loadLines(fileWith(`a.${extension}`, form)), ['<a:s> <a:p> "é €"']);
    }
  }
  const windows = Buffer.from(declared('windows-1252').replace('€', '\x80'), 'latin1');
  assert.deepEqual(await loadLines(fileWith('a.owl.gz', gzipSync(windows))), ['<a:s> <a:p> "é €"']);
  assert.deepEqual(await loadLines(folderWith({ 'a.jsonld': json, 'b.json': '?', 'c.xml': '?' })), [
    '<a:s> <a:p> "é €"',
  ]);
});

test('RDF/XML loses nothing', async () => {
  const cases: [text: string, ...expected: string[]][] = [
    [xml('<a:p>a<!-- b -->c<![CDATA[<d>]]> </a:p>'), '<a:s> <a:p> "ac<d> "'],
    [`<a:C ${NAMESPACES} rdf:about="a:s" a:p="x"/>`, '<a:s> <a:p> "x"', `<a:s> ${TYPE_KEY} <a:C>`],
    [xml('<a:p resource="o" xml:base="http://e.org/"/>'), '<a:s> <a:p> <http://e.org/o>'],
    [
      xml('<a:p a:q="x" rdf:type="a:C" xml:lang="en" rdf:resource="a:o"/>'),
      '<a:o> <a:q> "x"@en',
      `<a:o> ${TYPE_KEY} <a:C>`,
      '<a:s> <a:p> <a:o>',
    ],
    [
      xml(`<a:p rdf:parseType="Literal"><a:b z='"' y="1">&lt;<a:c/></a:b></a:p>`),
      `<a:s> <a:p> "<a:b xmlns:a="a:" y="1" z="&quot;">&lt;<a:c></a:c></a:b>"^^<${RDF_NAMESPACE}XMLLiteral>`,
    ],
    [
      withEntities(`<!-- <!ENTITY b "no"> --><!ENTITY a "&b;'&#35;&amp;"><!ENTITY b '">'><!ENTITY c "">`, '&a;&c;'),
      `<a:s> <a:p> "">'#&"`,
    ],
  ];
  for (const [text, ...expected] of cases) assert.deepEqual(await loadLines(fileWith('a.rdf', text)), expected);
});

test('JSON-LD may have its context and its types last', async () => {
  const context = { kind: '@type', C: { '@id': 'a:C', '@context': { 1: 'a:p' } }, note: null };
  const text = JSON.stringify({
    '@graph': [{ 1: 'x', note: 1, kind: 'C', '@id': 'a:s' }],
    '@id': 'a:g',
    '@context': context,
  });
  assert.deepEqual(await loadLines(fileWith('a.jsonld', text)), [
    '<a:s> <a:p> "x" <a:g>',
    `<a:s> ${TYPE_KEY} <a:C> <a:g>`,
  ]);
});

test('a bad document gives its name, line and cause', async () => {
  const laughs = (seed: string) =>
    Array.from({ length: 12 }, (_, at) => `<!ENTITY e${at} "${at ? `&e${at - 1};`.repeat(10) : seed}">`).join('');
  const cases: [name: string, content: string, code: string, message: RegExp, hint?: RegExp][] = [
    ['a.rdf', xml('').slice(0, -11), 'SYNTAX_ERROR', /a\.rdf, line 4: unclosed tag: rdf:RDF$/],
    ['a.owl', '', 'SYNTAX_ERROR', /must contain a root element/],
    ['a.rdf', xml('words'), 'SYNTAX_ERROR', /line 4: text that is no property's whole value: "words"/],
    ['a.rdf', xml('<a:p>a <a:b/></a:p>'), 'SYNTAX_ERROR', /line 3: text that is no property's whole value/],
    ['a.rdf', xml('<a:p q="1"/>'), 'SYNTAX_ERROR', /line 3: the attribute q has no namespace/],
    ['a.rdf', xml('<a:p xml:lang="en_US"/>'), 'SYNTAX_ERROR', /line 3: the language must be a tag/],
    ['a.rdf', xml('<a:p>&nbsp;</a:p>'), 'SYNTAX_ERROR', /line 3: the entity &nbsp; is not declared/, /DOCTYPE/],
    ['a.rdf', withEntities('<!ENTITY a "&a;">', '&a;'), 'SYNTAX_ERROR', /&a; refers to itself/],
    ['a.rdf', withEntities(laughs('ha'), '&e11;'), 'LIMIT_EXCEEDED', /line 3: at &e11;, entities expand to over 20/],
    ['a.rdf', withEntities(laughs(''), '&e11;'), 'LIMIT_EXCEEDED', /entities expand/],
    ['a.rdf', withEntities(`<!ENTITY a "${'x'.repeat(9000)}">`, '&a;'.repeat(9000)), 'LIMIT_EXCEEDED', /expand/],
    ['a.rdf', xml('', '<?xml version="1.0" encoding="EBCDIC"?>'), 'UNSUPPORTED', /a\.rdf: the encoding EBCDIC/],
    ['a.owl', '<Ontology xmlns="a:" ontologyIRI="a:o"/>', 'UNSUPPORTED', /this is OWL\/XML/, /Save/],
    ['a.owl', 'Prefix(:=<a:>)', 'SYNTAX_ERROR', /a\.owl, line 1/, /read as Turtle/],
    [
      'a.n3',
      `${LINE}{ ?a <a:p> ?b } => { ?b <a:p> ?a } .`,
      'SYNTAX_ERROR',
      /a\.n3, line 2/,
      /Of Notation3 only Turtle/,
    ],
    ['a.jsonld', '{"@id": "a:s",\n', 'SYNTAX_ERROR', /a\.jsonld, line 2: /],
    ['a.jsonld', '{"a:p": 1,\n"a:p": 2}', 'SYNTAX_ERROR', /line 2: an object has the key "a:p" twice/],
    ['a.jsonld', '{"a:p": 9007199254740993}', 'SYNTAX_ERROR', /cannot hold 9007199254740993/],
    ['a.jsonld', '{"a:p": "\\ud800"}', 'SYNTAX_ERROR', /half of a surrogate pair/],
    ['a.jsonld', '{"a:p": 1,\n"name": 2}', 'SYNTAX_ERROR', /line 2: the key "name" stands for no IRI/, /skipBadLines/],
    ['a.jsonld', '{"@id": 1}', 'SYNTAX_ERROR', /a\.jsonld: .*@id/],
    ['a.jsonld', `${'['.repeat(300)}${']'.repeat(300)}`, 'LIMIT_EXCEEDED', /nests over 256 deep/],
    ['a.nt', `${LINE}oops`, 'SYNTAX_ERROR', /line 2: Unexpected "oops"/, /pass skipBadLines or --skip-bad-lines/],
  ];
  for (const [name, content, code, message, hint] of cases) {
    await assert.rejects(load(fileWith(name, content)), { code, message, ...(hint && { hint }) });
  }
});

test('nothing is fetched for a context or an entity', async (t) => {
  let connectionCount = 0;
  const server = createServer((_, response) => response.end('{"@context": {}}')).listen(0, '127.0.0.1');
  t.after(() => server.close());
  await once(
    server.on('connection', () => connectionCount++),
    'listening',
  );
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/other`;
  for (const other of [url, 'other']) {
    const files = {
      'a.jsonld': JSON.stringify({ '@context': other }),
      'b.jsonld': JSON.stringify({ '@context': { '@version': 1.1, '@import': other } }),
      'c.jsonld': JSON.stringify({ '@context': { p: { '@id': 'a:p', '@context': other } }, p: {} }),
      'a.rdf': withEntities(`<!ENTITY a SYSTEM "${other}">`, '&a;'),
      'b.rdf': withEntities(`<!ENTITY a PUBLIC "a" "${other}">`, '&a;'),
      'c.rdf': withEntities(`<!ENTITY % other SYSTEM "${other}"> %other;`, ''),
    };
    const folder = folderWith({ ...files, other: '{"@context": {}}' });
    for (const name of Object.keys(files)) {
      const loading = load(join(folder, name), { skipBadLines: true });
      await assert.rejects(loading, { code: 'UNSUPPORTED', message: /other/, hint: /put its @context|Write its text/ });
    }
    const withDtd = fileWith('a.rdf', xml('<a:p>x</a:p>', `<!DOCTYPE rdf:RDF SYSTEM "${other}">`));
    assert.deepEqual(await loadLines(withDtd), ['<a:s> <a:p> "x"']);
  }
  assert.equal(connectionCount, 0);
});

test('blank nodes belong to their file, and are the same on each node', async () => {
  const [document, json] = [xml('<a:p rdf:nodeID="é"/><a:p><a:C/></a:p>'), '{"a:p": [{"@id": "_:é"}, {"@list": [1]}]}'];
  const folder = folderWith({ 'a.rdf': document, 'b.rdf': document, 'c.jsonld': json, 'd.jsonld': json });
  const lines = await loadLines(folder);
  assert.equal(lines.length, 2 * 3 + 2 * 4);
  assert.deepEqual(linesOf(await loadParts(emptyParts(3), folder)), lines);
});

test('bad lines are skipped whole and reported, and their neighbours are loaded', async () => {
  const bad = [
    '<a:s> <a:p> "open',
    '<a:s> <a:p> "caf\xe9" .',
    '<a:s> <a:p> <a:x> . oops',
    '<a:s> <a:p> "a"@en--ltr .',
    '<a:s> <a:p>',
    '<a:b c> <a:p> <a:o> .',
  ];
  const good = (at: number) => `<a:s> <a:p> "${at % 2 ? '\\t' : ''}${at}${' '.repeat(600)}" .`;
  const text = Array.from({ length: 120 }, (_, at) => `${good(at)}\r\n${bad[at % bad.length]}\r\n`).join('');
  const file = fileWith('a.nt', Buffer.from(`${text}# \xc3`, 'latin1'));
  await using graph = await Graph.open();
  const { addedCount, skipped } = await graph.load(file, { skipBadLines: true });
  assert.deepEqual([addedCount, skipped?.count], [120, 121]);
  assert.deepEqual(
    skipped!.first.map(({ line }) => line),
    Array.from({ length: 100 }, (_, at) => 2 * at + 2),
  );
  assert.deepEqual(skipped!.first[1], { file, line: 4, cause: 'the text is not valid UTF-8' });
  const parts = await loadParts(emptyParts(3), file, { skipBadLines: true });
  assert.deepEqual(linesOf(parts), await loadLines(file, { skipBadLines: true }));
});

test('skipping does not hide another format, Turtle or a file that is cut short', async () => {
  const cases: [name: string, content: string | Buffer, hint: RegExp][] = [
    ['a.nt', '@prefix : <a:> .\n:s :p :o .', /No line of the file is good/],
    ['a.ttl', `${LINE}oops\n${LINE}`, /not skipped in Turtle/],
    ['a.nt.gz', gzipSync(LINE).subarray(0, -9), /Copy the file again/],
  ];
  for (const [name, content, hint] of cases) {
    await assert.rejects(load(fileWith(name, content), { skipBadLines: true }), { code: 'SYNTAX_ERROR', hint });
  }
});

test('what JSON-LD leaves out is reported when it is skipped', async () => {
  const file = fileWith('a.jsonld', '{"@id": "a:s",\n"name": 1,\n"a:p": [{"@id": "a:b c"}, "x"]}');
  await using graph = await Graph.open();
  const first = [
    { file, line: 2, cause: 'the key "name" stands for no IRI' },
    { file, line: 3, cause: '"a:b c" is no IRI' },
  ];
  const expected = { readCount: 1, addedCount: 1, skipped: { count: 2, first } };
  assert.deepEqual(await graph.load(file, { skipBadLines: true }), expected);
});
