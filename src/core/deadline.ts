import { invalid, OptionNames } from './arguments.js';
import { WorkSet } from './async.js';
import { FarlaneError } from './errors.js';

export interface WaitOptions {
  /** Aborting rejects the call with the signal's reason. */
  signal?: AbortSignal;
  /** Bounds the call's total time. */
  timeoutMs?: number;
}

export const waitOptionNames = OptionNames.of<WaitOptions>()(['signal', 'timeoutMs']);

/** How long a call may go without progress. */
export const STALL_LIMIT_MS = 30_000;
/** What is already on its way gets this long to finish after a cancel. Then its connection or queue pair goes. */
export const CANCEL_GRACE_MS = 200;
export const MAX_TIMER_MS = 2 ** 31 - 1;

export function checkWaitOptions({ signal, timeoutMs }: WaitOptions): void {
  if (signal !== undefined && !(signal instanceof AbortSignal)) throw invalid('signal', 'an AbortSignal', signal);
  if (timeoutMs !== undefined && !(typeof timeoutMs === 'number' && timeoutMs >= 0)) {
    throw invalid('timeoutMs', 'a number, 0 or more', timeoutMs);
  }
  signal?.throwIfAborted();
}

/** The options for a later step of a call, with the time that it has used taken off. */
export function whatIsLeft({ signal, timeoutMs }: WaitOptions, startedAtMs: number): WaitOptions {
  return { signal, timeoutMs: timeoutMs && Math.max(0, timeoutMs - (performance.now() - startedAtMs)) };
}

// One listener on each signal and each promise serves all who wait on it. Node warns of an eleventh listener on a
// signal, and a promise that never settles would keep every call that has given up on it.
const deadlinesBySignal = new WeakMap<AbortSignal, Set<Deadline>>();
const waitersByPromise = new WeakMap<Promise<unknown>, Set<() => void>>();

function deadlinesOf(signal: AbortSignal): Set<Deadline> {
  const known = deadlinesBySignal.get(signal);
  if (known) return known;
  const deadlines = new Set<Deadline>();
  deadlinesBySignal.set(signal, deadlines);
  signal.addEventListener('abort', () => deadlines.forEach((deadline) => deadline.expire(signal.reason)), {
    once: true,
  });
  return deadlines;
}

function waitersOf(promise: Promise<unknown>): Set<() => void> {
  const known = waitersByPromise.get(promise);
  if (known) return known;
  const waiters = new Set<() => void>();
  waitersByPromise.set(promise, waiters);
  const wake = (): void => {
    waitersByPromise.delete(promise);
    waiters.forEach((waiter) => waiter());
  };
  promise.then(wake, wake);
  return waiters;
}

/** The moment at which a call gives up: its timeout, its signal, or whoever calls `expire`. Dispose of it after use. */
export class Deadline implements Disposable {
  expired = false;
  reason: unknown;
  readonly #subject: string;
  readonly #signal: AbortSignal | undefined;
  readonly #timer: NodeJS.Timeout | undefined;
  #listeners: WorkSet<() => void> | undefined;

  /** `subject` begins the message of a timeout: "connecting to …". */
  constructor(subject: string, { signal, timeoutMs }: WaitOptions = {}, defaultTimeoutMs = Infinity) {
    this.#subject = subject;
    this.#signal = signal;
    if (signal?.aborted) this.expire(signal.reason);
    else if (signal) deadlinesOf(signal).add(this);
    const limitMs = timeoutMs ?? defaultTimeoutMs;
    if (limitMs <= MAX_TIMER_MS) {
      this.#timer = setTimeout(() => this.expire(this.timeoutError(`did not finish in ${limitMs} ms`)), limitMs);
    }
  }

  protected timeoutError(what: string): FarlaneError {
    return new FarlaneError('TIMEOUT', `${this.#subject} ${what}`);
  }

  expire(reason: unknown): void {
    if (this.expired) return;
    this.expired = true;
    this.reason = reason;
    for (const listener of this.#listeners ?? []) listener();
  }

  throwIfExpired(): void {
    if (this.expired) throw this.reason;
  }

  /** The listener is not called if the deadline has expired already. */
  addListener(listener: () => void): void {
    (this.#listeners ??= new WorkSet()).add(listener);
  }

  removeListener(listener: () => void): void {
    this.#listeners?.delete(listener);
  }

  /** Waits for the promise, or rejects at the deadline. The work behind it goes on. */
  async race<Value>(promise: Promise<Value>): Promise<Value> {
    const waiters = waitersOf(promise);
    this.throwIfExpired();
    await new Promise<void>((resolve) => {
      const wake = (): void => {
        waiters.delete(wake);
        this.removeListener(wake);
        resolve();
      };
      waiters.add(wake);
      this.addListener(wake);
    });
    this.throwIfExpired();
    return promise;
  }

  /** Like `race`, but it never rejects. Returns whether the promise was fulfilled in time. */
  allow(promise: Promise<unknown>): Promise<boolean> {
    return this.race(promise).then(
      () => true,
      () => false,
    );
  }

  async sleep(durationMs: number): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    try {
      await this.race(new Promise((resolve) => (timer = setTimeout(resolve, durationMs))));
    } finally {
      clearTimeout(timer);
    }
  }

  [Symbol.dispose](): void {
    if (this.#timer) clearTimeout(this.#timer);
    if (this.#signal) deadlinesBySignal.get(this.#signal)?.delete(this);
  }
}

/** Gives a promise a short while, within the deadline. */
export async function allowBriefly(promise: Promise<unknown>, limitMs: number, deadline: Deadline): Promise<boolean> {
  using grace = new Deadline('a short wait', { timeoutMs: limitMs });
  return await deadline.allow(grace.race(promise));
}

/** Runs `work` under a deadline that also ends with `parent`. */
export async function within<Result>(
  parent: Deadline,
  subject: string,
  timeoutMs: number,
  work: (deadline: Deadline) => Promise<Result>,
): Promise<Result> {
  using deadline = new Deadline(subject, { timeoutMs });
  const follow = (): void => deadline.expire(parent.reason);
  parent.throwIfExpired();
  parent.addListener(follow);
  try {
    return await work(deadline);
  } finally {
    parent.removeListener(follow);
  }
}

const signalsByDeadline = new WeakMap<Deadline, AbortSignal>();

/** For handing a deadline to a public call. */
export function signalOf(deadline: Deadline): AbortSignal {
  const known = signalsByDeadline.get(deadline);
  if (known) return known;
  const controller = new AbortController();
  signalsByDeadline.set(deadline, controller.signal);
  if (deadline.expired) controller.abort(deadline.reason);
  deadline.addListener(() => controller.abort(deadline.reason));
  return controller.signal;
}
