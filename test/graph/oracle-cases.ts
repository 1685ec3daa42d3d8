// Random graphs, and random queries over so few terms and variables that most patterns meet.
import fc from 'fast-check';

const one = <T>(...choices: T[]) => fc.constantFrom(...choices);
type Text = fc.Arbitrary<string>;

/** A template whose holes are arbitrary texts. */
const text = (pieces: TemplateStringsArray, ...holes: Text[]): Text =>
  fc.tuple(...holes).map((fillings) => String.raw({ raw: pieces }, ...fillings));
const several = (item: Text, minLength: number, maxLength: number, separator = ' ') =>
  fc.array(item, { minLength, maxLength }).map((items) => items.join(separator));
const weighted = (...choices: [number, Text][]) =>
  fc.oneof(...choices.map(([weight, arbitrary]) => ({ weight, arbitrary })));

export const PROLOGUE = 'PREFIX : <http://example.org/>\n';

const vertex = one(':a', ':b', ':c', ':d');
const predicate = one(':p', ':q', 'a');
const literal = one('1', '2', '3', '"x"', '"y"');
const graphName = one(':g', ':a');

const dataVertex = weighted([8, vertex], [1, one('_:n')]);
const triple = text`${dataVertex} ${predicate} ${weighted([3, dataVertex], [1, literal])} .`;

/** As TriG. */
export const graphs = text`${several(triple, 12, 24)}\n:g { ${several(triple, 4, 10)} }\n:a { ${several(triple, 1, 6)} }`;

const variable = one('?w', '?x', '?y', '?z');
const subject = weighted([6, variable], [1, vertex]);
const object = weighted([12, variable], [2, vertex], [1, literal]);
const triplePattern = text`${subject} ${weighted([6, predicate], [1, variable])} ${object} .`;

function path(depth: number): Text {
  if (depth === 0) return predicate;
  const inner = path(depth - 1);
  return fc.oneof(
    predicate,
    text`^(${inner})`,
    text`(${inner} / ${inner})`,
    text`(${inner} | ${inner})`,
    text`(${inner})${one('*', '+', '?')}`,
    text`!(${several(text`${one('', '^')}${predicate}`, 1, 2, '|')})`,
  );
}

const operand = weighted([4, variable], [1, vertex], [1, literal]);
const comparison = fc.oneof(
  text`${variable} ${one('=', '!=')} ${operand}`,
  text`${variable} ${one('<', '>=')} ${one('2', '"x"')}`,
  text`${one('BOUND', '!BOUND', 'isIRI', 'isLiteral', '!isBlank')}(${variable})`,
  text`sameTerm(${variable}, ${operand})`,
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
  one('COUNT(*)', 'COUNT(DISTINCT *)'),
  text`COUNT(${one('', 'DISTINCT ')}${variable})`,
  text`${one('SUM', 'MIN', 'MAX')}(${one('', 'DISTINCT ')}COALESCE(${variable} * 2, 1))`,
);

function select(pattern: Text): Text {
  return fc.oneof(
    text`SELECT ${one('', 'DISTINCT')} ${twoVariables} { ${pattern} }`,
    fc
      .tuple(variable, aggregate, pattern, one('', '', 'HAVING (COUNT(*) > 1)'))
      .map(([key, total, where, having]) => `SELECT ${key} (${total} AS ?n) { ${where} } GROUP BY ${key} ${having}`),
    text`SELECT (${aggregate} AS ?n) { ${pattern} }`,
    text`SELECT ?x ?y { ${pattern} } ORDER BY ${one('?x ?y', 'DESC(?y) ?x')} LIMIT ${one('1', '4')} OFFSET ${one('0', '1')}`,
  );
}

interface Place {
  depth: number;
  /** What EXISTS means is defined only for patterns in which any variable may be replaced by a term. */
  isInExists: boolean;
}

function group(place: Place): Text {
  const choices: [number, Text][] = [
    [4, triplePattern],
    [2, text`${variable} ${path(2)} ${variable} .`],
    [2, text`FILTER (${condition})`],
  ];
  if (!place.isInExists) choices.push([1, values], [1, text`BIND (${computation} AS ${one('?m', '?z')})`]);
  if (place.depth > 0) {
    const inner = group({ ...place, depth: place.depth - 1 });
    const sought = group({ depth: place.depth - 1, isInExists: true });
    choices.push(
      [3, text`OPTIONAL { ${inner} }`],
      [2, text`{ ${inner} } UNION { ${inner} }`],
      [1, text`{ ${inner} }`],
      [2, text`GRAPH ${fc.oneof(graphName, one('?g', '?w'))} { ${inner} }`],
      [2, text`FILTER ${one('', 'NOT')} EXISTS { ${sought} }`],
    );
    if (!place.isInExists) choices.push([2, text`MINUS { ${inner} }`], [2, text`{ ${select(inner)} }`]);
  }
  const anchoredPath = fc.oneof(text`${vertex} ${path(2)} ${variable} .`, text`${variable} ${path(2)} ${vertex} .`);
  const start = weighted([8, triplePattern], [1, anchoredPath], [1, one('')]);
  return text`${start} ${several(weighted(...choices), 0, 2)}`;
}

const where = group({ depth: 2, isInExists: false });
const dataset = one('', '', '', '', 'FROM :g FROM NAMED :a', 'FROM :a FROM NAMED :g FROM NAMED :a');

export const queries = weighted(
  [8, text`SELECT * ${dataset} { ${where} }`],
  [2, select(where)],
  [1, text`ASK { ${where} }`],
  [1, text`CONSTRUCT { ${triplePattern} ${triplePattern} } { ${where} }`],
);
