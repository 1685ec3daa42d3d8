import type { Deadline } from '../../core/index.js';
import type { Build, Transaction } from '../storage/backend.js';
import { QUAD_WORDS, type Change } from '../storage/change.js';
import { applyChange } from '../storage/layer-writer.js';
import type { Partition } from '../storage/partition.js';

/** What one request has done so far, which nobody else sees. */
export class OpenTransaction implements Transaction {
  partition: Partition;
  /** New flat arrays, if a large load has built some. */
  rebuilt: Partition | undefined;
  /** Since those, or since `base`. */
  changes: Change[] = [];

  constructor(
    readonly base: Partition,
    private readonly deadline: Deadline,
  ) {
    this.partition = base;
  }

  async apply(wanted: Change): Promise<{ deletedCount: number; addedCount: number }> {
    const { partition, change } = await applyChange(this.partition, wanted, this.deadline);
    if (partition !== this.partition) this.changes.push(change);
    this.partition = partition;
    return { deletedCount: change.deleted.length / QUAD_WORDS, addedCount: change.added.length / QUAD_WORDS };
  }

  async load(build: Build): Promise<void> {
    const { partition, change } = await build(this.partition, () => Promise.resolve(new Uint32Array(0)));
    if (change) this.changes.push(change);
    else [this.rebuilt, this.changes] = [partition, []];
    this.partition = partition;
  }
}
