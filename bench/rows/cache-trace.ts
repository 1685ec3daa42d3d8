import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import type { PagesOptions } from 'farlane/cache';
import { needs, sharedData } from '../../test/support/requirements.js';
import { CacheRig } from '../cache/cache-rig.js';
import { makeKeys } from '../cache/keys.js';
import type { Report } from '../report.js';
import type { Row } from '../row.js';

const TRACE = join(sharedData, 'kv-traces/conversation.jsonl.gz');
const BLOCK_TOKENS = 512;
const HOLDER_COUNT = 3;
/** Hits do not depend on the size of a block, so a small one stands for it. */
const BLOCK_BYTES = 128;
const TARGET = { capacity: 10_000, atLeast: 22 };

/** For each request, the keys of its full blocks. */
function readTrace(): string[][] {
  const keys = new Map<number, string>();
  const keyOf = (id: number): string => keys.get(id) ?? keys.set(id, makeKeys(id, 1)[0]!).get(id)!;
  const lines = gunzipSync(readFileSync(TRACE)).toString().trim().split('\n');
  return lines.map((line) => {
    const request = JSON.parse(line) as { input_length: number; hash_ids: number[] };
    return request.hash_ids.slice(0, Math.floor(request.input_length / BLOCK_TOKENS)).map(keyOf);
  });
}

function hitsOfLru(requests: string[][], capacity: number): number {
  const coldestFirst = new Set<string>();
  // An iterator of a set sees later additions, and this one need not step over all earlier deletions again.
  const victims = coldestFirst.values();
  let hitCount = 0;
  for (const keys of requests) {
    const firstMiss = keys.findIndex((key) => !coldestFirst.has(key));
    hitCount += firstMiss < 0 ? keys.length : firstMiss;
    for (const key of keys) {
      coldestFirst.delete(key);
      coldestFirst.add(key);
      if (coldestFirst.size > capacity) coldestFirst.delete(victims.next().value!);
    }
  }
  return hitCount;
}

/** As a worker does: asks for the prefix, reads it, and puts all blocks. A block holds its own key. */
async function hitsOfCache(requests: string[][], capacity: number): Promise<number> {
  const shares = Array.from({ length: HOLDER_COUNT }, (_, index) => Math.floor((capacity + index) / HOLDER_COUNT));
  await using rig = await CacheRig.start(
    'shm',
    shares.map((blockCount) => blockCount * BLOCK_BYTES),
  );
  const local = await rig.engine.allocate(Math.max(...requests.map(({ length }) => length)) * BLOCK_BYTES);
  const bytes = local.view();
  const pagesOf = (keys: string[]): PagesOptions => ({ pageSize: BLOCK_BYTES, pages: keys.map((_, index) => index) });
  const textOf = (keys: string[]): string => keys.map((key) => key.padEnd(BLOCK_BYTES)).join('');
  let hitCount = 0;
  for (const keys of requests.filter(({ length }) => length > 0)) {
    const prefix = keys.slice(0, await rig.cache.prefixLength(keys));
    if (prefix.length > 0) {
      bytes.fill(0);
      assert.ok(!(await rig.cache.getPages(prefix, local, pagesOf(prefix))).includes(false));
      assert.equal(bytes.toString('latin1', 0, prefix.length * BLOCK_BYTES), textOf(prefix));
    }
    hitCount += prefix.length;
    bytes.write(textOf(keys), 'latin1');
    await rig.cache.putPages(keys, local, pagesOf(keys));
  }
  return hitCount;
}

async function run(report: Report, capacities: number[]): Promise<void> {
  const requests = readTrace();
  const blockCount = requests.reduce((total, { length }) => total + length, 0);
  const record = (label: string, method: string, hitCount: number): number => {
    const percentage = (100 * hitCount) / blockCount;
    report.series({ label, unit: '%', method }).samples.push(percentage);
    return percentage;
  };
  for (const capacity of capacities) {
    const label = `cache, ${capacity} blocks`;
    const ours = record(label, `${HOLDER_COUNT} holders, each a process`, await hitsOfCache(requests, capacity));
    record(`one LRU, ${capacity} blocks`, 'a set in this process', hitsOfLru(requests, capacity));
    if (capacity === TARGET.capacity) report.judge(label, ours, '%', { atLeast: TARGET.atLeast });
  }
  record('no limit', 'a set that evicts nothing', hitsOfLru(requests, Infinity));
  report.note(
    `${requests.length} requests with ${blockCount} full blocks, once; only unbroken leading blocks are hits`,
  );
}

const whyNot = (): string | undefined => needs('kv-traces').skip;

export const cacheTraceRows: readonly Row[] = [
  {
    name: 'cache-trace',
    title: "the cache's hits on the conversation trace, with 10,000 blocks",
    whyNot,
    run: (report) => run(report, [TARGET.capacity]),
  },
  {
    name: 'cache-capacities',
    title: 'the same with 1,000 to 50,000 blocks',
    whyNot,
    run: (report) => run(report, [1000, 4000, 20_000, 50_000]),
  },
];
