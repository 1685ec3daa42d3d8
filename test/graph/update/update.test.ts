import { Graph, type UpdateOptions } from 'farlane/graph';
import { Parser } from 'n3';
import assert from 'node:assert/strict';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { factory } from '#src/graph/model/terms.js';
import { linesOf, openGraph, quadsOf, startCluster } from '../cluster/rig.js';
import { dumpedQuads, dumpedText, parseNQuads, rowsOfQuads } from './rig.js';
import { areSameRows } from '../w3c-answers.js';

const update = (graph: Graph, text: string, options?: UpdateOptions) =>
  graph.update(`PREFIX : <urn:> ${text}`, options);

/** Such as `a p b g`, sorted. */
const contentOf = async (graph: Graph) =>
  (await dumpedText(graph))
    .replace(/<urn:|>| \.$/gm, '')
    .split('\n')
    .slice(0, -1)
    .sort();

async function graphWith(context: TestContext, trig: string, options = {}): Promise<Graph> {
  const graph = await openGraph(context, options);
  await graph.load(quadsOf(trig));
  return graph;
}

async function fileWith(context: TestContext, name: string, text: string): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'farlane-update-'));
  context.after(() => rm(folder, { recursive: true }));
  await writeFile(join(folder, name), text);
  return join(folder, name);
}

const numbered = (count: number, line: (at: number) => string) =>
  Array.from({ length: count }, (_, at) => line(at)).join('\n');
const ENDLESS = `INSERT { :n :p ?n } WHERE { SELECT (COUNT(*) AS ?n) { ${numbered(12, (at) => `VALUES ?v${at} { 0 1 2 3 4 5 6 7 8 9 }`)} } }`;

test('a request that fails, times out or is aborted changes nothing', async (context) => {
  const graph = await graphWith(context, ':a :p :b . :g { :a :p :c }');
  const start = 'INSERT DATA { :new :p :b } ; CLEAR DEFAULT ;';
  await assert.rejects(update(graph, `${start} CREATE GRAPH :g`), { code: 'INVALID_ARGUMENT', message: /<urn:g>/ });
  await assert.rejects(update(graph, `${start} COPY :typo TO :g`), { code: 'INVALID_ARGUMENT', message: /<urn:typo>/ });
  await assert.rejects(update(graph, `${start} INSERT`), { code: 'SYNTAX_ERROR' });
  await assert.rejects(update(graph, start + ENDLESS, { timeoutMs: 200 }), { code: 'TIMEOUT' });
  await assert.rejects(update(graph, start + ENDLESS, { signal: AbortSignal.timeout(100) }), { name: 'TimeoutError' });
  const unchanged = { addedCount: 0, deletedCount: 0 };
  assert.deepEqual(
    await update(graph, 'MOVE SILENT :typo TO :g ; DROP GRAPH :typo ; CREATE SILENT GRAPH :g'),
    unchanged,
  );
  assert.deepEqual(await contentOf(graph), ['a p b', 'a p c g']);
  assert.deepEqual(await update(graph, start), { addedCount: 1, deletedCount: 2 });
  assert.deepEqual(await graph.check(), []);
});

test("a WHERE part has a query's limits on time and memory, and its quads count", async (context) => {
  for (const threads of [0, 1]) {
    const hurried = await openGraph(context, { queryTimeoutMs: 100, threads });
    await assert.rejects(update(hurried, ENDLESS), { code: 'TIMEOUT' });
    await assert.rejects(update(hurried, 'INSERT DATA{};'.repeat(2e6)), { code: 'TIMEOUT' });
  }
  const graph = await graphWith(
    context,
    numbered(300, (at) => `:s${at} :p :o${at} .`),
  );
  const product = 'INSERT { ?s :q ?o . ?o :q ?s } WHERE { ?s :p [] . [] :p ?o }';
  await assert.rejects(update(graph, product, { memoryBytes: 2 ** 20 }), {
    code: 'LIMIT_EXCEEDED',
    message: /^the request needs more than/,
  });
  assert.equal(graph.stats().quadCount, 300);
});

test('requests take effect in the order of their calls, and queries see each whole or not at all', async (context) => {
  const graph = await graphWith(
    context,
    numbered(600, (at) => `:s${at} :n 0 .`),
    { threads: 2 },
  );
  const requests = Array.from({ length: 12 }, (_, round) => {
    const padding = round % 3 === 0 ? `#${'-'.repeat(20_000)}\n` : '';
    const data = numbered(600, (at) => `:s${at} :n ${round + 1} .`);
    return update(graph, `${padding} DELETE WHERE { ?s :n ${round} } ; INSERT DATA { ${data} }`);
  });
  const seen = new Set<string>();
  const watch = async (filter: string) => {
    for (let line = ''; !line.startsWith('"12"'); await nextTurn()) {
      const lines = await linesOf(graph, `SELECT ?n (COUNT(*) AS ?count) { ?s :n ?n ${filter} } GROUP BY ?n`);
      assert.match(lines.join(), /^"\d+"\S+ "600"\S+$/);
      seen.add((line = lines[0]!));
    }
  };
  const [results] = await Promise.all([Promise.all(requests), watch(''), watch('FILTER (REGEX("aab", "(a+)+b"))')]);
  for (const result of results) assert.deepEqual(result, { addedCount: 600, deletedCount: 600 });
  assert.ok(seen.size > 1);
});

test('WITH, USING, the options and the union choose what WHERE sees', async (context) => {
  const data = ':a :p :default . :g { :a :p :inG } :h { :a :p :inH }';
  const probe = (using = '') =>
    `INSERT { ?o :in ?g } ${using} WHERE { { :a :p ?o BIND (:plain AS ?g) } UNION { GRAPH ?g { :a :p ?o } } }`;
  const cases: [string, UpdateOptions, string][] = [
    [probe(), {}, 'default in plain,inG in g,inH in h'],
    [`WITH :g ${probe()}`, {}, 'inG in g g,inG in plain g,inH in h g'],
    [`WITH :new ${probe()}`, { unionDefaultGraph: true }, 'inG in g new,inH in h new'],
    [`WITH :g ${probe('USING NAMED :h')}`, {}, 'inH in h g'],
    [probe('USING :g USING :h'), { unionDefaultGraph: true }, 'inG in plain,inH in plain'],
    [probe(), { defaultGraphs: ['urn:h'], namedGraphs: ['urn:g'] }, 'inG in g,inH in plain'],
    [probe(), { unionDefaultGraph: true }, 'default in plain,inG in g,inG in plain,inH in h,inH in plain'],
  ];
  for (const [text, options, expected] of cases) {
    const graph = await graphWith(context, data);
    await update(graph, text, options);
    assert.equal((await contentOf(graph)).filter((line) => line.includes(' in ')).join(), expected, text);
  }
  const graph = await graphWith(context, data, { unionDefaultGraph: true });
  for (const text of [`WITH :g ${probe()}`, probe('USING :g')])
    await assert.rejects(update(graph, text, { namedGraphs: [] }), {
      code: 'INVALID_ARGUMENT',
      message: /USING or WITH/,
    });
  await update(graph, 'DELETE WHERE { ?s ?p ?o }');
  assert.deepEqual(await contentOf(graph), ['a p inG g', 'a p inH h']);
});

test('all solutions delete before any inserts', async (context) => {
  const graph = await graphWith(context, ':a :p :b . :b :p :a .');
  await update(graph, 'DELETE { ?s :p ?o } INSERT { ?o :p ?s } WHERE { ?s :p ?o }');
  assert.deepEqual(await contentOf(graph), ['a p b', 'b p a']);
});

test('blank nodes are new for each solution and each request', async (context) => {
  const graph = await openGraph(context);
  for (const text of [
    'INSERT DATA { _:b :p 1, 2 . GRAPH :g { _:b :p 3 } [] :p 4 }',
    'INSERT { _:b :p 1, 2 . [] :p 4 } WHERE { VALUES ?same { 1 1 } }',
    'INSERT { ?b :p 1 } WHERE { BIND (BNODE("b") AS ?b) }',
  ]) {
    for (let round = 0; round < 2; round++) await update(graph, text);
  }
  const subjects = (await dumpedQuads(graph)).map(({ subject }) => subject.value);
  assert.deepEqual([subjects.length, new Set(subjects).size], [22, 14]);
});

test("a template's quads that are unbound or ill-formed are left out, and add no terms", async (context) => {
  const graph = await graphWith(context, ':a :p [ :q "text" ] .');
  const { termCount } = graph.stats();
  const bad = '?text :x :y . "text" :x :y . ?sum :x :y . :x ?text :y . :x ?blank :y . GRAPH ?text { :x :y :z }';
  const unbound = '?none :x :y . :x :y ?var0 . :x :y ?e_b . GRAPH ?none { :x :y :z }';
  const where = ':a :p ?blank, _:b ; :p/:q ?text BIND (1 + 1 AS ?sum) OPTIONAL { :a :absent ?none }';
  const result = await update(
    graph,
    `DELETE { :x :y ?sum } INSERT { ${bad} ${unbound} :a :q ?text } WHERE { ${where} }`,
  );
  assert.deepEqual([result, graph.stats().termCount], [{ addedCount: 1, deletedCount: 0 }, termCount]);
});

const AWKWARD = String.raw`
  :a a :b, <relative>, <../up#x>, :c.d, :e:f:g, :h\-\~i, :%41, :é, :1, : ; ; :p "", 'one', """a""b""", '''it's
''', "\t\b\n\r\f\"\'\\", "\\u0041", "\u00e9\U0001F600\u0000\u007f", "# ; } no comment", "x"@EN-gb, "x"^^:t ;
  :q 1, +01, -1.50, .5, 1e3, 1.E-3, -.1e+2, true, "x"^^<http://www.w3.org/2001/XMLSchema#string> . # }
  [] :p [ :q [] ; ] . [ :p 1 ] . [ :p 2 ] :q 3 . :list :p (), (1 (:a) [ :p 4 ]) . _:x.y :p _:x.y, _:é.
  GRAPH :g { :a :p 1. :a :p :b. } GRAPH :empty {} :z :p :a.`;

test('data and templates are read as Turtle is, and what is dumped loads as the same', async (context) => {
  const baseIri = 'http://e/a/b';
  const expected = rowsOfQuads(new Parser({ baseIRI: baseIri }).parse(`PREFIX : <urn:> ${AWKWARD}`));
  for (const text of [`INSERT DATA { ${AWKWARD} }`, `INSERT { ${AWKWARD} } WHERE {}`]) {
    const [graph, copy] = [await openGraph(context), await openGraph(context)];
    await update(graph, text, { baseIri });
    await copy.load(await fileWith(context, 'dump.nq', await dumpedText(graph)));
    for (const each of [graph, copy])
      assert.ok(areSameRows(rowsOfQuads(await dumpedQuads(each)), expected, false), await dumpedText(each));
    assert.deepEqual(await linesOf(graph, 'SELECT ?s { ?s a :e:f:g }'), ['<urn:a>']);
  }
});

test('declarations hold for the rest of a request, and any space may follow INSERT', async (context) => {
  const graph = await openGraph(context);
  const gap = `${' '.repeat(100)}# a comment\r${' '.repeat(100)}`;
  await update(
    graph,
    `BASE <urn:a/> INSERT${gap}DATA { <b> :p :c, :d } ; PREFIX graph: <urn:x> PREFIX : <urn:y> insert data { graph:s :p :o } ;
     DELETE${gap}{ <b> ?p <urn:d> } INSERT${gap}{ graph: :p ?i } WHERE { <b> ?p <urn:c> ; ?p [] BIND (IRI("i") AS ?i) } ;`,
  );
  assert.deepEqual(await contentOf(graph), ['a/b p c', 'x yp a/i', 'xs yp yo']);
});

test('a bad request is refused with its line and its cause', async (context) => {
  const graph = await openGraph(context);
  for (const [text, message] of [
    ['INSERT DATA {\n :a :p ?o }', /line 2, an object must come, and not \?o/],
    ['INSERT DATA { "a" :p :o }', /as a subject/],
    ['INSERT DATA { :a :p :b :c :p :d }', /"}" must come/],
    ['INSERT DATA { :a :p "b\n" }', /not closed/],
    ['INSERT DATA { :a :p "\\x" }', /no escape/],
    ['INSERT DATA { :a :p\u00a0:b }', /U\+00A0/],
    ['INSERT DATA { :a :p x:b }', /prefix x: is not declared/],
    ['INSERT DATA { :a :p <b> }', /relative IRI <b>/],
    ['INSERT DATA { :a :p (', /it ends where/],
    ['CLEAR GRAPH <b>', /relative IRI <b>/],
    ['DELETE DATA { :a :p (1) }', /blank node/],
    ['DELETE DATA { :a :p "\\uDC00" }', /surrogate/],
    ['INSERT DATA {} CLEAR ALL', /";" or the end must come/],
    ['CLEAR ALL ;; CLEAR ALL', /^the update is not valid/],
    ['CLEAR ALL ;\n\nDELETE # one\n{ ?s } WHERE {}', /^the update is not valid SPARQL: .*line 4/],
  ] as const) {
    await assert.rejects(update(graph, text), { code: 'SYNTAX_ERROR', message }, text);
  }
  for (const blank of ['[]', '_:b', '[ :p 1 ]', '(1)'])
    await assert.rejects(update(graph, `DELETE WHERE { :a :p ${blank} }`), { code: 'SYNTAX_ERROR', hint: /variable/ });
  await assert.rejects(update(graph, 'SELECT * {}'), { code: 'UNSUPPORTED', hint: /graph\.query/ });
  await assert.rejects(graph.query('CLEAR ALL'), { code: 'UNSUPPORTED', hint: /graph\.update/ });
  for (const options of [{ allowLoad: 1 }, { strategy: 'auto' }, { defaultGraphs: ['g'] }])
    await assert.rejects(graph.update('', options as never), { code: 'INVALID_ARGUMENT' });
  await graph.close();
  await assert.rejects(graph.update(''), { code: 'CLOSED' });
  await assert.rejects(dumpedText(graph), { code: 'CLOSED' });
});

test('a term that could not be written out and read again is refused', async (context) => {
  const graph = await graphWith(context, ':a :p :b .');
  const langString = '"x"^^<http://www.w3.org/1999/02/22-rdf-syntax-ns#langString>';
  for (const text of [
    ...[langString, '"x"@en-toolongapart', '"x"@Version', '<b>', '"x"^^<b>'].flatMap((term) => [
      `INSERT DATA { :a :p ${term} }`,
      `INSERT { :a :p ${term} } WHERE {}`,
      `INSERT { :a :p ?o } WHERE { VALUES ?o { ${term} } }`,
    ]),
    'INSERT { :a :p ?o } WHERE { BIND (STRLANG("x", "toolongatag") AS ?o) }',
    'COPY DEFAULT TO <g>',
  ]) {
    const refusal = { code: 'INVALID_ARGUMENT', message: /^cannot store the term / };
    await assert.rejects(update(graph, text, { baseIri: 'http://a space/' }), refusal, text);
  }
  assert.deepEqual(await contentOf(graph), ['a p b']);
});

test('data may be far longer than a query, and past the limits a request is refused', async (context) => {
  const graph = await openGraph(context);
  const data = numbered(40_000, (at) => `<urn:subject${at}> <urn:p> "${at}" .`);
  assert.ok(data.length > 2 ** 20);
  assert.equal((await graph.update(`INSERT DATA { ${data} }`)).addedCount, 40_000);
  const singly = numbered(2000, (at) => `PREFIX : <urn:> DELETE DATA { :subject${at} :p "${at}" } ;`);
  assert.equal((await graph.update(singly)).deletedCount, 2000);
  for (const [text, message, options] of [
    [' '.repeat(2 ** 26), /more than 67108864 characters/],
    [`CLEAR ${' '.repeat(2 ** 20)} ALL`, /more than 1048576 characters besides its data/],
    ['INSERT DATA{};DELETE DATA{};'.repeat(50_001), /more than 100000 operations/],
    [`INSERT DATA { :a :p ${'('.repeat(65)}`, /nested too deeply/],
    [`DELETE WHERE { ${':a :p :b .'.repeat(1001)} }`, /^the request has more than 1000 triple patterns/],
    [`DELETE {} WHERE ${'{'.repeat(65)}`, /^the request is nested too deeply/],
    [`INSERT DATA { ${data} }`, /memory/, { memoryBytes: 1 }],
  ] as const) {
    await assert.rejects(update(graph, text, options), { code: 'LIMIT_EXCEEDED', message });
  }
  assert.equal(graph.stats().quadCount, 38_000);
});

test("whole graphs are copied, moved and cleared whatever a query's memory", async (context) => {
  const graph = await graphWith(
    context,
    numbered(10_000, (at) => `:s${at % 3} :p ${at} .`),
    { queryMemoryBytes: 1 },
  );
  for (const [text, addedCount, deletedCount] of [
    ['COPY DEFAULT TO :g', 10_000, 0],
    ['INSERT DATA { GRAPH :h { :a :p :b } } ; ADD :g TO :h ; MOVE :h TO :g', 20_002, 20_001],
    ['DROP DEFAULT', 0, 10_000],
    ['DROP NAMED ; INSERT DATA { :a :p :b }', 1, 10_001],
  ] as const) {
    await assert.rejects(update(graph, `${text} ; CLEAR ALL ; LOAD :nothing`), { code: 'UNSUPPORTED' });
    assert.deepEqual(await update(graph, text), { addedCount, deletedCount }, text);
  }
  assert.deepEqual([await contentOf(graph), await graph.check()], [['a p b'], []]);
});

test('CLEAR NAMED finds the subjects of merged and unmerged graphs, each once', async (context) => {
  const graph = await graphWith(context, ':a :p :b . :g { :a :p :c . :b :p :c } :h { :a :p :d }');
  await update(graph, 'INSERT DATA { :n :p :b GRAPH :h { :b :p :e . :n :p :e } GRAPH :i { :a :p :f . :n :p :f } }');
  assert.deepEqual(await update(graph, 'CLEAR NAMED'), { addedCount: 0, deletedCount: 7 });
  assert.deepEqual(await contentOf(graph), ['a p b', 'n p b']);
});

test('a large change is found by its predicate and by its graph, before it is merged', async (context) => {
  const graph = await openGraph(context);
  const data = numbered(10_000, (at) => `:s${at} :p${at % 2} 1 .`);
  const count = (pattern: string) =>
    `INSERT { :count :is ?n } WHERE { SELECT (COUNT(*) AS ?n) { GRAPH :g { ${pattern} } } }`;
  const text = `INSERT DATA { GRAPH :g { ${data} } } ; ${count('?s :p0 ?o')} ; ${count('?s :p1 ?o . ?s ?p ?o')} ; DROP GRAPH :g`;
  assert.deepEqual(await update(graph, text), { addedCount: 10_001, deletedCount: 10_000 });
  assert.match((await contentOf(graph)).join(), /^count is "5000"\S+$/);
});

test('LOAD reads only files, and only if it is allowed', async (context) => {
  const graph = await openGraph(context);
  const [good, bad] = await Promise.all(
    ['<urn:a> <urn:p> <urn:b> .', '<urn:c> <urn:p> <urn:d> . oops'].map(
      async (text) => pathToFileURL(await fileWith(context, 'é 1.ttl', text)).href,
    ),
  );
  const allowed = { allowLoad: true };
  await assert.rejects(update(graph, `LOAD <${good}>`), { code: 'UNSUPPORTED', hint: /allowLoad/ });
  await assert.rejects(update(graph, 'LOAD :elsewhere', allowed), {
    code: 'UNSUPPORTED',
    message: /nothing is fetched/,
  });
  await assert.rejects(update(graph, `LOAD <${good}> ; LOAD <${bad}>`, allowed), { code: 'SYNTAX_ERROR' });
  await update(graph, `LOAD SILENT <${good}>`);
  assert.deepEqual(await contentOf(graph), []);
  const text = `INSERT DATA { :e :p :f } ; LOAD SILENT <${bad}> ; LOAD <${good}> INTO GRAPH :g ; ADD :g TO DEFAULT`;
  assert.deepEqual(await update(graph, text, allowed), { addedCount: 3, deletedCount: 0 });
  assert.deepEqual(await contentOf(graph), ['a p b', 'a p b g', 'e p f']);
});

test('a load with replace empties its graph first, unless it fails', async (context) => {
  const graph = await graphWith(context, ':a :p :b . :g { :a :p :c, :d }');
  const bad = await fileWith(context, 'bad.nt', 'oops');
  await assert.rejects(graph.load(bad, { graph: 'urn:g', replace: true }), { code: 'SYNTAX_ERROR' });
  const result = await graph.load(quadsOf(':a :p :d, :e, :f .'), { graph: 'urn:g', replace: true });
  assert.deepEqual(result, { readCount: 3, addedCount: 3, deletedCount: 2 });
  await graph.load([], { replace: true });
  assert.deepEqual(await contentOf(graph), ['a p d g', 'a p e g', 'a p f g']);
});

test('a dump is of one moment, comes in chunks, and can be aborted', async (context) => {
  const graph = await graphWith(
    context,
    numbered(9000, (at) => `:g${at % 2} { :s${at % 5} :p ${at} }`),
  );
  const chunks: string[] = [];
  for await (const chunk of graph.dump())
    if (chunks.push(chunk) === 1) await update(graph, 'DROP GRAPH :g1 ; INSERT DATA { :new :p 1 }');
  assert.ok(chunks.length > 5 && chunks.every((chunk) => chunk.endsWith('.\n')));
  assert.equal(new Set(chunks.flatMap(parseNQuads).map(({ object }) => object.value)).size, 9000);
  const controller = new AbortController();
  const dump = graph.dump({ signal: controller.signal });
  await dump.next();
  controller.abort(new Error('enough'));
  await assert.rejects(dump.next(), /enough/);
});

test('a cluster dumps all its quads from any node, and refuses updates', async (context) => {
  const { graphs } = await startCluster(context);
  const trig = `${numbered(5000, (at) => `:s${at % 700} :p${at % 3} ${at} .`)} :g { :a :p :b, :c, :d . :b :q [] } :h { :c :p :d }`;
  const quads = [
    ...quadsOf(trig),
    factory.quad(factory.namedNode('urn:a'), factory.namedNode('urn:p'), factory.literal('\n"é')),
  ];
  const alone = await openGraph(context);
  await Promise.all([alone, ...graphs].map((graph) => graph.load(quads)));
  for (const graph of graphs) assert.deepEqual(await contentOf(graph), await contentOf(alone));
  const refusal = { code: 'UNSUPPORTED', message: /cluster/ };
  await assert.rejects(update(graphs[0]!, 'CLEAR ALL'), refusal);
  await assert.rejects(graphs[0]!.load([], { replace: true }), refusal);
});
