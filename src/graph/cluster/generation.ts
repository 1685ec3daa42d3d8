import { ignore, type Deadline } from '../../core/index.js';
import type { Partition, Statistics, Version } from '../storage/partition.js';
import type { Member } from './member.js';
import type { Lease } from './regions.js';
import { RemotePart } from './remote-part.js';
import { RemoteTerms } from './remote-terms.js';

export const isSame = (left: Version, right: Version): boolean =>
  left.loadCount === right.loadCount && left.generation === right.generation;

/** The data after some loads: our partition, open to the others, and what we know of theirs. */
export class Generation {
  readonly partition: Partition;
  readonly version: Version;
  readonly lease: Lease;
  /** Of the other nodes. */
  readonly parts: readonly RemotePart[];
  readonly terms: RemoteTerms;
  /** What the load has added to our statistics, if it went into the layer in this run. */
  growth: Statistics | undefined;
  /** Of all nodes. Until it is summed only `quadCount` is, and no query may use it. */
  statistics: Statistics;
  isSummed: boolean;
  /** Our own queries that use it. */
  pinCount = 0;

  constructor(graphName: string, partition: Partition, lease: Lease, others: readonly Member[]) {
    this.partition = partition;
    this.version = { loadCount: partition.loadCount, generation: partition.generation };
    this.lease = lease;
    this.statistics = partition.statistics;
    this.isSummed = partition.loadCount === 0;
    this.parts = others.map((member) => new RemotePart(member, graphName, this.version));
    this.terms = new RemoteTerms(this.parts, partition.nodeCount);
  }

  setQuadCount(quadCount: number): void {
    this.statistics = { ...this.statistics, quadCount };
  }

  /** Ahead of the first query, which then needs nothing of the others' event loops. It never rejects. */
  async openParts(deadline: Deadline): Promise<void> {
    await Promise.all(this.parts.map(async (part) => part.open(deadline))).catch(ignore);
  }
}
