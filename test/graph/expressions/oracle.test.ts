import type * as RDF from '@rdfjs/types';
import fc from 'fast-check';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Store } from 'oxigraph';
import { keyOf } from '#src/graph/model/terms.js';
import { expand, PROLOGUE, select } from './rig.js';
import { withPlainNumbers } from '../w3c-answers.js';

const store = new Store();

/** Oxigraph has fewer operators and smaller numbers, so only what it has an answer for is compared. */
async function expectAgreement(expressions: string[], terms: fc.Arbitrary<[string, string]>): Promise<void> {
  const pairs = fc.sample(terms, { seed: 1, numRuns: 100 });
  const rows = pairs.map(([one, other], at) => `(${at} ${one} ${other})`).join(' ');
  const plain = (key: string | undefined) => key && withPlainNumbers([{ key }])[0]!.key;
  for (const expression of expressions) {
    const query = `SELECT (${expression} AS ?x) { VALUES (?at ?a ?b) { ${rows} } } ORDER BY ?at`;
    const ours = await select(query);
    const theirs = (store.query(PROLOGUE + expand(query)) as Map<string, RDF.Term>[]).map((row) => row.get('x'));
    assert.ok(theirs.some(Boolean), `Oxigraph never answers ${expression}`);
    for (const [at, term] of theirs.entries())
      if (term) assert.equal(plain(ours[at]![0]), plain(keyOf(term)), `${expression} of ${pairs[at]!.join(' and ')}`);
  }
}

const number = (min: number, max: number, length = 2) =>
  fc.integer({ min, max }).map((value) => (value < 0 ? '-' : '') + String(Math.abs(value)).padStart(length, '0'));
const joined = (...parts: (string | fc.Arbitrary<string>)[]) =>
  fc.tuple(...parts.map((part) => (typeof part === 'string' ? fc.constant(part) : part))).map((all) => all.join(''));
const maybe = (...parts: (string | fc.Arbitrary<string>)[]) => fc.oneof(fc.constant(''), joined(...parts));
const two = (term: fc.Arbitrary<string>) => fc.tuple(term, term);

const year = fc.oneof(number(1, 99_999, 4), number(1999, 2001, 4));
const [month, day] = [number(1, 12), number(1, 28)];
const fraction = maybe('.', number(0, 999, 3));
const clock = joined(number(0, 23), ':', number(0, 59), ':', number(0, 59), fraction);
const zone = fc.constantFrom('Z', '+05:30', '-14:00', '-00:30');
const dateTime = joined("dateTime'", year, '-', month, '-', day, 'T', clock, zone, "'");
const date = joined("date'", year, '-', month, '-', day, zone, "'");
const time = joined("time'", clock, zone, "'");
const sign = maybe('-');
const yearMonth = joined("yearMonthDuration'", sign, 'P', maybe(number(0, 30), 'Y'), number(0, 30), "M'");
const dayTime = joined(
  "dayTimeDuration'",
  sign,
  'P',
  maybe(number(0, 500), 'D'),
  'T',
  number(0, 99_999),
  fraction,
  "S'",
);
const COMPARISONS = ['?a < ?b', '?a > ?b', '?a = ?b'];

test('dates, times and durations agree with Oxigraph', async () => {
  const gYear = joined("gYear'", maybe('-'), year, zone, "'");
  const gMonthDay = joined("gMonthDay'--", month, '-', day, zone, "'");
  for (const term of [gYear, gMonthDay]) await expectAgreement(COMPARISONS, two(term));
  for (const term of [dateTime, date, time, yearMonth, dayTime])
    await expectAgreement([...COMPARISONS, '?a - ?b'], two(term));
  const duration = fc.oneof(yearMonth, dayTime);
  await expectAgreement(COMPARISONS, two(duration));
  // Oxigraph goes wrong when it counts months back across a new year.
  const negative = duration.filter((text) => text.includes('-P'));
  await expectAgreement(['?a - ?b'], fc.tuple(fc.oneof(dateTime, date), negative));
  await expectAgreement(['?a - ?b'], fc.tuple(time, dayTime));
  const readers =
    'YEAR MONTH DAY HOURS MINUTES SECONDS TZ TIMEZONE xsd:date xsd:time xsd:gYearMonth xsd:gDay xsd:string';
  await expectAgreement(
    readers.split(' ').map((name) => `${name}(?a)`),
    two(dateTime),
  );
});

test('numbers agree with Oxigraph', async () => {
  const whole = fc.oneof(number(-9, 9, 1), fc.bigInt(-(2n ** 55n), 2n ** 55n).map(String));
  const decimal = joined(number(-999, 999, 1), '.', fc.constantFrom('0', '5', '25', '001'));
  const double = fc.oneof(joined(decimal, 'e', number(-3, 3, 1)), fc.constantFrom("double'NaN'", "double'-INF'"));
  const calls = ['ABS', 'CEIL', 'FLOOR', 'xsd:double', 'xsd:boolean', '-', '!'].map((name) => `${name}(?a)`);
  const operations = ['?a + ?b', '?a -1 * ?b', '(?a - ?b) * 2'];
  await expectAgreement([...COMPARISONS, ...operations, ...calls], two(fc.oneof(whole, decimal, double)));
});

test('strings and patterns agree with Oxigraph', async () => {
  const unit = fc.constantFrom('a', 'b', 'B', 'é', 'ß', 'Σ', '😀', 'ﬁ', ' ', '1', '٣', '-');
  const text = joined('"', fc.string({ unit, maxLength: 5 }), '"');
  const calls = ['STRLEN', 'UCASE', 'LCASE', 'ENCODE_FOR_URI', 'xsd:string'].map((name) => `${name}(?a)`);
  const searches = ['CONTAINS', 'STRBEFORE', 'STRAFTER', 'STRENDS', 'CONCAT'].map((name) => `${name}(?a, ?b)`);
  await expectAgreement([...COMPARISONS, ...calls, ...searches, 'SUBSTR(?a, 2, 2)'], two(joined(text, maybe('@en'))));

  const atom = fc.constantFrom(...String.raw`a b É . \\d \\s [^a] [a-é] (a|b) (?:1|-)`.split(' '));
  const piece = joined(atom, fc.constantFrom('', '', '?', '*', '+?', '{1,2}'));
  const edge = fc.constantFrom('', '', '^', '$', '\\\\b', '\\\\B');
  const pattern = joined('"', edge, atom, maybe(piece), edge, maybe('|', atom, piece), '"');
  await expectAgreement(['REGEX(?a, ?b)', 'REGEX(?a, ?b, "i")', 'REPLACE(?a, ?b, "<$0>")'], fc.tuple(text, pattern));
});
