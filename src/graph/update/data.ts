import type { Deadline } from '../../core/index.js';
import { DEFAULT_GRAPH, UNBOUND } from '../model/ids.js';
import { pace } from '../pace.js';
import type { DataOperation, UpdatePlan } from '../query/update-plan.js';
import { ChangeBuilder, QUAD_WORDS, type Change } from '../storage/change.js';
import type { Partition } from '../storage/partition.js';

/** So many bytes of terms are looked up between two looks at the clock. A quad counts as a few besides. */
const [STEP_BYTES, QUAD_BYTES] = [32_768, 32];

/** The change that INSERT DATA or DELETE DATA makes. */
export async function changeOfData(
  { type, start, end }: DataOperation,
  { terms: { text, starts }, quads }: UpdatePlan,
  partition: Partition,
  deadline: Deadline,
): Promise<Change> {
  const builder = new ChangeBuilder(partition);
  const ids: [number, number, number, number] = [UNBOUND, UNBOUND, UNBOUND, UNBOUND];
  for (let at = start, byteCount = 0; at < end; at += QUAD_WORDS) {
    for (let word = 0; word < QUAD_WORDS; word++) {
      const index = quads[at + word]!;
      if (at > start && index === quads[at + word - QUAD_WORDS]) continue;
      const key = text.subarray(starts[index], starts[index + 1]);
      byteCount += key.length;
      ids[word] = key.length === 0 ? DEFAULT_GRAPH : type === 'insert data' ? builder.intern(key) : builder.idOf(key);
    }
    if (type === 'insert data') builder.add(...ids);
    else if (!ids.includes(UNBOUND)) builder.delete(...ids);
    if ((byteCount += QUAD_BYTES) < STEP_BYTES) continue;
    byteCount = 0;
    await pace();
    deadline.throwIfExpired();
  }
  return builder.finish();
}
