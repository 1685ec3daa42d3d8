import type * as RDF from '@rdfjs/types';
import { keyReader } from './execution/term-table.js';
import type { Outcome } from './execution/types.js';
import { UNBOUND } from './model/ids.js';
import type { Table } from './model/table.js';
import { factory, termOf } from './model/terms.js';
import type { Form } from './query/plan.js';
import type { Partition } from './storage/partition.js';
import type { QueryResult } from './types.js';

type Row = Record<string, RDF.Term | undefined>;
type KeyOf = (id: number) => string;

function* rowsOf(tables: Table[], variables: string[], keyOf: KeyOf): Generator<Row> {
  // Copying it is quick, and keeps a variable named `__proto__`.
  const blank: Row = Object.fromEntries(variables.map((name) => [name, undefined]));
  // Neighbouring rows often share a term.
  const lastIds = variables.map(() => UNBOUND);
  const lastTerms = variables.map((): RDF.Term | undefined => undefined);
  for (const { ids, width, rowCount } of tables) {
    for (let row = 0; row < rowCount; row++) {
      const terms = { ...blank };
      for (let column = 0; column < width; column++) {
        const id = ids[row * width + column]!;
        if (id !== lastIds[column]) lastTerms[column] = id === UNBOUND ? undefined : termOf(keyOf(id));
        lastIds[column] = id;
        terms[variables[column]!] = lastTerms[column];
      }
      yield terms;
    }
  }
}

function* quadsOf(tables: Table[], keyOf: KeyOf): Generator<RDF.Quad> {
  for (const { subject, predicate, object } of rowsOf(tables, ['subject', 'predicate', 'object'], keyOf)) {
    if (subject!.termType === 'Literal' || predicate!.termType !== 'NamedNode') continue;
    yield factory.quad(subject as RDF.Quad_Subject, predicate!, object as RDF.Quad_Object);
  }
}

/** Terms are made as they are read. A result keeps its generation's dictionary, and nothing else of the graph. */
export function resultOf(
  form: Form,
  { tables, transientKeys, foreignKeys }: Outcome,
  partition: Partition,
): QueryResult {
  if (form.type === 'ask') return { type: 'ask', value: tables.length > 0 };
  const keyOf = keyReader(partition, transientKeys, foreignKeys);
  if (form.type !== 'select') return { type: 'graph', quads: { [Symbol.iterator]: () => quadsOf(tables, keyOf) } };
  return {
    type: 'select',
    variables: [...form.variables],
    rows: { [Symbol.iterator]: () => rowsOf(tables, form.variables, keyOf) },
  };
}
