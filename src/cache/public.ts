export type { WaitOptions } from '../core/index.js';
export { FarlaneError, type ErrorCode } from '../core/index.js';
export { Cache } from './cache.js';
export { BatchError } from './client/client.js';
export type {
  CacheOptions,
  CacheStats,
  CloseOptions,
  GetItem,
  HandOverProgress,
  HolderStats,
  PagesOptions,
  Pieces,
  PutItem,
  RangesOptions,
} from './types.js';
