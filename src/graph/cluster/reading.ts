import type { Deadline } from '../../core/index.js';
import { isStored, ownerOf, UNBOUND } from '../model/ids.js';
import { TableBuilder, type Table } from '../model/table.js';
import type { Explored } from '../storage/backend.js';
import { follow, type Step } from '../storage/explore.js';
import type { Records } from '../storage/records.js';
import { copyRecords, piecesOf, type Copies } from './copies.js';
import { clusterLimits } from './messages.js';
import { pace } from '../pace.js';
import type { RemoteEdges } from './remote-edges.js';
import { distinctValues, emptyTable, groupRows, unmetered, sliceRows, valueAt } from './rows.js';

const BATCH_VERTICES = clusterLimits.copiedVertices;

/** One run of steps on another node's vertices, done here on copies of their records. */
export class Reading {
  readonly #edges: RemoteEdges;
  readonly #steps: readonly Step[];
  readonly #deadline: Deadline;
  #counts: number[];

  constructor(edges: RemoteEdges, steps: readonly Step[], deadline: Deadline) {
    this.#edges = edges;
    this.#steps = steps;
    this.#deadline = deadline;
    this.#counts = steps.map(() => 0);
  }

  /** Each row's vertex is that node's. */
  async *fromRows(input: Table): AsyncGenerator<Explored> {
    for (let first = 0; first < input.rowCount; first += BATCH_VERTICES) {
      const rows = sliceRows(input, first, BATCH_VERTICES);
      yield* this.#follow(await this.#copy(distinctValues(rows, this.#steps[0]!.from)), rows, 0);
      if (this.#counts[0]! > 0) yield this.#report(emptyTable(input.width));
    }
  }

  async *fromIndex(input: Table, nodeCount: number): AsyncGenerator<Explored> {
    const { side, from, predicate } = this.#steps[0]!;
    const isTheirs = (id: number): boolean =>
      isStored(id) && ownerOf(id, nodeCount) === this.#edges.arrays.part.member.node;
    const bound = groupRows(input, (row) => (isTheirs(valueAt(input, row, from)) ? 0 : undefined)).get(0);
    if (bound) yield* this.fromRows(bound);
    const byPredicate = groupRows(input, (row) =>
      valueAt(input, row, from) === UNBOUND ? valueAt(input, row, predicate) : undefined,
    );
    for (const [wanted, { ids, width, rowCount }] of byPredicate) {
      for await (const vertices of this.#edges.verticesWith(side, wanted, BATCH_VERTICES, this.#deadline)) {
        const copies = await this.#copy(vertices);
        const output = new TableBuilder(width, vertices.length);
        for (let row = 0; row < rowCount; row++) {
          for (const vertex of vertices) {
            const copy = output.copyRow(ids, row * width);
            output.ids[copy + ~from] = vertex;
            if (output.isFull) yield* this.#follow(copies, output.take(), 0);
          }
        }
        if (output.rowCount > 0) yield* this.#follow(copies, output.take(), 0);
        yield this.#report(emptyTable(width));
      }
    }
  }

  /** By side. */
  #copy(vertices: Uint32Array): Promise<(Copies | undefined)[]> {
    return Promise.all(
      ([0, 1] as const).map(async (side) => {
        const steps = this.#steps.filter((step) => step.side === side);
        return steps.length > 0 ? copyRecords(this.#edges, side, vertices, steps, this.#deadline) : undefined;
      }),
    );
  }

  async *#follow(copies: (Copies | undefined)[], input: Table, index: number): AsyncGenerator<Explored> {
    const step = this.#steps[index]!;
    const records = copies[step.side]!;
    yield* this.#followOn(records, copies, input, index);
    if (records.large.length === 0) return;
    const large = new Set(records.large);
    const vertexOf = (row: number): number => valueAt(input, row, step.from);
    for (const [vertex, rows] of groupRows(input, (row) => (large.has(vertexOf(row)) ? vertexOf(row) : undefined))) {
      for await (const piece of piecesOf(this.#edges, vertex, step, this.#deadline))
        yield* this.#followOn(piece, copies, rows, index);
    }
  }

  async *#followOn(
    records: Records,
    copies: (Copies | undefined)[],
    input: Table,
    index: number,
  ): AsyncGenerator<Explored> {
    await pace();
    this.#deadline.throwIfExpired();
    for (const table of follow(records, this.#steps[index]!, input, unmetered)) {
      this.#counts[index]! += table.rowCount;
      if (index + 1 < this.#steps.length) yield* this.#follow(copies, table, index + 1);
      else {
        yield this.#report(table);
        await pace();
      }
    }
  }

  #report(table: Table): Explored {
    const counts = this.#counts;
    this.#counts = counts.map(() => 0);
    return { table, counts, way: 'read' };
  }
}
