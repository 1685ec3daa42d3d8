// The changes that lie over a partition's flat arrays. One thread appends to a layer's arrays while others read them, and
// nothing that a reader counts is ever written again. So a partition with a layer is a snapshot that costs nothing to take.
import type { Partition, Side } from './partition.js';

/** The words of an edit, which adds a quad that was not there, or deletes one that was. */
export const Edit = { subject: 0, predicate: 1, object: 2, graph: 3, isAdded: 4, earlier: 5, words: 7 } as const;

/** The word of an edit that has its vertex on that side. The neighbour is at the other one. */
export const vertexWord = (side: Side): number => 2 * side;

export const markOf = (predicate: number): number => 1 << (predicate & 31);

export const flatOf = (partition: Partition): Partition => partition.layer?.flat ?? partition;

export const EDIT_BYTES = 4 * Edit.words;

/** A merge copies everything, so it waits until the changes are this share of it. Its cost is then in proportion to theirs. */
export const MERGE_SHARE = 1 / 8;
/** A smaller layer is not worth a thread. */
export const MIN_MERGE_BYTES = 512 * 1024;

export function byteLengthOf({ dictionary, meanings, graphIndex, sides, layer }: Partition): number {
  const arrays = [dictionary, meanings, graphIndex, ...sides].flatMap(
    (group) => Object.values(group) as ArrayBufferView[],
  );
  const layerBytes = layer ? layer.editCount * EDIT_BYTES + layer.arrays.dictionary.starts[layer.termCount]! : 0;
  return arrays.reduce((total, { byteLength }) => total + byteLength, layerBytes);
}

/** The weight from which a layer over these flat arrays is merged. */
export const mergeBytesOf = (flat: Partition): number =>
  Math.ceil(Math.max(MIN_MERGE_BYTES, MERGE_SHARE * byteLengthOf(flat)));
