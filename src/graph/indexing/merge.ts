import type { Deadline } from '../../core/index.js';
import { DEFAULT_GRAPH, indexOf } from '../model/ids.js';
import { pace } from '../pace.js';
import { ChangeBuilder, type Change } from '../storage/change.js';
import { dictionaryOf } from '../storage/dictionary.js';
import { applyChange } from '../storage/layer-writer.js';
import type { Partition } from '../storage/partition.js';
import { runOnThread } from '../threads/task-thread.js';
import type { Rebuilt } from './rebuild.js';

/** So many ids are renumbered between two looks at the clock. */
const STEP_IDS = 1024;

/** New flat arrays, which catch up with the changes that were made while they were built. */
export class Merge {
  readonly flat: Partition;
  /** The flat arrays with `changes`. */
  partition: Partition;
  readonly changes: Change[] = [];
  readonly #newIds: Uint32Array | undefined;

  private constructor({ partition, newIds }: Rebuilt) {
    this.flat = this.partition = partition;
    this.#newIds = newIds;
  }

  static async onThread(partition: Partition, deadline: Deadline): Promise<Merge> {
    return new Merge(await runOnThread<Rebuilt>(new URL('./merge-main.js', import.meta.url), partition, deadline));
  }

  /** For the next change over the old arrays. `old` is any partition over those that has the change. */
  async follow(change: Change, old: Partition, deadline: Deadline): Promise<void> {
    const own = this.#newIds ? await this.#renumber(change, old, this.#newIds) : change;
    this.partition = (await applyChange(this.partition, own, deadline)).partition;
    this.changes.push(own);
  }

  /** A term that the merge has dropped, or has not seen, is found by its key. */
  async #renumber(change: Change, old: Partition, newIds: Uint32Array): Promise<Change> {
    const [builder, dictionary] = [new ChangeBuilder(this.partition), dictionaryOf(old)];
    const [deleted, added] = [change.deleted.slice(), change.added.slice()];
    for (const ids of [deleted, added]) {
      for (let at = 0; at < ids.length; at++) {
        if (at % STEP_IDS === 0) await pace();
        const id = ids[at]!;
        if (id !== DEFAULT_GRAPH) ids[at] = newIds[id] || builder.intern(dictionary.keyAt(indexOf(id, 1)));
      }
    }
    return { ...change, terms: builder.finish().terms, deleted, added };
  }
}
