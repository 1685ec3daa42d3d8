// What queries hold is counted three ways: against the query's own limit, against the limit for all the queries of the
// process, and against the JavaScript heap of the thread, since V8 may end the whole process when one heap is full.
import { totalmem } from 'node:os';
import { getHeapStatistics } from 'node:v8';
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads';
import { FarlaneError } from '../core/index.js';
import { BusyError } from './limits.js';

const MIB = 2 ** 20;
/** The process's count is of whole slabs, so that threads seldom touch it, and light queries never. */
const SLAB_BYTES = 64 * 1024;
/** So much of its plan and of the rows on their way does not count against a query's own limit. */
const WORKING_BYTES = MIB;

/** V8's flags hold for every thread, but our workers are not told of them. */
const FLAGS_KEY = 'farlane/graph flags';
const nodeFlags =
  (getEnvironmentData(FLAGS_KEY) as string | undefined) ?? [process.env.NODE_OPTIONS, ...process.execArgv].join(' ');
setEnvironmentData(FLAGS_KEY, nodeFlags);

function bytesOfFlag(name: string): number | undefined {
  const given = [...nodeFlags.replaceAll('_', '-').matchAll(new RegExp(`--${name}=(\\d+)`, 'g'))].at(-1);
  return Number(given?.[1]) * MIB || undefined;
}

/** V8's own limit includes the young generation, where nothing can stay. That is three semi-spaces. */
function estimateOldSpaceBytes(): number {
  const limitBytes = getHeapStatistics().heap_size_limit;
  const semiSpaceBytes = bytesOfFlag('max-semi-space-size');
  if (semiSpaceBytes) return limitBytes - 3 * 2 ** Math.ceil(Math.log2(semiSpaceBytes));
  // The default is at most this, and less on a small machine.
  const defaultBytes = (parseInt(process.versions.node) < 23 ? 16 : 64) * MIB;
  return Math.max(limitBytes - 3 * defaultBytes, limitBytes / 4);
}

/** What Node and the parser take before any query. */
const FIXED_HEAP_BYTES = 20 * MIB;
const oldSpaceBytes = bytesOfFlag('max-old-space-size') ?? estimateOldSpaceBytes();

/**
 * What queries may fill of this thread's heap. A collection that began during one query keeps that one's garbage beside what
 * the next holds, and long strings waste up to a third of their pages. The cap keeps arrays below the length at which V8 gives up.
 */
export const HEAP_SHARE_BYTES = Math.floor(
  Math.min(Math.max(oldSpaceBytes - FIXED_HEAP_BYTES, oldSpaceBytes / 2) / 3, 4096 * MIB),
);

/** Of the machine, or of the container. */
export const MACHINE_BYTES = Math.min(totalmem(), process.constrainedMemory() || Infinity);

export interface MemoryLimits {
  readonly queryBytes: number;
  /** For all the queries of the process together. */
  readonly processBytes: number;
}

/** For what is held on behalf of a query whose own limit is kept elsewhere. */
export const sharedLimits = (processBytes = MACHINE_BYTES / 2): MemoryLimits => ({
  queryBytes: Infinity,
  processBytes,
});

/** For parsing and for templates, which tell no working memory apart from the rest. */
export const withWorkingBytes = (limits: MemoryLimits): MemoryLimits => ({
  ...limits,
  queryBytes: limits.queryBytes + WORKING_BYTES,
});

/** Counts of slabs, which threads share. */
export interface SlabCounts {
  readonly process: Int32Array;
  /** One thread's part of that, which the main thread gives back if it ends the worker. */
  readonly thread: Int32Array;
}

const newCount = (): Int32Array => new Int32Array(new SharedArrayBuffer(4));

let slabCounts: SlabCounts = { process: newCount(), thread: newCount() };
let threadHeapBytes = 0;

export const slabCountsForWorker = (): SlabCounts => ({ process: slabCounts.process, thread: newCount() });

/** A worker calls this before it holds anything. */
export function useSlabCounts(given: SlabCounts): void {
  slabCounts = given;
}

/** For a worker that has exited. */
export function releaseSlabCounts({ process, thread }: SlabCounts): void {
  Atomics.sub(process, 0, Atomics.exchange(thread, 0, 0));
}

/**
 * What a string takes of the heap. Measuring it also makes V8 copy it into one piece, so that it no longer keeps alive
 * the longer strings that it was cut from.
 */
export const bytesOfText = (text: string): number => (Buffer.byteLength(text) === text.length ? 1 : 2) * text.length;

/** Both throw LIMIT_EXCEEDED past a limit, and take a negative number to give memory back. */
export interface MemoryCounter {
  /** For typed arrays. */
  hold(bytes: number): void;
  /** For strings, objects and plain arrays. */
  holdHeap(bytes: number): void;
}

const hintFor = (setting: string): string => `Do less at once, as with a LIMIT, or raise ${setting}.`;

/** The error at a limit that queries share. A query that holds nearly all of it is not told to try again later. */
function refusal(ownShare: number, limit: string, setting: string): FarlaneError {
  if (ownShare < 0.9) return new BusyError(`the requests that are running need more than ${limit}`);
  return new FarlaneError('LIMIT_EXCEEDED', `the request needs more than ${limit}`, { hint: hintFor(setting) });
}

/** What one query holds on one thread. Disposing of it gives all of that back. */
export class QueryMemory implements MemoryCounter, Disposable {
  #heldBytes = 0;
  #heapBytes = 0;
  #carriedBytes = 0;
  #slabCount = 0;
  #isOpen = true;

  constructor(readonly limits: MemoryLimits) {}

  hold(bytes: number): void {
    this.#heldBytes += bytes;
    const { queryBytes } = this.limits;
    if (bytes > 0 && this.#heldBytes - Math.min(this.#carriedBytes, WORKING_BYTES) > queryBytes) {
      throw new FarlaneError('LIMIT_EXCEEDED', `the request needs more than its ${queryBytes} bytes of memory`, {
        hint: hintFor('the limit on memory'),
      });
    }
    const spareBytes = (this.#slabCount + 1) * SLAB_BYTES - this.#heldBytes;
    if (bytes > 0 ? spareBytes <= 0 : spareBytes > MIB) this.#reserve(Math.floor(this.#heldBytes / SLAB_BYTES));
  }

  holdHeap(bytes: number): void {
    if (!this.#isOpen) return;
    this.#heapBytes += bytes;
    threadHeapBytes += bytes;
    this.hold(bytes);
    if (bytes <= 0 || threadHeapBytes <= HEAP_SHARE_BYTES) return;
    const limit = `the ${HEAP_SHARE_BYTES} bytes of memory that requests may fill of the JavaScript heap`;
    throw refusal(this.#heapBytes / HEAP_SHARE_BYTES, limit, "Node's --max-old-space-size");
  }

  /** Like `hold`, for the plan and for rows on their way from one operator to the next. */
  carry(bytes: number): void {
    this.#carriedBytes += bytes;
    this.hold(bytes);
  }

  [Symbol.dispose](): void {
    if (!this.#isOpen) return;
    this.#reserve(0);
    threadHeapBytes -= this.#heapBytes;
    this.#isOpen = false;
  }

  /** Told of each growth, in whole slabs. */
  protected onGrowth?(bytes: number): void;

  #reserve(slabCount: number): void {
    const added = slabCount - this.#slabCount;
    if (!this.#isOpen || added === 0) return;
    this.#slabCount = slabCount;
    const countBefore = Atomics.add(slabCounts.process, 0, added);
    Atomics.add(slabCounts.thread, 0, added);
    if (added < 0) return;
    const { processBytes } = this.limits;
    if ((countBefore + added) * SLAB_BYTES <= processBytes) return this.onGrowth?.(added * SLAB_BYTES);
    const limit = `the ${processBytes} bytes of memory that all requests may hold together`;
    throw refusal(this.#heldBytes / processBytes, limit, 'processMemoryBytes');
  }
}

/** A part of a query's memory that is given back as one, such as all that one run of an operator holds. */
export class Account implements MemoryCounter, Disposable {
  readonly #memory: MemoryCounter;
  #bytes = 0;
  #heapBytes = 0;

  constructor(memory: MemoryCounter) {
    this.#memory = memory;
  }

  hold(bytes: number): void {
    this.#bytes += bytes;
    this.#memory.hold(bytes);
  }

  holdHeap(bytes: number): void {
    this.#heapBytes += bytes;
    this.#memory.holdHeap(bytes);
  }

  /** It can be used again afterwards. */
  [Symbol.dispose](): void {
    if (this.#bytes > 0) this.hold(-this.#bytes);
    if (this.#heapBytes > 0) this.holdHeap(-this.#heapBytes);
  }
}
