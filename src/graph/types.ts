import type * as RDF from '@rdfjs/types';
import type { WaitOptions } from '../core/index.js';
import type { Engine } from '../transfer/index.js';
import type { Strategy } from './storage/backend.js';

export interface ClusterOptions {
  /** Ours to use, and the caller's to close. Its `secret`, transports and metadata service are the cluster's. */
  engine: Engine;
  /** The addresses or names of all members, this one among them, or how many are to meet in the metadata service. */
  members: readonly string[] | number;
  /** Keeps graphs apart that share engines or a metadata service. By default `graph`. */
  name?: string;
}

export interface GraphOptions extends WaitOptions {
  /** A folder that keeps the graph. It is made if it is not there. Without one the graph lives only in memory. */
  path?: string;
  cluster?: ClusterOptions;
  /** For queries that give none. By default 30 s. */
  queryTimeoutMs?: number;
  /** What one query may hold, unless it says otherwise. By default 1 GiB. */
  queryMemoryBytes?: number;
  /**
   * This graph's queries are refused where all the queries of the process would hold more together. By default half of the
   * memory that the data leaves to the machine or the container.
   */
  processMemoryBytes?: number;
  /** The most that run heavy queries at once. By default twice the cores. With 0, all queries run on the calling thread. */
  threads?: number;
  /** The default graph of a query that names no dataset is the union of all graphs, the unnamed one too. By default false. */
  unionDefaultGraph?: boolean;
}

export const dataFormats = ['n-triples', 'turtle', 'n-quads', 'trig', 'rdf-xml', 'json-ld', 'wukong'] as const;
export type DataFormat = (typeof dataFormats)[number];

/** A file or a folder, several of them, or RDF/JS quads. */
export type LoadInput = string | readonly string[] | Iterable<RDF.Quad> | AsyncIterable<RDF.Quad> | RDF.Stream;

export interface LoadProgress {
  phase: 'reading' | 'indexing';
  file: string | undefined;
  /** As they lie on the disk. Both are 0 for a stream of quads. */
  doneBytes: number;
  totalBytes: number;
  quadCount: number;
}

export interface LoadOptions extends WaitOptions {
  /** By default each file's extension tells. */
  format?: DataFormat;
  /** For relative IRIs. By default each file's own `file:` URL. */
  baseIri?: string;
  /** The IRI of a named graph, for what would go into the default graph. */
  graph?: string;
  /** Refuses input that has quads in another graph than `graph`, or without it than the default graph. */
  oneGraph?: boolean;
  /**
   * Goes on past bad lines of N-Triples and N-Quads, and past keys and names of JSON-LD that are no IRIs. The result lists them.
   * The other formats stay strict.
   */
  skipBadLines?: boolean;
  /** Empties `graph`, or without it the default graph, in the same transaction. Not in a cluster. */
  replace?: boolean;
  /** Called at most ten times a second. */
  onProgress?: (progress: LoadProgress) => void;
}

export interface SkippedLines {
  count: number;
  /** At most 100. In JSON-LD, a bad key or name counts once, and its line is where it first stands as such, if anywhere. */
  first: { file: string; line: number | undefined; cause: string }[];
}

export interface LoadResult {
  /** With repeats. */
  readCount: number;
  /** Those that were new, on all nodes. */
  addedCount: number;
  /** Only with `replace`: those that the graph had. */
  deletedCount?: number;
  /** Only with `skipBadLines`. */
  skipped?: SkippedLines;
}

export interface QueryOptions extends WaitOptions {
  baseIri?: string;
  /** IRIs. If either is given, the two take the place of the query's FROM and FROM NAMED. */
  defaultGraphs?: readonly string[];
  namedGraphs?: readonly string[];
  /** By default as the graph was opened. FROM, FROM NAMED and the two lists override it. */
  unionDefaultGraph?: boolean;
  memoryBytes?: number;
  strategy?: Strategy;
}

/** Without `timeoutMs`, `queryTimeoutMs` holds for parsing and for each WHERE part, and nothing limits the rest. */
export interface UpdateOptions extends WaitOptions {
  baseIri?: string;
  /** IRIs, which act as USING and USING NAMED. A request that has those, or WITH, is then refused. */
  defaultGraphs?: readonly string[];
  namedGraphs?: readonly string[];
  /** For WHERE parts, as for a query. Outside GRAPH and WITH, only the unnamed graph is changed all the same. */
  unionDefaultGraph?: boolean;
  /** For parsing, and for each WHERE part with the quads that it makes. */
  memoryBytes?: number;
  /** LOAD may read any file that the process can. It never uses the network. By default false. */
  allowLoad?: boolean;
}

/** The quads that were not there, and those that were, summed over the operations. Each deletes before it adds. */
export interface UpdateResult {
  addedCount: number;
  deletedCount: number;
}

export type QueryResult =
  | { type: 'select'; variables: string[]; rows: Iterable<Record<string, RDF.Term | undefined>> }
  | { type: 'ask'; value: boolean }
  | { type: 'graph'; quads: Iterable<RDF.Quad> };

/** One operator of a plan that has run, or one step of an exploration. */
export interface QueryPlan {
  operator: string;
  detail: string;
  /** Only steps have one. */
  estimatedRows: number | undefined;
  rows: number;
  /** How a step reached other nodes. */
  ways: ('read' | 'ship')[];
  children: QueryPlan[];
}

export interface GraphStats {
  /** Of the whole graph. */
  quadCount: number;
  loadCount: number;
  nodeCount: number;
  /** Of this node's part. */
  node: number;
  termCount: number;
  byteLength: number;
}
