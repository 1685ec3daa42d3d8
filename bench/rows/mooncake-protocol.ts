// Farlane in each of Mooncake's two roles, against Mooncake in both.
import { Engine } from 'farlane';
import { SecondProcess } from '#src/cli/load/second-process.js';
import { type Operation, OPERATIONS, readPattern } from '#src/cli/load/target.js';
import { Workload } from '#src/cli/load/workload.js';
import { KIB } from '#src/cli/units.js';
import { MooncakeTarget } from '../../test/support/mooncake-bench.js';
import { IN_OWN_NETWORK } from '../../test/support/own-network.js';
import { bestLoad } from '../against-mooncake.js';
import { describeMooncake, type MooncakeLoad, runMooncakeAgainst, workingSetBytes } from '../references/mooncake.js';
import type { Report, Series } from '../report.js';
import { GIGABYTES_A_SECOND, measureWorkload } from '../rig.js';
import type { Row } from '../row.js';
import { MOONCAKE_THREAD_COUNTS } from './throughput.js';

const BATCH = 128;

/** Mooncake's program counts its time in whole seconds. */
const LEAST_SECONDS = 1;

const CASES = [
  { blockBytes: 4 * KIB, initiatorRatio: 3 },
  { blockBytes: 64 * KIB, initiatorRatio: 1.2 },
];

async function run(report: Report, op: Operation, blockBytes: number, initiatorRatio: number): Promise<void> {
  const path = report.settings.mooncakePath!;
  const metric = GIGABYTES_A_SECOND;
  const sizeBytes = blockBytes * BATCH * Math.max(...MOONCAKE_THREAD_COUNTS);
  const settings = { mooncake: true, transports: ['tcp' as const] };
  await using theirs = await MooncakeTarget.start({ path, bufferBytes: sizeBytes });
  await using ours = await SecondProcess.start({ engine: settings, sizeBytes, operations: ['write'] });
  await using engine = await Engine.start(settings);

  // Untouched, its buffer would be one page of zeros that never leaves the cache.
  const remote = await (await engine.connect(theirs.segment)).region('0');
  const local = await engine.allocate(sizeBytes);
  readPattern().fill(local, sizeBytes);
  await remote.write(local);

  function measureMooncake(label: string, segment: string, load: MooncakeLoad): Series {
    const info = { label, unit: metric.unit, method: describeMooncake(load) };
    return report.measure(info, async () => (await runMooncakeAgainst(segment, path, load)) / metric.unitBytes);
  }

  async function measureTargets(pool: boolean): Promise<{ load: MooncakeLoad; toTheirs: Series; toOurs: Series }> {
    const contest = { blockBytes, batch: BATCH, metric, threadCounts: MOONCAKE_THREAD_COUNTS };
    const load = await bestLoad(report, contest, { op, pool }, (trial) =>
      runMooncakeAgainst(theirs.segment, path, trial),
    );
    const initiator = pool ? 'pooled Mooncake' : 'default Mooncake';
    return {
      load,
      toTheirs: measureMooncake(`${initiator} to Mooncake`, theirs.segment, load),
      toOurs: measureMooncake(`${initiator} to Farlane`, ours.address, load),
    };
  }

  const byDefault = await measureTargets(false);
  const pooled = await measureTargets(true);
  // Scattered, so that a batch stays as many requests on the wire as Mooncake's.
  const shape = { op, blockBytes, batch: BATCH, scatter: true, sizeBytes: workingSetBytes(pooled.load) };
  const load = { ...shape, concurrency: pooled.load.threads };
  const label = 'Farlane to Mooncake';
  const fromOurs = await measureWorkload(report, new Workload(local, remote, shape), { label, load, metric });

  await report.runRounds();
  for (const { toOurs, toTheirs } of [byDefault, pooled]) report.ratio(toOurs, toTheirs, { atLeast: 1 });
  report.ratio(fromOurs, byDefault.toTheirs);
  report.ratio(fromOurs, pooled.toTheirs, { atLeast: initiatorRatio });
}

export const mooncakeProtocol: readonly Row[] = CASES.flatMap(({ blockBytes, initiatorRatio }) =>
  OPERATIONS.map((op) => ({
    name: `mooncake-${blockBytes / KIB}k-${op}`,
    title: `Mooncake's protocol over tcp, ${op}s of ${blockBytes / KIB} KiB, ${BATCH} a batch`,
    whyNot: () => (process.env.MOONCAKE_BENCH ? undefined : 'set MOONCAKE_BENCH'),
    launcher: IN_OWN_NETWORK,
    leastSeconds: LEAST_SECONDS,
    run: (report: Report) => run(report, op, blockBytes, initiatorRatio),
  })),
);
