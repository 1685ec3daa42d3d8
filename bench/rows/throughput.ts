import type { Transport } from 'farlane';
import { OPERATIONS } from '#src/cli/load/target.js';
import { GIB, KIB, MIB } from '#src/cli/units.js';
import { pairWithMooncake } from '../against-mooncake.js';
import type { LargeMemory } from '../large-memory.js';
import type { LimitCase } from '../references/limits.js';
import type { Report, Series, Target } from '../report.js';
import { GIGABYTES_A_SECOND } from '../rig.js';
import type { Row } from '../row.js';

/** The ceilings never wait for a reply, so Farlane too keeps its path busy. One call at a time is shown beside it. */
export const CALLS_IN_FLIGHT = 4;
export const MOONCAKE_THREAD_COUNTS = [1, 2, 4];

interface Case {
  readonly transport: Transport;
  readonly blockBytes: number;
  readonly batch: number;
  /** The target is against the first case. The others are for comparison. */
  readonly ceiling?: { readonly cases: readonly LimitCase[]; readonly target: Target; readonly singleTarget?: Target };
  readonly mooncake?: { readonly target?: Target };
}

async function run(report: Report, memory: LargeMemory, spec: Case): Promise<void> {
  const { transport, blockBytes, batch, ceiling, mooncake } = spec;
  const rig = await memory.rig(transport);
  const limits = ceiling && (await memory.limits());
  const shape = { blockBytes, batch, scatter: batch > 1, sizeBytes: GIB };
  const metric = GIGABYTES_A_SECOND;

  const busy: Series[] = [];
  const single: Series[] = [];
  for (const op of OPERATIONS) {
    if (ceiling) busy.push(await rig.measure(report, op, { ...shape, op, concurrency: CALLS_IN_FLIGHT }, metric));
    single.push(await rig.measure(report, `${op}, one at a time`, { ...shape, op, concurrency: 1 }, metric));
  }
  const [reference] = limits && ceiling ? ceiling.cases.map((name) => limits.measure(report, name)) : [];
  const contest = { blockBytes, batch, metric, threadCounts: MOONCAKE_THREAD_COUNTS };
  const pairings = mooncake ? await pairWithMooncake(report, rig, contest) : [];

  await report.runRounds();
  if (reference) {
    for (const ours of busy) report.ratio(ours, reference, ceiling?.target);
    for (const ours of single) report.ratio(ours, reference, ceiling?.singleTarget);
  }
  for (const pairing of pairings) report.ratio(pairing.ours, pairing.mooncake, mooncake?.target);
}

function row(name: string, title: string, spec: Case): Row {
  return { name, title, usesLargeMemory: true, run: (report, memory) => run(report, memory, spec) };
}

export const shmBlocks = row('shm-1m', 'shm, 1 MiB blocks', {
  transport: 'shm',
  blockBytes: MIB,
  batch: 1,
  ceiling: { cases: ['memcpyGBps', 'streamingStoresGBps', 'streamingStoresTwoThreadsGBps'], target: { atLeast: 1.2 } },
});

export const shmPages = row('shm-4k', 'shm, scattered 4 KiB pages, 128 a batch', {
  transport: 'shm',
  blockBytes: 4 * KIB,
  batch: 128,
  ceiling: { cases: ['memcpyPagesGBps'], target: { atLeast: 1.4 } },
});

export const tcpBlocks = row('tcp-1m', 'tcp, 1 MiB blocks', {
  transport: 'tcp',
  blockBytes: MIB,
  batch: 1,
  ceiling: { cases: ['tcpGBps'], target: { atLeast: 0.9 }, singleTarget: { atLeast: 1 } },
  mooncake: {},
});

export const tcpBatches = row('tcp-64k', 'tcp, 64 KiB blocks, 128 a batch', {
  transport: 'tcp',
  blockBytes: 64 * KIB,
  batch: 128,
  mooncake: { target: { atLeast: 1.8 } },
});

export const tcpPages = row('tcp-4k', 'tcp, scattered 4 KiB pages, 128 a batch', {
  transport: 'tcp',
  blockBytes: 4 * KIB,
  batch: 128,
  ceiling: { cases: ['tcpPagesGBps'], target: { atLeast: 0.7 }, singleTarget: { atLeast: 0.9 } },
  mooncake: { target: { atLeast: 10 } },
});
