import { Condition, ignore, Semaphore, type Deadline } from '../../core/index.js';
import type { WrittenArrays } from '../disk/folder.js';
import type { Merge } from '../indexing/merge.js';
import { Merger } from '../indexing/merger.js';
import type { Built } from '../storage/backend.js';
import type { Partition } from '../storage/partition.js';
import type { NodeFolder, Restored } from './node-folder.js';
import type { Lease, OwnRegions } from './regions.js';

/** This node's data between loads: where the next one begins, the merges of its layer, and its folder. */
export class OwnPart {
  /** The committed data. After a merge it has other arrays than queries use, until the next load. */
  head: Partition;
  readonly folder: NodeFolder | undefined;
  /** For a load, or for the end of a merge. */
  readonly turn = new Semaphore(1);
  readonly #regions: OwnRegions;
  readonly #merger: Merger;
  readonly #decided = new Condition();
  #prepared: Built | undefined;
  /** On merged arrays, so that the load that takes them up need not register them. */
  #lease: Lease | undefined;

  constructor({ partition, undecided }: Restored, folder: NodeFolder | undefined, regions: OwnRegions) {
    this.head = partition;
    this.#prepared = undecided;
    this.folder = folder;
    this.#regions = regions;
    this.#merger = new Merger({
      folder,
      committed: () => this.head,
      takeTurn: (deadline) => this.#takeTurn(deadline),
      switchTo: (arrays, merge) => this.#switchTo(arrays, merge),
    });
    this.#merger.startIfDue();
  }

  async prepare(built: Built, deadline: Deadline): Promise<void> {
    this.#prepared = built;
    await this.folder?.prepare(built, deadline);
  }

  /** After the folder has been told. The load's generation has its own lease by now. */
  commit(): void {
    const { partition, change } = this.#prepared!;
    this.head = partition;
    if (!change) this.#merger.abandon();
    this.#endLoad();
    void this.#setLease(undefined);
    this.#merger.follow(change ? [change] : []);
  }

  async drop(): Promise<void> {
    await this.folder?.drop();
    this.#endLoad();
  }

  async close(deadline: Deadline): Promise<void> {
    // A merge would wait for the verdict.
    if (this.#prepared) await this.#merger.stop();
    else await this.#merger.close(deadline);
    await this.#setLease(undefined);
  }

  #endLoad(): void {
    this.#prepared = undefined;
    this.#decided.announce();
  }

  async #setLease(lease: Lease | undefined): Promise<void> {
    const old = this.#lease;
    this.#lease = lease;
    await old?.close();
  }

  /** The old log must stay while it has a load that may count. */
  async #takeTurn(deadline: Deadline): Promise<() => void> {
    for (;;) {
      await this.turn.acquire(deadline);
      if (!this.#prepared) return () => this.turn.release();
      this.turn.release();
      await deadline.race(this.#decided.next());
    }
  }

  async #switchTo(arrays: WrittenArrays | undefined, { partition, changes }: Merge): Promise<void> {
    if (arrays) await this.folder!.switchTo(arrays, changes);
    this.head = partition;
    await this.#regions.lease(partition).then((lease) => this.#setLease(lease), ignore);
  }
}
