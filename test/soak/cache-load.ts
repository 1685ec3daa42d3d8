import type { Engine, Transport } from 'farlane';
import { Cache } from 'farlane/cache';
import { modelKeys } from '../model/cache-model.js';
import { planRemoval, planTraffic } from '../model/cache-plan.js';
import { CacheUser, noCacheCounts, type CacheCounts } from '../model/cache-user.js';
import type { Random } from '../model/random.js';
import { after, withoutHanging } from '../model/timing.js';
import { KiB } from '../support/bytes.js';

const CALLS_PER_ROUND = 8;

/**
 * One process's part in the cache of one transport: a small holder, and calls with one replica and with two. Its keys
 * are its own, so that it alone knows what they may hold, but they lie with all holders.
 */
export class CacheLoad {
  #isRemoving = false;

  private constructor(
    readonly random: Random,
    readonly counts: CacheCounts,
    readonly users: CacheUser[],
    readonly remover: CacheUser,
  ) {}

  static async open(engine: Engine, transport: Transport, memberId: number, random: Random): Promise<CacheLoad> {
    const holder = await Cache.open(engine, { name: transport, lendBytes: random.between(256, 1024) * KiB });
    const client = await Cache.open(engine, { name: transport, replicas: 2 });
    const [keys, counts] = [modelKeys(`process ${memberId}`), noCacheCounts()];
    // A removal must reach every listed holder, and one may be stopped or dead.
    const userOf = (cache: Cache) =>
      CacheUser.create({ engine, cache, keys, counts, mayMiss: true, removalExcuses: ['PEER_UNREACHABLE'] });
    return new CacheLoad(random, counts, [await userOf(holder), await userOf(client)], await userOf(client));
  }

  async playRound(): Promise<void> {
    const use = async (user: CacheUser): Promise<void> => {
      for (let count = 0; count < CALLS_PER_ROUND; count++) await user.call(planTraffic(this.random));
    };
    if (this.random.chance(0.3) && !this.#isRemoving) void this.#remove();
    await Promise.all(this.users.map(use));
  }

  /** It may wait for seconds after a kill, so no round waits for it. If it fails, that ends the process. */
  async #remove(): Promise<void> {
    this.#isRemoving = true;
    await after(this.random.between(1, 5));
    await withoutHanging('a removal', this.remover.call(planRemoval(this.random)));
    this.#isRemoving = false;
  }
}
