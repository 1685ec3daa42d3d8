import { Readable } from 'node:stream';
import type * as RDF from '@rdfjs/types';
import {
  checkWaitOptions,
  closeWithin,
  Closing,
  Deadline,
  ignore,
  OpenCalls,
  STALL_LIMIT_MS,
  waitOptionNames,
  type WaitOptions,
} from '../core/index.js';
import { dumpOf } from './dump.js';
import type { Outcome } from './execution/types.js';
import { LocalBackend } from './local/local-backend.js';
import { MACHINE_BYTES, type MemoryLimits } from './memory.js';
import { factory } from './model/terms.js';
import { checkLoadOptions, readGraphSettings, readQuery, readUpdate, type GraphSettings } from './options.js';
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
  UpdateOptions,
  UpdateResult,
} from './types.js';
import { load } from './update/loads.js';
import { Updater } from './update/updater.js';

const NO_OPTIONS = {};

/** RDF in this process, in a folder or spread over a cluster, and SPARQL on it. */
export class Graph implements RDF.Source, AsyncDisposable {
  readonly #backend: Backend;
  readonly #settings: GraphSettings;
  readonly #scheduler: Scheduler;
  readonly #updater: Updater;
  readonly #plans = new PlanCache<CachedPlan>();
  readonly #calls = new OpenCalls('the graph');
  readonly #closing = new Closing();
  #processBytes = 0;

  private constructor(backend: Backend, settings: GraphSettings) {
    this.#backend = backend;
    this.#settings = settings;
    this.#scheduler = new Scheduler(settings.threads);
    this.#updater = new Updater(backend, this.#scheduler);
    this.#takeInData();
    backend.onNewArrays = () => this.#takeInData();
  }

  /** With `cluster`, it resolves once all members have met. */
  static async open(options: GraphOptions = {}): Promise<Graph> {
    const settings = readGraphSettings(options);
    if (options.cluster === undefined && options.path === undefined) return new Graph(new LocalBackend(), settings);
    using deadline = new Deadline('opening the graph', options);
    if (options.cluster === undefined) return new Graph(await LocalBackend.inFolder(options.path!, deadline), settings);
    const { openCluster } = await import('./cluster/index.js');
    return new Graph(await openCluster(options.cluster, deadline, options), settings);
  }

  /** As it was opened. A query may say otherwise. */
  get unionDefaultGraph(): boolean {
    return this.#settings.unionDefaultGraph;
  }

  /** Adds quads: all of them or, if it rejects, none. In a cluster every member must load the same, in the same order. */
  async load(input: LoadInput, options: LoadOptions = {}): Promise<LoadResult> {
    checkLoadOptions(options);
    return this.#calls.run('loading', options, (deadline) => load(this.#backend, input, options, deadline));
  }

  /** Any SPARQL 1.1 Update request: all of it or, if it rejects, none. Requests take effect in the order of their calls. */
  async update(text: string, options: UpdateOptions = NO_OPTIONS): Promise<UpdateResult> {
    const source = readUpdate(text, options, this.#settings);
    const { allowLoad: allowsLoad = false, timeoutMs: stepTimeoutMs = this.#settings.queryTimeoutMs } = options;
    const limits = this.#limitsOf(options);
    return this.#calls.run('the update', options, (deadline) =>
      this.#updater.run({ source, limits, allowsLoad, deadline, stepTimeoutMs }),
    );
  }

  /** All the quads as N-Quads, in chunks of whole lines, as they are when the first is asked for. */
  async *dump(options: WaitOptions = NO_OPTIONS): AsyncGenerator<string, void> {
    waitOptionNames.check(options);
    checkWaitOptions(options);
    using deadline = new Deadline('the dump', options);
    // Like a result, it is the caller's from here on, and closing does not wait for it.
    const open = (): Promise<Snapshot> => Promise.resolve(this.#backend.open('auto', deadline));
    using snapshot = await this.#calls.run('the dump', NO_OPTIONS, open);
    yield* dumpOf(snapshot, this.#limitsOf(NO_OPTIONS), deadline);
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

  /** Lets queries, updates and loads finish until the deadline. Results that have been given stay readable. */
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

  #limitsOf({ memoryBytes = this.#settings.queryMemoryBytes }: Pick<QueryOptions, 'memoryBytes'>): MemoryLimits {
    return { queryBytes: memoryBytes, processBytes: this.#processBytes };
  }

  #planner(text: string, options: QueryOptions): (allowance: Allowance) => CachedPlan | Promise<CachedPlan> {
    const source = readQuery(text, options, this.#settings);
    return (allowance) =>
      this.#plans.get(source, async () => ({
        plan: await this.#scheduler.parse(source, allowance),
        prepared: new WeakMap(),
      }));
  }

  #run(
    plan: (allowance: Allowance) => CachedPlan | Promise<CachedPlan>,
    options: QueryOptions,
    explains: boolean,
  ): Promise<{ result: QueryResult; outcome: Outcome }> {
    const { queryTimeoutMs } = this.#settings;
    const run = async (deadline: Deadline): Promise<{ result: QueryResult; outcome: Outcome }> => {
      const limits = this.#limitsOf(options);
      const endsAtMs = performance.now() + (options.timeoutMs ?? queryTimeoutMs);
      const allowance = { limits, explains, deadline, endsAtMs };
      const cached = await plan(allowance);
      deadline.throwIfExpired();
      using snapshot = this.#backend.open(options.strategy ?? 'auto', deadline);
      const outcome = await this.#scheduler.run(cached, snapshot, allowance);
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
