import { drainCalls } from './closing.js';
import { Deadline, type WaitOptions } from './deadline.js';
import { FarlaneError } from './errors.js';
import { IdTable } from './id-table.js';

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
