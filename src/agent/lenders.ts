import { Cache } from '../cache/index.js';
import { SharedWork } from '../core/index.js';
import type { Engine } from '../transfer/index.js';

/** What the host's agent lends, which outlives the clients that have asked for it. */
export class Lenders {
  readonly #engine: Engine;
  readonly #byName = new Map<string, { cache: Cache; lendBytes: number }>();
  readonly #opening = new SharedWork<string, number>();

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** The first to ask decides how much, since a client that starts again asks again. Gives what is lent. */
  async lend(name: string, lendBytes: number): Promise<number> {
    const open = async (): Promise<number> => {
      this.#byName.set(name, { cache: await Cache.open(this.#engine, { name, lendBytes }), lendBytes });
      return lendBytes;
    };
    return this.#byName.get(name)?.lendBytes ?? (lendBytes === 0 ? 0 : this.#opening.run(name, open));
  }
}
