export type { WaitOptions } from '../core/index.js';
export { FarlaneError, type ErrorCode } from '../core/index.js';
export { Graph } from './graph.js';
export type { SparqlServerOptions } from './protocol/options.js';
export { serveSparql, type SparqlServer } from './protocol/server.js';
export type { Strategy } from './storage/backend.js';
export type {
  ClusterOptions,
  DataFormat,
  QueryPlan,
  GraphOptions,
  GraphStats,
  LoadInput,
  LoadOptions,
  LoadProgress,
  LoadResult,
  QueryOptions,
  QueryResult,
  SkippedLines,
  UpdateOptions,
  UpdateResult,
} from './types.js';
