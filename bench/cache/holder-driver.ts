// A holder's side of the cache's rows, in a process of its own.
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { Engine } from 'farlane';
import { Cache } from 'farlane/cache';
import type { EngineOptions } from '../../test/support/drivers.js';
import { Driver } from '../../test/support/remote-calls.js';
import { privateBytes } from '../usage.js';

export class HolderDriver extends Driver {
  readonly address;
  readonly #engine;
  readonly #delays = monitorEventLoopDelay({ resolution: 1 });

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

  /** The longest gap between two runs of a 1 ms timer since the last call. The first call starts the timer. */
  takeLongestPauseMs(): number {
    const pauseMs = this.#delays.max / 1e6;
    this.#delays.reset();
    this.#delays.enable();
    return pauseMs;
  }

  privateBytes(): number {
    return privateBytes();
  }
}

export async function start(options?: EngineOptions): Promise<HolderDriver> {
  return new HolderDriver(await Engine.start(options));
}
