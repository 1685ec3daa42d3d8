import type { Table } from '../model/table.js';
import { bindsGraph } from '../query/builder.js';
import type { Operator } from '../query/plan.js';
import type { Context } from './context.js';
import { inEachGraph, inGraphs, withGraphs } from './graphs.js';
import { group } from './grouping.js';
import { joinAlone, joinOptional, joinValues, outerColumnsOf, subtract } from './joins.js';
import { distinct, extend, project, slice } from './modifiers.js';
import { joinInOrder } from './ordered-join.js';
import { order } from './ordering.js';
import { matchPath } from './paths.js';
import { isEverBound, isSeed } from './rows.js';
import type { Emit, Scope } from './types.js';

/** Starting an operator costs about as much as this many rows. */
const START_WORK = 20;
/** A table of this size is not worth counting, which would slow light queries. */
const SMALL_TABLE_WORDS = 256;

async function unite(context: Context, inputs: Operator[], input: Table, scope: Scope, emit: Emit): Promise<void> {
  for (const part of inputs) await context.run(part, input, scope, emit);
}

function dispatch(context: Context, operator: Operator, input: Table, scope: Scope, emit: Emit): void | Promise<void> {
  switch (operator.type) {
    case 'path':
      return matchPath(context, operator, input, scope, emit);
    case 'values':
      return joinValues(context, operator, input, emit);
    case 'join':
      return joinInOrder(context, operator, input, scope, emit);
    case 'union':
      return unite(context, operator.inputs, input, scope, emit);
    case 'optional':
      return joinOptional(context, operator, input, scope, emit);
    case 'minus':
      return subtract(context, operator, input, scope, emit);
    case 'extend':
      if (operator.bindings.every(({ formula }) => formula.tests.length === 0) || bindsGraph(operator.input))
        return extend(context, operator, input, scope, emit);
      return withGraphs(context, input, scope, (rows) => extend(context, operator, rows, scope, emit));
    case 'graph':
      return inGraphs(context, operator, input, scope, emit);
    case 'group':
      return group(context, operator, input, scope, emit);
    case 'order':
      return order(context, operator, input, scope, emit);
    case 'project':
      return project(context, operator, input, scope, emit);
    case 'distinct':
      return distinct(context, operator, input, scope, emit);
    case 'slice':
      // In a cluster each table costs a round of messages.
      if (!context.data.remote)
        context.budget.wantedRows = Math.min(context.budget.wantedRows, operator.start + operator.length);
      return slice(context, operator, input, scope, emit);
  }
}

function dispatchCounting(
  context: Context,
  operator: Operator,
  input: Table,
  scope: Scope,
  emit: Emit,
): void | Promise<void> {
  const { profile } = context;
  if (!profile) return dispatch(context, operator, input, scope, emit);
  return dispatch(context, operator, input, scope, (table) => {
    profile.count(operator, table.rowCount);
    return emit(table);
  });
}

function start(context: Context, operator: Operator, input: Table, scope: Scope, emit: Emit): void | Promise<void> {
  const { privateColumns } = operator;
  const { substituted } = scope;
  const needsAllRows = privateColumns === 'all';
  if (needsAllRows && scope.graph < 0 && !operator.keepsGraphs)
    return inEachGraph(context, input, scope, (rows, own) => run(context, operator, rows, own, emit));
  // An operator that takes nothing from the outer row gives the same for all of them, so it runs only once.
  const runsAlone = needsAllRows
    ? !isSeed(input, substituted) || (!!substituted?.length && outerColumnsOf(operator, scope).length === 0)
    : privateColumns.some((column) => !substituted?.includes(column) && isEverBound(input, column));
  if (runsAlone)
    return joinAlone(context, operator, input, scope, emit, (...seeded) =>
      dispatchCounting(context, operator, ...seeded),
    );
  return dispatchCounting(
    context,
    operator,
    input,
    needsAllRows && scope.sample ? { ...scope, sample: undefined } : scope,
    emit,
  );
}

/** Counts the input for as long as the operator runs, and begins with an empty stack once others have had their turn. */
async function startLater(context: Context, operator: Operator, input: Table, scope: Scope, emit: Emit): Promise<void> {
  const { byteLength } = input.ids;
  context.budget.carry(byteLength);
  try {
    await context.budget.pause;
    await start(context, operator, input, scope, emit);
  } finally {
    context.budget.carry(-byteLength);
  }
}

/** Gives the join of the input with what the operator matches. No table that it gives is empty. */
export function run(context: Context, operator: Operator, input: Table, scope: Scope, emit: Emit): Promise<void> {
  context.budget.spend(START_WORK);
  const isSmall = input.ids.length <= SMALL_TABLE_WORDS && !context.budget.shouldUnwind();
  return Promise.resolve((isSmall ? start : startLater)(context, operator, input, scope, emit));
}
