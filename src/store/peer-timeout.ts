import { Deadline, errnoName, FarlaneError, hasCode, signalOf } from '../core/index.js';
import type { Engine, Peer } from '../transfer/index.js';

const TICK_MS = 250;
/** A timer that is this late shows that the process was stopped, or that its event loop was blocked. */
export const PAUSE_MS = 1000;
/** A connection that is closed more often than this, with nothing gained between, is not going to last. */
const MAX_INTERRUPTIONS = 8;
/** A holder that is gone is known to be within this time. The engine gives up on a silent one later. */
const REFUSAL_MS = 4000;
const SHOWN_HOLDERS = 4;

/** Whether the network has said that nothing listens there, or that there is no such host. */
function isGone(error: unknown): boolean {
  if (error instanceof AggregateError) return error.errors.every(isGone);
  return (
    error instanceof Error && (['ECONNREFUSED', 'EHOSTUNREACH'].includes(errnoName(error)!) || isGone(error.cause))
  );
}

/** Whether a holder or a service that failed like this is down, or has no store yet. */
export const isOutOfReach = (error: unknown): boolean => hasCode(error, 'PEER_UNREACHABLE', 'TIMEOUT', 'UNSUPPORTED');

/** Whether a holder that failed like this may be alive, and only busy or stopped. */
export function mayBeBusy(error: unknown, waitedMs: number): boolean {
  if (hasCode(error, 'LIMIT_EXCEEDED', 'SYSTEM_ERROR')) return true;
  return hasCode(error, 'TIMEOUT', 'PEER_UNREACHABLE') && waitedMs > REFUSAL_MS && !isGone(error);
}

/** Adds to a timeout the holders that the call was waiting for. Any other error stays as it is. */
export function namingHolders(error: unknown, addresses: readonly string[]): unknown {
  if (!hasCode(error, 'TIMEOUT') || addresses.length === 0) return error;
  const all = [...new Set(addresses)];
  const shown = `${all.slice(0, SHOWN_HOLDERS).join(', ')}${all.length > SHOWN_HOLDERS ? ' and more' : ''}`;
  return new FarlaneError('TIMEOUT', `${error.message}: it was waiting for ${shown}`, { cause: error });
}

/** A limit on waiting for a peer. It counts ticks, so that a pause of this process is not held against the peer. */
export class PeerTimeout extends Deadline {
  readonly #timer = setInterval(() => this.#tick(), TICK_MS);
  #limitMs: number;
  #waitedMs = 0;
  #tickedAtMs = performance.now();
  #pausedAtMs = -Infinity;

  private constructor(subject: string, limitMs: number) {
    super(subject);
    this.#limitMs = limitMs;
  }

  /** Runs `work` under such a limit, which also ends with `parent`. */
  static async run<Result>(
    parent: Deadline,
    subject: string,
    limitMs: number,
    work: (timeout: PeerTimeout) => Promise<Result>,
  ): Promise<Result> {
    using timeout = new PeerTimeout(subject, limitMs);
    const follow = (): void => timeout.expire(parent.reason);
    parent.throwIfExpired();
    parent.addListener(follow);
    try {
      return await work(timeout);
    } finally {
      parent.removeListener(follow);
    }
  }

  /** It waits at most this much longer. */
  shortenTo(leftMs: number): void {
    this.#limitMs = Math.min(this.#limitMs, this.#waitedMs + leftMs);
  }

  /** Runs `work` again if it fails across a pause, which may have used up the time limits inside it. */
  async despitePauses<Result>(work: () => Promise<Result>): Promise<Result> {
    for (;;) {
      const startedAtMs = performance.now();
      try {
        return await work();
      } catch (error) {
        this.#notePause();
        if (this.expired || this.#pausedAtMs <= startedAtMs) throw error;
      }
    }
  }

  override [Symbol.dispose](): void {
    clearInterval(this.#timer);
    super[Symbol.dispose]();
  }

  #notePause(): void {
    const nowMs = performance.now();
    if (nowMs - this.#tickedAtMs > PAUSE_MS) this.#pausedAtMs = this.#tickedAtMs = nowMs;
  }

  #tick(): void {
    this.#notePause();
    this.#tickedAtMs = performance.now();
    if ((this.#waitedMs += TICK_MS) < this.#limitMs) return;
    this.expire(this.timeoutError(`did not finish in ${this.#limitMs} ms`));
  }
}

/**
 * Runs `talk` with a holder. An engine has one connection to each peer, which any part of either program may close, so
 * the holder is then dialed again.
 */
export async function talkTo<Result>(
  engine: Engine,
  holder: string | Peer,
  timeout: PeerTimeout,
  talk: (peer: Peer) => Promise<Result>,
): Promise<Result> {
  const address = typeof holder === 'string' ? holder : holder.address;
  for (let count = 0; ; count++) {
    let peer = typeof holder === 'string' || holder.isClosed ? undefined : holder;
    try {
      peer ??= await timeout.despitePauses(() => engine.connect(address, { signal: signalOf(timeout) }));
      return await talk(peer);
    } catch (error) {
      const isCutOff = peer ? peer.isClosed : hasCode(error, 'CLOSED');
      if (!isCutOff || hasCode(error, 'PROTOCOL_ERROR') || timeout.expired || count === MAX_INTERRUPTIONS) throw error;
    }
  }
}
