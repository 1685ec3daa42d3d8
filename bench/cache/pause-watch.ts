import { openSync, readSync } from 'node:fs';

export interface Pause {
  wallMs: number;
  /** Of this thread. It leaves out waiting for a core, and may be off by one tick of the kernel. */
  cpuMs: number;
}

/** Finds the longest gaps between two runs of a 1 ms timer, for as long as the process lives. */
export class PauseWatch {
  /** Its first number is the thread's time on a core, in nanoseconds. */
  readonly #schedstat = openSync('/proc/thread-self/schedstat', 'r');
  readonly #text = Buffer.alloc(100);
  #last = this.#readClocks();
  #longest: Pause = { wallMs: 0, cpuMs: 0 };

  constructor() {
    setInterval(() => this.#noteTurn(), 1).unref();
  }

  /** Since the last call. The two figures may be of different gaps. */
  takeLongest(): Pause {
    this.#noteTurn();
    const longest = this.#longest;
    this.#longest = { wallMs: 0, cpuMs: 0 };
    return longest;
  }

  #noteTurn(): void {
    const now = this.#readClocks();
    this.#longest.wallMs = Math.max(this.#longest.wallMs, now.wallMs - this.#last.wallMs);
    this.#longest.cpuMs = Math.max(this.#longest.cpuMs, now.cpuMs - this.#last.cpuMs);
    this.#last = now;
  }

  #readClocks(): Pause {
    const length = readSync(this.#schedstat, this.#text, 0, this.#text.length, 0);
    return { wallMs: performance.now(), cpuMs: parseInt(this.#text.toString('latin1', 0, length), 10) / 1e6 };
  }
}
