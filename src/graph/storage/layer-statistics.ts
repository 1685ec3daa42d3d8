import { DEFAULT_GRAPH } from '../model/ids.js';
import { Side, type Partition, type PredicateCounts, type Statistics } from './partition.js';
import { holds, lowerBound } from './records.js';

/** The predicates' counts are copied for readers once there has been an edit for each so many of them. */
const PREDICATES_PER_EDIT = 64;

/** Follows the edits of a layer. `quadCount` and `graphs` stay exact. The rest only guides the planner until the next merge. */
export class LayerStatistics {
  readonly #flat: Partition;
  #last: Statistics;
  #quadCount: number;
  readonly #vertexCounts: [number, number];
  /** Those that differ from `#last`. */
  readonly #predicates = new Map<number, PredicateCounts>();
  #unstatedCount = 0;
  readonly #quadsByGraph = new Map<number, number>();
  /** Those that have gained their first quad, or lost their last. */
  readonly #doubtfulGraphs = new Set<number>();

  constructor(flat: Partition) {
    this.#flat = flat;
    this.#last = flat.statistics;
    this.#quadCount = flat.statistics.quadCount;
    this.#vertexCounts = [flat.statistics.subjectCount, flat.statistics.objectCount];
  }

  /** For a quad whose subject is ours. `change` is 1 or -1. */
  countQuad(predicate: number, graph: number, change: number): void {
    this.#quadCount += change;
    this.#countsOf(predicate).quads += change;
    if (graph === DEFAULT_GRAPH) return;
    const before = this.#quadsByGraph.get(graph) ?? this.#flatQuadsIn(graph);
    this.#quadsByGraph.set(graph, before + change);
    if (before === 0 || before + change === 0) this.#doubtfulGraphs.add(graph);
  }

  /** For one of our vertices that seems not to have had the predicate. */
  countEnd(side: Side, predicate: number, isNewVertex: boolean): void {
    this.#countsOf(predicate)[side === Side.out ? 'subjects' : 'objects']++;
    if (isNewVertex) this.#vertexCounts[side]++;
  }

  take(): Statistics {
    let { predicates } = this.#last;
    if (this.#unstatedCount * PREDICATES_PER_EDIT >= predicates.size) {
      const copy = new Map(predicates);
      for (const [predicate, counts] of this.#predicates) copy.set(predicate, counts);
      predicates = copy;
      this.#predicates.clear();
      this.#unstatedCount = 0;
    }
    return (this.#last = {
      quadCount: this.#quadCount,
      subjectCount: this.#vertexCounts[Side.out],
      objectCount: this.#vertexCounts[Side.in],
      predicates,
      popularObjects: this.#last.popularObjects,
      graphs: this.#takeGraphs(),
    });
  }

  #countsOf(predicate: number): PredicateCounts {
    this.#unstatedCount++;
    let counts = this.#predicates.get(predicate);
    if (counts) return counts;
    const { quads = 0, subjects = 0, objects = 0 } = this.#last.predicates.get(predicate) ?? {};
    this.#predicates.set(predicate, (counts = { quads, subjects, objects }));
    return counts;
  }

  #flatQuadsIn(graph: number): number {
    const { graphs, quadCounts } = this.#flat.graphIndex;
    const at = lowerBound(graphs, 0, graphs.length, graph);
    return graphs[at] === graph ? quadCounts[at]! : 0;
  }

  #takeGraphs(): Uint32Array {
    const old = this.#last.graphs;
    if (this.#doubtfulGraphs.size === 0) return old;
    const doubtful = Uint32Array.from(this.#doubtfulGraphs).sort();
    this.#doubtfulGraphs.clear();
    const graphs = new Uint32Array(old.length + doubtful.length);
    let [from, length] = [0, 0];
    for (const graph of doubtful) {
      const upTo = lowerBound(old, from, old.length, graph);
      graphs.set(old.subarray(from, upTo), length);
      length += upTo - from;
      from = holds(old, upTo, old.length, graph) ? upTo + 1 : upTo;
      if (this.#quadsByGraph.get(graph)! > 0) graphs[length++] = graph;
    }
    graphs.set(old.subarray(from), length);
    return graphs.subarray(0, length + old.length - from);
  }
}
