import { deferred } from './async.js';
import { checkWaitOptions, Deadline, waitOptionNames, type WaitOptions } from './deadline.js';
import { FarlaneError } from './errors.js';
import { IdTable } from './id-table.js';

/** How long `close` lets work in flight go on, unless it is given a `timeoutMs`. */
const CLOSE_GRACE_MS = 5_000;

/** Runs a close under its options. The deadline, and an abort, cut short the waiting but never the closing. */
export async function closeWithin(options: WaitOptions, close: (deadline: Deadline) => Promise<void>): Promise<void> {
  waitOptionNames.check(options);
  if (!options.signal?.aborted) checkWaitOptions(options);
  using deadline = new Deadline('closing', options, CLOSE_GRACE_MS);
  await close(deadline);
}

/** A close that happens once, however many ask for it. The earliest of their deadlines holds. */
export class Closing {
  #first: { deadline: Deadline; done: Promise<void> } | undefined;

  get hasBegun(): boolean {
    return this.#first !== undefined;
  }

  run(deadline: Deadline, close: (deadline: Deadline) => Promise<void>): Promise<void> {
    if (!this.#first) {
      // It is noted before it runs, since it may call the program, which may close again.
      const { promise, resolve, reject } = deferred();
      this.#first = { deadline, done: promise };
      close(deadline).then(resolve, reject);
    }
    const first = this.#first;
    const hurry = (): void => first.deadline.expire(deadline.reason);
    if (deadline.expired) hurry();
    deadline.addListener(hurry);
    return first.done.finally(() => deadline.removeListener(hurry));
  }
}

interface Calls extends Iterable<Deadline> {
  readonly size: number;
  emptied(): Promise<void>;
}

/** Lets calls finish until the deadline, then aborts the rest and waits until they have let go. */
export async function drainCalls(calls: Calls, deadline: Deadline, what: string): Promise<void> {
  if (calls.size === 0 || (await deadline.allow(calls.emptied()))) return;
  const error = new FarlaneError('CLOSED', `${what} was closed while the call was in flight`);
  for (const call of calls) call.expire(error);
  await calls.emptied();
}

class Call extends Deadline {
  id = 0;
}

/** The calls in flight on something that can be closed. */
export class OpenCalls {
  readonly #owner: string;
  readonly #calls = new IdTable<Call>();
  #isClosed = false;

  /** `owner` is for messages: "the store". */
  constructor(owner: string) {
    this.#owner = owner;
  }

  async run<Result>(
    subject: string,
    options: WaitOptions,
    work: (deadline: Deadline) => Promise<Result>,
    defaultTimeoutMs?: number,
  ): Promise<Result> {
    if (this.#isClosed) throw new FarlaneError('CLOSED', `${this.#owner} is closed`);
    const call = new Call(subject, options, defaultTimeoutMs);
    this.#calls.add(call);
    try {
      return await work(call);
    } finally {
      call[Symbol.dispose]();
      this.#calls.delete(call);
    }
  }

  /** Refuses new calls, lets the others finish until the deadline, and then aborts them. */
  close(deadline: Deadline): Promise<void> {
    this.#isClosed = true;
    return drainCalls(this.#calls, deadline, this.#owner);
  }
}
