// Which vertices a scan must visit.
import { DEFAULT_GRAPH, ownerOf, UNBOUND } from '../model/ids.js';
import { Edit, vertexWord } from './layer.js';
import { Side, type LayerArrays, type Partition } from './partition.js';
import { holds, lowerBound } from './records.js';

/** Two lists with no vertex twice. They may have vertices that do not match. */
export type Candidates = readonly [flat: Uint32Array, newcomers: readonly number[]];

export const NO_VERTICES: readonly number[] = [];

function listUnder(key: number, keys: Uint32Array, starts: Uint32Array, items: Uint32Array): Uint32Array {
  const at = lowerBound(keys, 0, keys.length, key);
  return keys[at] === key ? items.subarray(starts[at], starts[at + 1]) : items.subarray(0, 0);
}

/** Our vertices that have the predicate on that side in the flat arrays. */
export function verticesWith({ sides }: Partition, side: Side, predicate: number): Uint32Array {
  const { predicates, vertexStarts, vertices } = sides[side];
  return listUnder(predicate, predicates, vertexStarts, vertices);
}

/** After a large change, the lists catch up with so many edits at a time. */
export const STEP_EDITS = 4096;
export const BEHIND = 'behind';

interface Group {
  unchecked: number[];
  readonly seen: Set<number>;
  /** It only grows, so that a scan can go on with it. */
  readonly vertices: number[];
}

/** The vertices to which a layer has given a predicate or a graph, as far as this thread has read the edits. */
class Newcomers {
  readonly #groups = new Map<number, Group>();
  #editCount = 0;

  constructor(
    private readonly side: Side,
    private readonly keyWord: number,
  ) {}

  /** Those that `flat` lacks. Undefined if a step was not enough to find them all: ask again. */
  under(key: number, { layer, node, nodeCount }: Partition, flat: Uint32Array): readonly number[] | undefined {
    const { arrays, editCount } = layer!;
    for (const end = Math.min(editCount, this.#editCount + STEP_EDITS); this.#editCount < end; this.#editCount++) {
      const place = (this.#editCount + 1) * Edit.words;
      const [own, vertex] = [arrays.edits[place + this.keyWord]!, arrays.edits[place + vertexWord(this.side)]!];
      if (!arrays.edits[place + Edit.isAdded] || own === DEFAULT_GRAPH || ownerOf(vertex, nodeCount) !== node) continue;
      if (!this.#groups.has(own)) this.#groups.set(own, { unchecked: [], seen: new Set(), vertices: [] });
      this.#groups.get(own)!.unchecked.push(vertex);
    }
    const group = this.#groups.get(key);
    for (const vertex of group?.unchecked.splice(-STEP_EDITS) ?? NO_VERTICES) {
      if (group!.seen.has(vertex) || holds(flat, 0, flat.length, vertex)) continue;
      group!.seen.add(vertex);
      group!.vertices.push(vertex);
    }
    return this.#editCount < editCount || group?.unchecked.length ? undefined : (group?.vertices ?? NO_VERTICES);
  }
}

const IN_GRAPHS = 2;
/** By side, and then `IN_GRAPHS`. */
const indexes = new WeakMap<LayerArrays, readonly Newcomers[]>();

function withNewcomers(
  partition: Partition,
  index: number,
  key: number,
  flat: Uint32Array,
): Candidates | typeof BEHIND {
  const arrays = partition.layer?.arrays;
  if (!arrays) return [flat, NO_VERTICES];
  if (!indexes.has(arrays)) {
    const bySide = [Side.out, Side.in].map((side) => new Newcomers(side, Edit.predicate));
    indexes.set(arrays, [...bySide, new Newcomers(Side.out, Edit.graph)]);
  }
  const newcomers = indexes.get(arrays)![index]!.under(key, partition, flat);
  return newcomers ? [flat, newcomers] : BEHIND;
}

export const countOf = ([flat, newcomers]: Candidates): number => flat.length + newcomers.length;

/** The fewest that an index has for the predicate or the graph, if either is known. After `BEHIND`, ask again. */
export function candidatesOf(
  partition: Partition,
  side: Side,
  predicate: number,
  graph: number,
): Candidates | typeof BEHIND | undefined {
  const listed =
    predicate === UNBOUND
      ? undefined
      : withNewcomers(partition, side, predicate, verticesWith(partition, side, predicate));
  if (listed === BEHIND || side !== Side.out || graph <= DEFAULT_GRAPH) return listed;
  const { graphs, subjectStarts, subjects } = partition.graphIndex;
  const inGraph = withNewcomers(partition, IN_GRAPHS, graph, listUnder(graph, graphs, subjectStarts, subjects));
  return listed && inGraph !== BEHIND && countOf(listed) <= countOf(inGraph) ? listed : inGraph;
}
