import type { Deadline, Reply } from '../../core/index.js';
import { edgeDigests } from '../storage/check.js';
import type { Adjacency, Partition } from '../storage/partition.js';
import type { Member } from './member.js';
import type { ClusterRequests } from './messages.js';
import { pace } from '../pace.js';

const SLICE_VERTICES = 2048;

type Digest = Reply<ClusterRequests, 'digest'>;

/** `edgeDigests` of the vertices from that index on, as many as take about a millisecond. */
export function digestSlice(partition: Partition, first: number): Digest {
  const { node, nodeCount, sides } = partition;
  const slice = (side: Adjacency): Adjacency => ({
    ...side,
    starts: side.starts.subarray(first, first + SLICE_VERTICES + 1),
  });
  // Index 0 of a node with this number has the id that `first` has here.
  const sums = edgeDigests({ ...partition, node: node + first * nodeCount, sides: [slice(sides[0]), slice(sides[1])] });
  return { sums, isLast: first + SLICE_VERTICES + 1 >= sides[0].starts.length };
}

/** Each edge is kept at both its ends, so over all nodes the outward and the inward ones must be the same. */
export async function checkEdges(
  partition: Partition,
  others: readonly Member[],
  deadline: Deadline,
): Promise<string[]> {
  const version = { loadCount: partition.loadCount, generation: partition.generation };
  let difference = 0;
  const add = async (member: Member | undefined): Promise<void> => {
    for (let first = 0; ; first += SLICE_VERTICES) {
      await pace();
      deadline.throwIfExpired();
      const { sums, isLast } = member
        ? await member.ask('digest', { version, first }, deadline)
        : digestSlice(partition, first);
      difference = (difference + sums[0] - sums[1]) | 0;
      if (isLast) return;
    }
  };
  await Promise.all([undefined, ...others].map(add));
  return difference === 0 ? [] : ['over all nodes, the outward edges are not the same as the inward ones'];
}
