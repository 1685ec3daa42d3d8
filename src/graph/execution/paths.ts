import { Account } from '../memory.js';
import { UNBOUND } from '../model/ids.js';
import { chunkRowsOf, TableBuilder, type Table } from '../model/table.js';
import { canBeEmpty, countEmptyWalks, reverse } from '../query/paths.js';
import type { OperatorOf, Path } from '../query/plan.js';
import type { Operand } from '../storage/explore.js';
import type { Context } from './context.js';
import { JoinIndex } from './joins.js';
import { GRAPH, HERE, ORIGIN, PathSearch, walksOf, WIDTH } from './path-search.js';
import { isAlwaysBound, keepRows } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

/** Origins are followed so many at a time, since all that they reach must be remembered. */
const ORIGINS_AT_ONCE = 256;

/** A path as it is walked from one of its ends. */
interface Direction {
  path: Path;
  from: Operand;
  to: Operand;
  /** How many vertices a walk is thought to reach. */
  reach: number;
}

/** Joins rows with the pairs that a path connects. */
class PathJoin {
  readonly #search: PathSearch;

  constructor(
    private readonly context: Context,
    private readonly scope: Scope,
    private readonly emit: Emit,
  ) {
    this.#search = new PathSearch(context, scope);
  }

  /** Inside an EXISTS, a term of the outer row counts as a constant. */
  isConstant(operand: Operand): boolean {
    return operand >= 0 || this.scope.substituted?.includes(~operand) === true;
  }

  /** A walk for each different vertex and graph that the rows begin at. */
  startsOf({ ids, width, rowCount }: Table, from: Operand): Table {
    const { graph } = this.scope;
    const originAt = (row: number): number => (from < 0 ? ids[row * width + ~from]! : from);
    const all = walksOf(rowCount, originAt, originAt, (row) => (graph < 0 ? ids[row * width + ~graph]! : UNBOUND));
    using seen = new TupleSet([HERE, GRAPH], this.context.budget);
    return keepRows(all, (offset) => seen.addIfNew(all.ids, offset));
  }

  /** Without `starts`, it begins wherever the path can. */
  async join({ path, from, to }: Direction, rows: Table, starts: Table | undefined): Promise<void> {
    const [search, { budget }] = [this.#search, this.context];
    using memory = new Account(budget);
    const index = new JoinIndex(rows, budget, memory);
    const seen = new TupleSet([HERE, GRAPH], budget, memory);
    const walkFrom = async (found: Table): Promise<void> => {
      const { ids, rowCount } = keepRows(found, (offset) => seen.addIfNew(found.ids, offset));
      for (let first = 0, count; first < rowCount; first += count) {
        count = Math.min(ORIGINS_AT_ONCE, budget.chunkRows, rowCount - first);
        const hereAt = (row: number): number => ids[(first + row) * WIDTH + HERE]!;
        const walks = walksOf(count, hereAt, hereAt, (row) => ids[(first + row) * WIDTH + GRAPH]!);
        await search.walk(path, walks, (ended) => this.#joinPairs(ended, from, to, index));
      }
    };
    if (!starts || !isAlwaysBound(starts, HERE)) return await search.findOrigins(path, starts, walkFrom);
    if (!canBeEmpty(path)) {
      const haveGraphs = this.scope.graph >= 0 || isAlwaysBound(starts, GRAPH);
      return await (haveGraphs ? walkFrom(starts) : search.findOrigins(path, starts, walkFrom));
    }
    // A path of no links joins a variable only to itself as a vertex of the graph, or to the very constant at its other end.
    const emptyCount = countEmptyWalks(path, [this.isConstant(from), this.isConstant(to), false]);
    // A walk does not ask whether it is at a vertex. Where that could make a difference, the vertices are found first.
    const canWalkAny = emptyCount === countEmptyWalks(path, [true, true, true]);
    if (!this.isConstant(from) || !canWalkAny) await search.findOrigins(path, starts, walkFrom);
    const stay = async (found: Table): Promise<void> => {
      const others = keepRows(found, (offset) => seen.addIfNew(found.ids, offset));
      for (let count = 0; count < emptyCount && others.rowCount > 0; count++) {
        budget.spend(20 + others.rowCount);
        await budget.pause;
        await this.#joinPairs(others, from, to, index);
      }
    };
    const constants = this.isConstant(from) ? starts : keepRows(starts, (offset) => starts.ids[offset + HERE] === to);
    if (constants.rowCount > 0) await search.withGraphs(constants, canWalkAny ? walkFrom : stay);
  }

  async #joinPairs({ ids, rowCount }: Table, from: Operand, to: Operand, index: JoinIndex): Promise<void> {
    const [{ width }, { graph }] = [this.context, this.scope];
    const pairs = new TableBuilder(width, Math.min(rowCount, chunkRowsOf(width)));
    for (let offset = 0; offset < rowCount * WIDTH; offset += WIDTH) {
      const [origin, end, own] = [ids[offset + ORIGIN]!, ids[offset + HERE]!, ids[offset + GRAPH]!];
      if (to >= 0 ? end !== to : to === from && end !== origin) continue;
      const start = pairs.addRow();
      if (from < 0) pairs.ids[start + ~from] = origin;
      if (to < 0) pairs.ids[start + ~to] = end;
      if (graph < 0) pairs.ids[start + ~graph] = own;
      if (pairs.isFull) await index.join(pairs.take(), this.emit);
    }
    if (pairs.rowCount > 0) await index.join(pairs.take(), this.emit);
  }
}

export async function matchPath(
  context: Context,
  operator: OperatorOf<'path'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const joining = new PathJoin(context, scope, emit);
  const [subject, object] = [context.operandOf(operator.subject), context.operandOf(operator.object)];
  const reaches = context.planner.reachOf(operator);
  const forward = { path: operator.path, from: subject, to: object, reach: reaches[0] };
  const backward = { path: reverse(operator.path), from: object, to: subject, reach: reaches[1] };
  // Only a walk that begins at the outer row's term finds the path of no links there.
  const mayBegin = ({ from, to }: Direction): boolean => joining.isConstant(from) || to >= 0 || !joining.isConstant(to);
  const ways = [forward, backward]
    .filter((direction) => mayBegin(direction) && (direction.from >= 0 || isAlwaysBound(input, ~direction.from)))
    .map((direction) => ({ direction, starts: joining.startsOf(input, direction.from) }))
    .sort(
      (one, other) =>
        one.starts.rowCount * (1 + one.direction.reach) - other.starts.rowCount * (1 + other.direction.reach),
    );
  if (ways[0]) return joining.join(ways[0].direction, input, ways[0].starts);
  let rest = input;
  for (const direction of [forward, backward]) {
    const table = rest;
    const rows = keepRows(table, (offset) => table.ids[offset + ~direction.from] !== UNBOUND);
    rest = keepRows(table, (offset) => table.ids[offset + ~direction.from] === UNBOUND);
    if (rows.rowCount > 0) await joining.join(direction, rows, joining.startsOf(rows, direction.from));
  }
  if (rest.rowCount === 0) return;
  if (scope.graph >= 0 || !isAlwaysBound(rest, ~scope.graph)) return joining.join(forward, rest, undefined);
  await joining.join(forward, rest, joining.startsOf(rest, subject));
}
