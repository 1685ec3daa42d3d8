import { Backoff } from '../../core/index.js';
import { sample } from './contacts.js';
import type { Holder } from './shard-client.js';

const MAX_HOLDERS = 4096;
const RECONNECT_MS = 50;
const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 32_000;

interface Entry {
  holder: Holder;
  isInUse: boolean;
  /** When its last use ended. */
  endedAtMs: number;
  useCount: number;
  backoff: Backoff;
  dueAtMs: number;
}

const keyOf = ({ engineId, holdingId }: Holder): string => `${engineId}/${holdingId}`;

/** The holders that a download has heard of, and which of them to try next. */
export class KnownHolders {
  readonly #entries = new Map<string, Entry>();
  inUseCount = 0;

  get size(): number {
    return this.#entries.size;
  }

  /** Returns whether it is new. */
  add(holder: Holder): boolean {
    if (this.#entries.has(keyOf(holder)) || this.#entries.size >= MAX_HOLDERS) return false;
    const backoff = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS);
    this.#entries.set(keyOf(holder), {
      holder,
      isInUse: false,
      endedAtMs: -Infinity,
      useCount: 0,
      backoff,
      dueAtMs: 0,
    });
    return true;
  }

  /** One that is new if there is one. */
  take(): Holder | undefined {
    const nowMs = performance.now();
    const due = [...this.#entries.values()].filter(({ isInUse, dueAtMs }) => !isInUse && nowMs >= dueAtMs);
    const fewest = Math.min(...due.map(({ useCount }) => useCount));
    const [entry] = sample(
      due.filter(({ useCount }) => useCount === fewest),
      1,
    );
    if (!entry) return undefined;
    entry.isInUse = true;
    entry.useCount++;
    this.inUseCount++;
    return entry.holder;
  }

  release(holder: Holder, mayRetry: boolean): void {
    const entry = this.#entries.get(keyOf(holder))!;
    entry.isInUse = false;
    entry.endedAtMs = mayRetry ? performance.now() : Infinity;
    entry.dueAtMs = entry.endedAtMs + entry.backoff.nextMs();
    this.inUseCount--;
  }

  /** Its use ended through no fault that we know of, so it counts as not asked, and is soon tried again. */
  releaseUnasked(holder: Holder): void {
    const entry = this.#entries.get(keyOf(holder))!;
    entry.isInUse = false;
    entry.endedAtMs = -Infinity;
    entry.dueAtMs = performance.now() + RECONNECT_MS;
    this.inUseCount--;
  }

  /** How many have not been asked since that time. */
  countUnaskedSince(sinceMs: number): number {
    return [...this.#entries.values()].filter(({ isInUse, endedAtMs }) => !isInUse && endedAtMs < sinceMs).length;
  }
}
