// 1,000 holders, of which only the placement is real. What a change asks of the network is counted among a few real ones.
import { createHash } from 'node:crypto';
import { Engine } from 'farlane';
import { Cache } from 'farlane/cache';
import { KeysByHolder, Placement, PLACEMENT_SEED, type HolderInfo } from '#src/cache/cluster/placement.js';
import { KeyList } from '#src/cache/keys.js';
import { GIB, MIB } from '#src/cli/units.js';
import { waitUntil } from '../../test/support/waiting.js';
import { untilServing } from '../cache/cache-rig.js';
import { BATCH_KEYS, makeKeys } from '../cache/keys.js';
import type { Report } from '../report.js';
import type { Row } from '../row.js';
import { cpuSeconds } from '../usage.js';

const HOLDER_COUNT = 1000;
const BATCH_COUNT = 2000;
const KEY_COUNT = BATCH_COUNT * BATCH_KEYS;
const REAL_HOLDER_COUNTS = [8, 32];

const mean = (numbers: number[]): number => numbers.reduce((sum, each) => sum + each) / numbers.length;

function makeHolder(index: number, lendBytes: number): HolderInfo {
  const id = createHash('md5').update(String(index)).digest('hex');
  return { id, engineId: id, address: `holder-${index}:7000`, lendBytes, host: id };
}

function microsecondsEach(count: number, work: (index: number) => unknown): number {
  const before = cpuSeconds();
  for (let index = 0; index < count; index++) work(index);
  return ((cpuSeconds() - before) * 1e6) / count;
}

function simulate(report: Report, name: string, batches: KeyList[], bytesOf: (index: number) => number): void {
  const show = (label: string, value: number, unit: string): void => report.judge(`${name}: ${label}`, value, unit);
  const holders = Array.from({ length: HOLDER_COUNT }, (_, index) => makeHolder(index, bytesOf(index)));
  const totalBytes = HOLDER_COUNT * mean(holders.map(({ lendBytes }) => lendBytes));
  const placement = new Placement(holders);

  const routes = batches.map(() => new KeysByHolder());
  const hashes: number[] = [];
  const owners: HolderInfo[] = [];
  const batchMicroseconds = microsecondsEach(BATCH_COUNT, (batch) => {
    for (let index = 0; index < BATCH_KEYS; index++) {
      const hash = batches[batch]!.hash(index, PLACEMENT_SEED);
      const owner = placement.first(hash)!;
      routes[batch]!.add(owner, index);
      hashes.push(hash);
      owners.push(owner);
    }
  });
  const counts = new Map(holders.map((holder) => [holder, 0]));
  for (const owner of owners) counts.set(owner, counts.get(owner)! + 1);
  const shares = holders.map(({ lendBytes }) => (KEY_COUNT * lendBytes) / totalBytes);
  const loads = holders.map((holder, index) => counts.get(holder)! / shares[index]!);
  const deviation = Math.sqrt(mean(loads.map((load) => (load - 1) ** 2)));
  const byChance = Math.sqrt(mean(shares.map((share) => 1 / share)));
  show("deviation from a holder's share", 100 * deviation, '%');
  report.judge(`${name}: that / a fair draw's`, deviation / byChance, 'x', { atMost: 1.1 });
  show('fullest holder / its share', Math.max(...loads), 'x');
  show('CPU to place a batch', batchMicroseconds, 'µs');
  const asked = routes.map((route) => route.map((holder) => holder));
  show('a batch asks', mean(asked.map(({ length }) => length)), 'holders');
  const reached = new Set(asked.slice(0, 50).flat());
  show('after 50 batches a client has asked', reached.size, 'holders');

  const joiner = makeHolder(HOLDER_COUNT, totalBytes / HOLDER_COUNT);
  const changes = { join: [joiner, [...holders, joiner]], leave: [holders[0]!, holders.slice(1)] } as const;
  for (const [change, [changed, members]] of Object.entries(changes)) {
    const after = new Placement(members);
    const moves = hashes.map((hash, index) => [owners[index], after.first(hash)]).filter(([from, to]) => from !== to);
    show(`keys that a ${change} moves`, (100 * moves.length) / KEY_COUNT, '%');
    const needless = moves.filter((ends) => !ends.includes(changed)).length;
    report.judge(`${name}: of those, between other holders`, needless, 'keys', { atMost: 0 });
  }
  show(
    'CPU to take in a new list',
    microsecondsEach(200, () => new Placement(holders).get(joiner.id)),
    'µs',
  );
  show(
    "CPU for each key of a holder's walk",
    microsecondsEach(KEY_COUNT / 10, (index) => placement.rankForSize(hashes[index]!, 1, MIB)),
    'µs',
  );
}

/** Empty holders in this process, whose handlers count the requests of a join and of a leave. */
async function countRequests(report: Report, holderCount: number): Promise<void> {
  const show = (label: string, value: number, unit: string): void =>
    report.judge(`${holderCount} real holders: ${label}`, value, unit);
  await using head = await Engine.start({ metadata: 'embedded', transports: ['tcp'] });
  const engines: Engine[] = [];
  let requestCount = 0;
  const open = async (lendBytes: number): Promise<Cache> => {
    const engine = await Engine.start({ metadata: `farlane://${head.address}`, transports: ['tcp'] });
    engines.push(engine);
    const handle = engine.handle.bind(engine);
    engine.handle = (name, handler) =>
      handle(name, (request, context) => {
        // Those are this benchmark's own.
        if (!name.endsWith('/stats')) requestCount++;
        return handler(request, context);
      });
    return Cache.open(engine, { lendBytes });
  };
  try {
    const first = await open(MIB);
    while (engines.length < holderCount) await open(MIB);
    const observer = await Cache.open(head);
    await untilServing(observer, holderCount);
    show('a holder is connected to', new Set(engines[0]!.stats().peers.map(({ id }) => id)).size, 'engines');
    requestCount = 0;
    const joiner = await open(MIB);
    await untilServing(observer, holderCount + 1);
    show('a join takes, for each', requestCount / holderCount, 'requests');
    requestCount = 0;
    await joiner.close();
    await waitUntil('it has left', async () => (await first.stats()).holders.length === holderCount);
    show('a leave takes, for each', requestCount / holderCount, 'requests');
  } finally {
    await Promise.all(engines.map((engine) => engine.close()));
  }
}

async function run(report: Report): Promise<void> {
  const batches = Array.from({ length: BATCH_COUNT }, (_, batch) => KeyList.of(makeKeys(batch)));
  simulate(report, 'equal', batches, () => 64 * GIB);
  simulate(report, '64 to 512 GiB', batches, (index) => 64 * GIB * 2 ** (index % 4));
  for (const holderCount of REAL_HOLDER_COUNTS) await countRequests(report, holderCount);
  report.note(`${KEY_COUNT} keys in batches of ${BATCH_KEYS}, with one replica, once`);
  report.note('the real holders are empty, so no request hands values on; their engines include the metadata service');
}

export const cacheHolders: Row = { name: 'cache-holders', title: 'the cache with 1,000 simulated holders', run };
