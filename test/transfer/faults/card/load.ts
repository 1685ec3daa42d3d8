import { setImmediate as nextTurn } from 'node:timers/promises';
import { waitUntil } from '../../../support/waiting.js';
import type { Flow, Pair } from './pair.js';

/** Checked writes and reads that go on until it is disposed of, which rejects if any of them failed. */
export class Load {
  readonly #pair: Pair;
  readonly #roundCounts: number[];
  readonly #loops: Promise<void>[];
  readonly #failures: unknown[] = [];
  #isStopping = false;

  private constructor(pair: Pair, flows: Flow[]) {
    this.#pair = pair;
    this.#roundCounts = flows.map(() => 0);
    this.#loops = flows.map((flow, index) =>
      this.#loop(flow, index).catch((error: unknown) => void this.#failures.push(error)),
    );
  }

  static async start(pair: Pair, flowBytes: number, flowCount = 3): Promise<Load> {
    const load = new Load(pair, await Promise.all(Array.from({ length: flowCount }, () => pair.flow(flowBytes))));
    await load.goesOn();
    return load;
  }

  until(what: string, condition: () => boolean): Promise<void> {
    return waitUntil(what, () => {
      this.#throwIfFailed();
      return condition();
    });
  }

  /** Waits until each flow has finished a round that began after this call. */
  goesOn(): Promise<void> {
    const goals = this.#roundCounts.map((count) => count + 2);
    return this.until('the load goes on', () => this.#roundCounts.every((count, index) => count >= goals[index]!));
  }

  /** Waits until the path has carried more than any probe does. */
  crosses(deviceOrTcp: string): Promise<void> {
    const goalBytes = this.#pair.path(deviceOrTcp).bytes + 2 ** 16;
    return this.until(`${deviceOrTcp} carries the load`, () => this.#pair.path(deviceOrTcp).bytes >= goalBytes);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isStopping = true;
    await Promise.all(this.#loops);
    this.#throwIfFailed();
  }

  async #loop(flow: Flow, index: number): Promise<void> {
    while (!this.#isStopping) {
      await flow.write();
      await flow.read();
      this.#roundCounts[index]!++;
      await nextTurn();
    }
  }

  #throwIfFailed(): void {
    if (this.#failures.length > 0) throw this.#failures[0];
  }
}
