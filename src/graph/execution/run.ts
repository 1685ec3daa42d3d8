import type { Table } from '../model/table.js';
import type { Operator } from '../query/plan.js';
import type { Context } from './context.js';
import { matchPatterns } from './exploring.js';
import { filtered } from './filtering.js';
import { group } from './grouping.js';
import { emitIfAny, inGraphs, joinAll, joinAlone, joinOptional, joinValues, outerColumnsOf, subtract } from './joins.js';
import { distinct, extend, order, project, slice } from './modifiers.js';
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
    case 'patterns':
      return matchPatterns(context, operator, input, scope, emit);
    case 'path':
      return matchPath(context, operator, input, scope, emit);
    case 'values':
      return joinValues(context, operator, input, emit);
    case 'join':
      return joinAll(context, operator.inputs, input, scope, emit);
    case 'union':
      return unite(context, operator.inputs, input, scope, emit);
    case 'optional':
      return joinOptional(context, operator, input, scope, emit);
    case 'minus':
      return subtract(context, operator, input, scope, emit);
    case 'filter':
      return context.run(operator.input, input, scope, async (table) =>
        emitIfAny(await filtered(context, operator.formula, table, scope), emit),
      );
    case 'extend':
      return extend(context, operator, input, scope, emit);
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
      return slice(context, operator, input, scope, emit);
  }
}

function start(context: Context, operator: Operator, input: Table, scope: Scope, emit: Emit): void | Promise<void> {
  const { privateColumns } = operator;
  const { profile } = context;
  const { substituted } = scope;
  // An operator that takes nothing from the outer row gives the same for all of them, so it runs only once.
  const runsAlone =
    privateColumns === 'all'
      ? !isSeed(input, substituted) || (!!substituted?.length && outerColumnsOf(operator, scope).length === 0)
      : privateColumns.some((column) => !substituted?.includes(column) && isEverBound(input, column));
  if (runsAlone) return joinAlone(context, operator, input, scope, emit);
  if (!profile) return dispatch(context, operator, input, scope, emit);
  return dispatch(context, operator, input, scope, (table) => {
    profile.count(operator, table.rowCount);
    return emit(table);
  });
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
