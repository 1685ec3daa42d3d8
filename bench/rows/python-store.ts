// One Python program drives Mooncake's `mooncake.store` and our stand-in for it in turn.
import { join } from 'node:path';
import { Engine } from 'farlane';
import { Cache } from 'farlane/cache';
import { formatSize, KIB, MIB } from '#src/cli/units.js';
import { IN_OWN_NETWORK } from '../../test/support/own-network.js';
import { Program } from '../../test/support/programs.js';
import { projectRoot } from '../../test/support/requirements.js';
import { type ByOperation, Contest } from '../cache/contest.js';
import { BATCH_KEYS, KEY_LENGTH } from '../cache/keys.js';
import { CacheMover, PagedValues, putAndGet } from '../cache/paged-load.js';
import { MooncakeStore, StoreProgram } from '../references/mooncake-store.js';
import type { Report } from '../report.js';
import type { Row } from '../row.js';

const COMMAND = join(projectRoot, 'dist/cli/main.js');
const STAND_IN = join(projectRoot, 'python/farlane/mooncake/path');
/** So that all the values fit, and the next ones evict them. */
const LENT_SHARE = 1.125;
/** Mooncake begins to evict at 90%, and its puts fail when that lags. */
const MOONCAKE_LENT_SHARE = 2;
const LEAST_PUT_SECONDS = 0.5;
const OF_TYPESCRIPT = { get: 0.85, put: 0.85 };
const mooncakeFolder = process.env.MOONCAKE_STORE || undefined;

interface Case {
  /** Shared memory is what the defaults give on one host. Mooncake uses TCP in both cases. */
  readonly transport: 'tcp' | 'shm';
  readonly valueBytes: number;
  /** The least multiple, from the program's own memory. With a target for lookups, those are measured too. */
  readonly ofMooncake?: ByOperation<number>;
  /** And from the allocator's memory. */
  readonly ofTypeScript?: ByOperation<number>;
}

async function run(report: Report, { transport, valueBytes, ofMooncake, ofTypeScript }: Case): Promise<void> {
  const { seconds } = report.settings;
  const values = new PagedValues(valueBytes, 1);
  const contest = new Contest(report, values, ofMooncake?.lookup !== undefined);
  const env = { FARLANE_TRANSPORT: transport === 'tcp' ? 'tcp' : undefined, FARLANE_AGENT: undefined };
  const flags = ['--listen', '127.0.0.1:0', '--lend', String(values.totalBytes * LENT_SHARE)];
  await using holder = new Program([process.execPath, COMMAND, 'cache', 'serve', ...flags], env);
  const master = await holder.until(({ stdout }) => /^listening on (.*)\n/m.exec(stdout)?.[1]);

  const load = {
    ...{ values: values.valueCount, valueBytes, batch: BATCH_KEYS },
    ...{ seconds, putSeconds: Math.max(seconds, LEAST_PUT_SECONDS), lookups: contest.hasLookups },
  };
  const ours = { ...env, PYTHONPATH: STAND_IN };
  const calls = `${BATCH_KEYS} keys of ${KEY_LENGTH} characters a call, one at a time`;
  await using own = await StoreProgram.start(master, load, ours);
  const fromOwn = contest.add('stand-in', '', `${calls}, from the program's own memory`, () => own.runRound(1));

  await using allocated = await StoreProgram.start(master, { ...load, allocator: true }, ours);
  const method = "likewise, from MooncakeHostMemAllocator's memory";
  const fromAllocated = contest.add('stand-in', ', our memory', method, () => allocated.runRound(1), ['get', 'put']);

  await using engine = await Engine.start({
    metadata: `farlane://${master}`,
    transports: [transport],
    secret: process.env.FARLANE_SECRET || undefined,
  });
  await using cache = await Cache.open(engine);
  const local = await engine.allocate(values.totalBytes);
  const mover = new CacheMover(cache, local, values);
  const sample = (): Promise<ByOperation<number>> => putAndGet(mover, local, values, { seconds, concurrency: 1 });
  const typeScript = contest.add('TypeScript', '', 'likewise, with putPages and getPages', sample, ['get', 'put']);

  await using store = mooncakeFolder
    ? await MooncakeStore.start(mooncakeFolder, values.totalBytes * MOONCAKE_LENT_SHARE)
    : undefined;
  if (!store) report.note('not compared with Mooncake Store: set MOONCAKE_STORE');
  const client = await store?.startClient(load);
  const mooncake =
    client && contest.add('Mooncake', '', 'the same program, over TCP, pool on, no eviction', () => client.runRound(1));

  await report.warmUp();
  await report.runRounds();
  contest.compare(fromOwn, mooncake, ofMooncake);
  contest.compare(fromAllocated, typeScript, ofTypeScript);
}

function row(name: string, spec: Case): Row {
  return {
    name: `python-${spec.transport}-${name}`,
    title: `mooncake.store from Python over ${spec.transport}, values of ${formatSize(spec.valueBytes)}`,
    launcher: mooncakeFolder ? IN_OWN_NETWORK : undefined,
    run: (report) => run(report, spec),
  };
}

export const pythonStoreRows: readonly Row[] = [
  row('4k', { transport: 'tcp', valueBytes: 4 * KIB, ofMooncake: { get: 4, put: 4, lookup: 1 } }),
  row('64k', { transport: 'tcp', valueBytes: 64 * KIB, ofMooncake: { get: 2, put: 2 }, ofTypeScript: OF_TYPESCRIPT }),
  row('1m', { transport: 'tcp', valueBytes: MIB, ofMooncake: { get: 1.5, put: 1.5 }, ofTypeScript: OF_TYPESCRIPT }),
  row('64k', { transport: 'shm', valueBytes: 64 * KIB, ofTypeScript: OF_TYPESCRIPT }),
  row('1m', { transport: 'shm', valueBytes: MIB, ofMooncake: { get: 3, put: 3 }, ofTypeScript: OF_TYPESCRIPT }),
];
