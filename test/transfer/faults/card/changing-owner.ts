import assert from 'node:assert/strict';
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import type { EngineOptions } from '../../../support/drivers.js';
import { freshBytes } from '../../../support/rig.js';
import { PATIENCE_MS } from '../../../support/waiting.js';
import { sharedBytes } from './pair.js';

export type Change = 'the name moves' | 'the memory is registered again' | 'the region closes';

export interface OwnerData {
  options: EngineOptions;
  /** Exposed as "data" at the start. */
  first: Uint8Array;
  /** Where the name moves to. */
  second: Uint8Array;
  /** Exposed under another name, with the key that `first` had. */
  bystander: Uint8Array;
  hasChanged: Int32Array;
}

/** An owner in a worker thread, which can change its regions while this thread hears nothing of it. */
export class ChangingOwner {
  readonly data: OwnerData;
  readonly address: Promise<string>;
  readonly #worker: Worker;
  readonly #exited: Promise<unknown>;

  constructor(options: EngineOptions, byteLength: number) {
    const filled = () => sharedBytes(byteLength).fill(freshBytes(byteLength));
    const hasChanged = new Int32Array(new SharedArrayBuffer(4));
    this.data = { options, first: filled(), second: filled(), bystander: filled(), hasChanged };
    this.#worker = new Worker(new URL('./changing-owner-main.js', import.meta.url), { workerData: this.data });
    this.#exited = once(this.#worker, 'exit');
    this.address = once(this.#worker, 'message').then(([address]) => address as string);
  }

  /** The owner waits out its grace for this thread, so calls made in the same turn still carry the old key. */
  changeWhileBlocked(change: Change): void {
    this.#worker.postMessage(change);
    assert.notEqual(Atomics.wait(this.data.hasChanged, 0, 0, PATIENCE_MS), 'timed-out');
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#worker.postMessage('end');
    await this.#exited;
  }
}
