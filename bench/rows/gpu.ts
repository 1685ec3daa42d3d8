// Staging of GPU memory from Python: on the simulated driver, and on a real GPU where there is one.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { MIB } from '#src/cli/units.js';
import { Program } from '../../test/support/programs.js';
import { projectRoot, python } from '../../test/support/requirements.js';
import { SimulatedFabric } from '../../test/support/simulated-fabric.js';
import type { Report, Series } from '../report.js';
import type { Row } from '../row.js';

const COMMAND = join(projectRoot, 'dist/cli/main.js');
const SCRIPT = join(projectRoot, 'bench/cache/gpu_staging.py');
const PYTHONPATH = ['python', 'python/tests'].map((folder) => join(projectRoot, folder)).join(':');
/** So slow that two cores have time left for the simulated GPU's copies. */
const CARD_BYTES_A_SECOND = 1e9;
const OPERATIONS = ['put', 'get'];
const BLOCKS = '128 blocks of 1 MiB a call, one call at a time';

/** Calls a function of the script. */
type Ask = (name: string, ...values: (string | number)[]) => Promise<number>;

async function withScript(
  report: Report,
  env: NodeJS.ProcessEnv,
  work: (report: Report, ask: Ask) => Promise<void>,
): Promise<void> {
  const flags = ['--listen', '127.0.0.1:0', '--lend', String(160 * MIB)];
  await using holder = new Program([process.execPath, COMMAND, 'cache', 'serve', ...flags], env);
  const address = await holder.until(({ stdout }) => /^listening on (.*)\n/m.exec(stdout)?.[1]);
  const ownEnv = { PYTHONPATH, FARLANE_AGENT: undefined, FARLANE_GPU: undefined, FARLANE_TRANSPORT: undefined, ...env };
  await using script = new Program([python, SCRIPT, `farlane://${address}`], ownEnv);
  let askedCount = 0;
  await work(report, async (...words) => {
    const index = askedCount++;
    script.sendLine(JSON.stringify(words));
    return Number(await script.until(({ stdout }) => stdout.match(/^.+\n/gm)?.[index]));
  });
}

async function measureOverlap(report: Report, ask: Ask): Promise<void> {
  const { seconds } = report.settings;
  const pairs = OPERATIONS.map((operation) => {
    const link = report.series({
      label: `${operation}, link alone`,
      unit: 'GB/s',
      method: `${BLOCKS}, from memory that the agent has too`,
    });
    const staged = report.series({
      label: `${operation}, staged`,
      unit: 'GB/s',
      method: "likewise from the simulated GPU, whose copies are held to that round's rate of the link",
    });
    report.everyRound(async () => {
      const rate = await ask('blocks', operation, 'link', seconds);
      link.samples.push(rate);
      staged.samples.push(await ask('blocks_at', operation, rate, seconds));
    });
    return { link, staged };
  });
  await report.warmUp();
  await report.runRounds();
  for (const { link, staged } of pairs) report.ratio(staged, link, { atLeast: 0.8 });
  report.note(
    "with no overlap it would be 0.5; the simulated GPU's copies take processor time, as a real one's do not",
  );
}

async function countCalls(report: Report, ask: Ask): Promise<void> {
  const method = 'all calls of the driver for a put or a get of 128 keys of 640 KiB';
  const count = (label: string, version: number, pieceCount: number): Series =>
    report.measure({ label, unit: 'calls', method }, () => ask('driver_calls', version, pieceCount));
  const few = count('10 pieces a key', 13000, 10);
  const many = count('160 pieces a key', 13000, 160);
  const fewWithRows = count('10 pieces a key, driver 12.4', 12040, 10);
  const manyWithRows = count('160 pieces a key, driver 12.4', 12040, 160);
  await report.warmUp();
  await report.runRounds();
  report.ratio(many, few, { atMost: 1.1 });
  report.ratio(manyWithRows, fewWithRows, { atMost: 1.1 });
}

async function measureRealGpu(report: Report, ask: Ask): Promise<void> {
  const { seconds } = report.settings;
  const pairs = OPERATIONS.map((operation) => ({
    staged: report.measure(
      { label: operation, unit: 'GB/s', method: `${BLOCKS}, with a holder on this host, through shared memory` },
      () => ask('blocks', operation, 'gpu', seconds),
    ),
    plain: report.measure(
      { label: `${operation}, plain copy`, unit: 'GB/s', method: 'the same blocks, to or from pinned memory' },
      () => ask('plain_copy', operation, seconds),
    ),
  }));
  await report.warmUp();
  await report.runRounds();
  for (const { staged, plain } of pairs) report.ratio(staged, plain, { atLeast: 0.7 });
}

function hasGpu(): boolean {
  return spawnSync(python, [SCRIPT], { env: { ...process.env, PYTHONPATH, FARLANE_GPU: 'real' } }).status === 0;
}

export const gpuRows: readonly Row[] = [
  {
    name: 'gpu-overlap-card',
    title: 'Staging, with the simulated driver and a simulated card of 1 GB/s at equal rates',
    whyNot: () => (SimulatedFabric.isBuilt ? undefined : 'needs libibverbs-dev'),
    run: async (report) => {
      using fabric = SimulatedFabric.create({ devices: [{ bytesPerSecond: CARD_BYTES_A_SECOND }] });
      await withScript(report, { ...fabric.env, FARLANE_TRANSPORT: 'rdma' }, measureOverlap);
    },
  },
  {
    name: 'gpu-overlap-tcp',
    title: 'Staging, with the simulated driver and TCP on loopback at equal rates',
    run: (report) => withScript(report, { FARLANE_TRANSPORT: 'tcp' }, measureOverlap),
  },
  {
    name: 'gpu-calls',
    title: 'Calls of the simulated driver for many small pieces',
    run: (report) => withScript(report, {}, countCalls),
  },
  {
    name: 'gpu-real',
    title: 'Staging on a real GPU, against a plain pinned copy',
    whyNot: () => (hasGpu() ? undefined : 'needs an NVIDIA GPU and its driver'),
    run: (report) => withScript(report, { FARLANE_GPU: 'real' }, measureRealGpu),
  },
];
