// The two ways in which values reach a holder: a writer's put, and another holder's offer.
import {
  FarlaneError,
  finishAll,
  messageOf,
  protocolError,
  signalOf,
  WorkSet,
  type Deadline,
} from '../../core/index.js';
import type { Peer, RemoteRegion, RequestContext } from '../../transfer/index.js';
import type { Links } from '../cluster/links.js';
import { PLACEMENT_SEED, type HolderInfo } from '../cluster/placement.js';
import { SilenceWatch } from '../cluster/silence-watch.js';
import { BATCH, limits } from '../limits.js';
import { indexesBelow, repeated } from '../lists.js';
import { State } from '../memory/pool.js';
import { acceptCopied, rangesOf, readEach, type Layout } from '../protocol/layout.js';
import { Numbers } from '../protocol/numbers.js';
import { Listing, Outcome, pack, StandingFlag, type Packet } from '../protocol/packets.js';
import type { HandOver } from './hand-over.js';
import { Intake, outcomeOfHeld, type Delivery } from './intake.js';
import type { LentMemory } from './lent-memory.js';
import type { OpenRemovals } from './open-removals.js';
import type { Standing } from './standing.js';

interface HolderParts {
  readonly self: HolderInfo;
  readonly links: Links;
  readonly memory: LentMemory;
  readonly standing: Standing;
  readonly handOver: HandOver;
  readonly removals: OpenRemovals;
  readonly life: Deadline;
}

/** What a holder keeps of a peer that puts. */
interface Writer {
  readonly watch: SilenceWatch;
  /** By token, the one that was opened first first. */
  readonly grants: Map<string, RemoteRegion>;
}

const GRANTS_PER_WRITER = 1024;

function checkReplicas(replicas: number | undefined): number {
  if (Number.isInteger(replicas) && replicas! >= 1 && replicas! <= limits.replicas) return replicas!;
  throw protocolError('a malformed count of replicas');
}

const rangesInto = (room: Layout, source: Layout, indexes: number[]): Map<number, Numbers> =>
  rangesOf(room, indexesBelow(indexes.length), source, indexes);

export class Deliveries {
  putCount = 0;
  /** It has been offered a value that is too large for it, of which it keeps a pointer. */
  hasHadPointers = false;
  /** Those that may still add a value. */
  readonly #running = new WorkSet<Promise<unknown>>();
  readonly #parts: HolderParts;
  readonly #intake: Intake;
  readonly #writers = new WeakMap<Peer, Writer>();

  constructor(parts: HolderParts) {
    this.#parts = parts;
    this.#intake = new Intake(parts.memory, parts.life);
  }

  /** Resolves once those that are under way now have ended. */
  async settled(): Promise<void> {
    await Promise.all(this.#running);
  }

  async put({ numbers, keys, texts: tokens }: Packet, { from, signal }: RequestContext): Promise<Buffer> {
    const { links, memory, standing, handOver, life } = this.#parts;
    const [digest, hasLooked, replicas, putId] = [numbers[0], numbers[1] === 1, checkReplicas(numbers[2]), numbers[3]!];
    using pieces = new Numbers(numbers.length);
    const source = acceptCopied(numbers, 4, keys.count, tokens.length, pieces);
    const isUnsure = !hasLooked && (standing.flags !== 0 || digest !== links.roster.placement.digest);
    if (standing.isLeaving) {
      // It takes nothing more, but a put that is sent again must learn whose its values are.
      const { pool } = memory;
      const outcomeOf = (entry: number): Outcome =>
        hasLooked && entry !== 0 && pool.stateOf(entry) === State.stored
          ? outcomeOfHeld(pool, entry, putId)
          : Outcome.unsure;
      return this.#reply(pool.findAll(keys).map(outcomeOf), undefined);
    }
    const outcomes = repeated<Outcome | undefined>(isUnsure ? Outcome.unsure : undefined, keys.count);
    const writer = this.#writerOf(from);
    let grants: RemoteRegion[] = [];
    const fetch = (indexes: number[], room: Layout): Promise<number[]> =>
      writer.watch.run(life, async (deadline) => {
        await readEach(rangesInto(room, source, indexes), (token, ranges) =>
          grants[token]!.readRanges(memory.region, { ranges, signal: signalOf(deadline) }),
        );
        return [];
      });
    // Opening a grant takes the writer's event loop, so no room is held for it meanwhile.
    const open = async (): Promise<void> => void (grants = await this.#open(from, writer, tokens));
    const reason = await this.#take(
      { keys, source, outcomes, replicasOf: () => replicas, isFresh: true, putIdOf: () => putId, signal, fetch },
      open,
    );
    if (outcomes[0] !== Outcome.unsure) {
      for (const outcome of outcomes) if (outcome === Outcome.stored) this.putCount++;
      const entries = memory.storedAmong(keys);
      memory.refresh(entries);
      await handOver.forward(entries);
    }
    return this.#reply(outcomes, reason);
  }

  async offer({ numbers, keys, texts }: Packet, { signal }: RequestContext): Promise<Buffer> {
    const { self, links, memory, standing, handOver, removals, life } = this.#parts;
    const { roster } = links;
    const listing = new Listing(numbers, keys.count, true);
    const isFresh = numbers[listing.end] === 1;
    const replicas = Array.from({ length: keys.count }, (_, index) =>
      checkReplicas(numbers[listing.end + 1 + 2 * index]),
    );
    const putIdOf = (index: number): number => numbers[listing.end + 2 + 2 * index]!;
    this.hasHadPointers ||= replicas.some((_, index) => listing.layout.sizeOf(index) > self.lendBytes);
    // A holder that is off the list may have missed a removal.
    const sender = await roster.waitFor(texts[0] ?? '', life);
    if (sender && listing.standing & StandingFlag.leaving) roster.noteLeaver(sender.id);
    const isOurs = (index: number): boolean =>
      roster.owners
        .rankForSize(keys.hash(index, PLACEMENT_SEED), replicas[index]!, listing.layout.sizeOf(index))
        .some(({ id }) => id === self.id);
    const agrees = (): boolean => listing.digest === roster.placement.digest;
    const outcomes = replicas.map((_, index): Outcome | undefined =>
      sender && !standing.isLeaving && (agrees() || isOurs(index)) ? undefined : Outcome.unsure,
    );
    const beingRemoved: number[] = [];
    const fetch = (indexes: number[], room: Layout): Promise<number[]> => {
      // From here on a removal finds the pending entries, so these are all that could slip past one.
      const covered = removals.covered(keys).filter((index) => indexes.includes(index));
      beingRemoved.push(...covered);
      return links.of(sender!).run(life, async (connection, deadline) => {
        const ranges = rangesInto(room, listing.layout, indexes).get(0);
        if (ranges) await connection.read(memory.region, ranges.all, deadline, !isFresh);
        return [...covered, ...(await connection.findChanged(keys, listing, indexes, deadline))];
      });
    };
    const replicasOf = (index: number): number => replicas[index]!;
    const reason = await this.#take({
      keys,
      source: listing.layout,
      outcomes,
      replicasOf,
      putIdOf,
      isFresh,
      signal,
      fetch,
    });
    // The value may be a new one, which the sender then offers again.
    for (const index of beingRemoved) outcomes[index] = Outcome.unsure;
    // A holder that is leaving passes over those that it cannot reach, and is not there later to make up for that.
    const mayBeStray = !agrees() || (listing.standing & StandingFlag.leaving) !== 0;
    if (mayBeStray && outcomes.some((outcome, index) => outcome === Outcome.stored && !isOurs(index)))
      handOver.noteStrays();
    return this.#reply(outcomes, reason);
  }

  /** Gives the reason why some values were not taken, if there is one. */
  async #take(delivery: Delivery, prepare?: () => Promise<void>): Promise<unknown> {
    if (delivery.keys.count > BATCH.keys) throw protocolError('too many keys in one request');
    if (!delivery.outcomes.includes(undefined)) return undefined;
    const admit = async (): Promise<void> => {
      await prepare?.();
      await this.#intake.admit(delivery);
    };
    const taken = admit().catch((error: unknown) => error);
    this.#running.add(taken);
    const reason = await taken;
    this.#running.delete(taken);
    return reason;
  }

  #reply(outcomes: (Outcome | undefined)[], reason: unknown): Buffer {
    const numbers = [this.#parts.standing.flags].concat(outcomes.map((outcome) => outcome ?? Outcome.failed));
    const code = reason instanceof FarlaneError ? reason.code : 'SYSTEM_ERROR';
    return pack(numbers, undefined, reason === undefined ? [] : [code, messageOf(reason)]);
  }

  #writerOf(peer: Peer): Writer {
    let writer = this.#writers.get(peer);
    if (!writer) {
      this.#writers.set(
        peer,
        (writer = { watch: new SilenceWatch(`the writer at ${peer.address}`), grants: new Map() }),
      );
      writer.watch.peer = peer;
    }
    return writer;
  }

  #open(peer: Peer, { watch, grants }: Writer, tokens: string[]): RemoteRegion[] | Promise<RemoteRegion[]> {
    if (tokens.every((token) => grants.has(token))) return tokens.map((token) => grants.get(token)!);
    return watch.run(this.#parts.life, (deadline) => {
      const open = async (token: string): Promise<RemoteRegion> => {
        const grant = grants.get(token) ?? (await peer.open(token, { signal: signalOf(deadline) }));
        // The writer's close is what releases a grant, so forgetting one here leaves nothing behind.
        if (grants.set(token, grant).size > GRANTS_PER_WRITER) grants.delete(grants.keys().next().value!);
        return grant;
      };
      return finishAll(tokens.map(open));
    });
  }
}
