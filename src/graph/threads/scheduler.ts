import { setImmediate } from 'node:timers/promises';
import type { Deadline } from '../../core/deadline.js';
import { Semaphore } from '../../core/semaphore.js';
import { Budget, WORK_PER_CHECK } from '../execution/budget.js';
import { execute } from '../execution/execute.js';
import type { Outcome, Prepared, Request } from '../execution/types.js';
import { queryLimits, QueueFullError } from '../limits.js';
import type { Plan } from '../query/plan.js';
import { planHere, type QuerySource } from '../query/plan-cache.js';
import type { Snapshot } from '../storage/backend.js';
import type { Statistics } from '../storage/partition.js';
import { Thread } from './thread.js';

const TOO_HEAVY = new Error('the query is too heavy for the calling thread');

/** The parser's time grows with the square of a word's length, and only a worker can be stopped. */
const isQuickToParse = (text: string): boolean => text.length <= 4096 && !/\S{256}/.test(text);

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
  #current: Statistics | undefined;

  constructor(threadLimit: number) {
    this.#threadLimit = threadLimit;
    this.#turns = new Semaphore(threadLimit);
  }

  parse(source: QuerySource, deadline: Deadline): Promise<Plan> {
    if (this.#threadLimit === 0 || isQuickToParse(source.text)) return planHere(source);
    return this.#onThread(deadline, (thread) => thread.parse(source, deadline));
  }

  async run(prepared: Prepared, snapshot: Snapshot, request: Request, deadline: Deadline): Promise<Outcome> {
    if (this.#threadLimit === 0) return this.#runInTurns(prepared, snapshot, request, deadline);
    if (!prepared.isHeavy && !prepared.plan.hasRegex) {
      try {
        return await execute(prepared, snapshot, request, new Budget(request.memoryBytes, giveUp));
      } catch (error) {
        if (error !== TOO_HEAVY) throw error;
      }
      prepared.isHeavy = true;
    }
    const outcome = await this.#onThread(deadline, (thread) => thread.run(prepared, snapshot, request, deadline));
    prepared.isHeavy = outcome.work >= WORK_PER_CHECK;
    return outcome;
  }

  /** A worker keeps the memory of the generation that it ran on last. */
  async keepOnly(statistics: Statistics | undefined): Promise<void> {
    this.#current = statistics;
    await Promise.all(this.#idle.splice(0).map((thread) => thread.end()));
  }

  #runInTurns(prepared: Prepared, snapshot: Snapshot, request: Request, deadline: Deadline): Promise<Outcome> {
    const check = (budget: Budget): void => {
      deadline.throwIfExpired();
      budget.pause ??= setImmediate().then(() => (budget.pause = undefined));
    };
    return execute(prepared, snapshot, request, new Budget(request.memoryBytes, check));
  }

  async #onThread<Result>(deadline: Deadline, work: (thread: Thread) => Promise<Result>): Promise<Result> {
    if (this.#heavyCount >= this.#threadLimit + queryLimits.waiting) throw new QueueFullError();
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
    } finally {
      const isCurrent = this.#current !== undefined && (thread?.statistics ?? this.#current) === this.#current;
      if (isCurrent && thread?.hasEnded === false) this.#idle.push(thread);
      else void thread?.end();
      this.#heavyCount--;
      this.#turns.release();
    }
  }
}
