import { availableParallelism } from 'node:os';
import {
  checkWaitOptions,
  flagOr,
  invalid,
  oneOf,
  optional,
  OptionNames,
  STALL_LIMIT_MS,
  wholeNumber,
} from '../core/index.js';
import { queryLimits } from './limits.js';
import { hasScheme } from './model/terms.js';
import type { Dataset, QuerySource } from './query/plan.js';
import { strategies } from './storage/backend.js';
import type { GraphOptions, LoadOptions, QueryOptions, UpdateOptions } from './types.js';

const graphOptionNames = OptionNames.of<GraphOptions>()([
  'path',
  'cluster',
  'queryTimeoutMs',
  'queryMemoryBytes',
  'processMemoryBytes',
  'threads',
  'unionDefaultGraph',
  'signal',
  'timeoutMs',
]);
const queryOptionNames = OptionNames.of<QueryOptions>()([
  'baseIri',
  'defaultGraphs',
  'namedGraphs',
  'unionDefaultGraph',
  'memoryBytes',
  'strategy',
  'signal',
  'timeoutMs',
]);
const updateOptionNames = OptionNames.of<UpdateOptions>()([
  'baseIri',
  'defaultGraphs',
  'namedGraphs',
  'unionDefaultGraph',
  'memoryBytes',
  'allowLoad',
  'signal',
  'timeoutMs',
]);
const loadOptionNames = OptionNames.of<LoadOptions>()([
  'format',
  'baseIri',
  'graph',
  'oneGraph',
  'replace',
  'skipBadLines',
  'onProgress',
  'signal',
  'timeoutMs',
]);

export type GraphSettings = Required<
  Pick<GraphOptions, 'queryTimeoutMs' | 'queryMemoryBytes' | 'threads' | 'unionDefaultGraph'>
> &
  Pick<GraphOptions, 'processMemoryBytes'>;

export function readGraphSettings(options: GraphOptions): GraphSettings {
  graphOptionNames.check(options);
  checkWaitOptions(options);
  const {
    queryTimeoutMs = STALL_LIMIT_MS,
    queryMemoryBytes = queryLimits.memoryBytes,
    threads = 2 * availableParallelism(),
  } = options;
  const { path } = options;
  if (path !== undefined && (typeof path !== 'string' || path === '' || path.includes('\0')))
    throw invalid('path', 'the path of a folder', path);
  if (!(typeof queryTimeoutMs === 'number' && queryTimeoutMs >= 0))
    throw invalid('queryTimeoutMs', 'a number, 0 or more', queryTimeoutMs);
  return {
    queryTimeoutMs,
    queryMemoryBytes: wholeNumber('queryMemoryBytes', queryMemoryBytes, 1),
    processMemoryBytes: optional(options.processMemoryBytes, (value) => wholeNumber('processMemoryBytes', value, 1)),
    threads: wholeNumber('threads', threads, 0, 1024),
    unionDefaultGraph: flagOr(false, 'unionDefaultGraph', options.unionDefaultGraph),
  };
}

const isIri = (value: unknown): boolean => typeof value === 'string' && hasScheme(value);

function readIris(name: string, value: unknown = []): readonly string[] {
  if (Array.isArray(value) && value.every(isIri)) return value as string[];
  throw invalid(name, 'an array of absolute IRIs', value);
}

function readDataset(options: QueryOptions | UpdateOptions, settings: GraphSettings): Dataset | 'union' | undefined {
  const { defaultGraphs, namedGraphs } = options;
  const isUnion = flagOr(settings.unionDefaultGraph, 'unionDefaultGraph', options.unionDefaultGraph);
  if (defaultGraphs === undefined && namedGraphs === undefined) return isUnion ? 'union' : undefined;
  return { defaultGraphs: readIris('defaultGraphs', defaultGraphs), namedGraphs: readIris('namedGraphs', namedGraphs) };
}

function readSource(text: string, options: QueryOptions | UpdateOptions, settings: GraphSettings): QuerySource {
  checkWaitOptions(options);
  const { baseIri, memoryBytes } = options;
  if (baseIri !== undefined && !isIri(baseIri)) throw invalid('baseIri', 'an absolute IRI', baseIri);
  if (memoryBytes !== undefined) wholeNumber('memoryBytes', memoryBytes, 1);
  return { text, baseIri, dataset: readDataset(options, settings) };
}

/** Checks all the options, and gives what the plan depends on. */
export function readQuery(text: string, options: QueryOptions, settings: GraphSettings): QuerySource {
  if (typeof text !== 'string') throw invalid('the query', 'a string', text);
  queryOptionNames.check(options);
  if (options.strategy !== undefined) oneOf('strategy', options.strategy, strategies);
  return readSource(text, options, settings);
}

/** Likewise. */
export function readUpdate(text: string, options: UpdateOptions, settings: GraphSettings): QuerySource {
  if (typeof text !== 'string') throw invalid('the update', 'a string', text);
  updateOptionNames.check(options);
  flagOr(false, 'allowLoad', options.allowLoad);
  return readSource(text, options, settings);
}

/** The loader checks those that only it reads. */
export function checkLoadOptions(options: LoadOptions): void {
  loadOptionNames.check(options);
  checkWaitOptions(options);
  flagOr(false, 'replace', options.replace);
  flagOr(false, 'oneGraph', options.oneGraph);
}
