import type { MemoryCounter } from '../memory.js';
import { UNBOUND } from '../model/ids.js';
import { TableBuilder, unitTable, type Table } from '../model/table.js';
import type { Emit } from './types.js';

export const emitIfAny = (table: Table, emit: Emit): void | Promise<void> =>
  table.rowCount > 0 ? emit(table) : undefined;

export function isAlwaysBound({ ids, width, rowCount }: Table, column: number): boolean {
  for (let at = column; at < rowCount * width; at += width) if (ids[at] === UNBOUND) return false;
  return true;
}

export function isEverBound({ ids, width, rowCount }: Table, column: number): boolean {
  for (let at = column; at < rowCount * width; at += width) if (ids[at] !== UNBOUND) return true;
  return false;
}

/** Whether it is one row that binds nothing but, inside an EXISTS, the outer row's columns. */
export function isSeed({ ids, width, rowCount }: Table, substituted: number[] | undefined): boolean {
  for (let column = 0; column < width; column++)
    if (ids[column] !== UNBOUND && !substituted?.includes(column)) return false;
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

/** Parts of the table whose rows agree on those columns, each with a row that binds only those columns. */
export function* splitByValues(table: Table, columns: number[]): Generator<[seed: Table, rows: Table]> {
  const { ids, width, rowCount } = table;
  const parts = new Map<string, number[]>();
  for (let offset = 0; offset < rowCount * width; offset += width) {
    const key = columns.map((column) => ids[offset + column]).join();
    (parts.get(key) ?? parts.set(key, []).get(key)!).push(offset);
  }
  for (const offsets of parts.values()) {
    const [seed, rows] = [unitTable(width), new TableBuilder(width, offsets.length)];
    for (const column of columns) seed.ids[column] = ids[offsets[0]! + column]!;
    for (const offset of offsets) rows.copyRow(ids, offset);
    yield [seed, rows.take()];
  }
}

/** The rows of tables of one width, as one. */
export function concatenate(tables: readonly Table[]): Table {
  const { width } = tables[0]!;
  const rowCount = tables.reduce((total, table) => total + table.rowCount, 0);
  const ids = new Uint32Array(rowCount * width);
  let end = 0;
  for (const table of tables) {
    ids.set(table.ids.subarray(0, table.rowCount * width), end);
    end += table.rowCount * width;
  }
  return { width, rowCount, ids };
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
export class RowStore extends TableBuilder {
  readonly #memory: MemoryCounter;

  constructor(width: number, memory: MemoryCounter) {
    super(width);
    this.#memory = memory;
  }

  append({ ids, width, rowCount }: Table): void {
    // Counted twice, since the array grows by doubling.
    this.#memory.hold(2 * 4 * width * rowCount);
    for (let row = 0; row < rowCount; row++) this.copyRow(ids, row * width);
  }
}
