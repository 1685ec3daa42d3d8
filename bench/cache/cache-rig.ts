import { Engine, type Transport } from 'farlane';
import { Cache } from 'farlane/cache';
import { randomSecret } from '#src/cli/load/second-process.js';
import { HostProcess } from '../../test/support/host-process.js';
import type { Remote } from '../../test/support/remote-calls.js';
import { waitUntil } from '../../test/support/waiting.js';
import type { HolderDriver } from './holder-driver.js';

const DRIVER = new URL('./holder-driver.js', import.meta.url);

/** Waits until every listed holder has been handed its share. */
export function untilServing(cache: Cache, holderCount: number): Promise<void> {
  return waitUntil('all holders serve', async () => {
    const { holders } = await cache.stats();
    return holders.filter(({ state }) => state === 'serving').length === holderCount;
  });
}

/** A client in this process, and a process for each holder. The first is also the metadata service. */
export class CacheRig implements AsyncDisposable {
  private constructor(
    readonly engine: Engine,
    readonly cache: Cache,
    readonly firstHolder: Remote<HolderDriver>,
    private readonly processes: readonly HostProcess[],
  ) {}

  static async start(transport: Transport, bytesByHolder: readonly number[]): Promise<CacheRig> {
    const settings = { transports: [transport], secret: randomSecret() };
    const processes = bytesByHolder.map(() => new HostProcess());
    let engine: Engine | undefined;
    try {
      const holders: Remote<HolderDriver>[] = [];
      let metadata = 'embedded';
      for (const [index, lendBytes] of bytesByHolder.entries()) {
        holders.push(await processes[index]!.startDriver<HolderDriver>(DRIVER, { ...settings, metadata }));
        await holders[index]!.lend(lendBytes);
        metadata = `farlane://${holders[0]!.address}`;
      }
      engine = await Engine.start({ ...settings, metadata });
      const cache = await Cache.open(engine);
      await untilServing(cache, holders.length);
      return new CacheRig(engine, cache, holders[0]!, processes);
    } catch (error) {
      await Promise.allSettled([engine?.close(), ...processes.map((each) => each.kill())]);
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.engine.close().finally(() => Promise.all(this.processes.map((each) => each.close())));
  }
}
