import { deferred, FarlaneError, ignore, Semaphore, type Deadline, type Deferred } from '../../core/index.js';
import { isNote, noteOf } from '../disk/cluster-notes.js';
import type { GraphFolder, WrittenArrays } from '../disk/folder.js';
import { fillOf, Merger } from '../indexing/merger.js';
import type { Backend, Build, Snapshot, Transaction } from '../storage/backend.js';
import type { Change } from '../storage/change.js';
import { collectSoon } from '../storage/collecting.js';
import { applyChange } from '../storage/layer-writer.js';
import { emptiedPartition, emptyPartition, type Partition, type Statistics } from '../storage/partition.js';
import { OpenTransaction } from './transaction.js';

/** Transactions that share a sync. */
interface Batch {
  readonly changes: Change[];
  partition: Partition;
  readonly synced: Deferred<void>;
}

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
  readonly #merger: Merger;

  constructor(partition = emptyPartition(0, 1), folder?: GraphFolder) {
    this.partition = this.#head = partition;
    this.#folder = folder;
    this.#merger = new Merger({
      folder,
      committed: () => this.partition,
      takeTurn: async (deadline) => {
        await this.#writeTurn.acquire(deadline);
        await this.#drain();
        return () => this.#writeTurn.release();
      },
      switchTo: (arrays, merge) => this.#switchTo(arrays, merge),
    });
  }

  static async inFolder(path: string, deadline: Deadline): Promise<LocalBackend> {
    const { GraphFolder } = await import('../disk/folder.js');
    const { folder, base = emptyPartition(0, 1), changes } = await GraphFolder.open(path, deadline);
    try {
      const note = changes.find(isNote);
      if (note) {
        const { node, nodeCount } = noteOf(note).owner;
        const message = `${path} holds only the part of node ${node} of a cluster of ${nodeCount}`;
        throw new FarlaneError('INVALID_ARGUMENT', message, { hint: 'Open it as a member of that cluster.' });
      }
      let partition = base;
      for (const change of changes) ({ partition } = await applyChange(partition, change, deadline));
      const backend = new LocalBackend(partition, folder);
      backend.#merger.startIfDue();
      // Programs that each close before a merge can finish would let the layer grow for ever.
      if (fillOf(partition) >= 2) await backend.#merger.finish(deadline);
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
      if (transaction.rebuilt || this.#emptiesFolder(transaction)) await this.#commitWhole(transaction, deadline);
      else synced = this.#commit(transaction, deadline);
    } finally {
      this.#writeTurn.release();
    }
    await synced;
    return result;
  }

  async close(deadline: Deadline): Promise<void> {
    await this.#merger.close(deadline);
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
    this.#merger.follow(changes);
  }

  /** Logging the deletions would take room on the disk, and give none back. */
  #emptiesFolder({ base, partition }: OpenTransaction): boolean {
    return this.#folder !== undefined && partition !== base && partition.statistics.quadCount === 0;
  }

  /** For a transaction that leaves nothing of the old arrays. */
  async #commitWhole(transaction: OpenTransaction, deadline: Deadline): Promise<void> {
    await this.#drain();
    this.#checkStillValid(transaction, deadline);
    await this.#merger.replace(async () => {
      if (!this.#emptiesFolder(transaction))
        return this.#switchTo(await this.#folder?.writeArrays(transaction.rebuilt!, deadline), transaction);
      await this.#folder!.empty(transaction.partition);
      return this.#switchTo(undefined, { partition: emptiedPartition(transaction.partition), changes: [] });
    });
  }

  async #switchTo(
    arrays: WrittenArrays | undefined,
    { partition, changes }: { partition: Partition; changes: readonly Change[] },
  ): Promise<void> {
    if (arrays) await this.#folder!.switchTo(arrays, changes);
    collectSoon(this.partition);
    this.partition = this.#head = partition;
    this.onNewArrays();
  }
}
