import type { Command } from 'commander';
import { wrongCall } from '../failure.js';
import { emulate, type ClassResult, type EmulationResult } from '../graph/emulate.js';
import { readMix } from '../graph/mix.js';
import {
  addDataOptions,
  addLimitOptions,
  loadData,
  openGraph,
  type DataFlags,
  type LimitFlags,
} from '../graph/data.js';
import { endpointTarget, graphTarget } from '../graph/targets.js';
import { countValue, secondsOrNone, secondsValue } from '../options.js';
import { printJson, printTable } from '../output.js';
import { Progress } from '../progress.js';
import { formatCount, formatDuration } from '../units.js';

interface BenchFlags extends DataFlags, LimitFlags {
  readonly url?: string;
  readonly seconds: number;
  readonly warmUp: number;
  readonly concurrency: number;
}

export function defineBench(command: Command): void {
  command
    .description('Run a weighted mix of query templates, and print the rate and latency of each.')
    .argument('<mix-file>', "in the format of Wukong's emulator");
  addDataOptions(command)
    .option('--url <url>', 'measure this SPARQL endpoint, and load nothing')
    .option('--seconds <seconds>', 'how long to measure', secondsValue, 10)
    .option('--warm-up <seconds>', 'how long to run before that', secondsOrNone, 5)
    .option('--concurrency <count>', 'queries at once', countValue(1024), 20);
  addLimitOptions(command).option('--json', 'print the result as JSON').action(bench);
}

async function bench(mixPath: string, flags: BenchFlags): Promise<void> {
  const { url, seconds, warmUp: warmUpSeconds, concurrency } = flags;
  if ((url === undefined) === (flags.data === undefined)) throw wrongCall('give either --data or --url');
  if (
    url !== undefined &&
    (flags.dataFormat ??
      flags.base ??
      flags.skipBadLines ??
      flags.memory ??
      flags.processMemory ??
      flags.threads ??
      flags.unionDefaultGraph) !== undefined
  ) {
    throw wrongCall(
      '--data-format, --base, --skip-bad-lines, --memory, --process-memory, --threads and --union-default-graph are for --data, not for --url',
    );
  }
  const mix = await readMix(mixPath);
  const graph = url === undefined ? await openGraph(flags) : undefined;
  await using target = graph ? graphTarget(graph) : endpointTarget(url!, (flags.timeout ?? 30) * 1000);
  if (graph) await loadData(graph, flags);
  using bar = new Progress();
  const result = await emulate(target, mix, {
    seconds,
    warmUpSeconds,
    concurrency,
    baseIri: flags.base,
    onProgress: (phase, done) => {
      const fractionDone = done.seconds / (phase === 'measuring' ? seconds : warmUpSeconds);
      bar.show(`${phase}, ${formatCount(done.calls / done.seconds)} queries a second`, fractionDone);
    },
  });
  bar.clear();
  if (flags.json) printJson(result);
  else printSummary(result);
}

function printSummary(result: EmulationResult): void {
  const figures = ({
    queries,
    queriesPerSecond,
    latencyMicroseconds: latency,
  }: ClassResult | EmulationResult): string[] => [
    String(queries),
    formatCount(queriesPerSecond),
    ...(latency ? [latency.p50, latency.p90, latency.p99, latency.max].map(formatDuration) : []),
  ];
  printTable([
    ['query', 'kind', 'queries', 'a second', 'p50', 'p90', 'p99', 'max', 'mean rows'],
    ...result.classes.map((own) => [
      own.file,
      own.kind,
      ...figures(own),
      own.meanRows === undefined ? '' : formatCount(own.meanRows),
    ]),
    ['all', '', ...figures(result), ''],
  ]);
}
