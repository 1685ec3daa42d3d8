import type { WaitOptions } from '../core/index.js';
import type { Peer, Region } from '../transfer/index.js';

/** One version of a checkpoint. */
export interface Checkpoint {
  name: string;
  /** Different for each time that the name is published. */
  version: string;
  /** The label that its publisher gave it. It does not order the versions. */
  step?: number;
  /** Orders the versions of a name. */
  publishedAtMs: number;
  /** For a pulled folder that was published with more or fewer files: when that was. It orders those of one date. */
  amendedAtMs?: number;
  byteLength: number;
  /** Files or buffers. */
  fileCount: number;
  /** It comes from Mooncake's P2P Store, which has no hashes. */
  isUnchecked?: true;
}

export interface Progress {
  /** `checking` hashes what is here, `fetching` moves the rest, and `finishing` gives files their names. */
  phase: 'checking' | 'fetching' | 'finishing';
  /** While fetching, it counts the bytes that were here already. */
  doneBytes: number;
  totalBytes: number;
  movedBytes: number;
  /** The holders that it is in touch with. */
  holderCount: number;
}

export interface ProgressOptions extends WaitOptions {
  /** Called at most ten times a second, and at the start and the end of each phase. */
  onProgress?: (progress: Progress) => void;
}

export interface PublishOptions extends ProgressOptions {
  /** The unit of checking and of moving. By default it suits the size, and is 1 MiB for most models. */
  shardBytes?: number;
  /** Follows links wherever they lead, and not only within the folder or into the blobs of its Hugging Face cache. */
  allowOutsideLinks?: boolean;
  /** Makes a new version even of a folder whose pulled files are unchanged, which takes every follower back to its weights. */
  asNew?: boolean;
}

export interface FindOptions extends WaitOptions {
  /** Holders to ask, as peers, addresses or names. Without it the engine needs `metadata`. */
  from?: string | Peer | readonly (string | Peer)[];
}

export interface WaitForOptions extends FindOptions {
  /** Waits for a later version than this one. */
  newerThan?: Checkpoint;
}

export interface PullOptions extends FindOptions, ProgressOptions {
  /** The files or buffers to take; by default all. */
  only?: readonly string[];
  /** With `false`, nothing of it is served to others. */
  share?: boolean;
  /** Takes the latest version on offer even if the folder, or this store, has had a newer one. */
  allowOlder?: boolean;
}

/** Regions, or views of regions, by name. */
export type Buffers = Readonly<Record<string, Region | Uint8Array>> | ReadonlyMap<string, Region | Uint8Array>;

/** The indexes from `start` up to `end` of one dimension of a tensor, and all of the others. */
export interface Slice {
  dim: number;
  start: number;
  end: number;
}

export interface FetchOptions extends PullOptions {
  /** Where buffers receive. Those that are not named here get new memory. */
  into?: Buffers;
}

export interface FetchTensorsOptions extends FindOptions, ProgressOptions {
  /** The files to look in; by default all that end in `.safetensors`. */
  only?: readonly string[];
  /** Takes the latest version on offer even if this store has had a newer one. */
  allowOlder?: boolean;
  /** Where tensors receive. Those that are not named here get new memory. */
  into?: Buffers;
}

/** What a fetch or a pull did. */
export interface Receipt extends Checkpoint {
  /** Over the network, without the manifest. */
  movedBytes: number;
  /** What was here already. */
  reusedBytes: number;
  /** Shards that failed their check, and were fetched again. */
  badShardCount: number;
  holders: { address: string; movedBytes: number }[];
}

/** Where a buffer lies. */
export interface Part {
  readonly region: Region;
  readonly offset: number;
  readonly byteLength: number;
  view(): Buffer;
}

export interface Tensor extends Part {
  /** As safetensors writes it, such as `BF16`. */
  readonly dtype: string;
  readonly shape: readonly number[];
}

export interface Fetched<Item extends Part = Part> extends Receipt, AsyncDisposable {
  readonly buffers: ReadonlyMap<string, Item>;
  /** Stops serving it, and frees the memory that the fetch allocated. */
  close(options?: WaitOptions): Promise<void>;
}
