import { truthOfCell, YES } from '../expressions/index.js';
import { TableBuilder, type Table } from '../model/table.js';
import type { Formula } from '../query/plan.js';
import type { Context } from './context.js';
import type { Scope } from './types.js';

export async function filtered(context: Context, formula: Formula, table: Table, scope: Scope): Promise<Table> {
  const kept = new TableBuilder(table.width);
  await context.evaluateCells(formula, table, scope, (cell, row) => {
    if (truthOfCell(cell, context) === YES) kept.copyRow(table.ids, row * table.width);
  });
  return kept.take();
}
