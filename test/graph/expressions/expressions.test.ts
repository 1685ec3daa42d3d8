import { toAlgebra } from '@traqula/algebra-sparql-1-1';
import { Algebra } from '@traqula/algebra-transformations-1-1';
import { Parser } from '@traqula/parser-sparql-1-1';
import fc from 'fast-check';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compareForOrder } from '#src/graph/expressions/compare.js';
import {
  Cell,
  compileExpression,
  createAggregate,
  type Environment,
  keyOfValue,
  valueOfKey,
} from '#src/graph/expressions/index.js';
import type { AggregateName, Expression } from '#src/graph/query/plan.js';
import { keyOf, XSD } from '#src/graph/model/terms.js';

let blankCount = 0;
const environment: Environment = {
  valueOf: () => assert.fail('every variable is unbound'),
  read: () => assert.fail('every variable is unbound'),
  locate: () => false,
  baseIri: 'http://a/b/c/d;p?q',
  nowMs: Date.UTC(2020, 1, 29),
  newBlankKey: () => `_:new${blankCount++}`,
  maxStringLength: 100,
  budget: { holdHeap() {}, spend() {} },
};

function convert(node: Algebra.Expression): Expression {
  if (node.subType === Algebra.ExpressionTypes.OPERATOR)
    return { kind: 'call', name: node.operator, args: node.args.map(convert) };
  if (node.subType === Algebra.ExpressionTypes.NAMED)
    return { kind: 'call', name: keyOf(node.name), args: node.args.map(convert) };
  assert.ok(node.subType === Algebra.ExpressionTypes.TERM);
  return node.term.termType === 'Variable' ? { kind: 'variable', column: 0 } : { kind: 'term', key: keyOf(node.term) };
}

const parser = new Parser();

function compile(text: string) {
  const query = toAlgebra(parser.parse(`PREFIX xsd: <${XSD}> SELECT (${text} AS ?result) {}`)) as Algebra.Project;
  return compileExpression(convert((query.input as Algebra.Extend).expression), environment);
}

const evaluate = (text: string) => compile(text)(new Uint32Array(1), 0);

/** Each line is an expression, `→`, and the very term that it gives, or `?error`. */
function expectAll({ raw }: TemplateStringsArray) {
  for (const line of raw[0]!.trim().split('\n')) {
    const [actual, expected] = line.split('→').map(evaluate);
    assert.equal(actual && keyOfValue(actual), expected && keyOfValue(expected), line);
  }
}

test('integers and decimals are exact, and other numbers are promoted', () => expectAll`
  9007199254740991 + 2 → 9007199254740993
  9007199254740993 > 9007199254740992 → true
  99999999999 * 99999999999 → 9999999999800000000001
  0.1 + 0.2 → 0.3
  0.10000000000000000001 = 0.1 → false
  1 / 3 → 0.333333333333333333
  1 / 4000000000000000000000 → 0.00000000000000000000025
  1 / 0 → ?error
  -1e0 / 0 → "-INF"^^xsd:double
  "0.1"^^xsd:float + 1 → "1.1E0"^^xsd:float
  "0.1"^^xsd:float = 0.1 → true
  "127"^^xsd:byte + 1 → 128
  "128"^^xsd:byte + 1 → ?error
  ROUND(-2.5) → "-2"^^xsd:decimal
  CEIL(-0.5) → "0"^^xsd:decimal
  FLOOR(-0.5) → "-1"^^xsd:decimal
  xsd:double(0 * -1) → "0.0E0"^^xsd:double
  "NaN"^^xsd:double >= 1 → false
  "NaN"^^xsd:double != "NaN"^^xsd:double → true`);

test('errors follow three-valued logic', () => expectAll`
  ?error || true → true
  ?error || false → ?error
  ?error && false → false
  !"x"^^xsd:integer → true
  !<a:b> → ?error
  1 IN (?error, 1.0) → true
  1 NOT  IN (?error, 2) → ?error
  ?error NOT IN () → true
  IF(false, ?error, 2) → 2
  "a"^^<a:type> = "b"^^<a:type> → ?error
  "a"^^<a:type> = "a"@en → false
  "a"@en < "b"@en → true
  "a"@en < "b"@de → ?error`);

test('dates and times keep their zones', () => expectAll`
  "2000-01-01T00:30:00+01:00"^^xsd:dateTime < "1999-12-31T23:45:00Z"^^xsd:dateTime → true
  "2000-01-01T00:00:00.00001Z"^^xsd:dateTime > "2000-01-01T00:00:00Z"^^xsd:dateTime → true
  "2000-01-01T00:00:00"^^xsd:dateTime < "2000-01-01T13:00:00Z"^^xsd:dateTime → true
  "-0044-03-15"^^xsd:date < "0044-03-15Z"^^xsd:date → true
  YEAR("1999-12-31T24:00:00"^^xsd:dateTime) → 2000
  DAY("1900-02-29T00:00:00"^^xsd:dateTime) → ?error
  SECONDS("2000-01-01T00:00:01.250"^^xsd:dateTime) → 1.25
  TIMEZONE("2000-01-01T00:00:00-00:30"^^xsd:dateTime) → "-PT30M"^^xsd:dayTimeDuration
  xsd:date(NOW()) → "2020-02-29Z"^^xsd:date`);

test('casts', () => expectAll`
  xsd:integer(" 007 ") → 7
  xsd:integer("1.5") → ?error
  xsd:integer(-1.9e0) → -1
  xsd:integer("INF"^^xsd:double) → ?error
  xsd:decimal(1e-7) → 0.0000001
  xsd:decimal(true) → "1"^^xsd:decimal
  xsd:string(1.50) → "1.5"
  xsd:string(1e7) → "1.0E7"
  xsd:string("a"@en) → "a"
  xsd:string("a"^^<a:type>) → "a"
  xsd:integer("\u00A07") → ?error
  xsd:boolean("yes") → ?error
  xsd:unsignedByte(256) → ?error`);

test('strings count code points and keep their language', () => expectAll`
  STRLEN("a😀b") → 3
  SUBSTR("a😀bc"@en, 2, 2) → "😀b"@en
  SUBSTR("12345", 0, 3) → "12"
  "😀" > "ﬁ" → true
  CONCAT("a"@en, "b"@de) → "ab"
  STRAFTER("abc"@en, "b"@de) → ?error
  ENCODE_FOR_URI("é!~") → "%C3%A9%21~"
  LANGMATCHES("en-GB", "EN") && !LANGMATCHES("eng", "en") → true
  STRLANG("a", "not a tag") → ?error
  STRDT("a", xsd:string) → "a"
  IRI("../../../g?y#s") → <http://a/g?y#s>
  IRI("//É/./x/..") → <http://É/>
  IRI("#s") → <http://a/b/c/d;p?q#s>
  IRI("a b") → ?error`);

test("regular expressions are XPath's", () => expectAll`
  REGEX("é٣", "^\\w\\d$") → true
  REGEX("_", "\\w") → false
  REGEX("e", "[a-z-[aeiou]]") → false
  REGEX("b-", "^[a-z-[aeiou]][+-]$") → true
  REGEX("😀", "^.$") → true
  REGEX("a\rb", "^b", "m") → false
  REGEX("a\nb", "a$.^b", "ms") → true
  REGEX("a b", "a [ ] b", "x") → true
  REGEX("A.", "a.", "qi") && !REGEX("ab", "a.", "q") → true
  REGEX("aЖ1", "^\\i\\P{IsBasicLatin}\\I$") → true
  REGEX("a", "(?=a)") → ?error
  REGEX("a", "a", "g") → ?error
  REPLACE("abab"@en, "(a)(b)", "$2$10$3\\$") → "ba0$ba0$"@en
  REPLACE("a", "a", "$&") → ?error
  REPLACE("a", "x*", "y") → ?error`);

test('BNODE gives one node for a string within a solution', () => {
  const ids = new Uint32Array(2);
  const keyAt = (text: string, offset: number) => keyOfValue(compile(text)(ids, offset)!);
  assert.equal(keyAt('BNODE("a")', 0), keyAt('BNODE("a")', 0));
  const keys = [keyAt('BNODE("a")', 0), keyAt('BNODE("a")', 1), keyAt('BNODE("b")', 0), keyAt('BNODE()', 0)];
  assert.equal(new Set(keys).size, 4);
});

function aggregate(name: Exclude<AggregateName, 'count'>, ...texts: string[]) {
  const state = createAggregate(name, '|', environment);
  for (const text of texts) state.add(new Cell().setValue(evaluate(text)));
  const result = state.result().toValue(environment);
  return result && keyOfValue(result).replace(XSD, '');
}

test('aggregates', () => {
  assert.equal(aggregate('sum', '0.1', '0.2', '1'), '"1.3"^^<decimal>');
  assert.equal(aggregate('sum', '1', '"x"', '2'), undefined);
  assert.equal(aggregate('avg'), '"0"^^<integer>');
  assert.equal(aggregate('avg', '1', '2'), '"1.5"^^<decimal>');
  assert.equal(aggregate('min', '10', '?error', '09'), '"09"^^<integer>');
  assert.equal(aggregate('max'), undefined);
  assert.equal(aggregate('group_concat', '""', '"a"@en', '1'), '"|a|1"');
});

test('what would grow too large is refused', () => {
  const long = `"${'é'.repeat(60)}"`;
  const digits = '9'.repeat(6000);
  const texts = [`CONCAT(${long}, ${long})`, `REPLACE(${long}, ".", "$0$0")`, `ENCODE_FOR_URI(${long})`];
  for (const text of [...texts, `${digits} * ${digits}`, `0.${digits} * 0.${digits}`]) {
    assert.throws(() => evaluate(text), { code: 'LIMIT_EXCEEDED' });
  }
  assert.throws(() => aggregate('group_concat', long, long), { code: 'LIMIT_EXCEEDED' });
});

test('the order is total, also where rounding makes numbers equal', () => {
  const ascending = `?unbound, BNODE(), <a:b>, "NaN"^^xsd:double, "-INF"^^xsd:float, -${'9'.repeat(400)}, 0.1, 0.1e0,
    "0.1"^^xsd:float, 9007199254740992e0, 9007199254740993, ${'9'.repeat(400)}, "INF"^^xsd:double, false, true,
    "2000-01-01T00:00:00"^^xsd:dateTime, "2000-01-01T01:00:00Z"^^xsd:dateTime, "a", "a"@en, "b", "a"^^xsd:integer`
    .split(',')
    .map(evaluate);
  for (const [at, one] of ascending.entries()) {
    const signs = ascending.map((other) => Math.sign(compareForOrder(one, other)) + 0);
    assert.deepEqual(
      signs,
      Array.from(ascending.keys(), (index) => Math.sign(at - index)),
    );
  }
});

test('integer arithmetic agrees with bigint around the edge of safe numbers', () => {
  const integer = fc.oneof(fc.bigInt(-(2n ** 54n), 2n ** 54n), fc.bigInt(-(2n ** 28n), 2n ** 28n));
  const keyOfInteger = (value: bigint) => `"${value}"^^<${XSD}integer>`;
  const property = fc.property(integer, integer, (one, other) => {
    const args = [one, other].map((value): Expression => ({ kind: 'term', key: keyOfInteger(value) }));
    for (const [name, expected] of Object.entries({ '+': one + other, '-': one - other, '*': one * other })) {
      const value = compileExpression({ kind: 'call', name, args }, environment)(new Uint32Array(0), 0)!;
      assert.equal(keyOfValue(value), keyOfInteger(expected));
      assert.equal(compareForOrder(value, valueOfKey(keyOfInteger(expected))), 0);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test('a number is rounded to a float once, and not by way of a double', () => expectAll`
  "1.00000005960464477539062500001"^^xsd:float > 1 → true
  "1.000000059604644775390625"^^xsd:float = 1 → true
  "-100000017881393432617187499E-26"^^xsd:float = "-1.0000001"^^xsd:float → true
  xsd:float(9007199791611905) = "9007200328482816"^^xsd:float → true
  9007199791611905 + "0"^^xsd:float = 9007199791611905 → true
  9007199791611905 = "9007199254740992"^^xsd:float → false`);
