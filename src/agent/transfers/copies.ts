import { Condition, deferred, FarlaneError, type Deadline, type Deferred } from '../../core/index.js';

/** A copy between a slot and the client's own memory, which only the client can make. */
export interface Copy {
  readonly slot: number;
  readonly intoSlot: boolean;
  readonly count: number;
  /** All their addresses and then all their lengths, 8 bytes each. */
  readonly pieces: Buffer;
  /** Throws if the copy must no longer be made. */
  readonly check: () => void;
}

/** What the client says of a copy that it could not make. */
export interface CopyFailure {
  readonly index: number;
  readonly message: string;
}

/** The copies that wait for the client's serving thread. It makes them in order, so none overtakes an earlier one. */
export class CopyQueue {
  readonly #waiting = new Map<Copy, Deferred<void>>();
  #taken: Deferred<void>[] = [];
  readonly #changed = new Condition();
  #isClosed = false;

  /** Settles only once the client has let go of the slot, since a copy that it has taken cannot be called back. */
  async run(copy: Copy, deadline: Deadline): Promise<void> {
    this.#checkOpen();
    deadline.throwIfExpired();
    const done = deferred();
    const giveUp = (): void => void (this.#waiting.delete(copy) && done.reject(deadline.reason));
    this.#waiting.set(copy, done);
    deadline.addListener(giveUp);
    this.#changed.announce();
    await done.promise.finally(() => deadline.removeListener(giveUp));
  }

  /** Ends the copies that were taken last, and waits for more. */
  async take(failures: readonly CopyFailure[], deadline: Deadline): Promise<Copy[]> {
    for (const { index, message } of failures) this.#taken[index]?.reject(new FarlaneError('SYSTEM_ERROR', message));
    for (const done of this.#taken.splice(0)) done.resolve();
    const copies: Copy[] = [];
    while (copies.length === 0) {
      this.#checkOpen();
      if (this.#waiting.size === 0) await deadline.race(this.#changed.next());
      for (const [copy, done] of this.#waiting) {
        try {
          copy.check();
          copies.push(copy);
          this.#taken.push(done);
        } catch (error) {
          done.reject(error);
        }
      }
      this.#waiting.clear();
    }
    return copies;
  }

  /** Resolves once the client has made the copies that it has now. */
  async drained(): Promise<void> {
    await Promise.allSettled(this.#taken.map(({ promise }) => promise));
  }

  close(): void {
    this.#isClosed = true;
    for (const done of [...this.#waiting.values(), ...this.#taken.splice(0)]) done.reject(closed());
    this.#waiting.clear();
    this.#changed.announce();
  }

  #checkOpen(): void {
    if (this.#isClosed) throw closed();
  }
}

const closed = (): FarlaneError => new FarlaneError('CLOSED', 'the owner of the memory has ended');
