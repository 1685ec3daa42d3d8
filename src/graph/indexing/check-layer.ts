import { checkPartition } from '../storage/check.js';
import { flatOf } from '../storage/layer.js';
import type { Partition } from '../storage/partition.js';
import { rebuild } from './rebuild.js';

/** What is wrong with the flat arrays, or else with what a merge would make of them and the layer. */
export function checkWithLayer(partition: Partition): string[] {
  const problems = checkPartition(flatOf(partition));
  if (problems.length > 0 || !partition.layer) return problems;
  const { partition: merged, newIds } = rebuild(partition);
  const { quadCount, graphs } = partition.statistics;
  const stated = { quadCount, graphs: newIds ? graphs.map((graph) => newIds[graph]!) : graphs };
  return checkPartition({ ...merged, statistics: { ...merged.statistics, ...stated } });
}
