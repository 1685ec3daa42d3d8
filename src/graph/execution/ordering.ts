import { leadOf, orderCells, type Cell } from '../expressions/index.js';
import { Account } from '../memory.js';
import { TableBuilder, type Table } from '../model/table.js';
import type { OperatorOf } from '../query/plan.js';
import type { Context } from './context.js';
import { emitIfAny, RowStore } from './rows.js';
import type { Emit, Scope } from './types.js';

/** What a row takes of the lists that sorting makes. */
const ROW_BYTES = 32;
/** With a LIMIT, so many rows beyond twice those that are wanted are gathered before the worse are dropped. */
const SPARE_ROWS = 64;

class Sorter implements Disposable {
  readonly rows: RowStore;
  readonly #memory: Account;
  /** For each key, a cell for each row. */
  #cells: Cell[][];
  /** The first key of the worst row that is still wanted, once there are enough. */
  #threshold: Cell | undefined;

  constructor(
    private readonly context: Context,
    private readonly operator: OperatorOf<'order'>,
    private readonly scope: Scope,
  ) {
    this.#memory = new Account(context.budget);
    this.rows = new RowStore(context.width, this.#memory);
    this.#cells = operator.keys.map(() => []);
  }

  async add({ ids, width, rowCount }: Table): Promise<void> {
    const mostRows = 2 * this.operator.keptCount + SPARE_ROWS;
    // Each part makes the threshold stricter for the next.
    for (let first = 0, count = mostRows; first < rowCount; first += count, count *= 4) {
      if (first === 0 && this.#threshold) count = rowCount;
      await this.#gather({ width, rowCount: Math.min(count, rowCount - first), ids: ids.subarray(first * width) });
      if (this.rows.rowCount >= mostRows) this.#dropWorse();
    }
  }

  /** The numbers of the rows that are wanted, in their order. */
  sorted(): number[] {
    const { context, rows } = this;
    const { keys, keptCount } = this.operator;
    const cells = this.#cells;
    const signs = keys.map(({ isDescending }) => (isDescending ? -1 : 1));
    context.budget.spend(rows.rowCount * Math.log2(rows.rowCount + 1));
    const compareCells = (one: number, other: number): number => {
      for (let at = 0; at < cells.length; at++) {
        const difference = orderCells(cells[at]![one]!, cells[at]![other]!, context);
        if (difference !== 0) return signs[at]! * difference;
      }
      return 0;
    };
    const firsts = cells[0]!;
    const leads = firsts.map((cell) => signs[0]! * leadOf(cell, firsts[firsts.length >> 1]!));
    const order = firsts.map((_, row) => row);
    order.sort((one, other) =>
      leads[one]! < leads[other]! ? -1 : leads[one]! > leads[other]! ? 1 : compareCells(one, other),
    );
    return order.length > keptCount ? order.slice(0, keptCount) : order;
  }

  [Symbol.dispose](): void {
    this.#memory[Symbol.dispose]();
  }

  /** Only the rows whose first key is good enough are kept, and have their other keys worked out. */
  async #gather(table: Table): Promise<void> {
    const { context, scope } = this;
    const { keys } = this.operator;
    const threshold = this.#threshold;
    const sign = keys[0]!.isDescending ? -1 : 1;
    const passed = threshold && new TableBuilder(table.width);
    await context.evaluateCells(keys[0]!.formula, table, scope, (cell, row) => {
      if (threshold && sign * orderCells(cell, threshold, context) > 0) return;
      passed?.copyRow(table.ids, row * table.width);
      this.#cells[0]!.push(this.#hold(cell.keep(context)));
    });
    const kept = passed?.take() ?? table;
    this.rows.append(kept);
    for (let at = 1; at < keys.length && kept.rowCount > 0; at++) {
      const list = this.#cells[at]!;
      await context.evaluateCells(keys[at]!.formula, kept, scope, (cell) => list.push(this.#hold(cell.keep(context))));
    }
  }

  #dropWorse(): void {
    const best = this.sorted();
    const { ids, width } = this.rows.take();
    const kept = new TableBuilder(width, best.length);
    for (const row of best) kept.copyRow(ids, row * width);
    this.#memory[Symbol.dispose]();
    this.rows.append(kept.take());
    this.#cells = this.#cells.map((list) => best.map((row) => this.#hold(list[row]!)));
    this.#threshold = this.#cells[0]!.at(-1);
  }

  #hold(cell: Cell): Cell {
    this.#memory.holdHeap(ROW_BYTES + cell.byteLength);
    return cell;
  }
}

/** With a LIMIT, only the best rows so far are kept. */
export async function order(
  context: Context,
  operator: OperatorOf<'order'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  using sorter = new Sorter(context, operator, scope);
  await context.run(operator.input, input, scope, (table) => sorter.add(table));
  const output = new TableBuilder(context.width);
  for (const row of sorter.sorted()) {
    output.copyRow(sorter.rows.ids, row * context.width);
    if (output.isFull) await emit(output.take());
  }
  await emitIfAny(output.take(), emit);
}
