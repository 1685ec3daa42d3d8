import { Option, type Command } from 'commander';
import { Cache, cacheLimits } from '../../cache/index.js';
import { addClientOptions, requireHolders, startClientEngine, type CacheFlags } from '../cache/client.js';
import { CacheLoad, roomPerCall, type LoadResult, type PhaseResult } from '../cache/load.js';
import { describeFailure, wrongCall } from '../failure.js';
import { countValue, secondsValue, sizeOrNothing } from '../options.js';
import { printJson, printNote, printTable } from '../output.js';
import { Progress } from '../progress.js';
import { stopSignal } from '../server.js';
import { formatCount, formatLatencies, formatQuantity, formatSize, formatThroughput, GIB, KIB } from '../units.js';

const MAX_BYTES_IN_FLIGHT = 4 * GIB;

interface BenchFlags extends CacheFlags {
  readonly size: number[];
  readonly batch: number;
  readonly concurrency: number;
  readonly replicas: number;
  readonly seconds: number;
}

export function defineBench(command: Command): void {
  command
    .description(
      'Put values and get them back, compare every byte, and print rates and latencies. It evicts what is there.',
    )
    .addOption(
      new Option('--size <sizes>', 'bytes in a value; several, separated by commas, are used in turn')
        .argParser((text) => text.split(',').map(sizeOrNothing))
        .default([64 * KIB], '64KiB'),
    )
    .option('--batch <count>', 'keys in one call', countValue(65_536), 128)
    .option('--concurrency <count>', 'calls in flight', countValue(1024), 1)
    .option('--replicas <count>', 'holders that get each value', countValue(cacheLimits.replicas), 1)
    .option('--seconds <seconds>', 'how long to measure puts, and then gets', secondsValue, 3);
  addClientOptions(command).action(bench);
}

async function bench(flags: BenchFlags): Promise<void> {
  const { size: sizesBytes, batch, concurrency, replicas, seconds } = flags;
  const shape = { sizesBytes, batch, concurrency };
  const inFlightBytes = concurrency * roomPerCall(shape);
  if (inFlightBytes > MAX_BYTES_IN_FLIGHT) {
    const message = `${formatSize(inFlightBytes)} is more than the ${formatSize(MAX_BYTES_IN_FLIGHT)} that can be in flight`;
    throw wrongCall(message, 'Lower --size, --batch or --concurrency.');
  }
  await using engine = await startClientEngine(flags);
  await using cache = await Cache.open(engine, { name: flags.cache, replicas });
  const holders = await requireHolders(cache);
  const holderCount = holders.length;
  printNote(`Its puts evict what the cache ${JSON.stringify(cache.name)} holds.`);
  using progress = new Progress();
  const load = await CacheLoad.prepare(engine, cache, {
    ...shape,
    seconds,
    capacityBytes: holders.reduce((total, { lendBytes }) => total + lendBytes, 0) / Math.min(replicas, holderCount),
    signal: stopSignal({ message: 'stopped before it was done' }).signal,
    onProgress: (phase, rate, fractionDone) => progress.show(`${phase} ${formatThroughput(rate)}`, fractionDone),
  });
  const result = await load.run().finally(async () => {
    progress.clear();
    await load.removeKeys().catch((error: unknown) => {
      printNote(`warning: some of its values stay until they are evicted: ${describeFailure(error).message}`);
    });
  });
  if (flags.json) printJson({ cache: cache.name, holderCount, ...shape, replicas, ...result });
  else printSummary(result, holderCount, flags);
}

function printSummary({ put, get, misses, checkedBytes }: LoadResult, holderCount: number, flags: BenchFlags): void {
  const rowsOf = (name: string, phase: PhaseResult): string[][] => [
    [name, `${formatThroughput(phase.bytesPerSecond)}, ${formatCount(phase.keysPerSecond)} keys a second`],
    [`${name} latency`, formatLatencies(phase.latencyMicroseconds)],
  ];
  printTable([
    ['cache', `${flags.cache}, ${formatQuantity(holderCount, 'holder')}, ${formatQuantity(flags.replicas, 'replica')}`],
    ['load', `${flags.batch} x ${flags.size.map(formatSize).join(' or ')}, ${flags.concurrency} in flight`],
    ...rowsOf('put', put),
    ...rowsOf('get', get),
    ['check', `ok: all ${get.keys} hits compared, ${formatSize(checkedBytes)}; ${misses} missed`],
  ]);
}
