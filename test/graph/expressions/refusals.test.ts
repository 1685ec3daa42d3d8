import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import type { Match } from '#src/graph/expressions/backtracking.js';
import { patternOf } from '#src/graph/expressions/regex.js';
import { expectAll, graph, PROLOGUE, select } from './rig.js';

test('\\b is the edge of a word, in any script', () => expectAll`
  REGEX("a cat.", "\\bcat\\b") → true
  REGEX("<b>cat</b>", "\\bCAT\\b", "i") → true
  REGEX("concat cat_ cat1 caté", "\\bcat\\b") → false
  REGEX("un été", "\\bété\\b") → true
  REGEX("concat", "\\Bcat") → true
  REPLACE("ab cd", "\\b", "|") → "|ab| |cd|"
  REPLACE("😀a", "\\B.", "-") → "-a"`);

test('corners of patterns', () => expectAll`
  REGEX("a", "\\p{Lu}", "i") → false
  REGEX("ks", "\\P{IsBasicLatin}", "i") → false
  REGEX("Aéb", "^\\p{Lu}É[A-C]$", "i") → true
  REGEX("Ab", "\\p{Lu}[^B]", "i") → false
  REGEX("Mum", "^(m)u\\1$", "i") → true
  REGEX("A", "[\\s-x]") → false
  REGEX("a-b.c", "^[\\w-.]+$") → true
  REGEX("aa", "^\\p{ L }{1, 2}$", "x") → true
  REPLACE("aaa", "a+?", "$0b") → "ababab"
  REPLACE("a.b", ".", "$", "q") → "a$b"`);

test('the flag i holds for a back-reference, and not for a category beside it', () => expectAll`
  REGEX("Mum", "^(\\p{Lu})u\\1$", "i") → true
  REGEX("mum", "^(\\p{Lu})u\\1$", "i") → false
  REGEX("𐐀U𐐨", "^(\\p{Lu})u\\1$", "i") → true
  REGEX("aA", "^(\\P{Lu})\\1$", "i") → true
  REGEX("a", "\\ p{Lu}", "ix") → false
  REPLACE("The the cat cat Dog DOG", "\\b(\\p{Lu}\\w*) \\1\\b", "$1", "i") → "The cat cat Dog"`);

test('a group keeps its capture through later repetitions that leave it out', () => expectAll`
  REPLACE("ab", "(?:(a)|b)+", "[$1]") → "[a]"
  REPLACE("x1y", "(([a-z])(\\d)?)+", "$2$03") → "y1"
  REGEX("aba", "^(?:(a)|b){2}\\1$") → true
  REGEX("ab", "^(?:(a)|b){2}\\1$") → false`);

test("our own matcher agrees with JavaScript's wherever that is right", () => {
  const { sequence } = fc.letrec<Record<'atom' | 'sequence', string>>((tie) => ({
    atom: fc.oneof(
      { maxDepth: 2 },
      fc.constantFrom('a', 'b', '😀', '.', '[^a]', '^', '$', '\\1', '\\2'),
      fc.array(tie('sequence'), { minLength: 1, maxLength: 2 }).map((branches) => `(${branches.join('|')})`),
    ),
    sequence: fc
      .array(fc.tuple(tie('atom'), fc.constantFrom('', '', '', '*', '+', '?', '*?', '{2}', '{1,2}?')), { maxLength: 3 })
      .map((pieces) => pieces.flat().join('')),
  }));
  const texts = ['', 'a', 'aAb', 'abab', 'b😀😀aB'];
  let comparedCount = 0;
  for (const text of fc.sample(sequence, { seed: 1, numRuns: 600, unbiased: true })) {
    // The category calls for our matcher, and no text has a digit.
    const [ours, theirs] = [patternOf(`${text}|(\\p{Nd})\\1`, 'i'), patternOf(`${text}|(0)\\1`, 'i')];
    if (typeof ours === 'string' || typeof theirs === 'string' || theirs.forgottenGroups.size > 0) continue;
    const show = (matches: Iterable<Match>) => Array.from(matches, (match) => [match.index, ...match]);
    for (const subject of texts)
      assert.deepEqual(show(ours.backtracker!.matchesIn(subject)), show(subject.matchAll(theirs.regex)), text);
    comparedCount++;
  }
  assert.ok(comparedCount > 200, `${comparedCount}`);
});

test('a pattern that JavaScript would compile for years has its answer', async () => {
  const letters = Array.from({ length: 500 }, (_, at) => `a?${String.fromCodePoint(0x400 + at)}`).join('|');
  for (const [text, pattern] of [
    ['x', `${'(a?|b?)'.repeat(60)}x`],
    ['abcd', `${'^'.repeat(60)}abcd`],
    ['ЀЀЀЀ', `(${letters})`.repeat(4)],
  ]) {
    const rows = await select(`SELECT (STR(REGEX("${text}", "${pattern}", "m")) AS ?x) {}`);
    assert.deepEqual(rows, [['"true"']]);
  }
});

test('a block that is not known is refused, also if it comes from the data', async () => {
  await expectAll`REGEX("𐌰", "^\\p{IsGothic}$") → true`;
  const query = String.raw`SELECT (REGEX("😀", ?p) AS ?x) { VALUES ?p { "\\p{IsEmoticons}" } }`;
  await assert.rejects(select(query), { code: 'UNSUPPORTED', message: /IsEmoticons/ });
});

const mistakes: [expression: string, code: string, message: RegExp][] = [
  [':nothing(?o)', 'UNSUPPORTED', /<http:\/\/e\/nothing>/],
  ['false && xsd:Integer(?o)', 'UNSUPPORTED', /#Integer>/],
  ['xsd:integer(?o, 2)', 'INVALID_ARGUMENT', /#integer> takes one argument, and not 2/],
  ['xsd:date()', 'INVALID_ARGUMENT', /#date> takes one/],
  ['STRLEN(?o, 2)', 'SYNTAX_ERROR', /STRLEN/],
  ['REGEX(?o, "(a")', 'INVALID_ARGUMENT', /REGEX .* pattern "\(a"/],
  ['REGEX(?o, CONCAT("[", "a"))', 'INVALID_ARGUMENT', /pattern "\[a"/],
  ['REGEX(?o, 1)', 'INVALID_ARGUMENT', /pattern "1"/],
  ['REGEX(?o, ?p, "g")', 'INVALID_ARGUMENT', /flags "g"/],
  ['REPLACE(?o, "a*", "b")', 'INVALID_ARGUMENT', /"a\*": it matches the empty string/],
  ['REPLACE(?o, ?p, "$x")', 'INVALID_ARGUMENT', /replacement "\$x"/],
];

test('a mistake in a call is named wherever it stands, though no row reaches it', async () => {
  for (const [expression, code, message] of mistakes) {
    const queries = [
      `ASK { ?s ?p ?o FILTER(${expression}) }`,
      `SELECT (COALESCE(${expression}, 1) AS ?x) { ?s ?p ?o } LIMIT 0`,
      `SELECT * { ?s ?p ?o } ORDER BY DESC(${expression})`,
      `SELECT (SUM(${expression}) AS ?x) { ?s ?p ?o } GROUP BY ?s`,
      `CONSTRUCT { ?s ?p ?o } { ?s ?p ?o OPTIONAL { FILTER NOT EXISTS { BIND(${expression} AS ?x) } } }`,
    ];
    for (const query of queries) await assert.rejects(select(query), { code, message }, query);
  }
});

test('an invalid pattern is refused if it is constant, and is an error of its row if it is data', async () => {
  const patterns = String.raw`a) *a a** a{2,1} a{,2} a{ ] [] [^] [b-a] [a-\d] [\b] \1(a) (a\1) \p{Lx} \pL \e (?=a) a\ [a[b]]`;
  for (const pattern of patterns.split(' ').map((text) => JSON.stringify(text))) {
    await assert.rejects(select(`SELECT (REGEX("a", ${pattern}) AS ?x) {}`), { code: 'INVALID_ARGUMENT' }, pattern);
    assert.deepEqual(await select(`SELECT (REGEX("a", ?p) AS ?x) { VALUES ?p { ${pattern} } }`), [[undefined]]);
  }
});

/** Binds ?v0 to `first`, and each further variable to `step` of the one before, for which `?v` stands. */
const chain = (first: string, step: string, count: number): string =>
  `BIND(${first} AS ?v0) ` +
  Array.from({ length: count }, (_, at) => `BIND(${step.replaceAll('?v', `?v${at}`)} AS ?v${at + 1})`).join(' ');
const MEGABYTE = `${chain('"aaaaaaaaaaaaaaaa"', 'CONCAT(?v, ?v)', 16)} BIND(?v16 AS ?long)`;
const ask = (body: string) => graph.query(`${PROLOGUE} ASK { ${body} }`, { memoryBytes: 2 ** 25 });
const repeated = (text: string, count: number, separator: string) => Array(count).fill(text).join(separator);

test('what functions build counts against the memory of the query', async () => {
  const bodies = [
    chain('"ab"', 'CONCAT(?v, ?v)', 40),
    chain('"aa"', 'REPLACE(?v, "a", ?v)', 10),
    chain('"%"', 'ENCODE_FOR_URI(CONCAT(?v, ?v))', 40),
    chain('99', '?v * ?v', 40),
    chain('0.3', '?v * ?v', 40),
    chain('"P9D"^^xsd:duration', '?v * (?v / "PT1S"^^xsd:duration)', 40),
    `${MEGABYTE} FILTER(CONCAT(${repeated('UCASE(?long)', 5000, ', ')}))`,
    `${MEGABYTE} FILTER(xsd:integer(REPLACE(?long, "a", "9")) > 1)`,
    `${MEGABYTE} FILTER(REGEX("a", ?long))`,
    String.raw`${MEGABYTE} FILTER(REGEX(?long, "(\\p{Ll})*\\1", "i"))`,
    `FILTER(REGEX("a", "${'('.repeat(5000)}a${')'.repeat(5000)}"))`,
    `FILTER(REGEX("a", "${'\\\\w'.repeat(10_000)}"))`,
    `FILTER(REGEX("a", "${'((\\\\w{3}){2})+'.repeat(100)}", "i"))`,
  ];
  for (const body of bodies) await assert.rejects(ask(body), { code: 'LIMIT_EXCEEDED' }, body.slice(-80));
});

test('memory is given back after each call and each row', async () => {
  const filter = repeated('STRSTARTS(UCASE(?long), "B")', 20, ' || ');
  const result = await ask(`${MEGABYTE} VALUES ?row { ${repeated('1', 20, ' ')} 2 } FILTER(${filter} || ?row = 2)`);
  assert.deepEqual({ ...result }, { type: 'ask', value: true });
});
