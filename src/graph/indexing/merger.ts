import { Deadline, FarlaneError, messageOf } from '../../core/index.js';
import type { GraphFolder, WrittenArrays } from '../disk/folder.js';
import type { Change } from '../storage/change.js';
import { mergeBytesOf } from '../storage/layer.js';
import type { Partition } from '../storage/partition.js';
import { Merge } from './merge.js';

export interface MergeHost {
  readonly folder: Pick<GraphFolder, 'writeArrays' | 'discard'> | undefined;
  committed(): Partition;
  /** Resolves once nothing is being written. Nothing will be until what it gives is called. */
  takeTurn(deadline: Deadline): Promise<() => void>;
  /** With the turn. There are arrays if there is a folder. */
  switchTo(arrays: WrittenArrays | undefined, merge: Merge): Promise<void>;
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
export const fillOf = ({ layer }: Partition): number => (layer ? layer.weightBytes / mergeBytesOf(layer.flat) : 0);

/** Merges a layer in the background whenever it is full. */
export class Merger {
  readonly #host: MergeHost;
  #merging: Merging | undefined;
  /** Higher after a merge has failed, so that it is not tried again for each change. */
  #mergeFill = 1;
  #isReplacing = false;
  #isStopped = false;

  constructor(host: MergeHost) {
    this.#host = host;
  }

  /** For changes that have just been committed. */
  follow(changes: readonly Change[]): void {
    for (const change of changes) this.#merging?.backlog.push(change);
    this.startIfDue();
  }

  startIfDue(): void {
    if (this.#isStopped || this.#isReplacing || this.#merging || fillOf(this.#host.committed()) < this.#mergeFill)
      return;
    const merging: Merging = (this.#merging = { deadline: new Deadline('merging'), backlog: [] });
    merging.done = this.#merge(merging)
      .catch((error: unknown) => {
        if (merging.deadline.expired) return;
        this.#mergeFill = fillOf(this.#host.committed()) + 1;
        process.emitWarning(`Farlane: the graph's changes could not be merged: ${messageOf(error)}`, {
          code: 'FARLANE_MERGE_FAILED',
          detail: 'Nothing is lost. It is tried again after more changes, and until then queries are slower.',
        });
      })
      .then(() => {
        this.#merging = undefined;
        this.startIfDue();
      });
  }

  /** For a load that takes a while to put new flat arrays in place. A merge that began meanwhile would bring back the old ones. */
  async replace(work: () => Promise<void>): Promise<void> {
    this.abandon();
    this.#isReplacing = true;
    try {
      await work();
    } finally {
      this.#isReplacing = false;
      this.startIfDue();
    }
  }

  /** For a load that has brought new flat arrays. */
  abandon(): void {
    this.#merging?.deadline.expire(new FarlaneError('CLOSED', 'a load has done the merge'));
    this.#mergeFill = 1;
  }

  /** Waits for the merge that is under way, until the deadline. */
  async finish(deadline: Deadline): Promise<void> {
    if (this.#merging) await deadline.allow(this.#merging.done!);
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#merging?.deadline.expire(new FarlaneError('CLOSED', 'the graph is closed'));
    await this.#merging?.done;
  }

  async close(deadline: Deadline): Promise<void> {
    // In a folder a merge is worth finishing: it gives space back, and the next opening is quicker.
    if (this.#host.folder) await this.finish(deadline);
    await this.stop();
  }

  async #merge({ deadline, backlog }: Merging): Promise<void> {
    const host = this.#host;
    const merge = await Merge.onThread(host.committed(), deadline);
    const catchUp = async (): Promise<void> => {
      // A load that brings new arrays ends the merge first, so until then the committed partition has the backlog's terms.
      deadline.throwIfExpired();
      const old = host.committed();
      for (const change of backlog.splice(0)) await merge.follow(change, old, deadline);
    };
    const arrays = await host.folder?.writeArrays(merge.flat, deadline);
    let endTurn: (() => void) | undefined;
    try {
      try {
        for (let round = 0; round < CATCH_UP_ROUNDS && backlog.length > LAST_CHANGES; round++) await catchUp();
        endTurn = await host.takeTurn(deadline);
        await catchUp();
      } catch (error) {
        if (arrays) await host.folder!.discard(arrays);
        throw error;
      }
      await host.switchTo(arrays, merge);
      this.#mergeFill = 1;
    } finally {
      endTurn?.();
    }
  }
}
