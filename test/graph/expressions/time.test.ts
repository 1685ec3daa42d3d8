import fc from 'fast-check';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { expectAll, select } from './rig.js';

test('every type of date and time compares by value, in UTC if it has no zone', () => expectAll`
  gYear'0950' < gYear'1940' → true
  gYear'-0044' < gYear'-0043' → true
  gYear'10000' > gYear'9999' → true
  gYear'2005-12:00' = gYear'2005+12:00' → false
  gYear'2005Z' IN (gYear'2004', gYear'2005+00:00') → true
  gYearMonth'1999-12' <= gYearMonth'2000-01' → true
  gMonthDay'--12-25-14:00' = gMonthDay'--12-26+10:00' → true
  gMonthDay'--02-29' < gMonthDay'--03-01' → true
  gMonth'--02' != gMonth'--11' → true
  gDay'---31' > gDay'---09' → true
  time'08:00:00+09:00' = time'17:00:00-06:00' → false
  time'21:30:00+10:30' = time'06:00:00-05:00' → true
  time'24:00:00+01:00' = time'00:00:00+01:00' → true
  time'10:00:00.5' > time'10:00:00.49' → true
  time'10:00:00' < time'11:00:00Z' → true
  date'2004-12-25-12:00' = date'2004-12-26+12:00' → true
  date'2004-12-25' != date'2004-12-25+01:00' → true
  date'2004-12-25' = date'2004-12-25Z' → ?error
  dateTimeStamp'2000-01-01T01:00:00+01:00' = dateTime'2000-01-01T00:00:00' → true
  dateTime'123456789012345678901-01-01T00:00:01' > dateTime'123456789012345678901-01-01T00:00:00' → true
  date'-13798000000-01-01' < date'-4540000000-01-01' → true
  gYear'2000' = date'2000-01-01' → false
  gYear'2000' < date'2001-01-01' → ?error`);

test('what is ill-formed has no value', () => expectAll`
  YEAR(gYear'950') → ?error
  YEAR(gYear'02000') → ?error
  YEAR(dateTimeStamp'2000-01-01T00:00:00') → ?error
  MONTH(gMonth'--13') → ?error
  DAY(gMonthDay'--02-30') → ?error
  DAY(date'-0100-02-29') → ?error
  DAY(date'2000-01-00') → ?error
  HOURS(time'24:00:00.1') → ?error
  xsd:duration("P") → ?error
  xsd:duration("P1DT") → ?error
  xsd:duration("P1.5D") → ?error
  xsd:dayTimeDuration("P0M") → ?error
  xsd:yearMonthDuration("P1Y0D") → ?error`);

test('durations compare by value', () => expectAll`
  dayTimeDuration'P10D' > dayTimeDuration'P3D' → true
  dayTimeDuration'PT24H' = duration'P1D' → true
  yearMonthDuration'P1Y' IN (duration'P365D', duration'P12M') → true
  yearMonthDuration'P0Y' = dayTimeDuration'-PT0.0S' → true
  duration'-PT0.1S' < duration'-PT0.09S' → true
  duration'P1M' > duration'P27D' && duration'P1M' < duration'P32D' → true
  duration'P1M' < duration'P31D' → ?error
  duration'P1M' = duration'P30D' → false
  duration'PT9007199254740993S' > duration'PT9007199254740992S' → true`);

test('arithmetic on durations', () => expectAll`
  yearMonthDuration'P2Y11M' + yearMonthDuration'P3Y3M' → yearMonthDuration'P6Y2M'
  yearMonthDuration'P2Y11M' - yearMonthDuration'P3Y3M' → yearMonthDuration'-P4M'
  yearMonthDuration'P2Y11M' * 2.3 → yearMonthDuration'P6Y9M'
  yearMonthDuration'P2Y11M' / 1.5 → yearMonthDuration'P1Y11M'
  yearMonthDuration'P1M' * -0.5 → yearMonthDuration'P0M'
  yearMonthDuration'P3Y4M' / yearMonthDuration'-P1Y4M' → -2.5
  dayTimeDuration'P2DT12H5M' + dayTimeDuration'P5DT12H' → dayTimeDuration'P8DT5M'
  dayTimeDuration'PT0.1S' - dayTimeDuration'PT0.3S' → dayTimeDuration'-PT0.2S'
  2.1e0 * dayTimeDuration'PT2H10M' → dayTimeDuration'PT4H33M'
  dayTimeDuration'P1DT2H30M10.5S' / 1.5 → dayTimeDuration'PT17H40M7S'
  dayTimeDuration'P1DT12H' / dayTimeDuration'P1D' → 1.5
  dayTimeDuration'P1D' / double'INF' → dayTimeDuration'PT0S'
  dayTimeDuration'P1D' / 0 → ?error
  dayTimeDuration'P1D' * double'NaN' → ?error
  dayTimeDuration'P1D' + 1 → ?error
  -duration'P1M1D' → duration'-P1M1D'
  yearMonthDuration'P1M' + dayTimeDuration'P1D' → duration'P1M1D'
  duration'P1M' - duration'P1D' → ?error
  duration'P1M' / duration'P1D' → ?error`);

test('arithmetic on dates and times', () => expectAll`
  dateTime'2020-03-01T00:00:00Z' - dateTime'2020-02-01T00:00:00Z' → dayTimeDuration'P29D'
  dateTime'2000-10-30T06:12:00-05:00' - dateTime'1999-11-28T09:00:00Z' → dayTimeDuration'P337DT2H12M'
  dateTime'1960-01-01T00:00:00.25' - dateTime'1960-01-01T00:00:01.125Z' → dayTimeDuration'-PT0.875S'
  date'2000-10-15-05:00' - date'2000-10-10+02:00' → dayTimeDuration'P5DT7H'
  date'0001-01-01' - date'-0001-01-01' → dayTimeDuration'P731D'
  date'400000000000000000000-01-01' - date'0000-01-01' → dayTimeDuration'P146097000000000000000000D'
  time'17:00:00-06:00' - time'08:00:00+09:00' → dayTimeDuration'P1D'
  time'24:00:00' - time'23:59:59' → dayTimeDuration'-PT23H59M59S'
  dateTime'2000-10-30T11:12:00' + yearMonthDuration'P1Y2M' → dateTime'2001-12-30T11:12:00'
  dayTimeDuration'P3DT1H15M' + dateTime'2000-10-30T11:12:00+05:30' → dateTime'2000-11-02T12:27:00+05:30'
  dateTime'2000-01-31T24:00:00' + duration'P1M1DT0.05S' → dateTime'2000-03-02T00:00:00.05'
  dateTime'0000-01-01T00:00:00Z' - duration'PT0.001S' → dateTime'-0001-12-31T23:59:59.999Z'
  date'2000-02-29Z' - yearMonthDuration'P1Y' → date'1999-02-28Z'
  date'2000-10-30' - dayTimeDuration'P3DT1H15M' → date'2000-10-26'
  date'99999999999999999999-12-31' + dayTimeDuration'P1D' → date'100000000000000000000-01-01'
  time'23:12:00+03:00' + dayTimeDuration'P1DT3H15M' → time'02:27:00+03:00'
  time'08:20:00-05:00' - dayTimeDuration'P23DT10H10M' → time'22:10:00-05:00'
  time'08:20:00' + yearMonthDuration'P1M' → ?error
  duration'P1D' - date'2000-01-01' → ?error
  date'2000-01-01' + date'2000-01-01' → ?error`);

test('accessors read the fields that a type has', () => expectAll`
  YEAR(gYear'-0044') → -44
  YEAR(date'123456789012345678901-01-01') → 123456789012345678901
  YEAR(gMonthDay'--02-29') → ?error
  MONTH(gYearMonth'2000-07') → 7
  MONTH(gYear'2000') → ?error
  DAY(gDay'---31Z') → 31
  HOURS(time'24:00:00') → 0
  HOURS(date'2000-01-01') → ?error
  MINUTES(time'01:02:03') → 2
  SECONDS(time'01:02:03.040') → 3.04
  TZ(gYear'2000-05:00') → "-05:00"
  TZ(time'01:02:03') → ""
  TIMEZONE(gMonth'--05+14:00') → dayTimeDuration'PT14H'
  TIMEZONE(time'01:02:03Z') = duration'P0D' → true`);

test('casts between dates, times and durations', () => expectAll`
  xsd:time(dateTime'2000-01-02T03:04:05.60+00:00') → time'03:04:05.6Z'
  xsd:gYear(date'-0950-01-02+01:00') → gYear'-0950+01:00'
  xsd:gYearMonth(dateTime'1999-12-31T24:00:00') → gYearMonth'2000-01'
  xsd:gMonthDay(date'2000-02-29') → gMonthDay'--02-29'
  xsd:gMonth(date'2000-02-29') → gMonth'--02'
  xsd:gDay(" ---07 ") → gDay'---07'
  xsd:dateTime(date'2000-02-29Z') → dateTime'2000-02-29T00:00:00Z'
  xsd:dateTimeStamp(date'2000-02-29') → ?error
  xsd:time(date'2000-02-29') → ?error
  xsd:date(gYear'2000') → ?error
  xsd:duration("PT36H") → duration'P1DT12H'
  xsd:dayTimeDuration(duration'-P1Y2DT3S') → dayTimeDuration'-P2DT3S'
  xsd:yearMonthDuration(duration'-P2D') → yearMonthDuration'P0M'
  xsd:string(duration'P14M') → "P1Y2M"
  xsd:string(time'24:00:00') → "00:00:00"`);

test('ORDER BY, MIN and MAX go by value', async () => {
  const lists = [
    "gYear'-10000' gYear'-0044' gYear'0950' date'1950-06-01' gYearMonth'1950-07' dateTime'1951-01-01T00:00:01' gYear'10000'",
    "time'24:00:00' time'09:00:00+05:00' time'05:00:00' time'01:00:00-05:00'",
    "duration'-P1Y' dayTimeDuration'PT9H' dayTimeDuration'P3D' duration'P10D' yearMonthDuration'P2M' duration'P100D' duration'P1Y'",
  ];
  for (const list of lists) {
    const ascending = await select(`SELECT ?x { VALUES ?x { ${list} } }`);
    const reversed = `{ VALUES ?x { ${list.split(' ').reverse().join(' ')} } }`;
    assert.deepEqual(await select(`SELECT ?x ${reversed} ORDER BY ?x`), ascending);
    const extremes = await select(`SELECT (MIN(?x) AS ?least) (MAX(?x) AS ?most) ${reversed}`);
    assert.deepEqual(extremes, [[ascending[0]![0], ascending.at(-1)![0]]]);
  }
});

test("differences and sums agree with Date over all of Date's years", async () => {
  const date = fc.date({ noInvalidDate: true });
  const literalOf = (at: Date) => `dateTime'${at.toISOString().replace(/^\+?(-?)0*(?=\d{4})/, '$1')}'`;
  const rows = fc.sample(fc.tuple(date, date), { seed: 1, numRuns: 300 }).map(([from, to]) => {
    return `(${literalOf(from)} ${literalOf(to)} ${BigInt(to.getTime()) - BigInt(from.getTime())})`;
  });
  const agreeing = await select(`SELECT ?ms { VALUES (?from ?to ?ms) { ${rows.join(' ')} }
    BIND(dayTimeDuration'PT0.001S' * ?ms AS ?span)
    FILTER(?to - ?from = ?span && ?from + ?span = ?to && (?from < ?to) = (?ms > 0)) }`);
  assert.equal(agreeing.length, rows.length);
});
