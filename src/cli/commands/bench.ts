import { Option, type Command } from 'commander';
import type { LatencySummary } from '../../core/index.js';
import { Engine, type RemoteRegion, type Transport } from '../../transfer/index.js';
import { wrongCall } from '../failure.js';
import { Snapshot } from '../load/pattern.js';
import { runCalls, warmUpSecondsFor } from '../load/run-calls.js';
import { randomSecret, SecondProcess } from '../load/second-process.js';
import { openMooncakeBuffer, openTargetRegion, OPERATIONS, type Operation } from '../load/target.js';
import { checkShape, describeShape, Workload, type Shape } from '../load/workload.js';
import {
  addClusterOptions,
  addEngineOptions,
  countValue,
  engineSettings,
  secondsValue,
  sizeValue,
  type ClusterFlags,
  type EngineFlags,
} from '../options.js';
import { printJson, printTable } from '../output.js';
import { Progress } from '../progress.js';
import { formatCount, formatLatencies, formatSize, formatThroughput, GIB, KIB } from '../units.js';

const MAX_BATCH = 1_000_000;
const MAX_CONCURRENCY = 1024;

interface BenchFlags extends EngineFlags, ClusterFlags {
  readonly op: Operation;
  readonly block: number;
  readonly batch: number;
  readonly concurrency: number;
  readonly scatter?: boolean;
  readonly size?: number;
  readonly seconds: number;
  readonly json?: boolean;
}

interface BenchResult extends Shape {
  readonly peer: string;
  readonly transport: Transport;
  readonly concurrency: number;
  readonly seconds: number;
  readonly calls: number;
  readonly bytes: number;
  readonly bytesPerSecond: number;
  readonly requestsPerSecond: number;
  readonly latencyMicroseconds: LatencySummary;
  readonly checkedBytes: number;
}

export function define(command: Command): void {
  command
    .description('Measure throughput and latency, then check the bytes that were moved.')
    .argument(
      '[peer]',
      'the address or name of a "farlane serve" or a Mooncake target (default: start a second process on this host)',
    )
    .addOption(new Option('--op <operation>', 'the direction').choices(OPERATIONS).default('read'))
    .addOption(new Option('--block <size>', 'bytes in a request').argParser(sizeValue).default(64 * KIB, '64KiB'))
    .option('--batch <count>', 'requests in a call', countValue(MAX_BATCH), 128)
    .option('--concurrency <count>', 'calls in flight', countValue(MAX_CONCURRENCY), 1)
    .option('--scatter', 'visit the blocks out of order, so that none can be merged')
    .option('--size <size>', "the working set (default: the peer's whole region, or 1GiB)", sizeValue)
    .option('--seconds <seconds>', 'how long to measure', secondsValue, 3);
  addEngineOptions(addClusterOptions(command)).option('--json', 'print the result as JSON').action(bench);
}

async function bench(address: string | undefined, flags: BenchFlags, command: Command): Promise<void> {
  const needsPeer = ['mooncake', 'metadata'].find((name) => command.getOptionValueSource(name) === 'cli');
  if (address === undefined && needsPeer) {
    const hint = `give its address or name: farlane bench PEER --${needsPeer}`;
    throw wrongCall(`--${needsPeer} needs a peer`, hint);
  }
  const result = await (address === undefined ? measureOnThisHost(flags) : measurePeer(address, flags));
  if (flags.json) printJson(result);
  else printSummary(result);
}

async function measurePeer(address: string, flags: BenchFlags): Promise<BenchResult> {
  const { mooncake, metadata } = flags;
  await using engine = await Engine.start({ ...engineSettings(flags), mooncake, metadata });
  return await measure(engine, address, flags);
}

async function measureOnThisHost(flags: BenchFlags): Promise<BenchResult> {
  const sizeBytes = flags.size ?? GIB;
  checkShape(shapeOf(flags, sizeBytes), sizeBytes);
  const settings = { ...engineSettings(flags), secret: randomSecret() };
  await using engine = await Engine.start(settings);
  using progress = new Progress();
  progress.show('starting a second process');
  await using target = await SecondProcess.start({ engine: settings, sizeBytes, operations: [flags.op] });
  return await measure(engine, target.address, flags);
}

function shapeOf({ op, block, batch, scatter = false, size }: BenchFlags, regionBytes: number): Shape {
  return { op, blockBytes: block, batch, scatter, sizeBytes: size ?? regionBytes };
}

async function takeSnapshot(engine: Engine, remote: RemoteRegion, sizeBytes: number): Promise<Snapshot> {
  const copy = await engine.allocate(sizeBytes);
  await remote.read(copy);
  return new Snapshot(copy);
}

async function measure(engine: Engine, address: string, flags: BenchFlags): Promise<BenchResult> {
  using progress = new Progress();
  progress.show('connecting');
  const peer = await engine.connect(address);
  const foreign = flags.mooncake ? await openMooncakeBuffer(peer) : undefined;
  const remote = foreign ?? (await openTargetRegion(peer, flags.op));
  const shape = shapeOf(flags, remote.byteLength);
  checkShape(shape, remote.byteLength);
  const { concurrency } = flags;

  progress.show('warming up');
  // A run that only reads must not put a pattern in somebody's buffer.
  const source = foreign && shape.op === 'read' ? await takeSnapshot(engine, foreign, shape.sizeBytes) : undefined;
  const workload = new Workload(await engine.allocate(shape.sizeBytes), remote, shape, source);
  await workload.warmUp({ seconds: warmUpSecondsFor(flags.seconds), concurrency });
  workload.reset();

  const { seconds, calls, latencyMicroseconds } = await runCalls(workload.call, {
    seconds: flags.seconds,
    concurrency,
    onProgress: (done) =>
      progress.show(formatThroughput((done.calls * workload.callBytes) / done.seconds), done.seconds / flags.seconds),
  });

  progress.show('checking the bytes');
  const checkedBytes = await workload.check();
  const bytes = calls * workload.callBytes;
  return {
    peer: address,
    transport: remote.transport,
    ...shape,
    concurrency,
    seconds,
    calls,
    bytes,
    bytesPerSecond: bytes / seconds,
    requestsPerSecond: (calls * shape.batch) / seconds,
    latencyMicroseconds,
    checkedBytes,
  };
}

function printSummary(result: BenchResult): void {
  printTable([
    ['path', `${result.op} ${result.op === 'read' ? 'from' : 'to'} ${result.peer} over ${result.transport}`],
    ['load', describeShape(result, result.concurrency)],
    ['throughput', formatThroughput(result.bytesPerSecond)],
    ['requests', `${formatCount(result.requestsPerSecond)} a second`],
    ['call latency', formatLatencies(result.latencyMicroseconds)],
    ['check', `ok: ${formatSize(result.checkedBytes)} compared, of ${formatSize(result.bytes)} moved`],
  ]);
}
