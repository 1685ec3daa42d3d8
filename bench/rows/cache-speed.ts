import assert from 'node:assert/strict';
import type { Transport } from 'farlane';
import { formatSize, KIB, MIB } from '#src/cli/units.js';
import { IN_OWN_NETWORK } from '../../test/support/own-network.js';
import { needs } from '../../test/support/requirements.js';
import { CacheRig } from '../cache/cache-rig.js';
import { type ByOperation, type Contender, Contest } from '../cache/contest.js';
import { BATCH_KEYS, KEY_LENGTH } from '../cache/keys.js';
import { CacheMover, engineMover, PagedValues, putAndGet, timePasses } from '../cache/paged-load.js';
import { MooncakeStore } from '../references/mooncake-store.js';
import { Redis, REDIS_METHOD } from '../references/redis.js';
import type { Report } from '../report.js';
import type { Row } from '../row.js';
import { CALLS_IN_FLIGHT } from './throughput.js';

/** So that all the values fit, and the next ones evict them. */
const LENT_SHARE = 1.125;
/** Mooncake begins to evict at 90%, and its puts fail when that lags. */
const MOONCAKE_LENT_SHARE = 2;
const MOONCAKE_PUT_SECONDS = 0.5;
const mooncakeFolder = process.env.MOONCAKE_STORE || undefined;

interface Case {
  readonly transport: Transport;
  readonly pageSize: number;
  readonly layerCount?: number;
  /** The least multiple of the engine, with as many calls in flight as in its own rows. */
  readonly ofEngine?: ByOperation<number>;
  /** And of Mooncake, one call at a time. With a target for lookups, those are measured too. */
  readonly ofMooncake?: ByOperation<number>;
}

async function run(report: Report, { transport, pageSize, layerCount = 1, ofEngine, ofMooncake }: Case): Promise<void> {
  const { seconds } = report.settings;
  const values = new PagedValues(pageSize, layerCount);
  const contest = new Contest(report, values, ofMooncake?.lookup !== undefined);
  await using rig = await CacheRig.start(transport, [values.totalBytes * LENT_SHARE]);
  const local = await rig.engine.allocate(values.totalBytes);
  const mover = new CacheMover(rig.cache, local, values);

  await rig.firstHolder.expose('pages', values.totalBytes);
  const remote = await (await rig.engine.connect(rig.firstHolder.address)).region('pages');
  assert.equal(remote.transport, transport);
  const bare = engineMover(remote, local, values);

  // Redis cannot scatter a value, and Mooncake did not finish a round of such batches in a minute.
  const hasRivals = transport === 'tcp' && layerCount === 1;
  const folder = hasRivals ? mooncakeFolder : undefined;
  await using store = folder ? await MooncakeStore.start(folder, values.totalBytes * MOONCAKE_LENT_SHARE) : undefined;
  if (hasRivals && !store) report.note('not compared with Mooncake Store: set MOONCAKE_STORE');
  const putSeconds = Math.max(seconds, MOONCAKE_PUT_SECONDS);
  const shape = { values: values.valueCount, valueBytes: pageSize, batch: BATCH_KEYS };
  const client = await store?.startClient({ ...shape, seconds, putSeconds, lookups: contest.hasLookups });

  function addContenders(concurrency: number): { cache: Contender; engine: Contender; mooncake?: Contender } {
    const pace = { seconds, concurrency };
    const suffix = concurrency === 1 ? ', one at a time' : '';
    const keys = `${BATCH_KEYS} keys of ${KEY_LENGTH} characters a call`;
    const cache = contest.add(
      'cache',
      suffix,
      `${keys} over ${formatSize(values.totalBytes)}, ${concurrency} in flight`,
      async () => ({
        ...(await putAndGet(mover, local, values, pace)),
        lookup: contest.hasLookups ? await timePasses(values, pace, (batch) => mover.lookUp(batch)) : undefined,
      }),
    );
    const sampleEngine = (): Promise<ByOperation<number>> => putAndGet(bare, local, values, pace);
    const engine = contest.add('engine', suffix, 'readPages and writePages, likewise', sampleEngine, ['get', 'put']);
    const mooncake =
      client &&
      contest.add('Mooncake', suffix, 'from Python, a thread for each call, pool on, no eviction', async () => {
        const rates = await client.runRound(concurrency);
        if (rates.storedShare < 1) report.note(`Mooncake reads only the values that it could put in ${putSeconds} s`);
        return rates;
      });
    return { cache, engine, mooncake };
  }
  const [busy, single] = [addContenders(CALLS_IN_FLIGHT), addContenders(1)];

  const { skip } = needs('redis-server');
  if (hasRivals && skip) report.note(`not compared with Redis: it ${skip}`);
  await using server = hasRivals && !skip ? await Redis.start(values.valueCount, values.valueBytes) : undefined;
  const redis =
    server &&
    contest.add('Redis', '', REDIS_METHOD, async () => ({
      put: await server.rate('set'),
      get: await server.rate('get'),
      lookup: contest.hasLookups ? await server.lookupRate(BATCH_KEYS) : undefined,
    }));
  if (redis && contest.hasLookups) report.note(`Redis's lookup is one EXISTS of ${BATCH_KEYS} keys at a time`);

  await report.warmUp();
  assert.ok((await rig.cache.stats()).holders[0]!.evictions > 0, 'the pool is not full');
  await report.runRounds();
  contest.compare(busy.cache, busy.engine, ofEngine);
  contest.compare(single.cache, single.engine);
  contest.compare(busy.cache, busy.mooncake);
  contest.compare(single.cache, single.mooncake, ofMooncake);
  contest.compare(busy.cache, redis);
}

function row(name: string, values: string, spec: Case): Row {
  return {
    name: `cache-${spec.transport}-${name}`,
    title: `the cache over ${spec.transport}, values of ${values}`,
    launcher: mooncakeFolder && spec.transport === 'tcp' ? IN_OWN_NETWORK : undefined,
    run: (report) => run(report, spec),
  };
}

const LARGE = { transport: 'tcp', ofEngine: { get: 0.8, put: 0.7 } } as const;
const LAYERED = { pageSize: 4 * KIB, layerCount: 160, ofEngine: { get: 0.7, put: 0.7 } };

export const cacheSpeedRows: readonly Row[] = [
  row('4k', '4 KiB, and prefixLength', {
    transport: 'tcp',
    pageSize: 4 * KIB,
    ofMooncake: { get: 10, put: 6, lookup: 2 },
  }),
  row('64k', '64 KiB', { ...LARGE, pageSize: 64 * KIB }),
  row('1m', '1 MiB', { ...LARGE, pageSize: MIB }),
  row('layers', '160 pieces of 4 KiB', { ...LAYERED, transport: 'tcp' }),
  row('64k', '64 KiB', { transport: 'shm', pageSize: 64 * KIB, ofEngine: { get: 0.7 } }),
  row('layers', '160 pieces of 4 KiB', { ...LAYERED, transport: 'shm' }),
];
