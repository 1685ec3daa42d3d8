import { Deadline, deferred, FarlaneError, ignore, messageOf, Semaphore, type Deferred } from '../../core/index.js';
import type { GraphFolder, WrittenArrays } from '../disk/folder.js';
import { Merge } from '../indexing/merge.js';
import type { Backend, Build, Snapshot, Transaction } from '../storage/backend.js';
import type { Change } from '../storage/change.js';
import { collectSoon } from '../storage/collecting.js';
import { mergeBytesOf } from '../storage/layer.js';
import { applyChange } from '../storage/layer-writer.js';
import { emptyPartition, type Partition, type Statistics } from '../storage/partition.js';
import { OpenTransaction } from './transaction.js';

/** Transactions that share a sync. */
interface Batch {
  readonly changes: Change[];
  partition: Partition;
  readonly synced: Deferred<void>;
}

interface Merging {
  readonly deadline: Deadline;
  /** What has been committed since it began, and it has not caught up with. */
  readonly backlog: Change[];
  done?: Promise<void>;
}

/** A merge keeps the writers waiting only for its last so many changes, unless they outrun it round after round. */
const [LAST_CHANGES, CATCH_UP_ROUNDS] = [64, 8];

/** How many times its weight for a merge the layer has. */
const fillOf = ({ layer }: Partition): number => (layer ? layer.weightBytes / mergeBytesOf(layer.flat) : 0);

/** All the data, in this process. Old arrays go when the last query or result that has them does. */
export class LocalBackend implements Backend {
  /** What is committed. */
  partition: Partition;
  onNewArrays: () => void = ignore;
  readonly #folder: GraphFolder | undefined;
  /** With what waits for a sync. The next transaction begins here. */
  #head: Partition;
  readonly #writeTurn = new Semaphore(1);
  #writing: Batch | undefined;
  #waiting: Batch | undefined;
  #syncFailure: unknown;
  #merging: Merging | undefined;
  /** Higher after a merge has failed, so that it is not tried again for each change. */
  #mergeFill = 1;
  /** A load is putting new arrays in place. A merge that began now would bring back the old ones. */
  #isReplacing = false;
  #isClosed = false;

  constructor(partition = emptyPartition(0, 1), folder?: GraphFolder) {
    this.partition = this.#head = partition;
    this.#folder = folder;
  }

  static async inFolder(path: string, deadline: Deadline): Promise<LocalBackend> {
    const { GraphFolder } = await import('../disk/folder.js');
    const { folder, base = emptyPartition(0, 1), changes } = await GraphFolder.open(path, deadline);
    try {
      if (base.nodeCount > 1) {
        const message = `${path} holds only the part of node ${base.node} of a cluster of ${base.nodeCount}`;
        throw new FarlaneError('INVALID_ARGUMENT', message, { hint: 'Open it as a member of that cluster.' });
      }
      let partition = base;
      for (const change of changes) ({ partition } = await applyChange(partition, change, deadline));
      const backend = new LocalBackend(partition, folder);
      backend.#mergeIfDue();
      // Programs that each close before a merge can finish would let the layer grow for ever.
      if (fillOf(partition) >= 2) await deadline.allow(backend.#merging!.done!);
      return backend;
    } catch (error) {
      await folder.close();
      throw error;
    }
  }

  get statistics(): Statistics {
    return this.partition.statistics;
  }

  open(): Snapshot {
    return { partition: this.partition, statistics: this.statistics, [Symbol.dispose]: ignore };
  }

  load(build: Build, deadline: Deadline): Promise<void> {
    return this.update((transaction) => transaction.load(build), deadline);
  }

  /** Once it is being written, the deadline no longer holds: a call that rejects has changed nothing. */
  async update<Result>(work: (transaction: Transaction) => Promise<Result>, deadline: Deadline): Promise<Result> {
    await this.#writeTurn.acquire(deadline);
    let result: Result;
    let synced: Promise<void> | undefined;
    try {
      const transaction = new OpenTransaction(this.#head, deadline);
      result = await work(transaction);
      if (transaction.rebuilt) await this.#commitRebuilt(transaction, transaction.rebuilt, deadline);
      else synced = this.#commit(transaction, deadline);
    } finally {
      this.#writeTurn.release();
    }
    await synced;
    return result;
  }

  async close(deadline: Deadline): Promise<void> {
    // In a folder a merge is worth finishing: it gives space back, and the next opening is quicker.
    if (this.#folder && this.#merging) await deadline.allow(this.#merging.done!);
    this.#isClosed = true;
    this.#merging?.deadline.expire(new FarlaneError('CLOSED', 'the graph is closed'));
    await this.#merging?.done;
    collectSoon(this.partition);
    this.partition = this.#head = emptyPartition(0, 1);
    await this.#folder?.close();
  }

  #checkStillValid({ base }: OpenTransaction, deadline: Deadline): void {
    deadline.throwIfExpired();
    // It has read what an earlier transaction wrote, which could not be kept.
    if (base !== this.#head) throw this.#syncFailure;
  }

  #commit(transaction: OpenTransaction, deadline: Deadline): Promise<void> | undefined {
    this.#checkStillValid(transaction, deadline);
    const { changes, partition } = transaction;
    if (changes.length === 0) return (this.#waiting ?? this.#writing)?.synced.promise;
    this.#head = partition;
    if (!this.#folder) return void this.#reveal(partition, changes);
    const batch = (this.#waiting ??= { changes: [], partition, synced: deferred() });
    for (const change of changes) batch.changes.push(change);
    batch.partition = partition;
    if (!this.#writing) void this.#writeBatches(this.#folder);
    return batch.synced.promise;
  }

  async #writeBatches(folder: GraphFolder): Promise<void> {
    while (this.#waiting) {
      const batch = (this.#writing = this.#waiting);
      this.#waiting = undefined;
      await folder.append(batch.changes).then(
        () => {
          this.#reveal(batch.partition, batch.changes);
          batch.synced.resolve();
        },
        (error: unknown) => {
          for (const failed of [batch, this.#waiting]) failed?.synced.reject(error);
          [this.#head, this.#waiting, this.#syncFailure] = [this.partition, undefined, error];
        },
      );
    }
    this.#writing = undefined;
  }

  /** With the write turn, after which nothing is being written. */
  async #drain(): Promise<void> {
    await (this.#waiting ?? this.#writing)?.synced.promise.catch(ignore);
  }

  #reveal(partition: Partition, changes: readonly Change[]): void {
    this.partition = partition;
    for (const change of changes) this.#merging?.backlog.push(change);
    this.#mergeIfDue();
  }

  async #commitRebuilt(transaction: OpenTransaction, flat: Partition, deadline: Deadline): Promise<void> {
    await this.#drain();
    this.#checkStillValid(transaction, deadline);
    this.#merging?.deadline.expire(new FarlaneError('CLOSED', 'a load has done the merge'));
    this.#isReplacing = true;
    try {
      await this.#switchTo(await this.#folder?.writeArrays(flat, deadline), transaction);
    } finally {
      this.#isReplacing = false;
      this.#mergeIfDue();
    }
  }

  async #switchTo(
    arrays: WrittenArrays | undefined,
    { partition, changes }: { partition: Partition; changes: readonly Change[] },
  ): Promise<void> {
    if (arrays) await this.#folder!.switchTo(arrays, changes);
    collectSoon(this.partition);
    this.partition = this.#head = partition;
    this.#mergeFill = 1;
    this.onNewArrays();
    this.#mergeIfDue();
  }

  #mergeIfDue(): void {
    if (this.#isClosed || this.#isReplacing || this.#merging || fillOf(this.partition) < this.#mergeFill) return;
    const merging: Merging = (this.#merging = { deadline: new Deadline('merging'), backlog: [] });
    merging.done = this.#merge(merging)
      .catch((error: unknown) => {
        if (merging.deadline.expired) return;
        this.#mergeFill = fillOf(this.partition) + 1;
        process.emitWarning(`Farlane: the graph's changes could not be merged: ${messageOf(error)}`, {
          code: 'FARLANE_MERGE_FAILED',
          detail: 'Nothing is lost. It is tried again after more changes, and until then queries are slower.',
        });
      })
      .then(() => {
        this.#merging = undefined;
        this.#mergeIfDue();
      });
  }

  async #merge({ deadline, backlog }: Merging): Promise<void> {
    const merge = await Merge.onThread(this.partition, deadline);
    const catchUp = async (): Promise<void> => {
      // A load that brings new arrays ends the merge first, so until then the committed partition has the backlog's terms.
      deadline.throwIfExpired();
      const old = this.partition;
      for (const change of backlog.splice(0)) await merge.follow(change, old, deadline);
    };
    const arrays = await this.#folder?.writeArrays(merge.flat, deadline);
    let hasTurn = false;
    try {
      try {
        for (let round = 0; round < CATCH_UP_ROUNDS && backlog.length > LAST_CHANGES; round++) await catchUp();
        await this.#writeTurn.acquire(deadline);
        hasTurn = true;
        await this.#drain();
        await catchUp();
      } catch (error) {
        if (arrays) await this.#folder!.discard(arrays);
        throw error;
      }
      await this.#switchTo(arrays, merge);
    } finally {
      if (hasTurn) this.#writeTurn.release();
    }
  }
}
