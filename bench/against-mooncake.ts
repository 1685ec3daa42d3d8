import { OPERATIONS } from '#src/cli/load/target.js';
import { formatNumber } from '#src/cli/units.js';
import { describeMooncake, type MooncakeLoad, runMooncake, workingSetBytes } from './references/mooncake.js';
import type { Report, Series } from './report.js';
import type { Rig, Throughput } from './rig.js';

export interface Contest extends Pick<MooncakeLoad, 'blockBytes' | 'batch' | 'devices'> {
  readonly threadCounts: readonly number[];
  readonly metric: Throughput;
}

export interface Pairing {
  readonly ours: Series;
  readonly mooncake: Series;
}

/**
 * For each direction, finds the thread count that suits Mooncake best, and gives Farlane as many batches in flight over
 * the same working set. Farlane's blocks are scattered, so that it cannot merge a batch into one request.
 */
export async function pairWithMooncake(report: Report, rig: Rig, contest: Contest): Promise<Pairing[]> {
  const path = report.settings.mooncakePath;
  if (!path) {
    report.note('not compared with Mooncake: set MOONCAKE_BENCH to the path of its transfer_engine_bench');
    return [];
  }
  report.note("Mooncake's own timing includes making its connections; a longer --seconds dilutes that");
  const { metric } = contest;
  const pairings: Pairing[] = [];
  for (const op of OPERATIONS) {
    const load = await bestLoad(report, contest, { op, pool: true }, (trial) => runMooncake(path, trial));
    const ourLoad = { ...load, scatter: true, sizeBytes: workingSetBytes(load), concurrency: load.threads };
    const ours = await rig.measure(report, `${op}, Mooncake's load`, ourLoad, metric);
    const info = { label: `Mooncake ${op}`, unit: metric.unit, method: describeMooncake(load) };
    const mooncake = report.measure(info, async () => (await runMooncake(path, load)) / metric.unitBytes);
    pairings.push({ ours, mooncake });
  }
  return pairings;
}

/** Tries each thread count once. `run` returns bytes a second. */
export async function bestLoad(
  report: Report,
  contest: Contest,
  { op, pool }: Pick<MooncakeLoad, 'op' | 'pool'>,
  run: (load: MooncakeLoad) => Promise<number>,
): Promise<MooncakeLoad> {
  const { blockBytes, batch, devices, metric } = contest;
  const trials: { load: MooncakeLoad; speed: number }[] = [];
  for (const threads of contest.threadCounts) {
    const load = { op, pool, blockBytes, batch, devices, threads, seconds: report.settings.seconds };
    trials.push({ load, speed: (await run(load)) / metric.unitBytes });
  }
  const speeds = trials.map(({ load, speed }) => `${formatNumber(speed)} with ${load.threads}`);
  const what = pool ? op : `${op} without its pool`;
  report.note(`Mooncake's ${what} by its threads, in ${metric.unit}, before the rounds: ${speeds.join(', ')}`);
  return trials.reduce((best, trial) => (trial.speed > best.speed ? trial : best)).load;
}
