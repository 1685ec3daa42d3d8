import { Deadline, FarlaneError, ignore, ProgressReporter, signalOf, STALL_LIMIT_MS } from '../../core/index.js';
import { Service, type RequestHandler } from '../../transfer/index.js';
import { hostOf, type Membership } from '../cluster/directory.js';
import type { Links } from '../cluster/links.js';
import type { HolderInfo } from '../cluster/placement.js';
import { WATCH_LAG_MS } from '../cluster/roster.js';
import { holderRequests, type HolderFigures } from '../protocol/messages.js';
import {
  handlerNameOf,
  packForNow,
  regionNameOf,
  serviceNameOf,
  StandingFlag,
  unpack,
  unpackForNow,
  type PacketType,
} from '../protocol/packets.js';
import type { CloseOptions } from '../types.js';
import { Deliveries } from './deliveries.js';
import { HandOver } from './hand-over.js';
import { LentMemory } from './lent-memory.js';
import { OpenRemovals } from './open-removals.js';
import { Standing } from './standing.js';

/** A removal is made again after this long at a holder that has yet to sign. */
const SIGNATURE_WAIT_MS = 50;

/** The side of a cache that lends memory, and answers for it. */
export class Holder {
  readonly self: HolderInfo;
  readonly standing: Standing;
  readonly #links: Links;
  readonly #memory: LentMemory;
  readonly #handOver: HandOver;
  readonly #deliveries: Deliveries;
  readonly #removals = new OpenRemovals();
  readonly #life = new Deadline('holding values');
  readonly #handlers: { close(): void }[];
  #membership: Membership | undefined;

  private constructor(links: Links, memory: LentMemory, lendBytes: number) {
    const { engine, cacheId: id } = links;
    const { id: engineId, name, address } = engine;
    const self = (this.self = { id, engineId, name, address, lendBytes, host: hostOf(engine) });
    const life = this.#life;
    this.#links = links;
    this.#memory = memory;
    const standing = (this.standing = new Standing(self, links, memory, life));
    const handOver = (this.#handOver = new HandOver(self, links, memory, standing, life));
    this.#deliveries = new Deliveries({ self, links, memory, standing, handOver, removals: this.#removals, life });
    this.#handlers = [...this.#servePackets(), this.#serveMessages()];
  }

  /** Resolves once it is on its own list of holders. */
  static async open(links: Links, lendBytes: number, deadline: Deadline): Promise<Holder> {
    const { engine, cacheId, roster } = links;
    const holder = new Holder(
      links,
      await LentMemory.open(engine, regionNameOf(cacheId), lendBytes, deadline),
      lendBytes,
    );
    try {
      // The caller's deadline may have no end, for the sake of the memory. A service that has gone must not hold it for good.
      const subject = 'waiting for the metadata service to list this holder';
      using listing = new Deadline(subject, { signal: signalOf(deadline) }, STALL_LIMIT_MS);
      const { standing } = holder;
      holder.#membership = await roster.directory.add(holder.self, (lapse) => standing.onLapse(lapse), listing);
      await roster.waitFor(cacheId, listing, Infinity);
      await standing.signature.keep(holder.#membership, () => !standing.doubt, listing);
      return holder;
    } catch (error) {
      await holder.close(deadline, { handOver: false });
      throw error;
    }
  }

  figures(): HolderFigures {
    const { pool, hitCount, missCount } = this.#memory;
    const { doubt, flags } = this.standing;
    const state = flags & StandingFlag.leaving ? 'leaving' : doubt ? 'checking' : flags ? 'filling' : 'serving';
    return {
      state,
      keys: pool.keyCount,
      usedBytes: pool.valueBytes,
      indexBytes: pool.indexBytes,
      hits: hitCount,
      misses: missCount,
      puts: this.#deliveries.putCount,
      evictions: pool.evictionCount,
    };
  }

  /** It serves lookups and removals until its values are elsewhere and it is off the list. */
  async close(deadline: Deadline, { handOver = true, onProgress }: CloseOptions): Promise<void> {
    const options = { signal: signalOf(deadline) };
    this.standing.isLeaving = true;
    const first = this.#links.reachable;
    const told = this.#askEach(first.holders, 'leaving', deadline);
    if (handOver) {
      const reporter = new ProgressReporter(onProgress, new Deadline('reporting'));
      await deadline.allow(this.#deliveries.settled());
      await this.#handOver.leave(deadline, (progress, isLast) => reporter.report(progress, isLast));
    }
    // To one that has joined meanwhile our going would look like a lapse, for which removals wait.
    const newcomers = this.#links.reachable.holders.filter(({ id }) => !first.get(id));
    await Promise.all([told, this.#askEach(newcomers, 'leaving', deadline)]);
    if (handOver && this.#deliveries.hasHadPointers) {
      // Only the holders of those values can give the heirs new pointers.
      const larger = this.#links.reachable.holders.filter(({ lendBytes }) => lendBytes > this.self.lendBytes);
      await this.#askEach(larger, 'collect', deadline);
    }
    await this.#membership?.close(options);
    for (const handler of this.#handlers) handler.close();
    this.#life.expire(new FarlaneError('REGION_GONE', 'the holder has closed'));
    await this.#memory.region.close(options).catch(ignore);
  }

  async #askEach(holders: readonly HolderInfo[], type: 'leaving' | 'collect', parent: Deadline): Promise<void> {
    const caller = { id: this.self.id };
    await Promise.allSettled(
      holders.map((holder) =>
        this.#links.of(holder).run(parent, (connection, deadline) => connection.ask(type, caller, deadline)),
      ),
    );
  }

  #servePackets(): { close(): void }[] {
    const { engine, roster } = this.#links;
    const lookUp = (request: Buffer): Buffer =>
      packForNow(this.#memory.lookUp(unpackForNow(request), this.standing.flags, roster.placement.digest));
    const handlers: Record<PacketType, RequestHandler> = {
      lookup: (request) =>
        this.standing.doubt ? this.standing.whenSure(() => Buffer.from(lookUp(request))) : lookUp(request),
      put: (request, context) => this.standing.whenSure(() => this.#deliveries.put(unpack(request), context)),
      offer: (request, context) => this.standing.whenSure(() => this.#deliveries.offer(unpack(request), context)),
    };
    return Object.entries(handlers).map(([type, handler]) =>
      engine.handle(handlerNameOf(this.self.id, type as PacketType), handler),
    );
  }

  #serveMessages(): Service<typeof holderRequests> {
    const { engine, roster } = this.#links;
    const { standing } = this;
    return new Service(engine, serviceNameOf(this.self.id), holderRequests, {
      hello: ({ id }, from) => {
        standing.noteClient(from, id);
        return {};
      },
      view: () => ({ holders: [...roster.placement.holders] }),
      stats: () => this.figures(),
      remove: ({ removalId, bytes }, from) => {
        const keys = bytes && unpack(bytes).keys;
        this.#removals.add(removalId, from, keys);
        roster.removalCount++;
        const found = keys ? this.#memory.remove(keys) : [];
        // A client that has not heard yet that a holder was dropped could still read the old value there.
        const lagMs = Math.ceil(roster.droppedAtMs + WATCH_LAG_MS - performance.now());
        const waitMs = Math.max(lagMs, standing.signature.isDue ? SIGNATURE_WAIT_MS : 0);
        return { digest: roster.placement.digest, waitMs, count: keys ? found.length : this.#memory.clear(), found };
      },
      endRemoval: ({ removalId }) => ({ wasOpen: this.#removals.end(removalId) }),
      greet: async ({ id }) => {
        if (!(await roster.waitFor(id, this.#life))) throw new FarlaneError('PEER_UNREACHABLE', 'it does not list us');
        await standing.answerGreeting();
        return {};
      },
      collect: async ({ id }, _from, { signal }) => {
        // These were let in before we knew of that holder, and may bring values that are its own.
        await this.#deliveries.settled();
        return { hasLeftovers: await this.#handOver.collectFor(id, signal) };
      },
      leaving: ({ id }) => {
        roster.noteLeaver(id);
        return {};
      },
    });
  }
}
