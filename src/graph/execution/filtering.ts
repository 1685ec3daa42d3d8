import { truthOf } from '../expressions/index.js';
import { TableBuilder, type Table } from '../model/table.js';
import type { Formula } from '../query/plan.js';
import type { Context } from './context.js';
import type { Scope } from './types.js';

export async function filtered(context: Context, formula: Formula, table: Table, scope: Scope): Promise<Table> {
  const kept = new TableBuilder(table.width, table.rowCount);
  await context.evaluate(formula, table, scope, (value, row) => {
    if (truthOf(value) === true) kept.copyRow(table.ids, row * table.width);
  });
  return kept.take();
}
