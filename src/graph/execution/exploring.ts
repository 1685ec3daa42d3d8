import { ignore } from '../../core/index.js';
import { isStored, ownerOf } from '../model/ids.js';
import type { Table } from '../model/table.js';
import type { Triple } from '../query/estimates.js';
import { explore, type Sample, type Step } from '../storage/explore.js';
import { intersect } from '../storage/intersect.js';
import { Side } from '../storage/partition.js';
import type { QueryPlan } from '../types.js';
import type { Context } from './context.js';
import { isAlwaysBound, isEverBound, keepRows } from './rows.js';
import type { Emit, Scope } from './types.js';

function split(context: Context, { from, scans }: Step, input: Table): [ours: Table, others: Table] {
  const { node, nodeCount } = context.data.partition;
  if (scans) return [input, input];
  const isOurs = (offset: number, wanted: boolean): boolean => {
    const vertex = from < 0 ? input.ids[offset + ~from]! : from;
    return isStored(vertex) && (ownerOf(vertex, nodeCount) === node) === wanted;
  };
  return [keepRows(input, (offset) => isOurs(offset, true)), keepRows(input, (offset) => isOurs(offset, false))];
}

/** Runs steps that leave from one operand, wherever its vertices are. The other nodes begin while we do our part. */
export async function exploreRun(
  context: Context,
  steps: Step[],
  input: Table,
  emit: Emit,
  profile?: QueryPlan[],
): Promise<void> {
  const { budget } = context;
  const { partition, remote } = context.data;
  if (budget.shouldUnwind()) await Promise.resolve();
  const [ours, others] = remote ? split(context, steps[0]!, input) : [input];
  const elsewhere = others?.rowCount ? remote!.explore(steps, others)[Symbol.asyncIterator]() : undefined;
  const first = elsewhere?.next();
  first?.catch(ignore);
  const counts: number[] = [];
  let carriedBytes = 0;
  try {
    for (const table of explore(partition, steps, ours, budget, counts))
      await (budget.pause?.then(() => emit(table)) ?? emit(table));
    for (let next = await first; next && !next.done; next = await elsewhere!.next()) {
      const { table, counts: added, way } = next.value;
      added.forEach((count, at) => (counts[at] = (counts[at] ?? 0) + count));
      for (const step of profile ?? []) if (!step.ways.includes(way)) step.ways.push(way);
      budget.spend(table.rowCount);
      // Where records are read, each step holds a table on this node.
      const bytes = table.ids.byteLength * (way === 'read' ? steps.length : 1);
      budget.carry(bytes - carriedBytes);
      carriedBytes = bytes;
      if (table.rowCount > 0) await emit(table);
    }
  } finally {
    budget.carry(-carriedBytes);
    elsewhere?.return?.().catch(ignore);
    profile?.forEach((step, at) => (step.rows += counts[at] ?? 0));
  }
}

export const canIntersect = (extending: Step, closing: Step, table: Table): boolean =>
  !isEverBound(table, ~extending.to) && isAlwaysBound(table, ~closing.to);

export async function closeCycle(
  context: Context,
  [extending, closing]: Step[],
  input: Table,
  emit: Emit,
  profile?: QueryPlan[],
): Promise<void> {
  const { budget, data } = context;
  const counts = [0, 0];
  let carriedBytes = 0;
  try {
    for (const table of intersect(data.partition, extending!, closing!, input, budget, counts)) {
      await budget.pause;
      budget.carry(table.ids.byteLength - carriedBytes);
      carriedBytes = table.ids.byteLength;
      await emit(table);
    }
  } finally {
    budget.carry(-carriedBytes);
    profile?.forEach((step, at) => {
      step.rows += counts[at]!;
      step.operator = step.operator.replace(/^from /, 'intersect from ');
    });
  }
}

export function stepOf(
  { subject, predicate, object }: Triple,
  side: Side,
  scans: boolean,
  { graph, graphs }: Scope,
  sample?: Sample,
  needsOne?: boolean,
): Step {
  return {
    side,
    from: side === Side.out ? subject : object,
    predicate,
    to: side === Side.out ? object : subject,
    graph,
    graphs,
    scans,
    sample,
    needsOne,
  };
}
