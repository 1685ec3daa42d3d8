import { FarlaneError, finishAll, type Deadline } from '../../core/index.js';
import { TransferError, type TransferFailure } from '../../transfer/index.js';
import type { Links } from '../cluster/links.js';
import type { HolderInfo } from '../cluster/placement.js';
import { WATCH_LAG_MS } from '../cluster/roster.js';
import { KeyList, keyProblem } from '../keys.js';
import { BATCH, limits } from '../limits.js';
import { indexesBelow, repeated } from '../lists.js';
import { Grants } from './grants.js';
import { Put, type PutContext } from './put.js';
import { Removal } from './removal.js';
import { Search, type Destination } from './search.js';
import { STAGED_BYTES_PER_BATCH, stagedBytesOf, Staging } from './staging.js';
import type { Values } from './values.js';

/** Some keys of a batch failed, and all others have their results. */
export class BatchError<Result = unknown> extends TransferError {
  override readonly name: string = 'BatchError';
  /** By the index of the key. It is undefined for each that failed. */
  readonly results: readonly (Result | undefined)[];

  /** @internal */
  constructor(failures: TransferFailure[], results: (Result | undefined)[]) {
    super(failures, results.length);
    this.results = results;
  }
}

/** So that one batch is prepared and looked up while another's bytes move. */
const BATCHES_IN_FLIGHT = 3;

/** The indexes of the keys that have not failed, cut into batches. */
function batchesOf(keys: readonly string[], values?: Values, isStaged = false): number[][] {
  const all = indexesBelow(keys.length);
  const indexes = values?.failures.size ? all.filter((index) => !values.failures.has(index)) : all;
  const batches: number[][] = [];
  let start = 0;
  let keyBytes = 0;
  let pieceCount = 0;
  let stagedBytes = 0;
  for (let at = 0; at < indexes.length; at++) {
    const index = indexes[at]!;
    const pieces = values ? values.layout.pieceCountOf(index) : 0;
    const isFull = at - start === BATCH.keys || keyBytes >= BATCH.keyBytes || stagedBytes >= STAGED_BYTES_PER_BATCH;
    if (isFull || (pieceCount > 0 && pieceCount + pieces > BATCH.pieces)) {
      batches.push(indexes.slice(start, at));
      start = at;
      keyBytes = pieceCount = stagedBytes = 0;
    }
    keyBytes += 3 * keys[index]!.length;
    pieceCount += pieces;
    if (isStaged) stagedBytes += stagedBytesOf(values!, index);
  }
  if (indexes.length > 0) batches.push(start === 0 ? indexes : indexes.slice(start));
  return batches;
}

function listOf(keys: readonly string[], indexes: number[]): KeyList {
  return KeyList.of(indexes.length === keys.length ? keys : indexes.map((index) => keys[index]!));
}

function runAll(all: number[][], run: (indexes: number[]) => Promise<void>): Promise<unknown> {
  if (all.length === 1) return run(all[0]!);
  let next = 0;
  const work = async (): Promise<void> => {
    try {
      while (next < all.length) await run(all[next++]!);
    } finally {
      next = all.length;
    }
  };
  return finishAll(Array.from({ length: BATCHES_IN_FLIGHT }, work));
}

function noteKeyProblems(keys: readonly string[], { failures }: Values): void {
  for (let index = 0; index < keys.length; index++) {
    const problem = keyProblem(keys[index]);
    if (problem) failures.set(index, problem);
  }
}

export function throwIfAnyFailed<Result>({ failures }: Values, results: (Result | undefined)[]): void {
  if (failures.size === 0) return;
  const list = Array.from(failures, ([index, error]) => ({ index, error })).sort(
    (left, right) => left.index - right.index,
  );
  throw new BatchError(
    list,
    results.map((result, index) => (failures.has(index) ? undefined : result)),
  );
}

/** Carries out a cache's calls, in batches. A key that fails alone is noted among the failures of its values. */
export class Client implements PutContext {
  readonly grants = new Grants();
  readonly #staging: Staging;

  constructor(
    readonly name: string,
    readonly replicas: number,
    readonly links: Links,
  ) {
    this.#staging = new Staging(links.engine);
  }

  async put(keys: readonly string[], values: Values, deadline: Deadline): Promise<(boolean | undefined)[]> {
    noteKeyProblems(keys, values);
    const largestBytes = this.links.roster.placement.largestBytes || Infinity;
    for (let index = 0; index < keys.length; index++) {
      const size = values.layout.sizeOf(index);
      if (size > Math.min(limits.valueBytes, largestBytes)) values.failures.set(index, this.tooLarge(size));
    }
    const results = repeated<boolean | undefined>(undefined, keys.length);
    const patientUntilMs = performance.now() + (this.links.engine.metadata ? WATCH_LAG_MS : 0);
    await runAll(batchesOf(keys, values, values.hasBuffers), (indexes) =>
      this.#staging.during(values, indexes, deadline, () =>
        new Put(this, listOf(keys, indexes), values, indexes, results).run(deadline, patientUntilMs),
      ),
    );
    return results;
  }

  tooLarge(size: number): FarlaneError {
    const limit =
      size > limits.valueBytes
        ? `the limit is ${limits.valueBytes}`
        : `the largest holder of the cache ${JSON.stringify(this.name)} lends ${this.links.roster.placement.largestBytes}`;
    return new FarlaneError('LIMIT_EXCEEDED', `a value of ${size} bytes can never fit: ${limit}`, {
      hint: `Cut the value into several${size > limits.valueBytes ? '' : ', or lend more'}.`,
    });
  }

  /** Gives the size of each value, which it reads if there is a destination. */
  async find(keys: readonly string[], deadline: Deadline, destination?: Destination): Promise<(number | undefined)[]> {
    const values = destination?.values;
    if (values) noteKeyProblems(keys, values);
    const sizes = repeated<number | undefined>(undefined, keys.length);
    await runAll(batchesOf(keys, values), async (indexes) => {
      const search = new Search(this.links, listOf(keys, indexes), this.replicas, destination, indexes);
      await search.run(deadline, true);
      for (let position = 0; position < indexes.length; position++) sizes[indexes[position]!] = search.sizes[position];
    });
    return sizes;
  }

  async remove(keys: readonly string[], own: HolderInfo | undefined, deadline: Deadline): Promise<boolean[]> {
    if (keys.length === 0) return [];
    const batches = batchesOf(keys);
    const removal = new Removal(
      this.links,
      batches.map((indexes) => listOf(keys, indexes)),
      own,
    );
    await removal.run(deadline);
    return batches.flatMap((indexes, batch) => indexes.map((_, position) => removal.found[batch]!.has(position)));
  }

  async clear(own: HolderInfo | undefined, deadline: Deadline): Promise<number> {
    const removal = new Removal(this.links, undefined, own);
    await removal.run(deadline);
    return removal.count;
  }

  async close(): Promise<void> {
    await this.grants.close();
    await this.#staging.close();
  }
}
