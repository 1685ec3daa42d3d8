import {
  allowBriefly,
  Condition,
  Deadline,
  deferred,
  FarlaneError,
  ignore,
  messageOf,
  Semaphore,
  spreadOut,
  STALL_LIMIT_MS,
  type Deferred,
} from '../core/index.js';
import { isLeaseGone, isOutage } from './failures.js';
import type { Change, Entry, Holder, Lease } from './store.js';
import { SilenceTimer } from './silence-timer.js';

export interface PublisherOwner {
  /** Whether a value under the name is one that this engine wrote, perhaps with other labels. */
  isOwn(value: string): boolean;
  /** Runs before entries that may have expired are written again. */
  beforeRepublishing(deadline: Deadline): Promise<void>;
  onTrouble(reason: string): void;
  onRecovery(): void;
  onNameLost(holder: Holder): void;
}

/** Nobody is kept waiting for a request that takes longer than this. */
const PATIENCE_MS = 2_000;
const CLAIM_ATTEMPTS = 3;
const MAX_RETRY_PAUSE_MS = 1_000;
/** What a close spends on a service that is known to be down. */
const LAST_TRY_MS = 500;
/** Under etcd's 1.5 MiB for a request, even at three bytes for each character. */
const MAX_BATCH_CHARACTERS = 400_000;

/** Keeps the service's entries equal to those wanted, through outages. One request at a time, so nothing overtakes. */
export class Publisher {
  readonly #lease: Lease;
  readonly #renewalPeriodMs: number;
  readonly #owner: PublisherOwner;
  readonly #wanted = new Map<string, string>();
  readonly #unsent = new Set<string>();
  /** Each waits for the next write of its key to begin and end. */
  readonly #waiters = new Map<string, Deferred<void>>();
  readonly #turn = new Semaphore(1);
  readonly #work = new Condition();
  /** Expires when publishing is over: at a close, or when the name is lost. */
  readonly #life = new Deadline('publishing');
  readonly #running: Promise<void>;
  #inFlight = new Map<string, Deferred<void> | undefined>();
  #name: Entry | undefined;
  #nameLost: FarlaneError | undefined;
  #isEstablished = false;
  #isDown = false;
  #renewAtMs = 0;
  /** After a batch has been refused, this many keys go one by one, to find the one at fault. */
  #suspectCount = 0;

  constructor(lease: Lease, leaseMs: number, owner: PublisherOwner) {
    this.#lease = lease;
    this.#renewalPeriodMs = leaseMs / 3;
    this.#owner = owner;
    this.#running = this.#run().catch(ignore);
  }

  async claim(name: Entry, replacing: string | undefined, deadline: Deadline): Promise<Holder | undefined> {
    await this.#turn.acquire(deadline);
    try {
      for (let attempt = 1; ; attempt++) {
        this.#life.throwIfExpired();
        try {
          await this.#establish(deadline);
          const holder = await this.#lease.claim(name, replacing, deadline);
          if (!holder) this.#name = name;
          return holder;
        } catch (error) {
          // On a busy host a short lease can end before it has been used.
          if (!isLeaseGone(error) || attempt === CLAIM_ATTEMPTS) throw error;
          this.#isEstablished = false;
        }
      }
    } finally {
      this.#turn.release();
      this.#work.announce();
    }
  }

  /** Resolves once the change is in the service, or the service is found to be down. Rejects if it is refused, or the name is lost. */
  async set(key: string, value: string | undefined): Promise<void> {
    if (this.#nameLost && value !== undefined) throw this.#nameLost;
    if (this.#life.expired) return;
    if (value !== undefined && key === this.#name?.key) this.#name = { key, value };
    if (value !== undefined) this.#wanted.set(key, value);
    else if (!this.#wanted.delete(key) && !this.#unsent.has(key) && !this.#inFlight.has(key)) return;
    this.#unsent.add(key);
    if (this.#isDown) return;
    if (!this.#waiters.has(key)) this.#waiters.set(key, deferred());
    this.#work.announce();
    return this.#waiters.get(key)!.promise;
  }

  /** Never rejects: what cannot be removed now expires, or is replaced by the next to take the name. */
  async close(deadline: Deadline): Promise<void> {
    this.#stop(new FarlaneError('CLOSED', 'the engine has left the cluster'));
    const ended = (async () => {
      await this.#running;
      await this.#turn.acquire(deadline);
      await this.#lease.end(deadline).finally(() => this.#turn.release());
    })();
    ended.catch(ignore);
    await (this.#isDown ? allowBriefly(ended, LAST_TRY_MS, deadline) : deadline.allow(ended));
  }

  #stop(reason: FarlaneError): void {
    this.#life.expire(reason);
    this.#releaseWaiters();
  }

  #releaseWaiters(): void {
    for (const waiter of [...this.#waiters.values(), ...this.#inFlight.values()]) waiter?.resolve();
    this.#waiters.clear();
  }

  #noteOutage(reason: string): void {
    if (!this.#isDown && !this.#life.expired) this.#owner.onTrouble(reason);
    this.#isDown = true;
    this.#releaseWaiters();
  }

  async #run(): Promise<void> {
    for (let setbackCount = 0; ;) {
      while (!this.#name && this.#wanted.size + this.#unsent.size === 0) await this.#life.race(this.#work.next());
      const pauseMs = this.#renewAtMs - performance.now();
      if (this.#isEstablished && this.#unsent.size === 0 && pauseMs > 0) {
        await allowBriefly(this.#work.next(), pauseMs, this.#life);
        this.#life.throwIfExpired();
        continue;
      }
      setbackCount = (await this.#step()) ? 0 : setbackCount + 1;
      if (setbackCount < 2) continue;
      this.#releaseWaiters();
      await this.#life.sleep(spreadOut(Math.min(this.#renewalPeriodMs, MAX_RETRY_PAUSE_MS)));
    }
  }

  /** Returns whether the lease stands after it. */
  async #step(): Promise<boolean> {
    await this.#turn.acquire(this.#life);
    using deadline = new Deadline('a request to the metadata service', {}, STALL_LIMIT_MS);
    const silenceTimer = new SilenceTimer(PATIENCE_MS, () => this.#noteOutage(`no answer in ${PATIENCE_MS} ms`));
    try {
      await this.#establish(deadline);
      this.#life.throwIfExpired();
      if (performance.now() >= this.#renewAtMs) await this.#renew(deadline);
      if (this.#isEstablished && this.#unsent.size > 0) await this.#writeBatch(deadline);
      if (this.#isEstablished && this.#isDown) {
        this.#isDown = false;
        this.#owner.onRecovery();
      }
    } catch (error) {
      this.#isEstablished = false;
      if (!isOutage(error)) this.#waiters.forEach((waiter) => waiter.reject(error));
      this.#noteOutage(messageOf(error));
    } finally {
      silenceTimer[Symbol.dispose]();
      this.#turn.release();
    }
    return this.#isEstablished;
  }

  async #establish(deadline: Deadline): Promise<void> {
    // With nothing to keep, the lease is not renewed.
    if (this.#isEstablished && performance.now() < this.#renewAtMs + this.#renewalPeriodMs) return;
    if (this.#isEstablished) await this.#renew(deadline);
    if (this.#isEstablished) return;
    await this.#owner.beforeRepublishing(deadline);
    this.#renewAtMs = performance.now() + this.#renewalPeriodMs;
    await this.#lease.begin(deadline);
    let holder = this.#name && (await this.#lease.claim(this.#name, undefined, deadline));
    while (holder && this.#owner.isOwn(holder.value))
      holder = await this.#lease.claim(this.#name!, holder.value, deadline);
    if (holder) {
      this.#nameLost = new FarlaneError(
        'NAME_IN_USE',
        'cannot publish: another engine has taken the name of this one',
        {
          hint: 'This one was stopped or cut off for a whole lease. Close it, and start an engine under a name that is free.',
        },
      );
      for (const [key, waiter] of this.#waiters) if (this.#wanted.has(key)) waiter.reject(this.#nameLost);
      this.#stop(this.#nameLost);
      return this.#owner.onNameLost(holder);
    }
    for (const key of this.#wanted.keys()) this.#unsent.add(key);
    this.#isEstablished = true;
  }

  async #renew(deadline: Deadline): Promise<void> {
    this.#renewAtMs = performance.now() + this.#renewalPeriodMs;
    this.#isEstablished = await this.#lease.renew(deadline);
  }

  #takeBatch(): Change[] {
    const batchSize = this.#suspectCount-- > 0 ? 1 : this.#lease.batchSize;
    const changes: Change[] = [];
    let characterCount = 0;
    for (const key of this.#unsent) {
      const value = this.#wanted.get(key);
      characterCount += key.length + (value?.length ?? 0);
      if (changes.length === batchSize || (changes.length > 0 && characterCount > MAX_BATCH_CHARACTERS)) break;
      changes.push([key, value]);
      this.#inFlight.set(key, this.#waiters.get(key));
      this.#unsent.delete(key);
      this.#waiters.delete(key);
    }
    return changes;
  }

  async #writeBatch(deadline: Deadline): Promise<void> {
    const changes = this.#takeBatch();
    try {
      this.#isEstablished = await this.#lease.write(changes, deadline);
      if (this.#isEstablished) this.#inFlight.forEach((waiter) => waiter?.resolve());
      else this.#putBack();
    } catch (error) {
      if (changes.length === 1 && !isOutage(error)) {
        this.#inFlight.forEach((waiter) => waiter?.reject(error));
        return this.#owner.onTrouble(messageOf(error));
      }
      this.#putBack();
      if (isOutage(error)) throw error;
      this.#suspectCount = this.#unsent.size;
    } finally {
      this.#inFlight = new Map();
    }
  }

  #putBack(): void {
    for (const [key, waiter] of this.#inFlight) {
      this.#unsent.add(key);
      if (!waiter) continue;
      if (this.#waiters.has(key)) this.#waiters.get(key)!.promise.then(waiter.resolve, waiter.reject);
      else this.#waiters.set(key, waiter);
    }
  }
}
