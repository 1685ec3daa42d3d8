import type { Deadline } from '../../core/index.js';
import type { MemoryLimits } from '../memory.js';
import type { Table } from '../model/table.js';
import type { Change } from './change.js';
import type { Step } from './explore.js';
import type { DictionaryArrays, Partition, Statistics } from './partition.js';

/** How a step reaches other nodes' vertices. `auto` takes whichever looks cheaper. */
export const strategies = ['auto', 'read', 'ship'] as const;
export type Strategy = (typeof strategies)[number];

export interface Explored {
  /** It may be empty, and has at most `CHUNK_ROWS` rows. */
  table: Table;
  /** The rows that each step has given since the last of these. */
  counts: number[];
  way: 'read' | 'ship';
}

/** The other nodes, for one query, at one generation. All that it takes and gives can be posted between threads. */
export interface Remote {
  /** Of keys that other nodes own. `UNBOUND` for one that is not there. */
  idsOf(keys: readonly string[]): Promise<Uint32Array>;
  /** Of ids that other nodes own. It refuses before it fetches more than the limits allow. */
  keysOf(ids: Uint32Array, limits: MemoryLimits): Promise<string[]>;
  /**
   * What `explore` would give on the other nodes. Unless the first step scans, each row's vertex is another node's; if it
   * scans, all rows are for all of them. The caller may leave early. It holds a bounded amount, however much there is.
   */
  explore(steps: readonly Step[], input: Table): AsyncIterable<Explored>;
}

/** The data as one query sees it, which stays until it is disposed of. */
export interface Snapshot extends Disposable {
  readonly partition: Partition;
  /** Of all nodes. It is the same object for as long as the generation is. */
  readonly statistics: Statistics;
  readonly remote?: Remote;
}

/** What a load has read, before it is built. */
export interface Staged {
  generation: string;
  /** Our new terms. */
  terms: DictionaryArrays;
  /** The new quads' terms that other nodes own. */
  foreign: Pick<DictionaryArrays, 'text' | 'starts'>;
}

/** Gives the ids of the foreign terms, in their order. */
export type Resolve = (staged: Staged) => Promise<Uint32Array>;

/** A partition, and the change that led to it. Without one it has new flat arrays. */
export interface Built {
  partition: Partition;
  change: Change | undefined;
}

export type Build = (base: Partition, resolve: Resolve) => Promise<Built>;

/** One call at a time. */
export interface Transaction {
  /** With the changes so far. Its ids hold until the next call. */
  readonly partition: Partition;
  apply(change: Change): Promise<{ deletedCount: number; addedCount: number }>;
  load(build: Build): Promise<void>;
}

/** Where the data lives: in this process, or in a cluster. */
export interface Backend {
  readonly partition: Partition;
  readonly statistics: Statistics;
  /** Called when the partition has got other flat arrays. */
  onNewArrays: () => void;
  /** The deadline ends the remote's calls. */
  open(strategy: Strategy, deadline: Deadline): Snapshot;
  /** Queries see the partition that `build` makes once this resolves, and never if it rejects. */
  load(build: Build, deadline: Deadline): Promise<void>;
  /** Likewise, for all that `work` does. It has the graph to itself. */
  update<Result>(work: (transaction: Transaction) => Promise<Result>, deadline: Deadline): Promise<Result>;
  /** Rejects unless all other nodes answer, and have their parts. */
  ping?(deadline: Deadline): Promise<void>;
  /** What is wrong between the nodes. */
  check?(deadline: Deadline): Promise<string[]>;
  close(deadline: Deadline): Promise<void>;
}
