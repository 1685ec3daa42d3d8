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
  NumberList,
  PagesOptions,
  Pieces,
  PutItem,
  RangesOptions,
} from './types.js';
