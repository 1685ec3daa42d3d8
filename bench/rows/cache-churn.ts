import assert from 'node:assert/strict';
import { HolderConnection } from '#src/cache/cluster/holder-connection.js';
import { KeyList } from '#src/cache/keys.js';
import { Found, LookupFlag } from '#src/cache/protocol/packets.js';
import { Pattern } from '#src/cli/load/pattern.js';
import { formatSize, KIB, MIB } from '#src/cli/units.js';
import { Deadline } from '#src/core/index.js';
import { Random } from '../../test/model/random.js';
import { CacheRig } from '../cache/cache-rig.js';
import { makeKeys } from '../cache/keys.js';
import type { Report } from '../report.js';
import type { Row } from '../row.js';

const LEND_BYTES = 512 * MIB;
const [LEAST_BYTES, MOST_BYTES] = [4 * KIB, 4 * MIB];
/** How often all that is lent is written over. The first half is not measured. */
const TURNOVERS = 30;
/** Each put is followed by a get of one of so many latest keys. The pool holds about 900. */
const RECENT_KEYS = 2000;

/** The public interface does not tell where a value lies, so this asks the holder as a reader does. */
async function countExtents({ cache, engine }: CacheRig, keys: string[]): Promise<number[]> {
  const { id, address } = (await cache.stats()).holders[0]!;
  const connection = new HolderConnection(await engine.connect(address), id);
  using deadline = new Deadline('asking for extents');
  const counts = [];
  for (const key of keys) {
    const listing = await connection.lookUp(KeyList.of([key]), LookupFlag.wantsPieces, deadline);
    if (listing.foundOf(0) === Found.value) counts.push(listing.layout.pieceCountOf(0));
  }
  return counts;
}

async function run(report: Report): Promise<void> {
  await using rig = await CacheRig.start('shm', [LEND_BYTES]);
  const { cache, engine } = rig;
  const [source, into] = [await engine.allocate(2 * MOST_BYTES), await engine.allocate(MOST_BYTES)];
  new Pattern().fill(source, source.byteLength);
  const method = `${formatSize(LEND_BYTES)} lent, after each of the last ${TURNOVERS / 2} of ${TURNOVERS} turnovers`;
  const fill = report.series({ label: 'holds values', unit: '%', method });

  const random = new Random(1);
  const entries: { key: string; value: Buffer }[] = [];
  let hitCount = 0;
  for (let turnover = 1, putBytes = 0; turnover <= TURNOVERS; turnover++) {
    while (putBytes < turnover * LEND_BYTES) {
      const size = Math.round(LEAST_BYTES * (MOST_BYTES / LEAST_BYTES) ** random.fraction());
      const entry = { key: makeKeys(entries.length, 1)[0]!, value: source.view(random.between(0, MOST_BYTES), size) };
      assert.ok(await cache.put(entry.key, entry.value));
      entries.push(entry);
      putBytes += size;

      const { key, value } = entries.at(-random.between(1, Math.min(RECENT_KEYS, entries.length)))!;
      const [length] = await cache.getMany([{ key, into }]);
      if (length === undefined) continue;
      assert.ok(into.view(0, length).equals(value), 'wrong bytes');
      hitCount++;
    }
    const { usedBytes } = (await cache.stats()).holders[0]!;
    if (turnover > TURNOVERS / 2) fill.samples.push((100 * usedBytes) / LEND_BYTES);
  }

  const counts = await countExtents(
    rig,
    entries.slice(-2 * RECENT_KEYS).map(({ key }) => key),
  );
  assert.equal(counts.length, (await cache.stats()).holders[0]!.keys);
  report.judge('holds values, at the least', Math.min(...fill.samples), '%', { atLeast: 85 });
  report.judge('a value lies in, on average', counts.reduce((sum, count) => sum + count) / counts.length, 'extents');
  report.judge('a value lies in, at most', Math.max(...counts), 'extents');
  report.note(
    `${entries.length} puts, each doubling of the size as likely as another; ${hitCount} gets between them hit`,
  );
}

export const cacheChurn: Row = { name: 'cache-churn', title: 'the cache, 4 KiB to 4 MiB after long churn', run };
