// A filter's equality as a join: a variable is bound to the terms that could pass, before its pattern is followed.
import { keysToSeek, keysToStore, type EqualityKey } from '../expressions/index.js';
import { bytesOfText } from '../memory.js';
import { UNBOUND } from '../model/ids.js';
import { TableBuilder, unitTable, type Table } from '../model/table.js';
import { equalsOnlyItself } from '../query/conditions.js';
import type { Triple } from '../query/estimates.js';
import type { Equality, Operator } from '../query/plan.js';
import { Side } from '../storage/partition.js';
import type { Context } from './context.js';
import { exploreRun, stepOf } from './exploring.js';
import { emitIfAny, keepRows } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

const ENTRY_BYTES = 128;

/** The terms that the pattern alone gives the variable, by what the condition makes of them. */
async function indexOf(
  context: Context,
  { column, key }: Equality,
  triple: Triple,
  { graph, graphs }: Scope,
): Promise<Map<EqualityKey, number[]>> {
  const { budget, width } = context;
  const index = new Map<EqualityKey, number[]>();
  const startsAtObject = triple.subject < 0 && (triple.object >= 0 || triple.object === ~column);
  const scans = triple.subject < 0 && triple.object < 0;
  const step = stepOf(triple, startsAtObject ? Side.in : Side.out, scans, { graph, graphs });
  using seen = new TupleSet([column], budget);
  await exploreRun(context, [step], unitTable(width), async (table) => {
    const fresh = keepRows(table, (offset) => seen.addIfNew(table.ids, offset));
    await context.evaluate(key, fresh, { graph, graphs }, (value, row) => {
      for (const each of value ? keysToStore(value) : []) {
        const ids = index.get(each);
        budget.holdHeap(ids ? 16 : ENTRY_BYTES + (typeof each === 'string' ? bytesOfText(each) : 0));
        if (ids) ids.push(fresh.ids[row * width + column]!);
        else index.set(each, [fresh.ids[row * width + column]!]);
      }
    });
  });
  return index;
}

/** The condition itself is still applied later. */
export async function bindEqual(
  context: Context,
  join: Operator,
  { equality, triple, name }: { equality: Equality; triple: Triple; name: string },
  table: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { budget, terms } = context;
  const { column, key, probe } = equality;
  const { ids, width, rowCount } = table;
  const source =
    key.expression.kind === 'variable' && probe.expression.kind === 'variable' ? probe.columns[0] : undefined;
  // Only an object can be a literal, so elsewhere equal terms are the same term.
  const mayBeLiteral = triple.subject !== ~column;
  if (source !== undefined && mayBeLiteral) await terms.fetch([table], [source]);
  const [output, sought] = [new TableBuilder(width, rowCount, budget), new TableBuilder(width)];
  const give = (from: Uint32Array, offset: number, id: number): boolean => {
    const copy = output.copyRow(from, offset);
    output.ids[copy + column] = id;
    return output.isFull;
  };
  budget.spend(8 * rowCount);
  for (let offset = 0; offset < rowCount * width; offset += width) {
    const id = source === undefined ? UNBOUND : ids[offset + source]!;
    const known = ids[offset + column] || (id && (!mayBeLiteral || equalsOnlyItself(terms.keyOf(id))) ? id : UNBOUND);
    if (known === UNBOUND) sought.copyRow(ids, offset);
    else if (give(ids, offset, known)) await emit(output.take());
  }
  if (sought.rowCount > 0) {
    const index = await context.keep(name, join, scope, () => indexOf(context, equality, triple, scope));
    const rows = sought.take();
    const found: [row: number, ids: number[]][] = [];
    await context.evaluate(probe, rows, scope, (value, row) => {
      for (const each of value ? keysToSeek(value) : []) if (index.has(each)) found.push([row, index.get(each)!]);
    });
    for (const [row, candidates] of found) {
      budget.spend(candidates.length);
      for (const id of candidates)
        if (give(rows.ids, row * width, id)) await Promise.all([emit(output.take()), budget.pause]);
    }
  }
  await emitIfAny(output.take(), emit);
}
