import assert from 'node:assert/strict';
import { Engine, type Transport } from 'farlane';
import { Cache } from 'farlane/cache';
import { KiB, MiB } from '../support/bytes.js';
import { freePort } from '../support/metadata-servers.js';
import type { SimulatedFabric } from '../support/simulated-fabric.js';
import { KEY_COUNT, modelKeys } from './cache-model.js';
import type { CacheCallPlan, CacheChange, CacheRound, Phase } from './cache-plan.js';
import { CacheUser, noCacheCounts } from './cache-user.js';
import { inject } from './faults.js';
import { FaultyProxy } from './proxy.js';
import { after } from './timing.js';

const SECRET = 'simulation';

/** An engine, which all others reach through its proxy. */
interface Node {
  engine: Engine;
  proxy: FaultyProxy;
}

interface Guest extends Node {
  cache: Cache;
}

/** A cache in this process: one holder that stays and also calls, guest holders that come and go, and two clients. */
export class CacheWorld {
  readonly counts = { ...noCacheCounts(), joins: 0, closes: 0, faults: 0, retries: 0, evictions: 0 };
  readonly keys = modelKeys('model');
  /** Those that stay. */
  readonly caches: Cache[] = [];
  readonly #users: CacheUser[] = [];
  readonly #guests: Guest[] = [];
  readonly #nodes = new Set<Node>();
  #startedCount = 0;

  private constructor(
    readonly transport: Transport,
    readonly phase: Phase,
    readonly head: Engine,
    readonly fabric: SimulatedFabric | undefined,
  ) {}

  static async start(transport: Transport, phase: Phase, fabric: SimulatedFabric | undefined): Promise<CacheWorld> {
    const head = await Engine.start({ transports: [transport], secret: SECRET, metadata: 'embedded' });
    return new CacheWorld(transport, phase, head, fabric);
  }

  async prepare(): Promise<void> {
    const { keys, counts } = this;
    const mayMiss = this.phase === 'crowded';
    const residents = [
      { lendBytes: mayMiss ? 160 * KiB : 16 * MiB, replicas: 2, userCount: 1 },
      { replicas: 1, userCount: 2 },
      { replicas: 2, userCount: 2 },
    ];
    for (const { userCount, ...options } of residents) {
      const { engine } = await this.#startNode('host 0');
      const cache = await Cache.open(engine, options);
      this.caches.push(cache);
      for (let count = 0; count < userCount; count++) {
        this.#users.push(await CacheUser.create({ engine, cache, keys, counts, mayMiss, removalExcuses: [] }));
      }
    }
  }

  async play({ callsByUser, changes, fault }: CacheRound): Promise<void> {
    const starts = [];
    for (const change of changes) starts.push(await this.#prepareChange(change));
    let isChanging = starts.length > 0;
    const use = async (calls: CacheCallPlan[], user: number): Promise<void> => {
      for (const call of calls) await this.#users[user]!.call(call);
      // The traffic goes on for as long as holders come and go, so that every step of that meets some.
      const traffic = calls.filter(({ op }) => op !== 'remove' && op !== 'clear');
      for (let index = 0; isChanging && traffic.length > 0; index++) {
        await after(1);
        await this.#users[user]!.call(traffic[index % traffic.length]!);
      }
    };
    await Promise.all([
      ...callsByUser.map(use),
      Promise.all(starts.map((start) => start())).finally(() => (isChanging = false)),
      fault &&
        after(fault.afterMs).then(() => {
          this.counts.faults++;
          return inject(fault, [...this.#nodes][fault.node % this.#nodes.size]!.proxy, this.fabric);
        }),
    ]);
  }

  /** Reads every key once more, and sees that closing the caches leaves no grant. */
  async finish(): Promise<void> {
    for (let key = 0; key < KEY_COUNT; key++) {
      const user = this.#users[key % this.#users.length]!;
      await user.call({ op: 'get', shape: 'many', memory: 'region', keys: [key], cutBytes: 0 });
    }
    for (const { evictions } of (await this.caches[0]!.stats()).holders) this.counts.evictions += evictions;
    for (const { engine } of this.#nodes) {
      const { retries, peers } = engine.stats();
      this.counts.retries += retries;
      for (const { id, transport } of peers) {
        if (id !== this.head.id && id !== engine.id) assert.equal(transport, this.transport);
      }
    }
    const caches = [...this.caches, ...this.#guests.map(({ cache }) => cache)];
    await Promise.all(caches.map((cache) => cache.close({ handOver: false })));
    for (const user of this.#users) user.checkMemory();
    for (const { engine } of this.#nodes) assert.equal(engine.stats().grants, 0, 'a closed cache has left grants');
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.fabric?.heal();
    const nodes = [...this.#nodes];
    await Promise.allSettled(nodes.map(({ engine }) => engine.close({ timeoutMs: 0 })));
    for (const { proxy } of nodes) proxy.close();
    await this.head.close({ timeoutMs: 0 });
  }

  async #startNode(host: string): Promise<Node> {
    const proxy = await FaultyProxy.start();
    const listen = `127.0.0.1:${await freePort()}`;
    const side = this.#startedCount++ % 2;
    const engine = await Engine.start({
      transports: [this.transport],
      devices: this.transport === 'rdma' ? [`sim${side}`, `sim${side + 2}`] : undefined,
      secret: SECRET,
      metadata: `farlane://${this.head.address}`,
      labels: { host },
      listen,
      advertise: proxy.address,
    });
    proxy.target = listen;
    const node = { engine, proxy };
    this.#nodes.add(node);
    return node;
  }

  async #prepareChange(change: CacheChange): Promise<() => Promise<void>> {
    if (change.kind === 'join') {
      const node = await this.#startNode(change.host);
      return async () => {
        await after(change.afterMs);
        const cache = await Cache.open(node.engine, { lendBytes: change.lendBytes });
        this.#guests.push(Object.assign(node, { cache }));
        this.counts.joins++;
      };
    }
    const guest = this.#guests.splice(change.guest, 1)[0]!;
    return async () => {
      await after(change.afterMs);
      if (change.kind === 'closeCache') await guest.cache.close();
      await guest.engine.close();
      this.#nodes.delete(guest);
      guest.proxy.close();
      this.counts.closes++;
    };
  }
}
