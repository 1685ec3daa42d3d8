// Short queries on an empty graph that ask for a great deal of memory, each in another way.
export const times = (length: number, item: (at: number) => string, between = ' ') =>
  Array.from({ length }, (_, at) => item(at)).join(between);

/** Each variable takes all the numbers below `count`. */
export const numbers = (count: number, ...names: string[]) =>
  names.map((name) => `VALUES ?${name} { ${times(count, String)} }`).join(' ');

/** Binds ?long to 90,000 times the character. */
const longText = (character = 'x') => `{ SELECT ?long {
  BIND("${character.repeat(100)}" AS ?a)
  BIND(CONCAT(${times(30, () => '?a', ',')}) AS ?b)
  BIND(CONCAT(${times(30, () => '?b', ',')}) AS ?long) } LIMIT 1 }`;

export const withLongText = (selection: string, pattern: string, rest = '') =>
  `SELECT ${selection} { ${longText()} ${pattern} } ${rest}`;

const ROWS = numbers(40, 'i', 'j');
const MANY_ROWS = numbers(300, 'i', 'j', 'k');
const FRESH = 'CONCAT(?long, STR(?i), "-", STR(?j))';

/** Each must keep 100 MB or more. */
export const greedyQueries = {
  computed: withLongText(`(${FRESH} AS ?n)`, ROWS),
  distinctAggregate: withLongText(`(COUNT(DISTINCT ${FRESH}) AS ?n)`, ROWS),
  greatest: withLongText(`(STRLEN(MAX(${FRESH})) AS ?n)`, ROWS, 'GROUP BY ?i ?j'),
  separator: `SELECT (GROUP_CONCAT("a"; separator="${'-'.repeat(50_000)}") AS ?n) { ${ROWS} ${numbers(3, 'k')} } GROUP BY ?i ?j`,
  sortKeys: withLongText('?i', ROWS, `ORDER BY (${FRESH})`),
  sortedRows: `SELECT ?i { ${MANY_ROWS} } ORDER BY ?k`,
  groups: `SELECT (SUM(?i) AS ?n) { ${MANY_ROWS} } GROUP BY ?i ?j ?k`,
  blankNodes: `CONSTRUCT { [] <x:p> [] } { ${MANY_ROWS} }`,
  arguments: withLongText(`(STRLEN(CONCAT(${times(2000, () => 'UCASE(?long)', ',')})) AS ?n)`, ''),
  words: `ASK { VALUES ?x { ${'1 '.repeat(400_000)} } }`,
  wordsAfterEscapedQuote: String.raw`ASK { VALUES ?x { "\u0022 ${'1 '.repeat(400_000)} \u0022" } }`,
  wordsBetweenLongStrings: String.raw`ASK { VALUES ?x { '''\\''' ${'1 '.repeat(400_000)} '''a''' } }`,
  wordsAfterOddIri: `ASK { VALUES ?x { <x:\u00a0#> ${'1 '.repeat(400_000)} } }`,
  wordsWithoutSpaces: `ASK { VALUES ?x { ${'1true'.repeat(200_000)} } }`,
  repeatedPath: `ASK { ?s ${times(900, () => 'a', '/ ')} ${times(400, () => '1', ', ')} }`,
};

/** These keep little, if long strings are let go of in time, or else ask for much while they are written out. */
export const wastefulQueries = {
  aggregated: withLongText(`(COUNT(${FRESH}) AS ?n)`, ROWS),
  slices: withLongText(`(SUBSTR(${FRESH}, 89980) AS ?n)`, ROWS, `ORDER BY SUBSTR(${FRESH}, 89980)`),
  wideRow: `SELECT ${times(900, (at) => `(?long AS ?v${at})`)} { ${longText('\\b')} }`,
  wideTables: `ASK { ${ROWS} ${times(300, (at) => `VALUES (?a${at} ?b${at} ?c${at}) { (1 2 3) }`)} }`,
  repeatedSubject: `ASK { "${'x'.repeat(500_000)}" a ${times(900, String, ',')} }`,
};
