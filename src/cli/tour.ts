// What `npm start` runs: the engine and the cache at work, with a second process, over every transport that this host has.
import { Cache } from '../cache/index.js';
import { Engine, type Transport } from '../transfer/index.js';
import { CacheLoad } from './cache/load.js';
import { describeFailure, EXIT_FAILURE, reportFailure } from './failure.js';
import { clear, Pattern } from './load/pattern.js';
import { runCalls } from './load/run-calls.js';
import { randomSecret, SecondProcess } from './load/second-process.js';
import { openTargetRegion } from './load/target.js';
import { expectPattern, touchMapping } from './load/workload.js';
import { TRANSPORTS } from './options.js';
import { printResult, printTable, takeOverOutput } from './output.js';
import { Progress } from './progress.js';
import { formatCount, formatDuration, formatSize, formatThroughput, GIB, KIB, MIB } from './units.js';

const SIZE_BYTES = GIB;
const SMALL_READ = { length: 64 };
const LEND_BYTES = 256 * MIB;
const CACHE_LOAD = { sizesBytes: [64 * KIB], batch: 128, concurrency: 2, seconds: 1, capacityBytes: LEND_BYTES };

async function throughputOf(move: () => Promise<void>): Promise<string> {
  const startMs = performance.now();
  await move();
  return formatThroughput(SIZE_BYTES / ((performance.now() - startMs) / 1000));
}

async function thereAndBack(transport: Transport, address: string, secret: string): Promise<string[]> {
  await using engine = await Engine.start({ transports: [transport], secret });
  const remote = await openTargetRegion(await engine.connect(address), 'write');
  const local = await engine.allocate(SIZE_BYTES);
  await touchMapping(local, remote, SIZE_BYTES);

  // A new pattern each time, so that what the last transport wrote cannot pass the check.
  const pattern = new Pattern();
  pattern.fill(local, SIZE_BYTES);
  const write = await throughputOf(() => remote.write(local));
  clear(local, SIZE_BYTES);
  const read = await throughputOf(() => remote.read(local));
  expectPattern(pattern, local, 0, SIZE_BYTES);

  const small = await runCalls(() => remote.read(local, SMALL_READ), { seconds: 0.3, concurrency: 1 });
  return [write, read, formatDuration(small.latencyMicroseconds.p50), 'all match'];
}

async function putAndGet(transport: Transport, address: string, secret: string): Promise<string[]> {
  await using engine = await Engine.start({ transports: [transport], metadata: `farlane://${address}`, secret });
  await using cache = await Cache.open(engine);
  const load = await CacheLoad.prepare(engine, cache, { ...CACHE_LOAD, signal: new AbortController().signal });
  const { put, get } = await load.run();
  const rates = [put, get].map(({ bytesPerSecond }) => formatThroughput(bytesPerSecond));
  return [...rates, formatCount(get.keys), 'all match'];
}

/** Prints a table with a row for each, and gives those that have worked. `hints` gains what may help the others. */
async function showEach(
  transports: readonly Transport[],
  headings: string[],
  rowOf: (transport: Transport) => Promise<string[]>,
  hints: string[],
): Promise<Transport[]> {
  using progress = new Progress();
  const [rows, working] = [[['transport', ...headings, 'bytes']], [] as Transport[]];
  for (const [index, transport] of transports.entries()) {
    progress.show(transport, index / transports.length);
    try {
      rows.push([transport, ...(await rowOf(transport))]);
      working.push(transport);
    } catch (error) {
      const { code, message, hint } = describeFailure(error);
      const absent = code === 'UNSUPPORTED';
      if (!absent) process.exitCode = EXIT_FAILURE;
      rows.push([transport, `${absent ? 'absent' : 'FAILED'}: ${message}`]);
      if (hint) hints.push(`For ${transport}: ${hint}`);
    }
  }
  progress.clear();
  printResult();
  printTable(rows);
  printResult();
  return working;
}

async function showEngine(secret: string, hints: string[]): Promise<Transport[]> {
  printResult(`The engine: ${formatSize(SIZE_BYTES)} to a second process and back, over each transport.`);
  await using target = await SecondProcess.start({ engine: { secret }, sizeBytes: SIZE_BYTES, operations: ['write'] });
  const headings = ['write', 'read', `${SMALL_READ.length}-byte read`];
  return await showEach(TRANSPORTS, headings, (transport) => thereAndBack(transport, target.address, secret), hints);
}

async function showCache(transports: Transport[], secret: string, hints: string[]): Promise<void> {
  const values = `batches of ${CACHE_LOAD.batch} values of ${formatSize(CACHE_LOAD.sizesBytes[0]!)}`;
  printResult(`The KV cache: ${values}, in ${formatSize(LEND_BYTES)} that a second process lends.`);
  await using holder = await SecondProcess.start({ holder: { lendBytes: LEND_BYTES, secret } });
  await showEach(
    transports,
    ['put', 'get', 'hits'],
    (transport) => putAndGet(transport, holder.address, secret),
    hints,
  );
}

async function tour(): Promise<void> {
  const [secret, hints] = [randomSecret(), [] as string[]];
  await showCache(await showEngine(secret, hints), secret, hints);
  for (const hint of hints) printResult(hint);
  printResult('A cache for your programs: npx farlane cache serve');
  printResult('Other loads and other hosts: npx farlane bench --help');
}

takeOverOutput();
try {
  await tour();
} catch (error) {
  process.exitCode = reportFailure(error);
}
