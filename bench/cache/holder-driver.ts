// A holder's side of the cache's rows, in a process of its own.
import { Engine } from 'farlane';
import { Cache } from 'farlane/cache';
import type { EngineOptions } from '../../test/support/drivers.js';
import { Driver } from '../../test/support/remote-calls.js';
import { privateBytes } from '../usage.js';
import { PauseWatch, type Pause } from './pause-watch.js';

export class HolderDriver extends Driver {
  readonly address;
  readonly #engine;
  #pauses: PauseWatch | undefined;

  constructor(engine: Engine) {
    super();
    this.address = engine.address;
    this.#engine = engine;
  }

  async lend(lendBytes: number): Promise<void> {
    await Cache.open(this.#engine, { lendBytes });
  }

  /** For the engine's own calls. */
  async expose(name: string, byteLength: number): Promise<void> {
    await this.#engine.allocate(byteLength, { name, access: 'read-write' });
  }

  /** Since the last call. The first call starts the watch. */
  takeLongestPause(): Pause {
    return (this.#pauses ??= new PauseWatch()).takeLongest();
  }

  privateBytes(): number {
    return privateBytes();
  }
}

export async function start(options?: EngineOptions): Promise<HolderDriver> {
  return new HolderDriver(await Engine.start(options));
}
