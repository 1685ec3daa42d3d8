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

/** One of the `count` parts of a version. Each is published by itself, as a rule by one rank of a trainer. */
export interface PartNumber {
  index: number;
  count: number;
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

export interface OwnerOptions extends WaitOptions {
  /** For programs that share a store. With it, `withdraw` and `dropReplica` end only what calls with that owner offer. */
  owner?: string;
}

export interface ProgressOptions extends OwnerOptions {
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
  /** A label for the version, such as the trainer's step. With it the version is always a new one. */
  step?: number;
  /** Publishes one part of the version that has this `step`. The version appears once all its parts are there. */
  part?: PartNumber;
  /** For a part, where the engine has no `metadata`: the store at which the parts meet, such as that of rank 0. */
  from?: FindOptions['from'];
  /** How many steps stay on offer, with this one. By default 8 for files, and 2 for memory. */
  keepSteps?: number;
  /** Called once, when the store no longer reads what it was given: after it was replaced or withdrawn, or the call failed. */
  onRelease?: () => void;
}

export type SeedOptions = Pick<PublishOptions, keyof ProgressOptions | 'allowOutsideLinks'>;

export interface FindOptions extends WaitOptions {
  /** Holders to ask, as peers, addresses or names. Without it the engine needs `metadata`. */
  from?: string | Peer | readonly (string | Peer)[];
}

export interface WaitForOptions extends FindOptions {
  /** Waits for a later version than this one. */
  newerThan?: Checkpoint;
  /** Waits until the latest version has this step or a higher one. */
  minStep?: number;
  /** Waits until the trainer has reached this step, and gives the version that has it. */
  step?: number;
}

export interface WaitForReplicasOptions extends FindOptions {
  /** How many workers must have taken the version. */
  count: number;
  /** By default, that of the latest version. */
  step?: number;
}

export interface VersionOptions extends FindOptions {
  /** Takes the latest version that has this step, even if that goes back. */
  step?: number;
  /** Takes this very version, so that several calls agree. If it has a step, give that too. */
  version?: string;
  /** Takes the latest version on offer even if the folder, or this store, has had a newer one. */
  allowOlder?: boolean;
}

export interface ListTensorsOptions extends VersionOptions {
  /** Looks as `fetchTensors` of these would, and so also finds ranks that hold only them. */
  wanted?: readonly WantedTensor[];
  /** The files to look in, as for a pull; by default all that end in `.safetensors`. */
  only?: readonly string[];
}

export interface PullOptions extends VersionOptions, ProgressOptions {
  /** The files or buffers to take, as paths, folders or patterns; by default all. */
  only?: readonly string[];
  /** With `false`, nothing of it is served to others. */
  share?: boolean;
  /**
   * The worker that `waitForReplicas` counts for this call, or `false` for none. By default it is the engine, and none
   * for a pull or a fetch with `only`. Ranks that share an engine give each its own name.
   */
  countAs?: string | false;
}

/** Regions, or views of regions, by name. */
export type Buffers = Readonly<Record<string, Region | Uint8Array>> | ReadonlyMap<string, Region | Uint8Array>;

/** The indexes from `start` up to `end` of one dimension of a tensor, and all of the others. */
export interface Slice {
  dim: number;
  start: number;
  end: number;
}

export interface TensorData {
  /** As safetensors writes it, such as `BF16`. */
  dtype: string;
  /** That of the whole tensor, also for a slice. */
  shape: readonly number[];
  /** In row-major order, with no gaps. */
  data: Region | Uint8Array;
  /** What `data` holds, if that is not the whole tensor. */
  slice?: Slice;
}

/** Tensors by name. Buffers among them become files beside the tensors' own. */
export type Contents =
  Readonly<Record<string, TensorData | Region | Uint8Array>> | ReadonlyMap<string, TensorData | Region | Uint8Array>;

/** A whole tensor by its name, or a slice of one. */
export type WantedTensor = string | ({ name: string } & (Slice | { dim?: undefined }));

export interface TensorDescription {
  name: string;
  dtype: string;
  shape: number[];
  file: string;
}

export interface FetchOptions extends PullOptions {
  /** Where buffers land. Those that are not named here get new memory. */
  into?: Buffers;
}

export interface FetchTensorsOptions extends FetchOptions {
  /** The files to look in, as for a pull; by default all that end in `.safetensors`. */
  only?: readonly string[];
}

/** What one buffer or tensor of `into` holds, as far as this store's fetches go. */
export interface Holds {
  /** `whole`: one version's bytes. `mixed`: a fetch has written only some of it. `unknown`: no fetch has written to it. */
  state: 'whole' | 'mixed' | 'unknown';
  /** For a whole one. */
  version?: string;
  step?: number;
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
  /** For a slice, that of the slice. */
  readonly shape: readonly number[];
}

export interface Fetched<Item extends Part = Part> extends Receipt, AsyncDisposable {
  readonly buffers: ReadonlyMap<string, Item>;
  /** Stops serving it, and frees the memory that the fetch allocated. */
  close(options?: WaitOptions): Promise<void>;
}
