/** Rows flow through a query in tables of at most this many. */
export const CHUNK_ROWS = 4096;
const CHUNK_WORDS = 2 ** 16;

/** Wide rows come fewer at a time, since every operator of a query may hold a table at once. */
export const chunkRowsOf = (width: number): number => Math.min(CHUNK_ROWS, Math.ceil(CHUNK_WORDS / width));

/** Rows of ids, one after another, with a column for each variable of the query. It is never changed once it is handed on. */
export interface Table {
  readonly width: number;
  readonly rowCount: number;
  /** It may be longer than the rows. */
  readonly ids: Uint32Array;
}

export const unitTable = (width: number): Table => ({ width, rowCount: 1, ids: new Uint32Array(width) });

const NO_IDS = new Uint32Array(0);

/** A query that may want only its first rows begins with small tables. */
export interface Pace {
  readonly chunkRows?: number;
}

/** It is compared for each row, so V8 must see a small integer. */
const fullRowsOf = (width: number, pace: Pace | undefined): number =>
  Math.min(chunkRowsOf(width), pace?.chunkRows ?? CHUNK_ROWS) | 0;

export class TableBuilder {
  ids = NO_IDS;
  rowCount = 0;
  readonly #pace: Pace | undefined;
  #fullRows: number;
  #nextRows: number;

  constructor(
    readonly width: number,
    expectedRows = 16,
    pace?: Pace,
  ) {
    this.#pace = pace;
    this.#fullRows = fullRowsOf(width, pace);
    this.#nextRows = Math.max(1, expectedRows);
  }

  get isFull(): boolean {
    return this.rowCount >= this.#fullRows;
  }

  /** Adds a row, whose content is for the caller to set, and returns where it begins. `ids` may be a new array after it. */
  addRow(): number {
    const start = this.rowCount++ * this.width;
    if (start + this.width > this.ids.length) this.#grow();
    return start;
  }

  copyRow(from: Uint32Array, offset: number): number {
    const start = this.addRow();
    const { ids, width } = this;
    for (let column = 0; column < width; column++) ids[start + column] = from[offset + column]!;
    return start;
  }

  /** Hands over the rows, and begins again. */
  take(): Table {
    const table = { width: this.width, rowCount: this.rowCount, ids: this.ids };
    this.#nextRows = Math.max(16, this.rowCount);
    this.#fullRows = fullRowsOf(this.width, this.#pace);
    this.ids = NO_IDS;
    this.rowCount = 0;
    return table;
  }

  #grow(): void {
    const ids = new Uint32Array(this.#nextRows * this.width);
    ids.set(this.ids);
    this.ids = ids;
    this.#nextRows =
      this.#nextRows < this.#fullRows ? Math.min(4 * this.#nextRows, this.#fullRows) : 2 * this.#nextRows;
  }
}
