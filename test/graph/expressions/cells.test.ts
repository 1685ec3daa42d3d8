// Cells are a quick way to what values give. Here both work out the same, on terms at the edges of what a cell holds.
import fc from 'fast-check';
import { Parser } from 'n3';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import type { QueryResult } from 'farlane/graph';
import { addToTotal } from '#src/graph/expressions/arithmetic.js';
import { compareForOrder } from '#src/graph/expressions/compare.js';
import { keyOfValue, valueOfKey } from '#src/graph/expressions/value.js';
import { keyOf } from '#src/graph/model/terms.js';
import { expand, PROLOGUE } from './rig.js';
import { openOneNode, startThreeNodes } from '../w3c-subjects.js';
import type { Subject } from '../w3c-suite.js';

const words = (text: string): string[] => expand(text).trim().split(/\s+/);

const exactNumbers = words(`
  0 -0 3 8 1 01 +1 1.0 1.00 -1 2 0.1 0.2 0.3 -0.5 -2.5 2.5 decimal'-0.0' decimal'5.' int'7' 16777217 16777217.0
  999999999999999 -999999999999999 1000000000000000 9007199254740992 9007199254740993 99999999999999.9 0.999999999999999
  0.000000000000001 0.0000000000000001 0.10000000000000001 1.000000000000000000001 31622776.6016838 ${'9'.repeat(400)}`);
const numbers = [
  ...exactNumbers,
  ...words(
    `1e0 0.1e0 -0e0 1e308 2.5e0 double'NaN' double'INF' double'-INF' float'0.1' float'16777216' float'NaN' float'1'`,
  ),
];
const times = words(`
  dateTime'2020-01-01T00:00:00Z' dateTime'2020-01-01T00:00:00' dateTime'2019-12-31T24:00:00Z' dateTime'2019-12-31T23:00:00-01:00'
  dateTime'2020-01-01T00:00:00.001Z' dateTime'2020-01-01T00:00:00.0001Z' dateTime'2020-01-01T00:00:00.1Z'
  dateTime'1969-12-31T23:59:59.5Z' dateTime'0001-03-01T10:20:00Z' dateTime'-0044-03-15T00:00:00Z' dateTime'999999-01-01T00:00:00Z'
  dateTimeStamp'2020-01-01T00:00:00+00:00' date'2020-01-01' date'2020-01-01Z' date'2020-02-29' date'2020-01-01+14:00'
  gYear'2020' time'10:20:00' duration'P1D'`);
const texts = words(`
  "" "a" "A" "ab" "abcdefg" "abcdefh" "en" "EN-gb" "*" "@[" "é" "É" "aé" "😀" "\\uFFFD" "a\\"b" "a\\u0000" "1" "a>" "http://e/a"
  "a"@en "a"@de "A"@en-gb "ab"@enm ""@en "a\\"@de"@en "${'ab'.repeat(600)}" "${'ab'.repeat(600)}"@en :a :ab xsd:integer`);
const others = words(`true false boolean'1' boolean'no' integer'x' byte'300' date'2020-02-30' "a"^^:type "1"^^:type`);
const families = [exactNumbers, numbers, times, texts, [...numbers, ...times, ...texts, ...others]];

/** Rows of two terms of one family, of which some are unbound or a blank node. */
function dataOf(seed: number): string {
  const rows = families.flatMap((family, at) => {
    const term = fc.constantFrom(...family, ...(at === families.length - 1 ? ['', '', '_:b', '_:c'] : []));
    return fc.sample(fc.tuple(term, term), { seed, numRuns: 150, unbiased: true }).map(([x, y], row) => {
      const group = `:family ${at}; :group ${100 * at + (row % 40)}`;
      return `:r${at}-${row} ${group} ${x && `; :x ${x}`} ${y && `; :y ${y}`} .`;
    });
  });
  return rows.join('\n');
}

const UNARY = `! - ABS FLOOR CEIL ROUND isIRI isBlank isLiteral isNumeric YEAR MONTH DAY HOURS MINUTES STR LANG DATATYPE STRLEN LCASE UCASE`;
const BINARY = 'CONTAINS STRSTARTS STRENDS STRBEFORE STRAFTER LANGMATCHES sameTerm COALESCE CONCAT';
const INFIX = '= != < > <= >= + - * / && ||';

const calls = (x: string, y: string, z: string): string[] => [
  ...words(UNARY).map((name) => `${name}(${x})`),
  ...words(BINARY).map((name) => `${name}(${x}, ${y})`),
  ...words(INFIX).map((name) => `(${x}) ${name} (${y})`),
  `(${x}) IN (${y}, ${z})`,
  `(${x}) NOT IN (${y}, ${z})`,
  `IF(${x}, ${y}, ${z})`,
  `REGEX(${x}, "^a.?$", "i")`,
];

const leaves = fc.oneof(fc.constantFrom('?x', '?y'), fc.constantFrom('?x', '?y'), fc.constantFrom(...families.at(-1)!));
const callOn = (part: fc.Arbitrary<string>): fc.Arbitrary<string> =>
  fc.tuple(part, part, part).chain((parts) => fc.constantFrom(...calls(...parts)));
const expressions = callOn(fc.oneof(leaves, callOn(leaves)));

/** The same expression, but cells have no ENCODE_FOR_URI, so it is left to values. */
const onValues = (expression: string): string => `IF(ENCODE_FOR_URI("a"), ${expression}, 0)`;

const ROWS = '?r :family ?f; :group ?g OPTIONAL { ?r :x ?x } OPTIONAL { ?r :y ?y }';

function rowsOf(result: QueryResult): (string | undefined)[][] {
  assert.ok(result.type === 'select');
  return Array.from(result.rows, (row) => result.variables.map((name) => row[name] && keyOf(row[name])));
}

async function select(subject: Subject, query: string): Promise<(string | undefined)[][]> {
  return rowsOf((await subject.ask(PROLOGUE + query, {})).at(-1)!);
}

async function expectSameTerms(subject: Subject, list: string[]): Promise<void> {
  const columns = list.map((expression, at) => `(${expression} AS ?c${at}) (${onValues(expression)} AS ?v${at})`);
  for (const [x, y, ...terms] of await select(subject, `SELECT ?x ?y ${columns.join(' ')} { ${ROWS} }`)) {
    list.forEach((expression, at) => {
      if (terms[2 * at] !== terms[2 * at + 1])
        assert.equal(terms[2 * at], terms[2 * at + 1], `${expression} of ${x}, ${y}`);
    });
  }
}

async function expectAgreement(open: () => Promise<Subject>, seed: number, expressionCount: number): Promise<void> {
  await using subject = await open();
  await subject.load(new Parser().parse(PROLOGUE + dataOf(seed)), {});
  await expectSameTerms(subject, calls('?x', '?y', '"a"@en'));
  await expectSameTerms(subject, fc.sample(expressions, { seed, numRuns: expressionCount, unbiased: true }));

  const rows = await select(subject, `SELECT ?r ?f ?g ?x ?y { ${ROWS} }`);
  const valueOf = (key: string | undefined) => (key === undefined ? undefined : valueOfKey(key));
  const order = (one: string | undefined, other: string | undefined) => compareForOrder(valueOf(one), valueOf(other));
  for (const family of families.keys()) {
    const own = rows.filter(([, key]) => valueOf(key)!.number === family);
    own.sort((one, other) => order(other[3], one[3]) || order(one[4], other[4]) || order(one[0], other[0]));
    const query = `SELECT ?r ?f ?g ?x ?y { ${ROWS} FILTER(?f = ${family}) } ORDER BY DESC(?x) ?y ?r`;
    assert.deepEqual(await select(subject, query), own);
    assert.deepEqual(await select(subject, `${query} OFFSET 2 LIMIT 9`), own.slice(2, 11));
  }

  // The order of the rows changes a sum of floats, so this takes the same order for both.
  const query = `SELECT ?g (SUM(?x) AS ?sum) (MIN(?x) AS ?least) { { SELECT * { ${ROWS} } ORDER BY ?r } } GROUP BY ?g`;
  rows.sort((one, other) => order(one[0], other[0]));
  for (const [group, sum, least] of await select(subject, query)) {
    const terms = rows.filter((row) => row[2] === group).map((row) => row[3]);
    let total = valueOf(terms[0]) && addToTotal(undefined, valueOf(terms[0])!);
    for (const key of terms.slice(1)) total &&= valueOf(key) && addToTotal(total, valueOf(key)!);
    assert.equal(sum, total && keyOfValue(total), terms.join());
    assert.equal(least, terms.filter(Boolean).sort(order)[0], terms.join());
  }
}

test('on one node, cells give what values do', () => expectAgreement(openOneNode, 1, 60));

test('on three nodes, cells give what values do', async () => {
  await using nodes = await startThreeNodes();
  await expectAgreement(nodes.open, 2, 5);
});
