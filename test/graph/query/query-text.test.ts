import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Graph } from 'farlane/graph';
import { expectAll, select } from '../expressions/rig.js';

test('a query may have a byte order mark and any line end, and a character that cannot be seen is named', async () => {
  await using graph = await Graph.open({ threads: 0 });
  for (const end of ['\n', '\r\n', '\r']) {
    const result = await graph.query(['\ufeffASK { # a comment', 'FILTER(false) }'].join(end));
    assert.deepEqual(result, { type: 'ask', value: false });
  }
  await assert.rejects(graph.query('ASK\n\u00a0{}'), { code: 'SYNTAX_ERROR', message: /U\+00A0 on line 2$/ });
  await assert.rejects(graph.query('ASK\u200b{}'), { code: 'SYNTAX_ERROR', message: /U\+200B on line 1$/ });
});

test('an escaped backslash begins no escape of a code point', () => expectAll`
  STRLEN("\\u006E") → 6
  STRLEN("\\U0000006E") → 10
  "\\\u006E" → CONCAT("\\", "n")
  STRLEN("\U0000FFFF\U0001F600") → 2`);

test('a decimal may begin with its point', () => expectAll`
  (.5) → decimal'.5'
  1 -.25 * .2 → 0.95
  1+.5 → 1.5
  1-.5 → 0.5
  (2)-.5 → 1.5
  STR(:a-.5) → "http://e/a-.5"
  STR(:a.5) → "http://e/a.5"`);

test('such a decimal keeps its sign in a triple and in VALUES', async () => {
  await using graph = await Graph.open({ threads: 0 });
  await graph.update('INSERT DATA { <urn:a> <urn:p> -.5, +.5 }');
  const ask = async (pattern: string) => ((await graph.query(`ASK { ${pattern} }`)) as { value: boolean }).value;
  assert.equal(await ask('?s ?p -.5, +.5'), true);
  assert.equal(await ask('VALUES ?x { -.5 } [ ?p ?x ] FILTER(?x-.5 = -1)'), true);
  assert.equal(await ask('?s ?p .5'), false);
});

test('escapes do not hide brackets from their limit', async () => {
  const query = `SELECT (${'\\u0028'.repeat(65)}1${')'.repeat(65)} AS ?x) {}`;
  await assert.rejects(select(query), { code: 'LIMIT_EXCEEDED', message: /nested too deeply/ });
});

test('a variable that is bound twice, or selected and not grouped, is refused by name', async () => {
  const rows = 'VALUES ?o { 1 2 }';
  for (const query of [
    `SELECT (?o + 1 AS ?o) { ${rows} }`,
    `SELECT ?o { ${rows} } GROUP BY (STR(?o) AS ?o)`,
    'SELECT * { BIND(1 AS ?o) BIND(2 AS ?o) }',
    'SELECT * { VALUES (?o ?o) { (1 2) } }',
    `SELECT ?o (COUNT(*) AS ?n) { ${rows} }`,
    `SELECT (?o + COUNT(*) AS ?n) { ${rows} }`,
    `SELECT * { { SELECT ?o { ${rows} } GROUP BY ?s } }`,
  ])
    await assert.rejects(select(query), { code: 'SYNTAX_ERROR', message: /\?o\b/ }, query);
  assert.equal((await select(`SELECT (SUM(?o) AS ?o) { ${rows} }`)).length, 1);
});

test('a random value is made once for each row of its own group', async () => {
  for (const [part, count] of [
    ['BIND(STRUUID() AS ?x)', 3],
    ['{ BIND(STRUUID() AS ?x) }', 1],
    ['OPTIONAL { VALUES ?j { 1 2 } BIND(BNODE() AS ?x) }', 2],
  ] as const)
    assert.equal((await select(`SELECT DISTINCT ?x { VALUES ?i { 1 2 3 } ${part} }`)).length, count, part);
});
