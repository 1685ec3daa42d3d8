import { Worker } from 'node:worker_threads';
import {
  deferred,
  errnoName,
  FarlaneError,
  ignore,
  inContext,
  type Deadline,
  type Deferred,
} from '../../core/index.js';
import type { Data } from '../execution/context.js';
import type { Outcome, Prepared, Request } from '../execution/types.js';
import { releaseSlabCounts, slabCountsForWorker, type MemoryLimits } from '../memory.js';
import type { Plan, QuerySource } from '../query/plan.js';
import type { UpdatePlan } from '../query/update-plan.js';
import type { Explored, Remote } from '../storage/backend.js';
import { flatOf } from '../storage/layer.js';
import type { Partition, Statistics } from '../storage/partition.js';
import { errorOf, queryErrorOf, type FromWorker, type RemoteCall, type ToWorker } from './messages.js';

/** Copying a plan and ordering its joins again would take a worker longer than many a query does. */
const [KEPT_PLANS, KEPT_PLAN_BYTES] = [16, 128 * 1024];

interface Job {
  result: Deferred<Outcome | Plan | UpdatePlan>;
  remote: Remote | undefined;
  cursors: Map<number, AsyncIterator<Explored>>;
}

async function serve({ remote, cursors }: Job, call: RemoteCall): Promise<unknown> {
  if (call.method === 'idsOf') return remote!.idsOf(call.keys);
  if (call.method === 'keysOf') return remote!.keysOf(call.ids, call.limits);
  if (call.method === 'next' && call.start)
    cursors.set(call.cursor, remote!.explore(call.start.steps, call.start.input)[Symbol.asyncIterator]());
  const cursor = cursors.get(call.cursor);
  const next = await (call.method === 'next' ? cursor?.next() : cursor?.return?.().catch(ignore));
  if (next && !next.done) return next.value;
  cursors.delete(call.cursor);
  return undefined;
}

/** The main thread's handle on a worker. A query that does not finish by itself ends the worker with it. */
export class Thread {
  hasEnded = false;
  /** Whose memory it holds. */
  flat: Partition | undefined;
  /** Stands for the snapshot that it has. */
  #statistics: Statistics | undefined;
  readonly #slabCounts = slabCountsForWorker();
  // The program's own flags, such as --input-type, may not suit a worker.
  readonly #worker = new Worker(new URL('./worker-main.js', import.meta.url), {
    execArgv: [],
    workerData: this.#slabCounts,
  });
  #job: Job | undefined;
  /** Those that the worker has, by their slots. */
  readonly #plans: Prepared[] = [];
  #sentPlanCount = 0;

  constructor() {
    this.#worker.on('message', (message: FromWorker) => this.#receive(message));
    this.#worker.on('error', (error) => {
      const code = errnoName(error) === 'ERR_WORKER_OUT_OF_MEMORY' ? 'LIMIT_EXCEEDED' : undefined;
      this.#job?.result.reject(inContext("the request's thread failed", error, code));
    });
    this.#worker.on('messageerror', (error) => this.#job?.result.reject(queryErrorOf(error)));
    this.#worker.on('exit', () => {
      releaseSlabCounts(this.#slabCounts);
      this.hasEnded = true;
      this.#job?.result.reject(new FarlaneError('SYSTEM_ERROR', "the request's thread has ended"));
    });
  }

  parse(source: QuerySource, limits: MemoryLimits, deadline: Deadline): Promise<Plan> {
    return this.#work({ type: 'parse', source, limits }, undefined, deadline) as Promise<Plan>;
  }

  parseUpdate(source: QuerySource, limits: MemoryLimits, deadline: Deadline): Promise<UpdatePlan> {
    return this.#work({ type: 'parse update', source, limits }, undefined, deadline) as Promise<UpdatePlan>;
  }

  run(
    prepared: Prepared,
    { partition, statistics, remote }: Data,
    request: Request,
    deadline: Deadline,
  ): Promise<Outcome> {
    if (this.#statistics !== statistics) this.#post({ type: 'data', partition, statistics });
    this.#statistics = statistics;
    this.flat = flatOf(partition);
    const isKnown = this.#plans.includes(prepared);
    const isKept = prepared.plan.byteLength <= KEPT_PLAN_BYTES;
    if (isKept && !isKnown) this.#plans[this.#sentPlanCount++ % KEPT_PLANS] = prepared;
    const slot = isKept ? this.#plans.indexOf(prepared) : undefined;
    const message = {
      type: 'query',
      prepared: isKnown ? undefined : prepared,
      slot,
      request,
      hasRemote: remote !== undefined,
    } as const;
    return this.#work(message, remote, deadline) as Promise<Outcome>;
  }

  async #work(message: ToWorker, remote: Remote | undefined, deadline: Deadline): Promise<Outcome | Plan | UpdatePlan> {
    const job: Job = (this.#job = { result: deferred(), remote, cursors: new Map() });
    this.#worker.ref();
    try {
      this.#post(message);
      return await deadline.race(job.result.promise);
    } finally {
      if (this.#job) void this.end();
      this.#job = undefined;
      this.#worker.unref();
      for (const cursor of job.cursors.values()) cursor.return?.().catch(ignore);
    }
  }

  async end(): Promise<void> {
    this.hasEnded = true;
    await this.#worker.terminate();
  }

  #post(message: ToWorker): void {
    this.#worker.postMessage(message);
  }

  #receive(message: FromWorker): void {
    const job = this.#job;
    if (!job) return;
    if (message.type === 'call') {
      const answer = (value: unknown): void => this.#post({ type: 'answer', callId: message.callId, value });
      return void serve(job, message.call).then(answer).catch(job.result.reject);
    }
    this.#job = undefined;
    if (message.type === 'done') job.result.resolve(message.value);
    else job.result.reject(errorOf(message.failure));
  }
}
