// GRAPH. With a variable, each row carries its graph in a column, so all graphs are explored together.
import { DEFAULT_GRAPH, UNBOUND } from '../model/ids.js';
import { TableBuilder, type Table } from '../model/table.js';
import type { GraphUse } from '../query/join-order.js';
import type { OperatorOf } from '../query/plan.js';
import type { Context } from './context.js';
import { emitIfAny, isAlwaysBound, isEverBound, keepRows, splitByValues } from './rows.js';
import type { Emit, Scope } from './types.js';

export function graphUseOf({ graph }: Scope, table: Table): GraphUse {
  if (graph >= 0) return graph > DEFAULT_GRAPH ? 'known' : 'default';
  return isAlwaysBound(table, ~graph) ? 'known' : 'unknown';
}

async function inEveryGraph(
  context: Context,
  { ids, width, rowCount }: Table,
  column: number,
  emit: Emit,
): Promise<void> {
  const { budget } = context;
  const output = new TableBuilder(width, rowCount, budget);
  for (let offset = 0; offset < rowCount * width; offset += width) {
    const own = ids[offset + column]!;
    for (const graph of own === UNBOUND ? (context.namedGraphs ?? context.data.statistics.graphs) : [own]) {
      budget.spend(1);
      const copy = output.copyRow(ids, offset);
      output.ids[copy + column] = graph;
      if (output.isFull) await Promise.all([emit(output.take()), budget.pause]);
    }
  }
  await emitIfAny(output.take(), emit);
}

/** Gives each row a graph. One that has met no triple pattern yet holds in every named graph. */
export function withGraphs(context: Context, table: Table, { graph }: Scope, emit: Emit): void | Promise<void> {
  return graph >= 0 || isAlwaysBound(table, ~graph) ? emit(table) : inEveryGraph(context, table, ~graph, emit);
}

/** For what cannot tell the graphs of its rows apart, such as a subquery. */
export function inEachGraph(
  context: Context,
  table: Table,
  scope: Scope,
  run: (rows: Table, scope: Scope) => void | Promise<void>,
): void | Promise<void> {
  if (scope.graph >= 0) return run(table, scope);
  return withGraphs(context, table, scope, async (known) => {
    for (const [seed, rows] of splitByValues(known, [~scope.graph]))
      await run(rows, { ...scope, graph: seed.ids[~scope.graph]!, graphs: undefined });
  });
}

export function inGraphs(
  context: Context,
  operator: OperatorOf<'graph'>,
  input: Table,
  outer: Scope,
  emit: Emit,
): void | Promise<void> {
  const [name, graph] = [context.operandOf(operator.name), context.operandOf(operator.graph)];
  const scope: Scope = { ...outer, graph, graphs: name < 0 ? context.namedGraphs : undefined };
  if (name >= 0) return context.isNamedGraph(name) ? context.run(operator.input, input, scope, emit) : undefined;
  let rows = input;
  if (isEverBound(input, ~name)) {
    rows = keepRows(
      input,
      (offset) => input.ids[offset + ~name] === UNBOUND || context.isNamedGraph(input.ids[offset + ~name]!),
    );
    for (let offset = 0; offset < rows.rowCount * rows.width; offset += rows.width)
      rows.ids[offset + ~graph] = rows.ids[offset + ~name]!;
  }
  const leave = (table: Table): void | Promise<void> => {
    const kept = keepRows(
      table,
      (offset) => (table.ids[offset + ~name] || table.ids[offset + ~graph]) === table.ids[offset + ~graph],
    );
    for (let offset = 0; offset < kept.rowCount * kept.width; offset += kept.width) {
      kept.ids[offset + ~name] = kept.ids[offset + ~graph]!;
      kept.ids[offset + ~graph] = UNBOUND;
    }
    return emitIfAny(kept, emit);
  };
  if (rows.rowCount === 0) return;
  return context.run(operator.input, rows, scope, (table) =>
    withGraphs(context, table, scope, graph === name ? emit : leave),
  );
}
