import { FarlaneError, PinTable, protocolError, type Body } from '../../core/index.js';
import type { Peer } from '../../transfer/index.js';
import { QueryMemory, sharedLimits } from '../memory.js';
import { isStored, ownerOf } from '../model/ids.js';
import type { Table } from '../model/table.js';
import { follow, scan, type Step } from '../storage/explore.js';
import { recordsOf } from '../storage/own-records.js';
import type { Partition } from '../storage/partition.js';
import { clusterLimits, decodeWords, encodeWords, type ClusterRequests, type Piece } from './messages.js';
import { pace } from '../pace.js';
import { unmetered, sliceRows, valueAt } from './rows.js';
import { rowsPerPiece } from './shipping.js';

/** After this long a request is answered with what there is, so that the asker can work on those rows meanwhile. */
const REPLY_LIMIT_MS = 10;
/** Of a step, and of the generators that follow it. */
const STEP_BYTES = 1024;

/** Like `explore`, but it also pauses, with nothing, after work that has given no rows. */
function* exploreInSlices(
  partition: Partition,
  steps: readonly Step[],
  input: Table,
  counts: number[],
  memory: QueryMemory,
  index: number,
): Generator<Table | undefined, void> {
  const step = steps[index]!;
  const records = recordsOf(partition, step.side, step.predicate);
  for (const start of step.scans ? scan(partition, step, input, unmetered) : [input]) {
    for (const table of follow(records, step, start, unmetered)) {
      counts[index]! += table.rowCount;
      memory.carry(table.ids.byteLength);
      if (index + 1 === steps.length) yield table;
      else yield* exploreInSlices(partition, steps, table, counts, memory, index + 1);
      memory.carry(-table.ids.byteLength);
    }
    if (start.rowCount > 256) yield;
  }
}

function checkRun(steps: readonly Step[], input: Table, { node, nodeCount }: Partition): void {
  const [first] = steps;
  const isSound = ({ from, predicate, to, graph, scans }: Step, index: number): boolean =>
    from === first!.from &&
    (!scans || (index === 0 && from < 0)) &&
    Math.min(from, predicate, to, graph) >= -input.width;
  if (!first || !steps.every(isSound)) throw protocolError('steps that cannot be run');
  for (let row = 0; row < input.rowCount && !first.scans; row++) {
    const vertex = valueAt(input, row, first.from);
    if (!isStored(vertex) || ownerOf(vertex, nodeCount) !== node) throw protocolError("a row of another node's vertex");
  }
}

class Cursor implements Disposable {
  isBusy = false;
  isDone = false;
  readonly #memory: QueryMemory;
  readonly #width: number;
  readonly #counts: number[];
  readonly #tables: Generator<Table | undefined, void>;
  #rest: Table | undefined;

  constructor(
    partition: Partition,
    { steps, width, rowCount, bytes }: Body<ClusterRequests, 'explore'>,
    memory: QueryMemory,
  ) {
    if (rowCount > rowsPerPiece(width)) throw protocolError(`${rowCount} rows of ${width} ids at once`);
    const input = { width, rowCount, ids: decodeWords(bytes, rowCount * width) };
    checkRun(steps, input, partition);
    this.#width = width;
    this.#counts = steps.map(() => 0);
    this.#memory = memory;
    memory.hold(input.ids.byteLength);
    memory.holdHeap(steps.reduce((total, { graphs }) => total + STEP_BYTES + 8 * (graphs?.length ?? 0), 0));
    this.#tables = exploreInSlices(partition, steps, input, this.#counts, memory, 0);
  }

  async next(): Promise<Piece> {
    const [width, limit, endsAtMs] = [this.#width, rowsPerPiece(this.#width), performance.now() + REPLY_LIMIT_MS];
    const tables: Table[] = [];
    let rowCount = 0;
    do {
      const { done, value } = this.#rest ? { done: false, value: this.#rest } : this.#tables.next();
      this.isDone ||= done === true;
      if (value) {
        const taken = sliceRows(value, 0, limit - rowCount);
        this.#rest = taken.rowCount < value.rowCount ? sliceRows(value, taken.rowCount, Infinity) : undefined;
        tables.push(taken);
        rowCount += taken.rowCount;
      }
      if (!this.isDone) await pace();
    } while (!this.isDone && rowCount < limit && performance.now() < endsAtMs);
    const ids = tables.length === 1 ? tables[0]!.ids : new Uint32Array(rowCount * width);
    if (tables.length > 1) tables.reduce((at, table) => (ids.set(table.ids, at), at + table.ids.length), 0);
    const counts = [...this.#counts];
    this.#counts.fill(0);
    return { rowCount, bytes: encodeWords(ids), counts };
  }

  [Symbol.dispose](): void {
    this.#memory[Symbol.dispose]();
  }
}

type Asker = Pick<Peer, 'closed'>;

/** The runs that other nodes have shipped to us, and have not read to their end. */
export class Cursors extends PinTable<Cursor> {
  begin(
    from: Asker,
    partition: Partition,
    request: Body<ClusterRequests, 'explore'>,
    processBytes?: number,
  ): Promise<Piece> {
    if (this.countOf(from) >= clusterLimits.cursorsPerMember) {
      const message = `it has ${clusterLimits.cursorsPerMember} unfinished runs of this node's queries`;
      throw new FarlaneError('LIMIT_EXCEEDED', message, { hint: 'Run fewer heavy queries at once.' });
    }
    const memory = new QueryMemory(sharedLimits(processBytes));
    try {
      return this.more(from, this.add(from, new Cursor(partition, request, memory)));
    } catch (error) {
      memory[Symbol.dispose]();
      throw error;
    }
  }

  async more(from: Asker, id: number): Promise<Piece> {
    const cursor = this.use(from, id);
    if (!cursor)
      throw new FarlaneError('PEER_UNREACHABLE', 'it has dropped the query, having lost touch with this node');
    if (cursor.isBusy) throw protocolError('two requests at once for one cursor');
    cursor.isBusy = true;
    try {
      const piece = await cursor.next();
      if (cursor.isDone) return piece;
      cursor.isBusy = false;
      return { ...piece, cursor: id };
    } finally {
      if (cursor.isBusy) this.delete(from, id);
    }
  }
}
