import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import fc from 'fast-check';
import { Parser } from 'n3';
import { Store } from 'oxigraph';
import { openOneNode, startThreeNodes } from '../w3c-subjects.js';

const PROLOGUE = 'PREFIX : <http://example.org/>\n';
const DATA = `${PROLOGUE}
  :a :n 1; :k :b, :c . :b :n 2; :k :c . :c :n 3 .
  :g { :a :in 1 . :b :in 5 } :h { :c :in 3 }`;

const nodes = await startThreeNodes();
const subjects = [await openOneNode(), await nodes.open()];
for (const subject of subjects) await subject.load(new Parser().parse(DATA), {});
after(async () => {
  for (const owned of [...subjects, nodes]) await owned[Symbol.asyncDispose]();
});

/** Each pattern comes with the values of ?x for which it exists. */
type Case = [pattern: string, expected: string];

const queryOf = (pattern: string, not = '') =>
  `${PROLOGUE} SELECT ?x { ?s :n ?x OPTIONAL { ?s :k ?next FILTER(?next = :b) } FILTER ${not} EXISTS { ${pattern} } } ORDER BY ?x`;

async function expectAll(cases: Case[]) {
  for (const [pattern, expected] of cases) {
    const others = '123'.replace(new RegExp(`[${expected}]`, 'g'), '');
    for (const [not, wanted] of [
      ['', expected],
      ['NOT', others],
    ]) {
      for (const subject of subjects) {
        for (const result of await subject.ask(queryOf(pattern, not), {})) {
          assert.ok(result.type === 'select');
          assert.equal(Array.from(result.rows, ({ x }) => x!.value).join(''), wanted, `${not} EXISTS { ${pattern} }`);
        }
      }
    }
  }
}

test('every part of an EXISTS sees the outer row, as in oxigraph', async () => {
  const cases: Case[] = [
    ['SELECT * { ?s :k ?o } LIMIT 1', '12'],
    ['SELECT ?s ?o { ?s :k ?o } ORDER BY ?o OFFSET 1', '1'],
    ['SELECT DISTINCT ?s { ?s :k ?o } OFFSET 1', ''],
    ['SELECT ?s { ?s :k ?o } GROUP BY ?s HAVING (COUNT(*) = 1) LIMIT 1', '2'],
    ['{ SELECT * { { SELECT * { ?s :k ?o } LIMIT 1 } } LIMIT 1 } ?o :n ?m', '12'],
    ['?s :n ?m MINUS { ?s :k ?o }', '3'],
    ['?a :k ?b MINUS { ?a :n ?m FILTER(?m <= ?x) }', '1'],
    ['?a :k :b MINUS { ?a :n ?x }', '23'],
    ['?a :k ?b MINUS { ?a :n ?m FILTER NOT EXISTS { ?a :n ?x } }', '12'],
    ['VALUES ?x { 1 3 }', '13'],
    ['BIND(?x + 1 AS ?y) ?t :n ?y', '12'],
    ['?t :n 2 OPTIONAL { ?t :n ?m FILTER(?m < ?x) } FILTER(BOUND(?m))', '3'],
    ['{ FILTER(?x = 1) } UNION { ?s :n 3 }', '13'],
    [':a :k+ ?s', '23'],
    ['GRAPH ?g { ?s :in ?x }', '13'],
    ['GRAPH :g { SELECT * { ?s :in ?v } LIMIT 1 }', '12'],
    ['SELECT * { ?next :n 3 } LIMIT 1', '23'],
  ];
  await expectAll(cases);
  const store = new Store();
  store.load(DATA, { format: 'application/trig' });
  for (const [pattern, expected] of cases) {
    const rows = store.query(queryOf(pattern)) as Map<string, { value: string }>[];
    assert.equal(rows.map((row) => row.get('x')!.value).join(''), expected, `oxigraph: ${pattern}`);
  }
});

// SPARQL 1.1, section 18.6, replaces every occurrence of a variable. oxigraph leaves out those that are not projected.
test('it does so too where oxigraph departs from substitution', () =>
  expectAll([
    ['SELECT ?o { ?s :k ?o }', '12'],
    ['SELECT * { ?a :n ?m FILTER(?m > ?x) }', '12'],
    ['SELECT (COUNT(*) AS ?c) { ?s :k ?o } HAVING (COUNT(*) < ?x)', '23'],
    ['{ SELECT (COUNT(*) AS ?c) { ?s :k ?o } } FILTER(?c = 0)', '3'],
    ['{ SELECT (MAX(?m) AS ?most) { ?t :n ?m FILTER(?m < ?x) } } FILTER(?most = 2)', '3'],
    ['{ SELECT ?t { ?t :n ?m } ORDER BY ABS(?m - ?x) LIMIT 1 } FILTER(?t != :b)', '13'],
    ['?a :n 2 MINUS { SELECT ?a { ?s :k ?a } }', '23'],
    ['SELECT ?t { ?t :n 3 FILTER EXISTS { SELECT ?o { ?s :k ?t, ?o } } }', '12'],
    ['?t :n 1 OPTIONAL { SELECT ?o { ?s :k ?o } LIMIT 1 } FILTER(!BOUND(?o))', '3'],
    ['GRAPH ?g { SELECT (SUM(?v) AS ?sum) { ?s :in ?v } } FILTER(?sum > 2)', '23'],
    ['BIND(2 AS ?x)', '2'],
    ['GRAPH :h { ?s :k* ?o }', '123'],
    ['GRAPH :h { ?o :k? ?x }', '123'],
  ]));

test("a subquery's other variables stay its own", () =>
  expectAll([['?s :k ?o { SELECT (COUNT(*) AS ?c) { ?o :n ?m FILTER(?m >= ?x) } } FILTER(?c = 3)', '1']]));

/** A group that always binds ?a, and names ?s and ?x only where a constant may stand. */
function group(depth: number): fc.Arbitrary<string> {
  const start = fc.constantFrom('?a :n ?m .', '?s :k ?a .', '?a :k ?s .', '?a :n ?x .', '?s :k* ?a .', '?a :k ?b .');
  const filter = fc.constantFrom('', 'FILTER(?m < ?x)', 'FILTER(?a != ?s)', 'FILTER(!BOUND(?b))', '?a :k+ ?s .');
  if (depth === 0) return fc.tuple(start, filter).map((parts) => parts.join(' '));
  const wrap = fc.constantFrom<(inner: string) => string>(
    (inner) => `{ ${inner} }`,
    (inner) => `OPTIONAL { ${inner} }`,
    (inner) => `MINUS { ${inner} }`,
    (inner) => `FILTER NOT EXISTS { ${inner} }`,
    (inner) => `{ ${inner} } UNION { ?a :n 3 }`,
    (inner) => `{ SELECT DISTINCT ?a { ${inner} } ORDER BY DESC(?a) LIMIT 1 }`,
    (inner) => `{ SELECT ?a { ${inner} } GROUP BY ?a HAVING (COUNT(*) >= ?x) }`,
    (inner) => `{ SELECT (COUNT(*) AS ?c${depth}) { ${inner} } } FILTER(?c${depth} < ?x)`,
  );
  return fc
    .tuple(start, wrap, group(depth - 1), filter)
    .map(([first, put, inner, last]) => `${first} ${put(inner)} ${last}`);
}

test('a random pattern exists for the rows whose terms, written into its text, make it match', async () => {
  const [subject] = subjects;
  for (const pattern of fc.sample(fc.oneof(group(1), group(2), group(3)), { seed: 13, numRuns: 150 })) {
    let expected = '';
    for (const [at, vertex] of [':a', ':b', ':c'].entries()) {
      const written = pattern.replaceAll('?s', vertex).replaceAll('?x', `${at + 1}`);
      const result = (await subject!.ask(`${PROLOGUE} ASK { ${written} }`, {}))[0]!;
      if (result.type === 'ask' && result.value) expected += at + 1;
    }
    const result = (await subject!.ask(queryOf(pattern), {}))[0]!;
    assert.ok(result.type === 'select');
    assert.equal(Array.from(result.rows, ({ x }) => x!.value).join(''), expected, pattern);
  }
});
