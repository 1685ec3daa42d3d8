import assert from 'node:assert/strict';
import { join } from 'node:path';
import { freePort } from '../../test/support/metadata-servers.js';
import { isCutOff } from '../../test/support/own-network.js';
import { Program } from '../../test/support/programs.js';
import { projectRoot } from '../../test/support/requirements.js';

const SCRIPT = join(projectRoot, 'bench/references/mooncake_store.py');

/** The options of mooncake_store.py. */
export interface StoreLoad {
  readonly values: number;
  readonly valueBytes: number;
  readonly batch: number;
  readonly seconds: number;
  readonly putSeconds: number;
  readonly lookups?: boolean;
  readonly empty?: boolean;
  readonly allocator?: boolean;
}

/** Keys a second. */
export interface StoreRates {
  readonly put: number;
  readonly get: number;
  readonly lookup?: number;
  /** How many of the values it had the time to put. */
  readonly storedShare: number;
}

/** A Python process that uses the `mooncake.store` on the PYTHONPATH of `env`. */
export class StoreProgram implements AsyncDisposable {
  #roundCount = 0;

  private constructor(private readonly program: Program) {}

  static async start(
    master: string,
    role: StoreLoad | { lendBytes: number },
    env: NodeJS.ProcessEnv,
  ): Promise<StoreProgram> {
    const flags = Object.entries(role).flatMap(([name, value]) => {
      const flag = `--${name.replace(/[A-Z]/g, '-$&').toLowerCase()}`;
      return typeof value === 'number' ? [flag, String(value)] : value ? [flag] : [];
    });
    const program = new Program([process.env.PYTHON || 'python3', SCRIPT, '--master', master, ...flags], env);
    await program.until(({ stdout }) => /^ready$/m.exec(stdout)?.[0]);
    return new StoreProgram(program);
  }

  /** Each thread keeps one batch in flight. */
  async runRound(threadCount: number): Promise<StoreRates> {
    const round = this.#roundCount++;
    this.program.sendLine(String(threadCount));
    return JSON.parse(await this.program.until(({ stdout }) => stdout.match(/^\{.*\}$/gm)?.[round])) as StoreRates;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.program.stop('SIGKILL');
  }
}

/** Mooncake's master, and one process that lends. `folder` has the `mooncake` package and bin/mooncake_master. */
export class MooncakeStore implements AsyncDisposable {
  private constructor(
    private readonly address: string,
    private readonly env: NodeJS.ProcessEnv,
    private readonly programs: AsyncDisposable[],
  ) {}

  static async start(folder: string, lendBytes: number): Promise<MooncakeStore> {
    assert.ok(isCutOff(), 'this must run in a network of its own');
    const port = await freePort();
    const ports = [`--rpc_port=${port}`, `--metrics_port=${await freePort()}`];
    const master = new Program([join(folder, 'bin/mooncake_master'), ...ports]);
    // Without the last, a client may copy by itself and skip TCP.
    const env = { PYTHONPATH: folder, MC_TCP_ENABLE_CONNECTION_POOL: '1', MC_STORE_MEMCPY: '0' };
    const store = new MooncakeStore(`127.0.0.1:${port}`, env, [master]);
    try {
      await master.until(({ stderr }) => /Master service started/.exec(stderr)?.[0]);
      await store.#add({ lendBytes });
      return store;
    } catch (error) {
      await store[Symbol.asyncDispose]();
      throw error;
    }
  }

  /** It ends with the store. Leases keep Mooncake from evicting what was just read, so each round first empties it. */
  startClient(load: StoreLoad): Promise<StoreProgram> {
    return this.#add({ ...load, empty: true });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const program of this.programs.toReversed()) await program[Symbol.asyncDispose]();
  }

  async #add(role: StoreLoad | { lendBytes: number }): Promise<StoreProgram> {
    const program = await StoreProgram.start(this.address, role, this.env);
    this.programs.push(program);
    return program;
  }
}
