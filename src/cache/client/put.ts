import { randomInt } from 'node:crypto';
import { isUint8Array } from 'node:util/types';
import {
  allowBriefly,
  CANCEL_GRACE_MS,
  Deadline,
  errorCodes,
  FarlaneError,
  finishAll,
  inContext,
  printable,
  protocolError,
} from '../../core/index.js';
import type { Peer, Region } from '../../transfer/index.js';
import type { HolderConnection } from '../cluster/holder-connection.js';
import { isHolderFault, type Links } from '../cluster/links.js';
import { KeysByHolder, PLACEMENT_SEED, titleOf, type HolderInfo, type Placement } from '../cluster/placement.js';
import type { KeyList } from '../keys.js';
import { PUT_ID_BITS } from '../limits.js';
import { indexesBelow } from '../lists.js';
import { Numbers } from '../protocol/numbers.js';
import { isHeld, Outcome, packForNow, StandingFlag, type Packet } from '../protocol/packets.js';
import type { Grants, Permit } from './grants.js';
import { Search } from './search.js';
import type { Values } from './values.js';

export interface PutContext {
  readonly name: string;
  readonly replicas: number;
  readonly links: Links;
  readonly grants: Grants;
  tooLarge(size: number): FarlaneError;
}

/** A holder gives up on a writer that is stopped, and a grant may be closed for another put. So a failure is no verdict. */
const FAILURES_PER_HOLDER = 4;

/**
 * Puts one batch, whose values lie in regions. Each key goes to its first holder, which fetches the bytes and hands them
 * to the replicas. Where the key might lie elsewhere already, it is looked up first.
 */
export class Put {
  readonly #context: PutContext;
  readonly #keys: KeyList;
  readonly #values: Values;
  readonly #valueIndexes: readonly number[];
  readonly #results: (boolean | undefined)[];
  readonly #failureCounts = new Map<string, number>();
  /** Keys that a lookup has found. Their holder may have handed them on by the time that it is sent them. */
  readonly #found = new Set<number>();
  /** Keys that were in a request with no answer, so that finding them does not show that they were there before. */
  readonly #unanswered = new Set<number>();
  /** By which a holder tells the values that this put has brought. */
  readonly #id = randomInt(1, 2 ** PUT_ID_BITS);
  #lastFailure: FarlaneError | undefined;
  #looksFirst: boolean;

  /** `results`, like the failures of `values`, goes by the indexes of the values. */
  constructor(
    context: PutContext,
    keys: KeyList,
    values: Values,
    valueIndexes: readonly number[],
    results: (boolean | undefined)[],
  ) {
    this.#context = context;
    this.#keys = keys;
    this.#values = values;
    this.#valueIndexes = valueIndexes;
    this.#results = results;
    this.#looksFirst = context.replicas > 1;
  }

  /** Until `patientUntilMs`, it waits for a holder that may only just have come, or that may be about to answer again. */
  async run(deadline: Deadline, patientUntilMs: number): Promise<void> {
    const { links } = this.#context;
    const isOpen = (index: number): boolean => {
      const valueIndex = this.#valueIndexes[index]!;
      return this.#results[valueIndex] === undefined && !this.#values.failures.has(valueIndex);
    };
    for (let indexes = indexesBelow(this.#keys.count); (indexes = indexes.filter(isOpen)).length > 0;) {
      const changed = links.roster.changed.next();
      const routes = await this.#route(indexes, deadline);
      const sends = routes.map((holder, some) => this.#send(holder, some, deadline));
      if (sends.length > 0) {
        await (sends.length === 1 ? sends[0] : finishAll(sends));
      } else if (indexes.some(isOpen) && !(await allowBriefly(changed, patientUntilMs - performance.now(), deadline))) {
        deadline.throwIfExpired();
        for (const index of indexes.filter(isOpen)) this.#fail(index, this.#whyNoHolder(this.#sizeOf(index)));
      }
    }
  }

  #sizeOf(index: number): number {
    return this.#values.layout.sizeOf(this.#valueIndexes[index]!);
  }

  #fail(index: number, error: FarlaneError): void {
    this.#values.failures.set(this.#valueIndexes[index]!, error);
  }

  #usable(): Placement {
    const { writable } = this.#context.links;
    if (this.#failureCounts.size === 0) return writable;
    return writable.only((holder) => this.#mayAsk(holder));
  }

  #mayAsk({ id }: HolderInfo): boolean {
    return (this.#failureCounts.get(id) ?? 0) < FAILURES_PER_HOLDER;
  }

  /** It leaves out the keys that no holder can take now. */
  async #route(indexes: number[], deadline: Deadline): Promise<KeysByHolder> {
    const { links, replicas } = this.#context;
    // The heir of a holder that is leaving may not have been handed the key yet.
    this.#looksFirst ||= links.roster.leavers.size > 0;
    const search = this.#looksFirst
      ? await new Search(links, this.#keys.pick(indexes), replicas).run(deadline, false)
      : undefined;
    const placement = this.#usable();
    const routes = new KeysByHolder();
    for (let position = 0; position < indexes.length; position++) {
      const index = indexes[position]!;
      const foundAt = search?.foundAt[position];
      if (foundAt) {
        const mayBeOwn = this.#unanswered.has(index);
        if (!mayBeOwn) this.#found.add(index);
        // A holder that has the key is still sent it, so that it makes up for a lost replica, or says whose value it is.
        const isAsked = mayBeOwn ? this.#mayAsk(foundAt) : replicas > 1 && placement.get(foundAt.id);
        if (isAsked) routes.add(foundAt, index);
        else this.#results[this.#valueIndexes[index]!] = !this.#found.has(index);
        continue;
      }
      const hash = placement.holders.length > 1 ? this.#keys.hash(index, PLACEMENT_SEED) : 0;
      const size = this.#sizeOf(index);
      let holder = placement.first(hash);
      if (holder && holder.lendBytes < size) {
        holder = placement.only(({ lendBytes }) => lendBytes >= size).first(hash);
        if (holder && !search) {
          this.#looksFirst = true;
          return this.#route(indexes, deadline);
        }
      }
      if (holder) routes.add(holder, index);
    }
    return routes;
  }

  async #send(holder: HolderInfo, indexes: number[], parent: Deadline): Promise<void> {
    const { links } = this.#context;
    const hasLooked = this.#looksFirst;
    const link = links.of(holder);
    if (!link.putTurns.tryAcquire()) {
      const { writable } = links;
      await link.putTurns.acquire(parent);
      // The keys are routed anew if the holders have changed meanwhile.
      if (links.writable !== writable) return link.putTurns.release();
    }
    let failure: FarlaneError | undefined;
    try {
      const { numbers, texts } = await link.run(parent, (connection, deadline) =>
        this.#request(connection, indexes, hasLooked, deadline),
      );
      const isLeaving = (numbers[0]! & StandingFlag.leaving) !== 0;
      if (isLeaving) links.roster.noteLeaver(holder.id);
      indexes.forEach((index, position) => {
        const outcome = numbers[1 + position];
        if (isHeld(outcome)) {
          const isOwn = outcome === Outcome.stored || (outcome === Outcome.repeated && this.#unanswered.has(index));
          this.#results[this.#valueIndexes[index]!] = isOwn && !this.#found.has(index);
        } else if (outcome === Outcome.unsure && !hasLooked) {
          this.#looksFirst = true;
        } else {
          const code = errorCodes.find((known) => known === texts[0]) ?? 'PEER_UNREACHABLE';
          const reason = isLeaving ? 'it is closing' : printable(texts[1] ?? 'it gave no reason');
          failure ??= new FarlaneError(code, `${titleOf(holder)} could not fetch the value: ${reason}`);
        }
      });
    } catch (error) {
      parent.throwIfExpired();
      if (!isHolderFault(error) && !this.#failKeysOfBrokenRegions(indexes)) throw error;
      failure = error as FarlaneError;
    } finally {
      link.putTurns.release();
    }
    if (!failure || this.#failKeysOfBrokenRegions(indexes) || this.#failKeysOutOfReach(indexes, failure)) return;
    this.#lastFailure = failure;
    this.#failureCounts.set(holder.id, (this.#failureCounts.get(holder.id) ?? 0) + 1);
  }

  async #request(
    connection: HolderConnection,
    indexes: number[],
    hasLooked: boolean,
    deadline: Deadline,
  ): Promise<Packet> {
    const { links, grants, replicas } = this.#context;
    const { layout, locals } = this.#values;
    const valueIndexes = indexes.map((index) => this.#valueIndexes[index]!);
    using numbers = new Numbers(valueIndexes.reduce((total, index) => total + 2 + 3 * layout.pieceCountOf(index), 4));
    numbers.addTriple(links.roster.placement.digest, Number(hasLooked), replicas);
    numbers.add(this.#id);
    const permits: Permit[] = [];
    const permitNumbers = new Map<number, number>();
    const permitNumberOf = (local: number): number => {
      const permitNumber =
        permitNumbers.get(local) ?? permits.push(grants.take(locals[local] as Region, connection.peer)) - 1;
      permitNumbers.set(local, permitNumber);
      return permitNumber;
    };
    layout.copyTo(numbers, valueIndexes, permitNumberOf);
    try {
      const tokens = (await Promise.all(permits.map(({ grant }) => grant))).map(({ token }) => token);
      const reply = await connection.send('put', packForNow(numbers.all, this.#keys.pick(indexes), tokens), deadline);
      if (reply.numbers.length !== 1 + indexes.length) throw protocolError('a malformed reply to a put');
      return reply;
    } catch (error) {
      this.#noteUnanswered(indexes);
      if (!(await hasHeardCancel(connection.peer))) await Promise.all(permits.map((permit) => grants.revoke(permit)));
      throw error;
    } finally {
      for (const permit of permits) grants.release(permit);
    }
  }

  /** Of keys that are the same, only the first can have been new. */
  #noteUnanswered(indexes: number[]): void {
    const seen = new Set<string>();
    for (const index of indexes) {
      if (seen.size < seen.add(this.#keys.text(index)).size) this.#unanswered.add(index);
    }
  }

  /** A region that has been closed, or whose file has shrunk, is no fault of the holder. */
  #failKeysOfBrokenRegions(indexes: number[]): boolean {
    const { locals, failures } = this.#values;
    const countBefore = failures.size;
    for (const [local, region] of locals.entries()) {
      try {
        if (!isUint8Array(region)) region.throwIfUnusable();
      } catch (error) {
        const open = indexes.filter((index) => this.#results[this.#valueIndexes[index]!] === undefined);
        for (const index of open) {
          if (this.#values.liesIn(this.#valueIndexes[index]!, local)) this.#fail(index, error as FarlaneError);
        }
      }
    }
    return failures.size > countBefore;
  }

  /** Only RDMA reaches device memory. A holder without it is healthy, and is sent the other keys again. */
  #failKeysOutOfReach(indexes: number[], failure: FarlaneError): boolean {
    if (failure.code !== 'UNSUPPORTED') return false;
    const refused = indexes.filter((index) => {
      const valueIndex = this.#valueIndexes[index]!;
      return this.#results[valueIndex] === undefined && this.#values.hasDeviceMemory(valueIndex);
    });
    for (const index of refused) this.#fail(index, failure);
    return refused.length > 0;
  }

  #whyNoHolder(size: number): FarlaneError {
    const { name, links } = this.#context;
    const { holders } = links.roster.placement;
    const title = `the cache ${JSON.stringify(name)}`;
    if (holders.length === 0) {
      const hint = links.engine.metadata
        ? 'Run `farlane cache serve` with the same name and metadata service, or open the cache with `lendBytes`.'
        : 'Open it with `lendBytes`, or start the engine with the `metadata` of its holders.';
      return new FarlaneError('PEER_UNREACHABLE', `${title} has no holder`, { hint });
    }
    const fitting = holders.filter(({ lendBytes }) => lendBytes >= size);
    if (fitting.length === 0) return this.#context.tooLarge(size);
    const failure = links.of(fitting[0]!).failure ?? this.#lastFailure ?? `${titleOf(fitting[0]!)} is closing`;
    return inContext(`no holder of ${title} takes the value`, failure, 'PEER_UNREACHABLE');
  }
}

/**
 * The caller may change its memory once a put has failed, so the holder must not store what it reads after that. It
 * stores nothing for a request that it knows to be given up, and it knows that before it answers a later probe.
 */
async function hasHeardCancel(peer: Peer): Promise<boolean> {
  using grace = new Deadline('cancelling a put', { timeoutMs: CANCEL_GRACE_MS });
  return await grace.allow(peer.probe());
}
