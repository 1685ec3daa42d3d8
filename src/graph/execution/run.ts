import type { Table } from '../model/table.js';
import type { Operator } from '../query/plan.js';
import type { Context } from './context.js';
import { matchPatterns } from './exploring.js';
import { group } from './grouping.js';
import {
  emitIfAny,
  filtered,
  inGraphs,
  joinAll,
  JoinIndex,
  joinOptional,
  joinRowByRow,
  joinValues,
  subtract,
} from './joins.js';
import { distinct, extend, order, project, slice } from './modifiers.js';
import { matchPath } from './paths.js';
import { isEverBound, isUnit } from './rows.js';
import type { Emit, Scope } from './types.js';

/** Starting an operator costs about as much as this many rows. */
const START_WORK = 20;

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

/** Gives the join of the input with what the operator matches. No table that it gives is empty. */
export async function run(context: Context, operator: Operator, input: Table, scope: Scope, emit: Emit): Promise<void> {
  const { privateColumns } = operator;
  const { profile, budget } = context;
  budget.spend(START_WORK);
  const isExposed = (column: number): boolean => !scope.substituted?.includes(column) && isEverBound(input, column);
  if (privateColumns === 'all' ? !isUnit(input) : privateColumns.some(isExposed)) {
    if (privateColumns !== 'all' && operator.outerColumns.some((column) => scope.substituted?.includes(column)))
      return joinRowByRow(context, operator, privateColumns.filter(isExposed), input, scope, emit);
    const index = await context.keep('alone', operator, scope, () => JoinIndex.of(context, operator, scope));
    return index.join(input, emit);
  }
  const counted: Emit = (table) => {
    profile!.count(operator, table.rowCount);
    return emit(table);
  };
  await dispatch(context, operator, input, scope, profile ? counted : emit);
}
