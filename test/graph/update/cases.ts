// Random update requests, over the terms and the patterns of the random queries.
import fc from 'fast-check';
import {
  graphName,
  literal,
  one,
  predicate,
  several,
  text,
  triplePattern,
  variable,
  vertex,
  weighted,
  where,
} from '../oracle-cases.js';

const anyGraph = one(':g', ':a', ':h');
const inGraphs = (triple: fc.Arbitrary<string>, name: fc.Arbitrary<string>, most: number) =>
  several(weighted([3, triple], [2, text`GRAPH ${name} { ${several(triple, 1, 2)} }`]), 1, most);

const data = inGraphs(text`${vertex} ${predicate} ${weighted([3, vertex], [1, literal])} .`, anyGraph, 8);

/** Some of its quads are unbound or ill-formed. */
const part = weighted([6, variable], [1, one('?m', '?n', '?g')], [2, vertex], [1, literal]);
const template = inGraphs(
  text`${part} ${weighted([6, predicate], [1, variable])} ${part} .`,
  weighted([3, anyGraph], [1, one('?g', '?w')]),
  3,
);
const templates = fc.oneof(
  text`DELETE { ${template} }`,
  text`INSERT { ${template} }`,
  text`DELETE { ${template} } INSERT { ${template} }`,
);
const using = weighted([6, one('')], [1, one('USING :g', 'USING NAMED :a', 'USING :a USING NAMED :g USING NAMED :a')]);
const pattern = weighted([2, where], [1, triplePattern], [1, text`GRAPH ?g { ${triplePattern} }`]);

const silence = one('', 'SILENT');
const target = weighted([3, text`GRAPH ${anyGraph}`], [1, one('DEFAULT')]);

const operation = weighted(
  [6, text`INSERT DATA { ${data} }`],
  [4, text`DELETE DATA { ${data} }`],
  [12, text`${weighted([3, one('')], [1, text`WITH ${graphName}`])} ${templates} ${using} WHERE { ${pattern} }`],
  [2, text`DELETE WHERE { ${inGraphs(triplePattern, weighted([2, anyGraph], [1, one('?g')]), 2)} }`],
  [3, text`${one('ADD', 'COPY', 'MOVE')} ${silence} ${target} TO ${target}`],
  [1, text`${one('CLEAR', 'DROP')} ${weighted([4, target], [1, one('NAMED', 'ALL')])}`],
  [1, text`CREATE ${silence} GRAPH ${anyGraph}`],
);

/** New blank nodes are counted and deleted again, since two stores would sort them differently. */
const withBlankNodes = triplePattern.map((found) => [
  `INSERT { ?x :tag [ :of ?y ] } WHERE { ${found} }`,
  'INSERT { :d :q ?n } WHERE { SELECT (COUNT(DISTINCT ?b) AS ?n) { { ?b :of ?y } UNION { ?x :tag ?b } } }',
  'DELETE WHERE { ?x :tag ?b }',
  'DELETE WHERE { ?b :of ?y }',
]);

/** Each is a list of operations. */
export const requests = fc.oneof(
  { weight: 20, arbitrary: fc.array(operation, { minLength: 1, maxLength: 3 }) },
  { weight: 1, arbitrary: withBlankNodes },
);
