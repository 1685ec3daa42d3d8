export const UNBOUND = 0;
export const DEFAULT_GRAPH = 1;
const FIRST_TERM = 2;
/** From here on, ids are those of terms that one query has made, or has named and the data lacks. */
export const FIRST_TRANSIENT = 2 ** 31;

/** `index` counts the terms of that node, in the order in which the input first has them. */
export const idOf = (index: number, node: number, nodeCount: number): number => FIRST_TERM + index * nodeCount + node;
export const ownerOf = (id: number, nodeCount: number): number => (id - FIRST_TERM) % nodeCount;
export const indexOf = (id: number, nodeCount: number): number =>
  (nodeCount === 1 ? id - FIRST_TERM : (id - FIRST_TERM) / nodeCount) >>> 0;
export const isStored = (id: number): boolean => id >= FIRST_TERM && id < FIRST_TRANSIENT;
