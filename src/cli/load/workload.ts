import type { Region, RemoteRegion } from '../../transfer/index.js';
import { CommandError, wrongCall } from '../failure.js';
import { formatSize } from '../units.js';
import { clear, type Expectation, Pattern, Snapshot } from './pattern.js';
import { runCalls, type RunOptions } from './run-calls.js';
import { type Operation, readPattern } from './target.js';

const MEMORY_PAGE_BYTES = 4096;
const MAX_BLOCK_COUNT = 2 ** 32;
const UNTIMED_BATCH = 4096;

export interface Shape {
  readonly op: Operation;
  readonly blockBytes: number;
  /** Blocks in one call. */
  readonly batch: number;
  readonly scatter: boolean;
  /** The working set: how much of each region the calls walk through. */
  readonly sizeBytes: number;
}

export function checkShape({ blockBytes, batch, sizeBytes }: Shape, regionBytes: number): void {
  if (sizeBytes > regionBytes) {
    const message = `a working set of ${sizeBytes} bytes does not fit the peer's region of ${regionBytes}`;
    throw wrongCall(message, 'lower --size here, or raise it on the peer');
  }
  if (blockBytes * batch > sizeBytes) {
    const message = `a call of ${batch} x ${formatSize(blockBytes)} does not fit a working set of ${formatSize(sizeBytes)}`;
    throw wrongCall(message, "lower --block or --batch, or raise --size, which a peer's own --size bounds");
  }
}

export function describeShape({ blockBytes, batch, scatter, sizeBytes }: Shape, concurrency: number): string {
  const blocks = `${batch} x ${formatSize(blockBytes)} a call, ${scatter ? 'scattered' : 'in order'}`;
  return `${blocks} over ${formatSize(sizeBytes)}, ${concurrency} ${concurrency === 1 ? 'call' : 'calls'} in flight`;
}

/** The first use of each page of a shared mapping is a page fault, which would halve the figure of a short run. */
export async function touchMapping(local: Region, remote: RemoteRegion, sizeBytes: number): Promise<void> {
  if (remote.transport !== 'shm') return;
  const pageCount = Math.ceil(sizeBytes / MEMORY_PAGE_BYTES);
  for (const pages of batches(new BlockOrder(pageCount, false), pageCount)) {
    await remote.readPages(local, {
      pageSize: 1,
      localPages: pages,
      remotePages: pages,
      localStride: MEMORY_PAGE_BYTES,
      remoteStride: MEMORY_PAGE_BYTES,
    });
  }
}

/** Throws unless a range of `local` holds the pattern. */
export function expectPattern(
  pattern: Expectation,
  local: Region,
  offset: number,
  length: number,
  hint?: string,
): void {
  const difference = pattern.firstDifference(local, offset, length);
  if (difference === undefined) return;
  const message = `the check failed: the byte at offset ${difference} is not the one that was sent`;
  throw new CommandError({ message, code: 'BYTES_DIFFER', hint });
}

/** Moves blocks between the same offsets of a local region and a target's, and can then check every one of them. */
export class Workload {
  readonly #local: Region;
  readonly #remote: RemoteRegion;
  readonly #shape: Shape;
  readonly #blockCount: number;
  /** One list for each call in flight, since a list must stay as it is until its call settles. */
  readonly #pagesByLane: Uint32Array[] = [];
  #order: BlockOrder;
  #pattern: Expectation;
  #blocksMoved = 0;

  /** `source` is what reads should find. */
  constructor(local: Region, remote: RemoteRegion, shape: Shape, source: Expectation = readPattern()) {
    this.#pattern = source;
    this.#local = local;
    this.#remote = remote;
    this.#shape = shape;
    this.#blockCount = Math.min(Math.floor(shape.sizeBytes / shape.blockBytes), MAX_BLOCK_COUNT);
    this.#order = this.#newOrder();
  }

  get callBytes(): number {
    return this.#shape.blockBytes * this.#shape.batch;
  }

  /** Moves the next batch. */
  readonly call = (lane: number): Promise<void> => {
    const { op, blockBytes, batch } = this.#shape;
    this.#blocksMoved += batch;
    if (batch === 1) {
      const offset = this.#order.next() * blockBytes;
      const range = { localOffset: offset, remoteOffset: offset, length: blockBytes };
      return op === 'read' ? this.#remote.read(this.#local, range) : this.#remote.write(this.#local, range);
    }
    const blocks = this.#order.take((this.#pagesByLane[lane] ??= new Uint32Array(batch)));
    const pages = { pageSize: blockBytes, localPages: blocks, remotePages: blocks };
    return op === 'read' ? this.#remote.readPages(this.#local, pages) : this.#remote.writePages(this.#local, pages);
  };

  /** Gets the one-time costs out of the way: page faults, further connections and compiling. */
  async warmUp(options: RunOptions): Promise<void> {
    await touchMapping(this.#local, this.#remote, this.#shape.sizeBytes);
    this.reset();
    await runCalls(this.call, options);
  }

  /** Makes the two sides differ, so that only the calls made from now on can make `check` pass. */
  reset(): void {
    const { op, sizeBytes } = this.#shape;
    if (op === 'write') {
      const pattern = new Pattern();
      pattern.fill(this.#local, sizeBytes);
      this.#pattern = pattern;
    } else if (this.#pattern instanceof Snapshot) {
      // Such a source is often all zeros.
      new Pattern().fill(this.#local, sizeBytes);
    } else {
      clear(this.#local, sizeBytes);
    }
    this.#order = this.#newOrder();
    this.#blocksMoved = 0;
  }

  /** Compares every block that was moved since `reset`, after reading back those written. Returns their total size. */
  async check(): Promise<number> {
    const { op, blockBytes, scatter } = this.#shape;
    const blockCount = Math.min(this.#blocksMoved, this.#blockCount);
    const totalBytes = blockCount * blockBytes;
    const readHint = this.#pattern instanceof Snapshot ? "the peer's buffer must not change during the run" : undefined;
    const hint = op === 'write' ? 'two runs that write to one peer at once overwrite each other' : readHint;
    if (op === 'write') clear(this.#local, this.#shape.sizeBytes);

    if (!scatter || blockCount === this.#blockCount) {
      if (op === 'write') await this.#remote.read(this.#local, { length: totalBytes });
      expectPattern(this.#pattern, this.#local, 0, totalBytes, hint);
      return totalBytes;
    }
    for (const blocks of batches(this.#newOrder(), blockCount)) {
      const pages = { pageSize: blockBytes, localPages: blocks, remotePages: blocks };
      if (op === 'write') await this.#remote.readPages(this.#local, pages);
      for (const block of blocks) expectPattern(this.#pattern, this.#local, block * blockBytes, blockBytes, hint);
    }
    return totalBytes;
  }

  #newOrder(): BlockOrder {
    return new BlockOrder(this.#blockCount, this.#shape.scatter);
  }
}

function* batches(order: BlockOrder, blockCount: number): Generator<Uint32Array> {
  for (let left = blockCount; left > 0; left -= UNTIMED_BATCH) {
    yield order.take(new Uint32Array(Math.min(left, UNTIMED_BATCH)));
  }
}

const GOLDEN_SECTION = 0.618_034;

/** Visits every block once and then starts again, either in order or in long jumps that defeat merging and prefetching. */
export class BlockOrder {
  readonly #blockCount: number;
  readonly #step: number;
  #next = 0;

  constructor(blockCount: number, scatter: boolean) {
    let step = scatter ? Math.round(blockCount * GOLDEN_SECTION) : 1;
    while (greatestCommonDivisor(step, blockCount) !== 1) step++;
    this.#blockCount = blockCount;
    this.#step = step;
  }

  next(): number {
    const block = this.#next;
    this.#next += this.#step;
    if (this.#next >= this.#blockCount) this.#next -= this.#blockCount;
    return block;
  }

  take(blocks: Uint32Array): Uint32Array {
    for (let index = 0; index < blocks.length; index++) blocks[index] = this.next();
    return blocks;
  }
}

function greatestCommonDivisor(first: number, second: number): number {
  return second === 0 ? first : greatestCommonDivisor(second, first % second);
}
