import type { Deadline, Reply } from '../../core/index.js';
import { ownerOf } from '../model/ids.js';
import { QUAD_WORDS } from '../storage/change.js';
import { edgeDigests } from '../storage/check.js';
import { hashOf } from '../storage/dictionary.js';
import { Edit, vertexWord } from '../storage/layer.js';
import { Side, type Adjacency, type Partition } from '../storage/partition.js';
import type { Member } from './member.js';
import type { ClusterRequests } from './messages.js';
import { pace } from '../pace.js';

const SLICE_VERTICES = 2048;

type Digest = Reply<ClusterRequests, 'digest'>;

/** Does about a millisecond of `edgeDigests`: for a slice of the vertices, and the same slice of the edits. */
export function digestSlice(partition: Partition, first: number): Digest {
  const { node, nodeCount, sides, layer } = partition;
  const slice = (side: Adjacency): Adjacency => ({
    ...side,
    starts: side.starts.subarray(first, first + SLICE_VERTICES + 1),
  });
  // Index 0 of a node with this number has the id that `first` has here.
  const sums = edgeDigests({ ...partition, node: node + first * nodeCount, sides: [slice(sides[0]), slice(sides[1])] });
  const editCount = layer?.editCount ?? 0;
  for (let edit = first + 1; edit <= Math.min(editCount, first + SLICE_VERTICES); edit++) {
    const { edits } = layer!.arrays;
    const place = edit * Edit.words;
    const hash = hashOf(new Uint8Array(edits.buffer), 4 * place, 4 * (place + QUAD_WORDS));
    for (const side of [Side.out, Side.in]) {
      if (ownerOf(edits[place + vertexWord(side)]!, nodeCount) !== node) continue;
      sums[side] = (sums[side] + (edits[place + Edit.isAdded] ? hash : -hash)) >>> 0;
    }
  }
  return { sums, isLast: first + SLICE_VERTICES >= Math.max(sides[0].starts.length - 1, editCount) };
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
