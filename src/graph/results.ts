import type * as RDF from '@rdfjs/types';
import { FarlaneError } from '../core/index.js';
import { packedKeyReader } from './execution/result-keys.js';
import { keyReader } from './execution/term-table.js';
import type { Outcome } from './execution/types.js';
import { HEAP_SHARE_BYTES, QueryMemory, sharedLimits } from './memory.js';
import { UNBOUND } from './model/ids.js';
import type { Table } from './model/table.js';
import { factory, termOf } from './model/terms.js';
import type { Form } from './query/plan.js';
import type { Partition } from './storage/partition.js';
import type { QueryResult } from './types.js';

type Row = Record<string, RDF.Term | undefined>;
type KeyOf = (id: number) => string;

const SHORT_KEY_LENGTH = 1024;

/** The long terms of one row. Its columns share them, and together they must fit the heap. */
class LongTerms extends Map<number, RDF.Term> {
  #length = 0;

  add(id: number, key: string): RDF.Term {
    if ((this.#length += key.length) > HEAP_SHARE_BYTES) {
      throw new FarlaneError('LIMIT_EXCEEDED', `a row of the result has more than ${HEAP_SHARE_BYTES} characters`, {
        hint: "Select fewer variables, or raise Node's --max-old-space-size.",
      });
    }
    return this.set(id, termOf(key)).get(id)!;
  }
}

function* rowsOf(tables: Table[], variables: string[], keyOf: KeyOf): Generator<Row> {
  // Copying it is quick, and keeps a variable named `__proto__`.
  const blank: Row = Object.fromEntries(variables.map((name) => [name, undefined]));
  // Neighbouring rows often share a term.
  const lastIds = variables.map(() => UNBOUND);
  const lastTerms = variables.map((): RDF.Term | undefined => undefined);
  for (const { ids, width, rowCount } of tables) {
    for (let row = 0; row < rowCount; row++) {
      const terms = { ...blank };
      let longTerms: LongTerms | undefined;
      for (let column = 0; column < width; column++) {
        const id = ids[row * width + column]!;
        if (id !== lastIds[column]) {
          let term = longTerms?.get(id);
          if (!term && id !== UNBOUND) {
            const key = keyOf(id);
            term = key.length <= SHORT_KEY_LENGTH ? termOf(key) : (longTerms ??= new LongTerms()).add(id, key);
          }
          lastTerms[column] = term;
        }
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

/** Results are counted only from this size on, which spares light queries the cost. */
const LARGE_RESULT_BYTES = 64 * 1024;
const largeResults = new WeakMap<QueryResult, { byteLength: number; processBytes: number }>();

/** Counts a result against the limit of the process while it is being sent. Otherwise a result is its caller's. */
export async function whileHolding(result: QueryResult, send: () => Promise<void>): Promise<void> {
  const { byteLength = 0, processBytes } = largeResults.get(result) ?? {};
  using memory = new QueryMemory(sharedLimits(processBytes));
  memory.hold(byteLength);
  await send();
}

export const byteLengthOfOutcome = ({ tables, packedKeys }: Outcome): number =>
  tables.reduce((total, { ids }) => total + ids.byteLength, 0) +
  (packedKeys ? packedKeys.text.byteLength + packedKeys.ids.byteLength + packedKeys.starts.byteLength : 0);

export function keyReaderOf({ transientKeys, foreignKeys, packedKeys }: Outcome, partition: Partition): KeyOf {
  const looseKeyOf = keyReader(partition, transientKeys, foreignKeys);
  const packedKeyOf = packedKeys && packedKeyReader(packedKeys);
  return packedKeyOf ? (id) => packedKeyOf(id) ?? looseKeyOf(id) : looseKeyOf;
}

/** Terms are made as they are read. A result keeps its generation's dictionary, and nothing else of the graph. */
export function resultOf(form: Form, outcome: Outcome, partition: Partition, processBytes: number): QueryResult {
  const { tables } = outcome;
  if (form.type === 'ask') return { type: 'ask', value: tables.length > 0 };
  const keyOf = keyReaderOf(outcome, partition);
  const result: QueryResult =
    form.type === 'select'
      ? {
          type: 'select',
          variables: [...form.variables],
          rows: { [Symbol.iterator]: () => rowsOf(tables, form.variables, keyOf) },
        }
      : { type: 'graph', quads: { [Symbol.iterator]: () => quadsOf(tables, keyOf) } };
  const byteLength = byteLengthOfOutcome(outcome);
  if (byteLength >= LARGE_RESULT_BYTES) largeResults.set(result, { byteLength, processBytes });
  return result;
}
