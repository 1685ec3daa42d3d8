import { fileURLToPath } from 'node:url';
import { OPERATIONS } from '#src/cli/load/target.js';
import { KIB } from '#src/cli/units.js';
import { pairWithMooncake } from '../against-mooncake.js';
import { isInstalled } from '../../test/support/programs.js';
import { runPerftest } from '../references/perftest.js';
import type { Report, Series } from '../report.js';
import { MEGABYTES_A_SECOND, Rig } from '../rig.js';
import type { Row } from '../row.js';
import { startVerbsReads } from '../verbs-rig.js';

const GUEST = fileURLToPath(new URL('../../../tools/rdma-vm', import.meta.url));
const PACKAGES = { 'qemu-system-x86_64': 'qemu-system-x86', busybox: 'busybox-static', ib_write_bw: 'perftest' };

const DEVICES = { initiator: 'rxe0', target: 'rxe1' };
const BLOCK_BYTES = 64 * KIB;
const MOONCAKE_THREAD_COUNTS = [1, 2];

/** One batch in flight is then as many requests as perftest's default queue holds. */
const BATCH = 128;

/** A batch takes about a seventh of a second here, so a shorter run would hold too few. */
const LEAST_SECONDS = 1;

/** perftest's timed mode takes several seconds, so it gets about as many requests as fit in ours. */
const REQUESTS_A_SECOND = 1000;

async function run(report: Report): Promise<void> {
  const sizeBytes = BLOCK_BYTES * BATCH * Math.max(...MOONCAKE_THREAD_COUNTS);
  await using rig = await Rig.start({ transport: 'rdma', sizeBytes, devices: DEVICES });
  const metric = MEGABYTES_A_SECOND;
  const common = { blockBytes: BLOCK_BYTES, batch: BATCH, devices: DEVICES };

  const pairs: [Series, Series][] = [];
  for (const op of OPERATIONS) {
    const ours = await rig.measure(report, op, { ...common, op, scatter: true, sizeBytes, concurrency: 1 }, metric);
    const requestCount = Math.ceil(report.settings.seconds * REQUESTS_A_SECOND);
    const load = { ...common, op, requestsInFlight: BATCH, requestCount };
    const method = `${requestCount} x 64 KiB on one buffer, ${BATCH} requests in flight`;
    const info = { label: `ib_${op}_bw`, unit: metric.unit, method };
    pairs.push([ours, report.measure(info, async () => (await runPerftest(load)) / metric.unitBytes)]);
  }
  await using verbs = await startVerbsReads(common);
  const verbsInfo = {
    label: 'verbs read',
    unit: metric.unit,
    method: `farlane/verbs, ${BATCH} x 64 KiB a batch, 1 in flight`,
  };
  const verbsReads = report.measure(
    verbsInfo,
    async () => (await verbs.sample(report.settings.seconds)) / metric.unitBytes,
  );
  pairs.push([verbsReads, pairs[OPERATIONS.indexOf('read')]![1]]);
  const pairings = await pairWithMooncake(report, rig, { ...common, metric, threadCounts: MOONCAKE_THREAD_COUNTS });

  await report.runRounds();
  for (const [ours, perftest] of pairs) report.ratio(ours, perftest, { atLeast: 0.9 });
  for (const { ours, mooncake } of pairings) report.ratio(ours, mooncake);
  report.note('all in one boot, from rxe0 to rxe1; the CPU is emulated, so only the ratios mean anything');
}

export const softRoce: Row = {
  name: 'rdma-soft-roce',
  title: 'rdma on Soft-RoCE, 64 KiB blocks',
  leastSeconds: LEAST_SECONDS,
  whyNot() {
    const missing = Object.entries(PACKAGES).filter(([program]) => !isInstalled(program));
    return missing.length > 0 ? `install ${missing.map(([, name]) => name).join(', ')}` : undefined;
  },
  launcher: [GUEST],
  run,
};
