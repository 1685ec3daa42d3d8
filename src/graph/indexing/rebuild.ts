import { inContext } from '../../core/index.js';
import { idOf } from '../model/ids.js';
import { TYPE_KEY } from '../model/terms.js';
import { Dictionary } from '../storage/dictionary.js';
import { readMeanings } from '../storage/meanings.js';
import { emptyMeanings, Side, type DictionaryArrays, type Partition } from '../storage/partition.js';
import { sortLabels, withEdits, withPredicateIndex, withQuads, type Edges, type LabelledQuads } from './adjacency.js';
import { buildGraphIndex } from './graph-index.js';
import { statisticsOf } from './statistics.js';
import { dropUnusedTerms, joinTerms, type TermRun } from './terms.js';

/** What a load has read. Its terms get the node's next indexes. */
export interface Addition extends LabelledQuads {
  terms: DictionaryArrays;
  /** If `rdf:type` is another node's term. */
  typeId: number | undefined;
}

export interface Rebuilt {
  partition: Partition;
  /** By the old ids, if terms were dropped, with 0 for those. In a cluster none is, since other nodes have the ids. */
  newIds: Uint32Array | undefined;
}

export function withinMemory<Result>(work: () => Result): Result {
  try {
    return work();
  } catch (error) {
    throw error instanceof RangeError ? inContext('the graph is too large to index', error, 'LIMIT_EXCEEDED') : error;
  }
}

function runOf(dictionary: DictionaryArrays): TermRun {
  const count = dictionary.starts.length - 1;
  const meanings = emptyMeanings(count);
  readMeanings(dictionary, 0, count, meanings);
  return { dictionary, meanings, count };
}

/** New flat arrays with the layer's edits in them, and a load's quads. It takes time in proportion to the whole. */
export function rebuild(base: Partition, addition?: Addition): Rebuilt {
  const { node, nodeCount, loadCount, generation, layer } = base;
  const runs: TermRun[] = [
    { ...base, count: base.dictionary.starts.length - 1 },
    ...(layer ? [{ ...layer.arrays, count: layer.termCount }] : []),
    ...(addition ? [runOf(addition.terms)] : []),
  ];
  const termCount = runs.reduce((total, { count }) => total + count, 0);
  if (addition) sortLabels(addition);
  const edges = [Side.out, Side.in].map((side): Edges => {
    const edited = layer ? withEdits(base.sides[side], layer, side, termCount) : base.sides[side];
    return addition ? withQuads(base, edited, side, addition, termCount) : edited;
  });
  const { sides: [outward, inward] = edges, newIds } = (layer && nodeCount === 1 && dropUnusedTerms(edges)) || {};
  // A layer's arrays are longer than what they hold.
  const whole = layer ? undefined : runs.find(({ count }) => count === termCount);
  const { dictionary, meanings } = whole ?? joinTerms(runs, newIds);
  const typeIndex = new Dictionary(dictionary).indexOf(TYPE_KEY);
  const foreignTypeId = nodeCount === 1 ? undefined : (base.typeId ?? addition?.typeId);
  const typeId = typeIndex < 0 ? foreignTypeId : idOf(typeIndex, node, nodeCount);
  const sides = [withPredicateIndex(base, outward!), withPredicateIndex(base, inward!)] as const;
  const built = { node, nodeCount, loadCount, generation, typeId, dictionary, meanings, sides };
  const statistics = statisticsOf(built);
  return { partition: { ...built, statistics, graphIndex: buildGraphIndex(built, statistics.graphs) }, newIds };
}
