import { isStored, UNBOUND } from '../model/ids.js';
import { CHUNK_ROWS, unitTable, type Table } from '../model/table.js';
import { firstLinks, type Link } from '../query/paths.js';
import type { Path } from '../query/plan.js';
import { forEachNeighbour } from '../storage/explore.js';
import { recordsOf } from '../storage/own-records.js';
import { Side } from '../storage/partition.js';
import type { Context } from './context.js';
import { exploreRun, stepOf } from './exploring.js';
import { withGraphs } from './graphs.js';
import { emitIfAny, isAlwaysBound, keepRows } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

// A walk is a row of these columns. Between links the last two are unbound, and `GRAPH` is bound only under `GRAPH ?g`.
export const [ORIGIN, HERE, GRAPH] = [0, 1, 2];
const [NEXT, PREDICATE] = [3, 4];
export const WIDTH = 5;

type Cell = (row: number) => number;
type Visit = (vertex: number) => void;
/** Visits where a path leads from a vertex, perhaps more than once. */
type Expand = (vertex: number, graph: number, visit: Visit) => void;

export function walksOf(rowCount: number, originAt: Cell, hereAt: Cell, graphAt: Cell): Table {
  const ids = new Uint32Array(rowCount * WIDTH);
  for (let row = 0; row < rowCount; row++) {
    ids[row * WIDTH + ORIGIN] = originAt(row);
    ids[row * WIDTH + HERE] = hereAt(row);
    ids[row * WIDTH + GRAPH] = graphAt(row);
  }
  return { width: WIDTH, rowCount, ids };
}

const ANY_LINKS = [false, true].map((isInverse): Link => ({ type: 'except', predicates: [], isInverse }));

const hasRepeat = (path: Path): boolean => path.type === 'repeat' || ('parts' in path && path.parts.some(hasRepeat));

/** Follows paths, many walks at a time. */
export class PathSearch {
  readonly #scope: Scope;
  readonly #sample: Scope['sample'];

  constructor(
    private readonly context: Context,
    { graph, graphs, sample }: Scope,
  ) {
    this.#sample = sample;
    this.#scope = { graph: graph < 0 ? ~GRAPH : graph, graphs };
  }

  async walk(path: Path, walks: Table, emit: Emit): Promise<void> {
    switch (path.type) {
      case 'link':
      case 'except':
        return this.#link(path, walks, emit);
      case 'repeat':
        return this.#repeat(path, walks, emit);
      case 'alternative':
        for (const part of path.parts) await this.walk(part, walks, emit);
        return;
      case 'sequence': {
        const goOn = (at: number, table: Table): void | Promise<void> =>
          at === path.parts.length ? emit(table) : this.walk(path.parts[at]!, table, (next) => goOn(at + 1, next));
        return goOn(0, walks);
      }
    }
  }

  /** Gives, with repeats, the vertices and graphs that the path could begin at. Those of `among` may lack either. */
  async findOrigins(path: Path, among: Table | undefined, emit: Emit): Promise<void> {
    const scans = !among || !isAlwaysBound(among, HERE);
    for (const link of firstLinks(path) ?? ANY_LINKS) await this.#step(link, among ?? unitTable(WIDTH), scans, emit);
  }

  withGraphs(walks: Table, emit: Emit): void | Promise<void> {
    return withGraphs(this.context, walks, this.#scope, emit);
  }

  async #step(link: Link, walks: Table, scans: boolean, emit: Emit): Promise<void> {
    const predicate = link.type === 'link' ? this.context.operandOf(link.predicate) : ~PREDICATE;
    if (predicate >= 0 && !isStored(predicate)) return;
    const triple = link.isInverse
      ? { subject: ~NEXT, predicate, object: ~HERE }
      : { subject: ~HERE, predicate, object: ~NEXT };
    const step = stepOf(triple, link.isInverse ? Side.in : Side.out, scans, this.#scope);
    await exploreRun(this.context, [step], walks, emit);
  }

  #barredBy(link: Link): number[] {
    return link.type === 'except' ? link.predicates.map((slot) => this.context.operandOf(slot)) : [];
  }

  #link(link: Link, walks: Table, emit: Emit): Promise<void> {
    const barred = this.#barredBy(link);
    return this.#step(link, walks, false, (table) => {
      const { ids, rowCount } =
        barred.length > 0 ? keepRows(table, (offset) => !barred.includes(table.ids[offset + PREDICATE]!)) : table;
      const [originAt, nextAt, graphAt] = [ORIGIN, NEXT, GRAPH].map(
        (column) => (row: number) => ids[row * WIDTH + column]!,
      );
      return emitIfAny(walksOf(rowCount, originAt!, nextAt!, graphAt!), emit);
    });
  }

  /** For a path with no repeat, on one node. A long chain would otherwise cost a round of tables for each link. */
  #expanderOf(path: Path): Expand {
    const { budget, data } = this.context;
    if ('parts' in path) {
      const parts = path.parts.map((part) => this.#expanderOf(part));
      if (path.type === 'alternative')
        return (vertex, graph, visit) => parts.forEach((part) => part(vertex, graph, visit));
      return parts.reduce(
        (first, then) => (vertex, graph, visit) => first(vertex, graph, (next) => then(next, graph, visit)),
      );
    }
    const link = path as Link;
    const predicate = link.type === 'link' ? this.context.operandOf(link.predicate) : UNBOUND;
    const records = recordsOf(data.partition, link.isInverse ? Side.in : Side.out, predicate, budget);
    const [scope, barred] = [this.#scope, this.#barredBy(link)];
    return (vertex, graph, visit) =>
      budget.spend(
        2 +
          2 *
            forEachNeighbour(
              records,
              vertex,
              { predicate, barred, graph: graph || scope.graph, graphs: scope.graphs },
              visit,
            ),
      );
  }

  /** Breadth first. Each walk that comes in reaches a vertex once, so inside it goes by its row. */
  async #repeat({ path, allowsNone, allowsMany }: Path & { type: 'repeat' }, walks: Table, emit: Emit): Promise<void> {
    const { budget, data } = this.context;
    using reached = new TupleSet([ORIGIN, HERE], budget);
    const cellOf = (row: number, column: number): number => walks.ids[row * WIDTH + column]!;
    const [rowAt, hereAt] = [(at: number) => reached.tuples[2 * at]!, (at: number) => reached.tuples[2 * at + 1]!];
    const [pair, reachedCounts] = [new Uint32Array(2), new Uint32Array(walks.rowCount)];
    const sample = this.#sample;
    const visit: Visit = (vertex) => {
      pair[HERE] = vertex;
      if (reached.addIfNew(pair, 0)) reachedCounts[pair[ORIGIN]!]!++;
    };
    const expand = data.remote || hasRepeat(path) ? undefined : this.#expanderOf(path);
    /** Adds what one more round of the path reaches from each of these. */
    const advance = (count: number, rowOf: Cell, vertexOf: Cell): void | Promise<void> => {
      if (!expand) {
        const starts = walksOf(count, rowOf, vertexOf, (at) => cellOf(rowOf(at), GRAPH));
        return this.walk(path, starts, ({ ids, rowCount }) => {
          for (let row = 0; row < rowCount; row++) reached.add(ids, row * WIDTH);
        });
      }
      for (let at = 0; at < count; at++) {
        const row = (pair[ORIGIN] = rowOf(at));
        if (sample && reachedCounts[row]! > sample.limit) sample.hasLeftOut = true;
        else expand(vertexOf(at), cellOf(row, GRAPH), visit);
      }
    };
    for (let row = 0; allowsNone && row < walks.rowCount; row++) {
      pair[ORIGIN] = row;
      visit(cellOf(row, HERE));
    }
    let advancedCount = reached.size;
    await advance(
      walks.rowCount,
      (row) => row,
      (row) => cellOf(row, HERE),
    );
    for (let first = 0; first < reached.size || (allowsMany && advancedCount < reached.size);) {
      const wantedCount = Math.min(CHUNK_ROWS, budget.chunkRows);
      while (allowsMany && advancedCount < reached.size && reached.size - first < (expand ? wantedCount : 1)) {
        const [start, count] = [advancedCount, Math.min(reached.size - advancedCount, expand ? 16 : CHUNK_ROWS)];
        advancedCount += count;
        const advancing = advance(
          count,
          (at) => rowAt(start + at),
          (at) => hereAt(start + at),
        );
        if (advancing) await advancing;
      }
      const [start, count] = [first, Math.min(reached.size - first, wantedCount)];
      first += count;
      budget.spend(50 + count);
      const cellAt =
        (column: number): Cell =>
        (at) =>
          cellOf(rowAt(start + at), column);
      await budget.pause;
      await emitIfAny(
        walksOf(count, cellAt(ORIGIN), (at) => hereAt(start + at), cellAt(GRAPH)),
        emit,
      );
    }
  }
}
