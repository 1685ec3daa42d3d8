import type { Deadline } from '../core/index.js';
import { stepOf } from './execution/exploring.js';
import { keyReader } from './execution/term-table.js';
import { termText } from './formats/term-text.js';
import type { MemoryLimits } from './memory.js';
import { DEFAULT_GRAPH, ownerOf } from './model/ids.js';
import { unitTable, type Table } from './model/table.js';
import { termOf } from './model/terms.js';
import { pace } from './pace.js';
import type { Snapshot } from './storage/backend.js';
import { QUAD_WORDS } from './storage/change.js';
import { Side } from './storage/partition.js';
import { quadsIn } from './storage/quads.js';

const CHUNK_LENGTH = 64 * 1024;

async function* tablesOf({ partition, remote }: Snapshot): AsyncGenerator<Table> {
  yield* quadsIn(partition, 'all');
  for (const graph of remote ? [DEFAULT_GRAPH, ~3] : []) {
    const step = stepOf({ subject: ~0, predicate: ~1, object: ~2 }, Side.out, true, { graph });
    for await (const { table } of remote!.explore([step], unitTable(QUAD_WORDS))) yield table;
  }
}

async function foreignKeysOf(
  { partition: { node, nodeCount }, remote }: Snapshot,
  { ids, rowCount }: Table,
  limits: MemoryLimits,
): Promise<Map<number, string> | undefined> {
  if (!remote) return undefined;
  const all = [...new Set(ids.subarray(0, rowCount * QUAD_WORDS))];
  const foreign = all.filter((id) => id > DEFAULT_GRAPH && ownerOf(id, nodeCount) !== node);
  const keys = foreign.length > 0 ? await remote.keysOf(Uint32Array.from(foreign), limits) : [];
  return new Map(keys.map((key, at) => [foreign[at]!, key]));
}

/** All the quads as N-Quads, in chunks of whole lines. It holds one table of ids at a time. */
export async function* dumpOf(snapshot: Snapshot, limits: MemoryLimits, deadline: Deadline): AsyncGenerator<string> {
  let chunk = '';
  for await (const table of tablesOf(snapshot)) {
    const keyOf = keyReader(snapshot.partition, [], await foreignKeysOf(snapshot, table, limits));
    const { ids, rowCount } = table;
    // Neighbouring quads often share a term.
    const texts: string[] = [];
    for (let at = 0; at < rowCount * QUAD_WORDS; at++) {
      const [id, word] = [ids[at]!, at % QUAD_WORDS];
      if (id !== ids[at - QUAD_WORDS]) texts[word] = id > DEFAULT_GRAPH ? `${termText(termOf(keyOf(id)))} ` : '';
      chunk += texts[word]!;
      if (word < QUAD_WORDS - 1 || (chunk += '.\n').length < CHUNK_LENGTH) continue;
      yield chunk;
      chunk = '';
      await pace();
      deadline.throwIfExpired();
    }
    await pace();
    deadline.throwIfExpired();
  }
  if (chunk) yield chunk;
}
