import { DEFAULT_GRAPH } from '#src/graph/model/ids.js';
import { ChangeBuilder, type Change } from '#src/graph/storage/change.js';
import type { Partition } from '#src/graph/storage/partition.js';

/** The default graph's key is empty. */
export type Keys = [subject: string, predicate: string, object: string, graph: string];

export const lineOf = (keys: Keys) => keys.join(' ').trimEnd();

export function changeOf(partition: Partition, deleted: Keys[], added: Keys[]): Change {
  const builder = new ChangeBuilder(partition);
  const idsOf = (keys: Keys) =>
    keys.map((key) => (key === '' ? DEFAULT_GRAPH : builder.intern(key))) as [number, number, number, number];
  for (const keys of deleted) builder.delete(...idsOf(keys));
  for (const keys of added) builder.add(...idsOf(keys));
  return builder.finish();
}
