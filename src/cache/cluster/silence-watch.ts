import { Deadline, FarlaneError, ignore } from '../../core/index.js';
import type { Peer } from '../../transfer/index.js';
import { SILENCE_LIMIT_MS } from '../limits.js';

const TICK_MS = 100;
const SPARE_DEADLINES = 16;

/**
 * Ends the work that waits for a peer whose event loop has stopped. A slow answer is not silence: while work waits, the
 * peer is probed. Time is counted in ticks, so that a pause of this process is not held against the peer.
 */
export class SilenceWatch {
  /** Undefined while there is no connection, which gets twice as long, since making one may begin with a lookup. */
  peer: Peer | undefined;
  readonly #title: string;
  readonly #onSilence: (error: FarlaneError) => void;
  readonly #running = new Set<Deadline>();
  /** Used again with their signals, since making an AbortSignal takes as long as the rest of a small call. */
  readonly #spare: Deadline[] = [];
  #timer: NodeJS.Timeout | undefined;
  #silentMs = 0;
  #probed: Peer | undefined;

  constructor(title: string, onSilence: (error: FarlaneError) => void = ignore) {
    this.#title = title;
    this.#onSilence = onSilence;
  }

  /** The work's deadline ends with `parent`, or with the peer's silence. It is the work's only until that has settled. */
  async run<Result>(parent: Deadline, work: (deadline: Deadline) => Promise<Result>): Promise<Result> {
    parent.throwIfExpired();
    const deadline = this.#spare.pop() ?? new Deadline(this.#title);
    const follow = (): void => deadline.expire(parent.reason);
    parent.addListener(follow);
    this.#running.add(deadline);
    this.#timer ??= setInterval(() => this.#tick(), TICK_MS).unref();
    try {
      const result = await work(deadline);
      this.#silentMs = 0;
      return result;
    } finally {
      this.#running.delete(deadline);
      parent.removeListener(follow);
      if (!deadline.expired && this.#spare.length < SPARE_DEADLINES) this.#spare.push(deadline);
    }
  }

  noteAnswer(): void {
    this.#silentMs = 0;
  }

  #tick(): void {
    if (this.#running.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
      return this.noteAnswer();
    }
    const { peer } = this;
    const limitMs = peer ? SILENCE_LIMIT_MS : 2 * SILENCE_LIMIT_MS;
    if ((this.#silentMs += TICK_MS) > limitMs) return this.#giveUp(limitMs);
    if (!peer || this.#probed === peer || this.#silentMs === TICK_MS) return;
    this.#probed = peer;
    void peer
      .probe()
      .then(() => this.noteAnswer(), ignore)
      .finally(() => (this.#probed = undefined));
  }

  #giveUp(limitMs: number): void {
    const error = new FarlaneError('PEER_UNREACHABLE', `${this.#title} has not answered for ${limitMs} ms`, {
      hint: 'Check that its process is not stopped, that nothing blocks its event loop, and that the network reaches it.',
    });
    this.#silentMs = 0;
    this.#onSilence(error);
    for (const deadline of this.#running) deadline.expire(error);
  }
}
