// A made-up shop with numbers, dates, text and a tree of classes, and everyday queries on it.
import { TYPE_KEY, XSD } from '#src/graph/model/terms.js';

export const SHOP_PROLOGUE = `PREFIX : <http://e/> PREFIX xsd: <${XSD}> `;

export const shopQueries: Readonly<Record<string, string>> = {
  range: 'SELECT ?o {?o :price ?x FILTER(?x>100 && ?x<110)}',
  topk: 'SELECT ?o ?x {?o :price ?x} ORDER BY DESC(?x) ?o LIMIT 10',
  group: 'SELECT ?v (AVG(?x) AS ?a) (COUNT(*) AS ?n) {?o :vendor ?v; :price ?x} GROUP BY ?v',
  distinctP: 'SELECT DISTINCT ?p {?s ?p ?o}',
  regex: 'SELECT ?r {?r :text ?t FILTER regex(?t,"abc|xyz","i")}',
  optNested: 'SELECT * {:p7 :label ?l OPTIONAL{?r :about :p7; :by ?u OPTIONAL{?r :rating ?x} OPTIONAL{?u :name ?n}}}',
  minusPoint: 'SELECT * {?r :about :p7 MINUS {?r :by ?u. ?u :knows ?v. ?v :country :c1}}',
  notExists: 'SELECT (COUNT(*) AS ?n) {?p a :Product FILTER NOT EXISTS{?r :about ?p}}',
  filterIri: 'SELECT * {?s ?p ?o FILTER(?s = :p7)}',
  pathDown: 'SELECT (COUNT(*) AS ?n) {?p :cat/:sub* :T5}',
  hugeLimitFilter: 'SELECT * {?a :country ?c. ?b :country ?c FILTER(?a != ?b)} LIMIT 10',
  triangle: 'SELECT (COUNT(*) AS ?n) {?a :knows ?b. ?b :knows ?c. ?c :knows ?a}',
  bsbm5:
    'SELECT DISTINCT ?p ?l {?p :label ?l FILTER(:p7 != ?p) :p7 :feature ?f. ?p :feature ?f. :p7 :n1 ?a. ?p :n1 ?b FILTER(?b<?a+120 && ?b>?a-120) :p7 :n2 ?c. ?p :n2 ?d FILTER(?d<?c+170 && ?d>?c-170)} ORDER BY ?l LIMIT 5',
  bsbm7:
    'SELECT * {:p7 :label ?l OPTIONAL{?o :product :p7; :price ?x; :vendor ?v. ?v :label ?vl. ?o :until ?d FILTER(?d>"2005-01-01T00:00:00Z"^^xsd:dateTime)} OPTIONAL{?r :about :p7; :by ?u. ?u :name ?n OPTIONAL{?r :rating ?g}}}',
  eqJoinSmall: 'SELECT (COUNT(*) AS ?n) {?u :wants ?a; :country :c1. ?p :sku ?b FILTER(?a = ?b)}',
  bindJoin: 'SELECT (COUNT(*) AS ?n) {BIND(:u7 AS ?a) ?a :country ?c. ?b :country ?c}',
  filterIriJoin2: 'SELECT (COUNT(*) AS ?n) {?a :country ?c. ?b :country ?c FILTER(?a = :u7)}',
  pathBridge: 'SELECT (COUNT(*) AS ?n) {?p :cat ?c. ?c :sub* ?t. ?t :label ?l}',
  altBridge: 'SELECT (COUNT(*) AS ?n) {?p :feature :f1. ?x (:about|:product) ?p. ?x a ?t}',
  unionBridge: 'SELECT (COUNT(*) AS ?n) {?p :feature :f1 {?x :about ?p} UNION {?x :product ?p} ?x a ?t}',
  existsPath: 'SELECT (COUNT(*) AS ?n) {?p a :Product FILTER EXISTS{?p :cat/:sub* :T5}}',
  graphFilter: 'SELECT (COUNT(*) AS ?n) {GRAPH ?g {?o :price ?x FILTER(?x>1)}}',
  graphOptional: 'SELECT (COUNT(*) AS ?n) {GRAPH ?g {?r :by ?u} GRAPH ?h {?u :name ?m OPTIONAL{?u :wants ?w}}}',
  point: 'SELECT ?p ?o {:p7 ?p ?o}',
  byLiteral: 'SELECT ?p ?l {?p :sku "S77"; :label ?l}',
  inward: 'SELECT ?s ?p {?s ?p :p7}',
  star: 'SELECT * {?p :cat :T600; :label ?l; :n1 ?a; :n2 ?b; :sku ?s}',
  chain: 'SELECT ?n ?c {:u7 :knows ?a. ?a :knows ?b. ?b :name ?n; :country ?c}',
  snowflake: 'SELECT ?o ?x ?l {?p :feature :f1; :label ?l. ?o :product ?p; :price ?x; :vendor ?v. ?v :country :c1}',
  largeResult: 'SELECT ?o ?x ?d {?o :price ?x; :until ?d}',
  firstRows: 'SELECT * {?s ?p ?o} LIMIT 100',
  countAll: 'SELECT (COUNT(*) AS ?n) {?s ?p ?o}',
  classes: 'SELECT ?t (COUNT(?s) AS ?n) {?s a ?t} GROUP BY ?t ORDER BY DESC(?n) ?t',
  dateRange:
    'SELECT ?r ?d {?r :date ?d FILTER(?d >= "2010-01-01T00:00:00Z"^^xsd:dateTime && ?d < "2011-01-01T00:00:00Z"^^xsd:dateTime)}',
  byYear: 'SELECT ?y (COUNT(*) AS ?n) {?r :date ?d} GROUP BY (YEAR(?d) AS ?y) ORDER BY ?y',
  newest: 'SELECT ?r ?d ?t {?r :date ?d; :text ?t} ORDER BY DESC(?d) ?r LIMIT 20',
  contains: 'SELECT ?p ?l {?p :label ?l FILTER CONTAINS(LCASE(?l), "abc")}',
  starts: 'SELECT ?u ?n {?u :name ?n FILTER STRSTARTS(?n, "ab")}',
  iriPrefix: 'SELECT ?s {?s a :Product FILTER STRSTARTS(STR(?s), "http://e/p199")}',
  language: 'SELECT (COUNT(*) AS ?n) {?p :label ?l FILTER(LANG(?l) = "de")}',
  labelOrOther:
    'SELECT ?p (COALESCE(?de, ?en) AS ?l) {?p :feature :f2; :label ?en FILTER LANGMATCHES(LANG(?en), "en") OPTIONAL{?p :label ?de FILTER(LANG(?de) = "de")}}',
  literalsOf: 'SELECT ?p ?o {:p7 ?p ?o FILTER(!isIRI(?o))}',
  inList: 'SELECT (COUNT(*) AS ?n) {?u :country ?c FILTER(?c IN (:c1, :c2, :c3))}',
  values: 'SELECT * {VALUES ?p {:p1 :p2 :p3 :p4 :p5} ?p :label ?l; :n1 ?a OPTIONAL{?p :n3 ?c}}',
  arithmetic: 'SELECT ?p ?t {?p :n1 ?a; :n2 ?b BIND(?a + 2 * ?b AS ?t) FILTER(?t > 5800)}',
  concat: 'SELECT (CONCAT(?s, ": ", STR(?l)) AS ?t) {?p :sku ?s; :label ?l}',
  sum: 'SELECT (SUM(?x) AS ?t) (MIN(?x) AS ?least) (MAX(?x) AS ?most) {?o :price ?x}',
  having: 'SELECT ?p (AVG(?g) AS ?a) {?r :about ?p; :rating ?g} GROUP BY ?p HAVING(COUNT(*) > 3)',
  countDistinct: 'SELECT ?c (COUNT(DISTINCT ?p) AS ?n) {?r :about ?p; :by ?u. ?u :country ?c} GROUP BY ?c',
  mostReviewed:
    'SELECT ?l ?n {{SELECT ?p (COUNT(*) AS ?n) {?r :about ?p} GROUP BY ?p ORDER BY DESC(?n) ?p LIMIT 10} ?p :label ?l}',
  cheapest:
    'SELECT ?o ?x {{SELECT ?v (MIN(?y) AS ?x) {?a :vendor ?v; :price ?y} GROUP BY ?v} ?o :vendor ?v; :price ?x}',
  distinct: 'SELECT DISTINCT ?f {?p :feature ?f}',
  page: 'SELECT ?u ?n {?u :name ?n} ORDER BY ?n ?u OFFSET 1000 LIMIT 50',
  sortAll: 'SELECT ?p ?a {?p :n1 ?a} ORDER BY ?a ?p',
  unbound: 'SELECT (COUNT(*) AS ?n) {?p a :Product OPTIONAL{?p :n3 ?c} FILTER(!BOUND(?c))}',
  ask: 'ASK {?o :vendor :v7; :price ?x FILTER(?x > 5000)}',
  construct: 'CONSTRUCT {?p :soldBy ?v; :costs ?x} {?p :feature :f3. ?o :product ?p; :vendor ?v; :price ?x}',
  describe: 'DESCRIBE ?r {?r :about :p7}',
  pathUp: 'SELECT ?t ?l {:p7 :cat/:sub* ?t. ?t :label ?l}',
  pathLong: 'SELECT (COUNT(*) AS ?n) {:u7 :next+ ?u}',
  graphPoint: 'SELECT ?g ?p ?o {GRAPH ?g {:p7 ?p ?o}}',
  // It is last, since the benchmark has to stop oxigraph in the middle of it.
  minusSmallLeft: 'SELECT (COUNT(*) AS ?n) {:u7 :knows ?a MINUS {?a :country ?c. ?b :country ?c. ?b :name ?m}}',
};

export const needsQuads = (query: string): boolean => query.includes('GRAPH');

/** Such a query may give any of its rows, so only their number can be compared. */
export const givesAnyRows = (query: string): boolean => query.includes('LIMIT') && !query.includes('ORDER BY');

type Properties = Record<string, string | false | (string | false)[]>;

/** About 50 lines of N-Triples for each product or, as N-Quads, with a named graph for each subject. */
export function* shopText(productCount: number, format: 'n-triples' | 'n-quads' = 'n-triples'): Generator<string> {
  let seed = 7;
  const random = (below: number) =>
    Math.floor(((seed = (Math.imul(seed, 1103515245) + 12345) >>> 0) / 2 ** 32) * below);
  const iri = (name: string) => `<http://e/${name}>`;
  const typed = (text: string | number, type: string) => `"${text}"^^<${XSD}${type}>`;
  const twoDigits = (below: number) => String(1 + random(below)).padStart(2, '0');
  const date = () => typed(`${2000 + random(25)}-${twoDigits(12)}-${twoDigits(28)}T00:00:00Z`, 'dateTime');
  const many = (length: number, make: () => string) => Array.from({ length }, make);
  const vocabulary = many(5000, () => many(4 + random(5), () => String.fromCharCode(97 + random(26))).join(''));
  const words = (length: number) => `"${many(length, () => vocabulary[random(5000)]!).join(' ')}"`;
  const any = (prefix: string, below: number) => iri(prefix + random(below));
  const integer = (below: number) => typed(random(below), 'integer');

  function linesOf(subject: string, properties: Properties): string {
    const graph = format === 'n-quads' ? ` ${iri(`${subject}/g`)}` : '';
    let text = '';
    for (const [name, objects] of Object.entries(properties)) {
      const predicate = name === 'a' ? TYPE_KEY : iri(name);
      for (const object of [objects].flat()) if (object) text += `${iri(subject)} ${predicate} ${object}${graph} .\n`;
    }
    return text;
  }

  for (let at = 1; at < 2000; at++)
    yield linesOf(`T${at}`, { sub: iri(`T${(at - 1) >> 2}`), label: `"type ${at}"@en` });
  for (let at = 0; at < 200; at++)
    yield linesOf(`v${at}`, { a: iri('Vendor'), country: any('c', 10), label: `${words(2)}@en` });
  for (let at = 0; at < productCount; at++) {
    yield linesOf(`p${at}`, {
      a: iri('Product'),
      cat: iri(`T${500 + random(1500)}`),
      label: [`${words(3)}@en`, random(2) > 0 && `${words(3)}@de`],
      n1: integer(2000),
      n2: integer(2000),
      n3: !random(3) && integer(2000),
      feature: many(4, () => any('f', 1000)),
      sku: `"S${at}"`,
    });
    yield linesOf(`u${at}`, {
      a: iri('Person'),
      name: words(2),
      country: any('c', 10),
      knows: many(4, () => any('u', productCount)),
      next: at < productCount - 1 && iri(`u${at + 1}`),
      wants: !random(10) && `"S${random(productCount)}"`,
    });
  }
  for (let at = 0; at < 3 * productCount; at++) {
    const price = typed(`${random(10000)}.${1 + random(9)}`, 'decimal');
    yield linesOf(`o${at}`, {
      a: iri('Offer'),
      product: any('p', productCount),
      vendor: any('v', 200),
      price,
      until: date(),
    });
    const rating = !random(3) && typed(1 + random(10), 'integer');
    yield linesOf(`r${at}`, {
      a: iri('Review'),
      about: any('p', productCount),
      by: any('u', productCount),
      text: `${words(12)}@en`,
      date: date(),
      rating,
    });
  }
}
