import assert from 'node:assert/strict';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { FarlaneError, type Engine, type RemoteRegion } from 'farlane';
import { assertBytes, MiB } from '../../../../support/bytes.js';
import { Driver } from '../../../../support/remote-calls.js';
import { freshBytes } from '../../../../support/rig.js';
import { waitUntil } from '../../../../support/waiting.js';

type Step = (round: number) => Promise<unknown>;

/** Repeats each of its steps, side by side, until it is stopped or that step fails. */
export class Load extends Driver {
  readonly #rounds: number[];
  readonly #errors: unknown[] = [];
  readonly #loops: Promise<unknown>;
  #isStopped = false;

  constructor(steps: Step[]) {
    super();
    this.#rounds = steps.map(() => 0);
    this.#loops = Promise.all(steps.map((step, index) => this.#repeat(step, index)));
  }

  /** Waits until every step has succeeded that many more times. */
  async advance(rounds = 2) {
    const goals = this.#rounds.map((done) => done + rounds);
    await waitUntil(`the load has made ${rounds} more rounds`, () => {
      if (this.#errors.length > 0) throw this.#errors[0];
      return goals.every((goal, index) => this.#rounds[index]! >= goal);
    });
  }

  /** Waits until every step has been rejected, and gives the distinct codes. */
  async failures() {
    await waitUntil('every call has been rejected', () => this.#errors.length === this.#rounds.length);
    const codes = this.#errors.map((error) => {
      if (!(error instanceof FarlaneError)) throw error;
      return error.code;
    });
    return [...new Set(codes)];
  }

  /** Rejects if a step has failed. */
  async finish() {
    this.#isStopped = true;
    await this.#loops;
    if (this.#errors.length > 0) throw this.#errors[0];
  }

  async #repeat(step: Step, index: number): Promise<void> {
    try {
      for (let round = 0; !this.#isStopped; this.#rounds[index] = ++round) {
        await step(round);
        await nextTurn();
      }
    } catch (error) {
      this.#errors.push(error);
    }
  }
}

/** Large enough that a share is carried by the engine's threads, on every transport. */
export const LOAD_BYTES = 4 * MiB;
const SHIFTS = 251;

/** Writes new bytes and reads them back: one half of the region from a region, the other from an ordinary Buffer. */
export async function checkedLoad(engine: Engine, remote: RemoteRegion): Promise<Load> {
  const length = remote.byteLength / 2;
  const locals = [(await engine.allocate(length)).view(), Buffer.alloc(length)];
  return new Load(
    locals.map((local, index) => {
      const supply = freshBytes(length + SHIFTS);
      return async (round) => {
        const expected = supply.subarray(round % SHIFTS).subarray(0, length);
        local.set(expected);
        await remote.write(local, { remoteOffset: index * length });
        local.fill(0);
        await remote.read(local, { remoteOffset: index * length });
        assertBytes(local, expected, 'what was read back');
        // Small rounds would otherwise take a whole core.
        if (remote.byteLength < LOAD_BYTES) await sleep(3);
      };
    }),
  );
}

/** The values that a flood writes, each over the whole region. */
export const FLOOD_VALUES = [0xa1, 0xb2] as const;

/** Keeps writes in flight at all times. From ordinary Buffers, a write of up to 1 MiB over shm is a single copy. */
export async function flood(engine: Engine, remote: RemoteRegion, from: 'regions' | 'buffers'): Promise<Load> {
  const steps: Step[] = [];
  for (const value of FLOOD_VALUES) {
    const local =
      from === 'regions' ? (await engine.allocate(remote.byteLength)).view() : Buffer.alloc(remote.byteLength);
    local.fill(value);
    steps.push(() => remote.write(local));
  }
  return new Load(steps);
}

export function assertFilled(bytes: Uint8Array, value: number, what: string): void {
  assert.ok(bytes.byteLength > 0);
  assertBytes(bytes, Buffer.alloc(bytes.byteLength, value), what);
}
