import { Readable } from 'node:stream';
import type * as RDF from '@rdfjs/types';
import {
  checkWaitOptions,
  closeWithin,
  Closing,
  Deadline,
  ignore,
  invalid,
  OpenCalls,
  OptionNames,
  STALL_LIMIT_MS,
  waitOptionNames,
  type WaitOptions,
} from '../core/index.js';
import { lookUp } from './execution/term-table.js';
import type { Outcome, Prepared } from './execution/types.js';
import { LocalBackend } from './local/local-backend.js';
import { MACHINE_BYTES } from './memory.js';
import { FIRST_TRANSIENT } from './model/ids.js';
import { factory } from './model/terms.js';
import { readGraphSettings, readQueryOptions, type GraphSettings } from './options.js';
import { matchPlan, QUAD_PARTS } from './query/match.js';
import { PlanCache, type CachedPlan } from './query/plan-cache.js';
import { resultOf } from './results.js';
import type { Backend, Snapshot } from './storage/backend.js';
import { dictionaryOf } from './storage/dictionary.js';
import { byteLengthOf, flatOf } from './storage/layer.js';
import { Scheduler, type Allowance } from './threads/scheduler.js';
import type {
  GraphOptions,
  GraphStats,
  LoadInput,
  LoadOptions,
  LoadResult,
  QueryOptions,
  QueryPlan,
  QueryResult,
} from './types.js';

const NO_OPTIONS = {};
const loadOptionNames = OptionNames.of<LoadOptions>()([
  'format',
  'baseIri',
  'graph',
  'skipBadLines',
  'onProgress',
  'signal',
  'timeoutMs',
]);

async function prepare({ plan, prepared }: CachedPlan, { partition, statistics, remote }: Snapshot): Promise<Prepared> {
  const constants = (await lookUp(partition, remote, plan.constants)).map((id, at) => id || FIRST_TRANSIENT + at);
  prepared.set(statistics, { plan, constants, orders: new Map(), isHeavy: false });
  return prepared.get(statistics)!;
}

/** RDF in memory, in this process or spread over a cluster, and SPARQL queries on it. It is loaded, and never updated. */
export class Graph implements RDF.Source, AsyncDisposable {
  readonly #backend: Backend;
  readonly #settings: GraphSettings;
  readonly #scheduler: Scheduler;
  readonly #plans = new PlanCache();
  readonly #calls = new OpenCalls('the graph');
  readonly #closing = new Closing();
  #processBytes = 0;

  private constructor(backend: Backend, settings: GraphSettings) {
    this.#backend = backend;
    this.#settings = settings;
    this.#scheduler = new Scheduler(settings.threads);
    this.#takeInData();
    backend.onNewArrays = () => this.#takeInData();
  }

  /** With `cluster`, it resolves once all members have met. */
  static async open(options: GraphOptions = {}): Promise<Graph> {
    const settings = readGraphSettings(options);
    if (options.cluster === undefined) {
      if (options.path === undefined) return new Graph(new LocalBackend(), settings);
      using deadline = new Deadline('opening the graph', options);
      return new Graph(await LocalBackend.inFolder(options.path, deadline), settings);
    }
    using deadline = new Deadline('joining the cluster', options, STALL_LIMIT_MS);
    const { openCluster } = await import('./cluster/index.js');
    return new Graph(await openCluster(options.cluster, deadline, settings.processMemoryBytes), settings);
  }

  /** As it was opened. A query may say otherwise. */
  get unionDefaultGraph(): boolean {
    return this.#settings.unionDefaultGraph;
  }

  /** Adds quads: all of them or, if it rejects, none. In a cluster every member must load the same, in the same order. */
  async load(input: LoadInput, options: LoadOptions = {}): Promise<LoadResult> {
    loadOptionNames.check(options);
    checkWaitOptions(options);
    const backend = this.#backend;
    return this.#calls.run('loading', options, async (deadline) => {
      const { loadPartition } = await import('./loading/load.js');
      let report: LoadResult = { readCount: 0, addedCount: 0 };
      let countBefore = 0;
      await backend.load(async (base, resolve) => {
        countBefore = backend.statistics.quadCount;
        const { readCount, skipped, ...built } = await loadPartition(base, input, options, resolve, deadline);
        const addedCount = built.partition.statistics.quadCount - base.statistics.quadCount;
        report = { readCount, ...(skipped && { skipped }), addedCount };
        return built;
      }, deadline);
      // A node learns what the others have added only as the load is committed.
      return backend.partition.nodeCount > 1
        ? { ...report, addedCount: backend.statistics.quadCount - countBefore }
        : report;
    });
  }

  /** Any SPARQL 1.1 query without SERVICE. The result is whole when this resolves, and can be read again and again. */
  async query(text: string, options: QueryOptions = NO_OPTIONS): Promise<QueryResult> {
    return (await this.#run(this.#planner(text, options), options, false)).result;
  }

  /** Runs the query, and gives its plan with the estimated and the real rows. */
  async explain(text: string, options: QueryOptions = NO_OPTIONS): Promise<QueryPlan> {
    return (await this.#run(this.#planner(text, options), options, true)).outcome.explanation!;
  }

  /** RDF/JS Source. Null, undefined or a variable matches anything. */
  match(
    subject?: RDF.Term | null,
    predicate?: RDF.Term | null,
    object?: RDF.Term | null,
    graph?: RDF.Term | null,
  ): RDF.Stream {
    const terms = [subject, predicate, object, graph].map((term) =>
      term && term.termType !== 'Variable' ? term : undefined,
    );
    return Readable.from(this.#match(terms));
  }

  /** Checks the indexes against the edges, and gives what is wrong, in words. */
  async check(options: WaitOptions = {}): Promise<string[]> {
    waitOptionNames.check(options);
    checkWaitOptions(options);
    return this.#calls.run('checking the graph', options, async (deadline) => {
      const { checkWithLayer } = await import('./indexing/check-layer.js');
      return [...checkWithLayer(this.#backend.partition), ...((await this.#backend.check?.(deadline)) ?? [])];
    });
  }

  /** Resolves if the graph can answer any query. In a cluster it asks every node, and its error names one that is lost. */
  async ping(options: WaitOptions = {}): Promise<void> {
    waitOptionNames.check(options);
    checkWaitOptions(options);
    const ask = async (deadline: Deadline): Promise<void> => {
      this.#backend.open('auto', deadline)[Symbol.dispose]();
      await this.#backend.ping?.(deadline);
    };
    return this.#calls.run('asking the nodes', options, ask, STALL_LIMIT_MS);
  }

  stats(): GraphStats {
    const { partition, statistics } = this.#backend;
    const { node, nodeCount, loadCount } = partition;
    return {
      quadCount: statistics.quadCount,
      loadCount,
      nodeCount,
      node,
      termCount: dictionaryOf(partition).size,
      byteLength: byteLengthOf(partition),
    };
  }

  /** Lets queries and loads finish until the deadline. Results that have been given stay readable. */
  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, (closeDeadline) =>
      this.#closing.run(closeDeadline, async (deadline) => {
        await this.#calls.close(deadline);
        this.#backend.onNewArrays = ignore;
        await Promise.all([this.#scheduler.keepOnly(undefined), this.#backend.close(deadline)]);
      }),
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #takeInData(): void {
    void this.#scheduler.keepOnly(flatOf(this.#backend.partition));
    this.#processBytes = this.#settings.processMemoryBytes ?? Math.floor((MACHINE_BYTES - this.stats().byteLength) / 2);
  }

  #planner(text: string, options: QueryOptions): (allowance: Allowance) => CachedPlan | Promise<CachedPlan> {
    if (typeof text !== 'string') throw invalid('the query', 'a string', text);
    const dataset = readQueryOptions(options, this.#settings);
    const source = { text, baseIri: options.baseIri, dataset };
    return (allowance) => this.#plans.get(source, () => this.#scheduler.parse(source, allowance));
  }

  #run(
    plan: (allowance: Allowance) => CachedPlan | Promise<CachedPlan>,
    options: QueryOptions,
    explains: boolean,
  ): Promise<{ result: QueryResult; outcome: Outcome }> {
    const { queryTimeoutMs, queryMemoryBytes } = this.#settings;
    const run = async (deadline: Deadline): Promise<{ result: QueryResult; outcome: Outcome }> => {
      const limits = { queryBytes: options.memoryBytes ?? queryMemoryBytes, processBytes: this.#processBytes };
      const endsAtMs = performance.now() + (options.timeoutMs ?? queryTimeoutMs);
      const allowance = { limits, explains, deadline, endsAtMs };
      const cached = await plan(allowance);
      deadline.throwIfExpired();
      using snapshot = this.#backend.open(options.strategy ?? 'auto', deadline);
      const prepared = cached.prepared.get(snapshot.statistics) ?? (await prepare(cached, snapshot));
      const outcome = await this.#scheduler.run(prepared, snapshot, allowance);
      return { result: resultOf(cached.plan.form, outcome, snapshot.partition, limits.processBytes), outcome };
    };
    return this.#calls.run('the query', options, run, queryTimeoutMs);
  }

  async *#match(terms: (RDF.Term | undefined)[]): AsyncGenerator<RDF.BaseQuad> {
    const canBeStored = (term: RDF.Term | undefined, at: number): boolean =>
      !term || (term.termType === 'DefaultGraph' ? at === 3 : term.termType !== 'Quad');
    if (!terms.every(canBeStored)) return;
    const { result } = await this.#run(() => ({ plan: matchPlan(terms), prepared: new WeakMap() }), NO_OPTIONS, false);
    for (const row of result.type === 'select' ? result.rows : []) {
      const [subject, predicate, object, graph] = QUAD_PARTS.map((part, at) => terms[at] ?? row[part]);
      yield factory.quad(
        subject as RDF.Quad_Subject,
        predicate as RDF.NamedNode,
        object as RDF.Quad_Object,
        graph as RDF.Quad_Graph,
      );
    }
  }
}
