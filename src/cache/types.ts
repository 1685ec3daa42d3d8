import type { Region, WaitOptions } from '../transfer/index.js';

export interface CacheOptions extends WaitOptions {
  /** Caches with different names share nothing. By default `'kv'`. */
  name?: string;
  /** How much memory this process lends. With none it is only a client. */
  lendBytes?: number;
  /** How many holders get each value that is put through this object, and are asked for each key. By default 1. */
  replicas?: number;
}

/** One piece of memory, or several that count as one, joined. A region, or a view of one, is used with no copy. */
export type Pieces = Uint8Array | Region | readonly (Uint8Array | Region)[];

export interface PutItem {
  key: string;
  value: Pieces;
}

export interface GetItem {
  key: string;
  /** It may be larger than the value. */
  into: Pieces;
}

export type NumberList = readonly number[] | Uint32Array | Int32Array | Float64Array;

/** Value i is page `pages[i]` at each of the offsets, joined. */
export interface PagesOptions extends WaitOptions {
  pageSize: number;
  pages: NumberList;
  /** Where page 0 lies, for each layer's K and V. By default `[0]`. */
  offsets?: NumberList;
}

/** Value i is the next `counts[i]` ranges, joined. */
export interface RangesOptions extends WaitOptions {
  /** The index of a local memory, an offset in it and a length, range after range. */
  ranges: NumberList;
  /** By default one range for each key. */
  counts?: NumberList;
}

export interface HandOverProgress {
  /** What other holders have by now. */
  keys: number;
  bytes: number;
  /** What this one had when it began to close. */
  totalKeys: number;
  totalBytes: number;
}

export interface CloseOptions extends WaitOptions {
  /** With `false`, a holder's values are dropped. */
  handOver?: boolean;
  /** Is called at most ten times a second, and at the end. */
  onProgress?: (progress: HandOverProgress) => void;
}

export interface HolderStats {
  id: string;
  /** Of its engine. */
  name: string | undefined;
  address: string;
  lendBytes: number;
  /** It is `'filling'` until the others have handed it its share, and `'checking'` after it has been off the list. */
  state: 'serving' | 'filling' | 'leaving' | 'checking' | 'unreachable';
  /** Why it is unreachable. The figures below are 0 then. */
  problem?: string;
  keys: number;
  /** The sizes of its values, added up. */
  usedBytes: number;
  /** What its bookkeeping takes, beside what it lends. */
  indexBytes: number;
  /** Keys that it was asked for, by any client. */
  hits: number;
  misses: number;
  puts: number;
  evictions: number;
}

export interface CacheStats {
  /** Keys that this object has asked for and put. */
  hits: number;
  misses: number;
  puts: number;
  holders: HolderStats[];
}
