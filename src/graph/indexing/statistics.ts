import { DEFAULT_GRAPH, idOf } from '../model/ids.js';
import {
  ENTRY_WORDS,
  Side,
  type Adjacency,
  type Partition,
  type PredicateCounts,
  type Statistics,
} from '../storage/partition.js';
import { forEachPredicate } from './adjacency.js';
import { WordList } from '../storage/arrays.js';

/** So many classes are kept, and so many other inward lists. */
const POPULAR_LIMIT = 4096;
const POPULAR_MINIMUM_EDGES = 16;

type InwardList = [predicate: number, object: number, edgeCount: number];

class LongestLists {
  readonly #lists: InwardList[] = [];
  #minimumEdges: number;

  constructor(minimumEdges: number) {
    this.#minimumEdges = minimumEdges;
  }

  offer(predicate: number, object: number, edgeCount: number): void {
    if (edgeCount < this.#minimumEdges) return;
    if (this.#lists.push([predicate, object, edgeCount]) === 2 * POPULAR_LIMIT) {
      this.#minimumEdges = this.trim().at(-1)![2] + 1;
    }
  }

  trim(): InwardList[] {
    this.#lists.sort((one, other) => other[2] - one[2]).splice(POPULAR_LIMIT);
    return this.#lists;
  }
}

function vertexCountOf({ starts }: Adjacency): number {
  let count = 0;
  for (let index = 1; index < starts.length; index++) if (starts[index] !== starts[index - 1]) count++;
  return count;
}

function namedGraphsOf({ starts, records }: Adjacency): Uint32Array {
  const graphs = new WordList('the named graphs');
  for (let index = 0, last = DEFAULT_GRAPH; index + 1 < starts.length; index++) {
    const record = starts[index]!;
    for (let entry = 0; record !== starts[index + 1] && entry < records[record]!; entry++) {
      const graph = records[record + 2 + entry * ENTRY_WORDS]!;
      if (graph !== DEFAULT_GRAPH && graph !== last) graphs.push((last = graph));
    }
  }
  return graphs.used.sort().filter((graph, at, sorted) => graph !== sorted[at - 1]);
}

export function statisticsOf({
  node,
  nodeCount,
  sides,
  typeId,
}: Omit<Partition, 'statistics' | 'graphIndex'>): Statistics {
  const predicates = new Map<number, PredicateCounts>();
  for (const predicate of sides.flatMap((side) => [...side.predicates])) {
    predicates.set(predicate, { quads: 0, subjects: 0, objects: 0 });
  }
  let quadCount = 0;
  forEachPredicate(sides[Side.out], (_, predicate, edgeCount) => {
    const counts = predicates.get(predicate)!;
    counts.subjects++;
    counts.quads += edgeCount;
    quadCount += edgeCount;
  });
  const [classes, others] = [new LongestLists(1), new LongestLists(POPULAR_MINIMUM_EDGES)];
  forEachPredicate(sides[Side.in], (index, predicate, edgeCount) => {
    predicates.get(predicate)!.objects++;
    (predicate === typeId ? classes : others).offer(predicate, idOf(index, node, nodeCount), edgeCount);
  });
  const popularObjects = new Map<number, Map<number, number>>();
  for (const [predicate, object, edgeCount] of [...classes.trim(), ...others.trim()]) {
    popularObjects.set(predicate, (popularObjects.get(predicate) ?? new Map<number, number>()).set(object, edgeCount));
  }
  const [subjectCount, objectCount] = [vertexCountOf(sides[Side.out]), vertexCountOf(sides[Side.in])];
  return { quadCount, subjectCount, objectCount, predicates, popularObjects, graphs: namedGraphsOf(sides[Side.out]) };
}
