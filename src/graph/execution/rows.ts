import { UNBOUND } from '../model/ids.js';
import { TableBuilder, type Table } from '../model/table.js';
import type { Budget } from './budget.js';

export function isAlwaysBound({ ids, width, rowCount }: Table, column: number): boolean {
  for (let at = column; at < rowCount * width; at += width) if (ids[at] === UNBOUND) return false;
  return true;
}

export function isEverBound({ ids, width, rowCount }: Table, column: number): boolean {
  for (let at = column; at < rowCount * width; at += width) if (ids[at] !== UNBOUND) return true;
  return false;
}

export function isUnit({ ids, width, rowCount }: Table): boolean {
  for (let column = 0; column < width; column++) if (ids[column] !== UNBOUND) return false;
  return rowCount === 1;
}

export const copyOf = ({ ids, width, rowCount }: Table): Table => ({
  width,
  rowCount,
  ids: ids.slice(0, rowCount * width),
});

export function keepRows({ ids, width, rowCount }: Table, isKept: (offset: number, row: number) => boolean): Table {
  const output = new TableBuilder(width, rowCount);
  for (let row = 0; row < rowCount; row++) if (isKept(row * width, row)) output.copyRow(ids, row * width);
  return output.take();
}

/** Parts of the table, each with those of the columns that its rows bind. */
export function splitByBound(table: Table, columns: number[]): [bound: number[], rows: Table][] {
  if (columns.every((column) => isAlwaysBound(table, column))) return [[columns, table]];
  const { ids, width, rowCount } = table;
  const parts = new Map<string, [number[], TableBuilder]>();
  for (let offset = 0; offset < rowCount * width; offset += width) {
    const bound = columns.filter((column) => ids[offset + column] !== UNBOUND);
    const part = parts.get(bound.join()) ?? [bound, new TableBuilder(width)];
    parts.set(bound.join(), part);
    part[1].copyRow(ids, offset);
  }
  return [...parts.values()].map(([bound, rows]) => [bound, rows.take()]);
}

/** A table of only those columns. */
export function narrow({ ids, width, rowCount }: Table, columns: readonly number[]): Table {
  const narrowed = new Uint32Array(rowCount * columns.length);
  for (let at = 0; at < columns.length; at++) {
    for (let row = 0, from = columns[at]!; row < rowCount; row++, from += width)
      narrowed[row * columns.length + at] = ids[from]!;
  }
  return { width: columns.length, rowCount, ids: narrowed };
}

/** A copy with each row's number, from 1, in a column. */
export function numbered(table: Table, column: number): Table {
  const copy = copyOf(table);
  for (let row = 0; row < copy.rowCount; row++) copy.ids[row * copy.width + column] = row + 1;
  return copy;
}

/** Rows that an operator must hold all at once. */
export class RowStore extends TableBuilder implements Disposable {
  readonly #budget: Budget;
  #heldBytes = 0;

  constructor(width: number, budget: Budget) {
    super(width);
    this.#budget = budget;
  }

  append({ ids, width, rowCount }: Table): void {
    // Its array doubles.
    this.hold(2 * 4 * width * rowCount);
    for (let row = 0; row < rowCount; row++) this.copyRow(ids, row * width);
  }

  /** Of what goes with the rows. */
  hold(bytes: number): void {
    this.#heldBytes += bytes;
    this.#budget.hold(bytes);
  }

  [Symbol.dispose](): void {
    this.hold(-this.#heldBytes);
  }
}
