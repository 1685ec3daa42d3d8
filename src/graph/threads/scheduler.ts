import { setImmediate, setTimeout } from 'node:timers/promises';
import { createContext, Script, type Context } from 'node:vm';
import { FarlaneError, hasCode, Semaphore, type Deadline } from '../../core/index.js';
import { Budget, WORK_PER_CHECK } from '../execution/budget.js';
import type { Data } from '../execution/context.js';
import { execute } from '../execution/execute.js';
import { lookUp } from '../execution/term-table.js';
import type { Outcome, Prepared, Request } from '../execution/types.js';
import { BusyError, queryLimits } from '../limits.js';
import { QueryMemory, sharedLimits, type MemoryLimits } from '../memory.js';
import { FIRST_TRANSIENT } from '../model/ids.js';
import { planHere, type CachedPlan } from '../query/plan-cache.js';
import type { Plan, QuerySource } from '../query/plan.js';
import type { UpdatePlan } from '../query/update-plan.js';
import { planUpdateHere } from '../query/update-request.js';
import type { Partition } from '../storage/partition.js';
import { queryErrorOf } from './messages.js';
import { Thread } from './thread.js';

const TOO_HEAVY = new Error('the query is too heavy for the calling thread');

/** An idle worker collects no garbage, so one that may have left more than this is ended. */
const MAX_GARBAGE_BYTES = 256 * 2 ** 20;

const EXIT_WAIT_MS = 500;

/** The limits of one query. */
export interface Allowance extends Request {
  readonly deadline: Deadline;
  /** When its timeout is over, by `performance.now()`. */
  readonly endsAtMs: number;
}

/** The parser's time grows with the square of a word's length. */
const isQuickToParse = (text: string): boolean => text.length <= 4096 && !/\S{256}/.test(text);

/** Data is read much more quickly. */
const QUICK_DATA_LENGTH = 16_384;

async function prepare({ plan, prepared }: CachedPlan, { partition, statistics, remote }: Data): Promise<Prepared> {
  const constants = (await lookUp(partition, remote, plan.constants)).map((id, at) => id || FIRST_TRANSIENT + at);
  prepared.set(statistics, { plan, constants, orders: new Map(), isHeavy: false });
  return prepared.get(statistics)!;
}

function giveUp(): never {
  throw TOO_HEAVY;
}

/**
 * A query begins on the calling thread, since waking another takes longer than a light one does. After about a
 * millisecond it begins again on a worker, and its plan remembers that.
 */
export class Scheduler {
  readonly #threadLimit: number;
  readonly #turns: Semaphore;
  #idle: Thread[] = [];
  #heavyCount = 0;
  #current: Partition | undefined;

  constructor(threadLimit: number) {
    this.#threadLimit = threadLimit;
    this.#turns = new Semaphore(threadLimit);
  }

  parse(source: QuerySource, { limits, deadline, endsAtMs }: Allowance): Promise<Plan> {
    if (isQuickToParse(source.text)) return planHere(source, limits);
    if (this.#threadLimit === 0) return planHere(source, limits, (parse) => runUntil(endsAtMs, parse));
    return this.#onThread(2 * source.text.length, limits, deadline, (thread) => thread.parse(source, limits, deadline));
  }

  async parseUpdate(source: QuerySource, { limits, deadline, endsAtMs }: Allowance): Promise<UpdatePlan> {
    const { text } = source;
    try {
      if (text.length <= QUICK_DATA_LENGTH)
        return await planUpdateHere(source, limits, undefined, isQuickToParse(text) ? undefined : giveUp);
    } catch (error) {
      if (error !== TOO_HEAVY) throw error;
    }
    if (this.#threadLimit === 0) {
      return planUpdateHere(source, limits, (work) => runUntil(endsAtMs, work)).catch((error: unknown) => {
        throw queryErrorOf(error);
      });
    }
    return this.#onThread(2 * text.length, limits, deadline, async (thread) => {
      const plan = await thread.parseUpdate(source, limits, deadline);
      if (text.length > MAX_GARBAGE_BYTES / 16) void thread.end();
      return plan;
    });
  }

  async run(cached: CachedPlan, snapshot: Data, allowance: Allowance): Promise<Outcome> {
    const prepared = cached.prepared.get(snapshot.statistics) ?? (await prepare(cached, snapshot));
    if (this.#threadLimit === 0) return this.#runInTurns(prepared, snapshot, allowance);
    const { limits, explains, deadline } = allowance;
    if (!prepared.isHeavy && !prepared.plan.hasRegex) {
      const budget = new Budget(limits, giveUp);
      try {
        return await execute(prepared, snapshot, allowance, budget);
      } catch (error) {
        // A worker has a deeper stack.
        if (error !== TOO_HEAVY && !(error instanceof RangeError)) throw error;
      } finally {
        budget[Symbol.dispose]();
      }
      prepared.isHeavy = true;
    }
    const outcome = await this.#onThread(prepared.plan.byteLength, limits, deadline, async (thread) => {
      const given = await thread.run(prepared, snapshot, { limits, explains }, deadline);
      if (given.takenBytes > MAX_GARBAGE_BYTES) void thread.end();
      return given;
    });
    prepared.isHeavy = outcome.work >= WORK_PER_CHECK;
    return outcome;
  }

  /** A worker keeps the flat arrays that it ran on last. */
  async keepOnly(flat: Partition | undefined): Promise<void> {
    this.#current = flat;
    await Promise.all(this.#idle.splice(0).map((thread) => thread.end()));
  }

  async #runInTurns(prepared: Prepared, snapshot: Data, allowance: Allowance): Promise<Outcome> {
    const { limits, deadline, endsAtMs } = allowance;
    using budget = new Budget(limits, (own) => {
      deadline.throwIfExpired();
      own.pause ??= setImmediate().then(() => (own.pause = undefined));
    });
    if (prepared.plan.hasRegex) budget.guard = (task) => runUntil(endsAtMs, task);
    try {
      return await execute(prepared, snapshot, allowance, budget);
    } catch (error) {
      throw error instanceof RangeError && error !== deadline.reason ? queryErrorOf(error) : error;
    }
  }

  /** `heapBytes` is what the query holds on this thread meanwhile. */
  async #onThread<Result>(
    heapBytes: number,
    { queryBytes, processBytes }: MemoryLimits,
    deadline: Deadline,
    work: (thread: Thread) => Promise<Result>,
  ): Promise<Result> {
    if (this.#heavyCount >= this.#threadLimit + queryLimits.waiting)
      throw new BusyError(`${queryLimits.waiting} heavy requests are waiting already`);
    using memory = new QueryMemory(sharedLimits(processBytes));
    memory.holdHeap(heapBytes);
    this.#heavyCount++;
    await this.#turns.acquire(deadline).catch((error: unknown) => {
      this.#heavyCount--;
      throw error;
    });
    let thread: Thread | undefined;
    try {
      this.#idle = this.#idle.filter(({ hasEnded }) => !hasEnded);
      thread = this.#idle.pop() ?? new Thread();
      return await work(thread);
    } catch (error) {
      // A worker frees its memory as it exits, and only then should the caller ask again.
      const hasMuchGarbage = queryBytes > MAX_GARBAGE_BYTES && hasCode(error, 'LIMIT_EXCEEDED');
      // One that is compiling a pattern cannot be stopped, and must not hold up a timeout.
      if (thread && (thread.hasEnded || hasMuchGarbage)) {
        await Promise.race([thread.end(), setTimeout(EXIT_WAIT_MS, undefined, { ref: false })]);
      }
      throw error;
    } finally {
      const isCurrent = this.#current !== undefined && (thread?.flat ?? this.#current) === this.#current;
      if (isCurrent && thread?.hasEnded === false) this.#idle.push(thread);
      else void thread?.end();
      this.#heavyCount--;
      this.#turns.release();
    }
  }
}

const MAX_TIMEOUT_MS = 2 ** 31 - 1;

const timedOut = (): FarlaneError => new FarlaneError('TIMEOUT', 'the request did not finish in its time');

let runner: { script: Script; context: Context } | undefined;

/** Stops the task at that time, even inside a regular expression. Its `finally` blocks do not run then. */
function runUntil<Result>(endsAtMs: number, task: () => Result): Result {
  const timeout = Math.ceil(endsAtMs - performance.now());
  if (timeout <= 0) throw timedOut();
  if (timeout > MAX_TIMEOUT_MS) return task();
  const { script, context } = (runner ??= { script: new Script('task()'), context: createContext() });
  context.task = task;
  try {
    return script.runInContext(context, { timeout, displayErrors: false }) as Result;
  } catch (error) {
    if ((error as { code?: unknown }).code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw error;
    throw timedOut();
  } finally {
    context.task = undefined;
  }
}
