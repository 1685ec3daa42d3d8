import type { Table } from '../model/table.js';
import type { Step } from '../storage/explore.js';
import type { Statistics } from '../storage/partition.js';
import type { RemotePart } from './remote-part.js';

const MOST_ROWS = { tcp: 16, rdma: 256 };

export function prefersReading(
  steps: readonly Step[],
  rows: Table,
  _statistics: Statistics,
  part: RemotePart,
): boolean {
  return !steps[0]!.scans && rows.rowCount <= MOST_ROWS[part.isOverRdma ? 'rdma' : 'tcp'];
}
