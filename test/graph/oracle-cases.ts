// Random graphs, and random queries over so few terms and variables that most patterns meet.
import fc from 'fast-check';

export const one = <T>(...choices: T[]) => fc.constantFrom(...choices);
type Text = fc.Arbitrary<string>;

/** A template whose holes are arbitrary texts. */
export const text = (pieces: TemplateStringsArray, ...holes: Text[]): Text =>
  fc.tuple(...holes).map((fillings) => String.raw({ raw: pieces }, ...fillings));
export const several = (item: Text, minLength: number, maxLength: number, separator = ' ') =>
  fc.array(item, { minLength, maxLength }).map((items) => items.join(separator));
export const weighted = (...choices: [number, Text][]) =>
  fc.oneof(...choices.map(([weight, arbitrary]) => ({ weight, arbitrary })));

export const PROLOGUE = 'PREFIX : <http://example.org/>\n';

export const vertex = one(':a', ':b', ':c', ':d');
export const predicate = one(':p', ':q', 'a');
export const literal = one('1', '2', '3', '"x"', '"y"');
export const graphName = one(':g', ':a');

const dataVertex = weighted([8, vertex], [1, one('_:n')]);
const triple = text`${dataVertex} ${predicate} ${weighted([3, dataVertex], [1, literal])} .`;

/** Each graph has every vertex: oxigraph finds no path of length zero from a constant that it lacks, as SPARQL does. */
const triples = (least: number, most: number) => text`:a :r :b . :c :r :d . ${several(triple, least, most)}`;

/** As TriG. */
export const graphs = text`${triples(12, 24)} :g { ${triples(4, 10)} } :a { ${triples(1, 6)} }`;

export const variable = one('?w', '?x', '?y', '?z');
const subject = weighted([6, variable], [1, vertex]);
const object = weighted([12, variable], [2, vertex], [1, literal]);
export const triplePattern = text`${subject} ${weighted([6, predicate], [1, variable])} ${object} .`;

/** oxigraph drops the repeats of alternatives and negated sets, which we keep. Inside `*`, `+` and `?` both drop them. */
function path(depth: number, isSet = false): Text {
  if (depth === 0) return predicate;
  const inner = path(depth - 1, isSet);
  return fc.oneof(
    predicate,
    text`^(${inner})`,
    text`(${inner} / ${inner})`,
    text`(${path(depth - 1, true)})${one('*', '+', '?')}`,
    ...(isSet ? [text`(${inner} | ${inner})`, text`!(${several(text`${one('', '^')}${predicate}`, 1, 2, '|')})`] : []),
  );
}

/** So elsewhere it is asked for the union that defines the alternative. */
const alternative = text`${variable} « ${path(1)} ¦ ${path(1)} » ${variable} .`;
export const forUs = (query: string) => query.replaceAll('«', '(').replaceAll('¦', '|').replaceAll('»', ')');
export const forOxigraph = (query: string) =>
  query.replace(/(\?\w) « (.*?) ¦ (.*?) » (\?\w) \./g, '{ $1 $2 $4 } UNION { $1 $3 $4 }');

const operand = weighted([4, variable], [1, vertex], [1, literal]);
const comparison = fc.oneof(
  text`${variable} ${one('=', '!=')} ${operand}`,
  text`${variable} ${one('<', '>=')} ${one('2', '"x"')}`,
  text`${one('BOUND', '!BOUND', 'isIRI', 'isLiteral', '!isBlank')}(${variable})`,
  text`sameTerm(${variable}, ${operand})`,
  text`${variable} = ${variable}`,
  text`${variable} ${one('+ 1', '* 1.0', '* 1e0')} = ${variable}`,
  text`${variable} IN (${vertex}, ${one(':a', ':absent', '"x"')})`,
  text`${variable} ${one('IN', 'NOT IN')} (${vertex}, ${literal})`,
);
const condition = weighted([3, comparison], [1, text`${one('', '!')}(${comparison} ${one('&&', '||')} ${comparison})`]);
const computation = fc.oneof(
  operand,
  text`${variable} + 1`,
  text`COALESCE(${variable}, ${operand})`,
  text`IF(${comparison}, ${operand}, ${operand})`,
);

const cell = weighted([4, vertex], [1, literal], [1, one('UNDEF', ':absent')]);
const twoVariables = one('?w ?x', '?x ?y', '?y ?z', '?z ?w');
const values = text`VALUES (${twoVariables}) { ${several(text`(${cell} ${cell})`, 1, 3)} }`;

const aggregate = fc.oneof(
  one('COUNT(*)'),
  text`COUNT(${one('', 'DISTINCT ')}${variable})`,
  text`${one('SUM', 'MIN', 'MAX')}(${one('', 'DISTINCT ')}COALESCE(${variable} * 2, 1))`,
);

function select(pattern: Text): Text {
  return fc.oneof(
    text`SELECT ${one('', 'DISTINCT')} ${twoVariables} { ${pattern} }`,
    fc
      .tuple(variable, aggregate, pattern, one('', '', 'HAVING (COUNT(*) > 1)'))
      .map(([key, total, where, having]) => `SELECT ${key} (${total} AS ?n) { ${where} } GROUP BY ${key} ${having}`),
    // oxigraph loses the one group of a pattern that it can tell beforehand to be empty.
    text`SELECT (${aggregate} AS ?n) { { ${pattern} } UNION { :a :absent :a } }`,
    text`SELECT ?x ?y { ${pattern} } ORDER BY ${one('?x ?y', 'DESC(?y) ?x')} LIMIT ${one('1', '4')} OFFSET ${one('0', '1')}`,
  );
}

interface Place {
  depth: number;
  /** Without VALUES, BIND, MINUS and subqueries, for which the meaning of EXISTS is not defined. */
  isPlain: boolean;
}

function group(place: Place): Text {
  const choices: [number, Text][] = [
    [4, triplePattern],
    [2, text`${variable} ${path(2)} ${variable} .`],
    [1, alternative],
    [1, text`${triplePattern} FILTER (${variable} = ${operand})`],
    [2, text`FILTER (${condition})`],
  ];
  if (!place.isPlain) choices.push([1, values], [1, text`BIND (${computation} AS ${one('?m', '?z')})`]);
  if (place.depth > 0) {
    const inner = group({ ...place, depth: place.depth - 1 });
    const sought = group({ depth: place.depth - 1, isPlain: true });
    choices.push(
      [3, text`OPTIONAL { ${inner} }`],
      [2, text`{ ${inner} } UNION { ${inner} }`],
      [1, text`{ ${inner} }`],
      [1, text`GRAPH ${graphName} { ${inner} }`],
      // oxigraph lets a graph's variable be seen inside it, and loses it in a subquery.
      [1, text`GRAPH ?g { ${triplePattern} ${group({ depth: place.depth - 1, isPlain: true })} }`],
      [1, text`GRAPH ?g { ${variable} ${path(2)} ${variable} . ${group({ depth: 0, isPlain: true })} }`],
      [1, text`GRAPH ?w { ${several(triplePattern, 1, 2)} }`],
      [2, text`FILTER ${one('', 'NOT')} EXISTS { ${sought} }`],
    );
    if (!place.isPlain) choices.push([2, text`MINUS { ${inner} }`], [2, text`{ ${select(inner)} }`]);
  }
  const anchoredPath = fc.oneof(text`${vertex} ${path(2)} ${variable} .`, text`${variable} ${path(2)} ${vertex} .`);
  const start = weighted([8, triplePattern], [1, anchoredPath], [1, one('')]);
  return text`${start} ${several(weighted(...choices), 0, place.depth === 2 ? 3 : 2)}`;
}

export const where = group({ depth: 2, isPlain: false });
const dataset = one('', '', '', '', 'FROM :g FROM NAMED :a', 'FROM :a FROM NAMED :g FROM NAMED :a');

export const queries = weighted(
  [8, text`SELECT * ${dataset} { ${where} }`],
  [2, select(where)],
  [1, text`ASK { ${where} }`],
  [1, text`CONSTRUCT { ${triplePattern} ${triplePattern} } { ${where} }`],
);

/** Corners of the grammar and of scopes that the random queries do not reach. */
export const chosenQueries = String.raw`
  SELECT DISTINCT * { ?s :p [] }
  SELECT DISTINCT * { ?s :p/:q ?o }
  SELECT (COUNT(DISTINCT *) AS ?n) { { SELECT * { ?s :p/:q [] } } }
  SELECT * { ?s :p _:x . _:x :q ?x . ?e_x :p ?var0 . ?g_0 :q/:p [] }
  SELECT * { ?__proto__ :p ?constructor VALUES ?toString { UNDEF } }
  SELECT * { ?s :p ?o MINUS { ?s :q ?hidden } FILTER NOT EXISTS { ?o :q ?unseen } }
  SELECT * { GRAPH ?g {} }
  SELECT * { ?s :p ?o } VALUES ?s { :a :b }
  SELECT * { ?s :p ?o FILTER (BOUND(?v)) } VALUES ?v { 1 }
  SELECT ?s (COUNT(*) AS ?n) { ?s :p ?o } GROUP BY ?s VALUES ?s { :a :b }
  SELECT (COUNT(*) AS ?n) { ?s :p ?o } GROUP BY (isIRI(?o)) STR(?s)
  SELECT ?k (COUNT(*) + 1 AS ?n) { ?s :p ?o } GROUP BY (STR(isIRI(?o)) AS ?k)
  SELECT ?s { ?s ?p ?o } GROUP BY ?s HAVING (COUNT(*) > 1) (COUNT(DISTINCT ?p) > 1) ORDER BY DESC(COUNT(*)) ?s LIMIT 2
  SELECT (count(*) AS ?n) (Sum(1) AS ?m) (STRLEN(GROUP_CONCAT("a"; separator="--")) AS ?l) { ?s :p ?o }
  SELECT (SUM(IF(EXISTS { ?o :q ?any }, 1, 0)) AS ?n) { ?s :p ?o }
  SELECT ?s (EXISTS { ?s :q ?any } AS ?has) { ?s :p ?o }
  SELECT ?s ?o { ?s :p ?o } ORDER BY ASC(EXISTS { ?s :q :a }) ?s ?o LIMIT 3
  SELECT * { ?s :p ?o FILTER EXISTS { SELECT ?s { ?s :q ?any } } }
  SELECT * { ?s :p ?o OPTIONAL { ?s :absent ?u } FILTER EXISTS { ?s :q ?u { ?s :p ?o FILTER (!BOUND(?u)) } } }
  SELECT * { ?s :p ?o OPTIONAL { ?o :q ?z FILTER (?s != ?z) FILTER (?z != :a) } }
  SELECT * { ?s :p ?o { BIND (?o AS ?copy) } }
  SELECT * { ?s :p ?o FILTER EXISTS { ?x :q ?w OPTIONAL { ?y a ?o } ?any :q ?y } }
  SELECT * { ?s :p ?o } LIMIT 0
  SELECT (:a\-b\.c AS ?a) (:a%20b AS ?b) ("\u00e9\t\\n\U0001F600" AS ?c) (<http://e/\u00e9> AS ?d) ("a"@EN-us AS ?e) {}
  BASE <http://e/a/b/c?q> SELECT (<../x> AS ?a) (<./y/../z> AS ?b) (<//h/x> AS ?c) (</x> AS ?d) (<> AS ?e) (<?r> AS ?f) (<#f> AS ?g) {}
  BASE <http://e/a/> BASE <b/> PREFIX r: <../r#> SELECT (<x> AS ?a) (IRI("x") AS ?b) (r:x AS ?c) {}
  CONSTRUCT { ?s :r ?o } { ?s :p ?o } ORDER BY DESC(?s) ?o LIMIT 2 OFFSET 1
  CONSTRUCT { ?o :r ?s . ?s ?o ?s . ?s :r ?unbound } { ?s :p ?o } VALUES ?s { :a :b }
  CONSTRUCT WHERE { ?s :p ?o . ?o :q ?z }
  ASK { ?s :p ?o } OFFSET 100`
  .trim()
  .split(/\n\s*/);

/** Where oxigraph departs from the specification: conditions that hold in any of our graphs. */
export const truths = [
  'FILTER (10 - 2 - 3 = 5 && 10 -2 -3 = 5 && 2 -3 * 4 +1 = -9 && 8 / 2 / 2 = 2 && 12 -6 / 3 * 2 = 8)',
  'FILTER (sameTerm(TRUE, true) && !False)',
  '{ SELECT (COUNT(*) AS ?n) { :a (:r|:r) ?o } } FILTER (?n = 2)',
  '{ SELECT (COUNT(*) AS ?n) { FILTER (false) } } FILTER (?n = 0)',
  'GRAPH ?g { SELECT (COUNT(*) AS ?n) { ?s :r ?o } } FILTER (?g = :g && ?n = 2)',
  ':a :r ?o OPTIONAL { { :c :r ?z FILTER (BOUND(?o)) } } FILTER (!BOUND(?z))',
  '{ SELECT (COUNT(DISTINCT *) AS ?n) { ?s :r [] . [] :r/^:r [] } } FILTER (?n = 2)',
  '{ SELECT (COUNT(*) AS ?n) { GRAPH ?g { SELECT DISTINCT ?s { ?s :r ?o } } } } FILTER (?n = 4)',
  '{ SELECT (SUM(?m) AS ?n) { GRAPH ?g { SELECT ?s (COUNT(*) AS ?m) { ?s :r ?o } GROUP BY ?s HAVING (COUNT(*) = 1) } } } FILTER (?n = 4)',
  '{ SELECT (COUNT(DISTINCT ?g) AS ?n) { GRAPH ?g { SELECT ?s { ?s :r ?o } ORDER BY ?s LIMIT 1 } } } FILTER (?n = 2)',
  '{ SELECT (COUNT(*) AS ?n) { GRAPH ?g { SELECT DISTINCT ?s { { ?s :r :b } UNION { VALUES ?s { :a } } } } } } FILTER (?n = 2)',
  'FILTER NOT EXISTS { GRAPH ?g { FILTER (BOUND(?g)) } }',
  ':absent :p* ?o FILTER (?o = :absent)',
];

/** A graph whose answers fill several tables, and are too heavy for the calling thread. */
export const largeGraph = Array.from(
  { length: 2500 },
  (_, at) => `:v${at} :p :v${(at * 7) % 2500}, :v${(at * 11 + 1) % 2400} ; :n ${at % 97} ; :q :v${at >> 2} .`,
).join('\n');

export const largeQueries = `
  SELECT * { ?s :p ?o OPTIONAL { ?o :n ?n FILTER (?n < 40) } MINUS { ?s :n 3 } }
  SELECT ?n (COUNT(DISTINCT ?z) AS ?c) (SUM(?m) AS ?t) { ?s :n ?n ; :p ?o . ?o :p ?z . ?z :n ?m } GROUP BY ?n
  SELECT ?s ?z { ?s :p/:p ?z } ORDER BY DESC(?z) ?s LIMIT 50 OFFSET 20
  SELECT DISTINCT ?z { ?s :p/:p ?z FILTER NOT EXISTS { ?s :n ?n . ?z :n ?m FILTER (?n < ?m + 80) } }
  SELECT ?o (COUNT(*) AS ?c) { ?s :q+ ?o } GROUP BY ?o
  SELECT (COUNT(*) AS ?c) { :v1 (:p|^:q)* ?o }
  SELECT (COUNT(DISTINCT *) AS ?c) { { ?s :p ?o } UNION { ?s :q ?o } BIND (CONCAT(STR(?s), STR(?o)) AS ?k) }`
  .trim()
  .split(/\n\s*/);
