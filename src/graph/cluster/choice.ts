import type { Table } from '../model/table.js';
import type { Step } from '../storage/explore.js';
import { Side } from '../storage/partition.js';
import type { Generation } from './generation.js';
import { distinctValues } from './rows.js';

// In the time that reading one vertex's record takes. Shipping costs a turn of both event loops, and then little for
// each row. So reading wins for few vertices, and for vertices that many rows share.
const SHIPPING_COST = 384;
const SHIPPED_ROW_COST = 1 / 32;

function scannedCount({ side, predicate }: Step, { statistics, partition }: Generation): number {
  const { subjectCount, objectCount, predicates } = statistics;
  const counts = predicate < 0 ? { subjects: subjectCount, objects: objectCount } : predicates.get(predicate);
  return (counts?.[side === Side.out ? 'subjects' : 'objects'] ?? 0) / partition.nodeCount;
}

/** For the rows of one other node, and the first of a run of steps. */
export function prefersReading(step: Step, rows: Table, generation: Generation): boolean {
  const shippingCost = SHIPPING_COST + SHIPPED_ROW_COST * rows.rowCount;
  if (step.scans) return scannedCount(step, generation) <= shippingCost;
  return rows.rowCount <= shippingCost || distinctValues(rows, step.from).length <= shippingCost;
}
