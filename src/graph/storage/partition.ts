// One node's part of the data at one moment. It never changes, and its arrays lie in SharedArrayBuffers, each alone in
// its own, so that threads share them and an engine can make regions of them.

/** The terms that the node owns: those whose key hashes to it. */
export interface DictionaryArrays {
  /** The keys in UTF-8, one after another. */
  readonly text: Uint8Array;
  /** Where each key begins, and then where the last ends. */
  readonly starts: Uint32Array;
  /** A hash table of indexes, each plus 1. */
  readonly slots: Uint32Array;
}

/** What the node's terms mean, by their index, so that queries need not parse them. */
export interface Meanings {
  /** Each is a cell's `Kind`. */
  readonly kinds: Uint8Array;
  /** Of numbers, dates and booleans. */
  readonly numbers: Float64Array;
}

export const Side = { out: 0, in: 1 } as const;
export type Side = (typeof Side)[keyof typeof Side];

/** A record's entry is its predicate, its graph, and where its list ends, counted from the start of the record. */
export const ENTRY_WORDS = 3;

/**
 * The edges that leave, or reach, the node's vertices. A vertex has one record: the number of its entries, the entries
 * sorted by predicate and graph, and then their lists of neighbours, each sorted and with no id twice. The inward list of
 * a class under `rdf:type` is the type index.
 */
export interface Adjacency {
  /** Where each vertex's record begins, by its index, and then where the last ends. One with no edges has no words. */
  readonly starts: Uint32Array;
  readonly records: Uint32Array;
  /** The predicate index: the predicates, sorted, and for each the sorted ids of our vertices that have it, in any graph. */
  readonly predicates: Uint32Array;
  readonly vertexStarts: Uint32Array;
  readonly vertices: Uint32Array;
}

/** The named graphs, sorted, and for each the number of our subjects' quads in it, and the sorted ids of those subjects. */
export interface GraphIndex {
  readonly graphs: Uint32Array;
  readonly quadCounts: Uint32Array;
  readonly subjectStarts: Uint32Array;
  readonly subjects: Uint32Array;
}

export interface PredicateCounts {
  quads: number;
  subjects: number;
  objects: number;
}

/** Of one node's part. The sums over all nodes are those of the whole. */
export interface Statistics {
  /** Counted where their subject is. */
  readonly quadCount: number;
  readonly subjectCount: number;
  readonly objectCount: number;
  readonly predicates: ReadonlyMap<number, PredicateCounts>;
  /** The longest inward lists, which the type index's are among: by predicate, then by object. The rest count as average. */
  readonly popularObjects: ReadonlyMap<number, ReadonlyMap<number, number>>;
  /** The named graphs that have quads, sorted. */
  readonly graphs: Uint32Array;
}

export interface Partition {
  readonly node: number;
  readonly nodeCount: number;
  readonly loadCount: number;
  /** A digest of all the input of all its loads, in order: the same on each node that has loaded the same. */
  readonly generation: string;
  /** The id of `rdf:type`, which may be another node's, once a load has met it here. */
  readonly typeId?: number;
  readonly statistics: Statistics;
  /** The flat arrays. `dictionaryOf`, `recordsOf` and `candidatesOf` read them together with the layer. */
  readonly dictionary: DictionaryArrays;
  readonly meanings: Meanings;
  /** By `Side`. */
  readonly sides: readonly [Adjacency, Adjacency];
  readonly graphIndex: GraphIndex;
  readonly layer?: Layer;
}

/** Names the data after so many loads. */
export type Version = Pick<Partition, 'loadCount' | 'generation'>;

export interface LayerArrays {
  /** The same in each thread's copy of this object. */
  readonly id: number;
  /** From `Edit.earlier` on, by side, each has the number of its vertex's edit before it. Numbers begin at 1, and 0 is none. */
  readonly edits: Uint32Array;
  /** By side and by a vertex's index: the number of its latest edit, which a snapshot may not count. */
  readonly latest: readonly [Uint32Array, Uint32Array];
  /** Likewise, `markOf` each predicate that its edits have. Most steps see here that the flat record will do. */
  readonly marks: readonly [Int32Array, Int32Array];
  /** The terms that follow those of the flat arrays. */
  readonly dictionary: DictionaryArrays;
  readonly meanings: Meanings;
}

/** The changes that are not merged into the flat arrays yet. */
export interface Layer {
  /** The partition as it was before the first edit. */
  readonly flat: Partition;
  readonly arrays: LayerArrays;
  /** How much of the arrays counts. */
  readonly editCount: number;
  readonly termCount: number;
  /** What it takes, and what its deletions may have left unused in the flat arrays. */
  readonly weightBytes: number;
}

export const sharedWords = (count: number): Uint32Array => new Uint32Array(new SharedArrayBuffer(4 * count));

export const emptyMeanings = (termCount: number): Meanings => ({
  kinds: new Uint8Array(new SharedArrayBuffer(termCount)),
  numbers: new Float64Array(new SharedArrayBuffer(8 * termCount)),
});

export const EMPTY_GENERATION = 'empty';

export function emptyPartition(node: number, nodeCount: number): Partition {
  const side = (): Adjacency => ({
    starts: sharedWords(1),
    records: sharedWords(0),
    predicates: sharedWords(0),
    vertexStarts: sharedWords(1),
    vertices: sharedWords(0),
  });
  const dictionary = { text: new Uint8Array(new SharedArrayBuffer(0)), starts: sharedWords(1), slots: sharedWords(1) };
  const counts = { quadCount: 0, subjectCount: 0, objectCount: 0 };
  const statistics = { ...counts, predicates: new Map(), popularObjects: new Map(), graphs: new Uint32Array(0) };
  const graphIndex = {
    graphs: sharedWords(0),
    quadCounts: sharedWords(0),
    subjectStarts: sharedWords(1),
    subjects: sharedWords(0),
  };
  return {
    graphIndex,
    node,
    nodeCount,
    loadCount: 0,
    generation: EMPTY_GENERATION,
    dictionary,
    meanings: emptyMeanings(0),
    sides: [side(), side()],
    statistics,
  };
}

/** What is left of a graph of one node that has lost its last quad. Later loads still get labels of their own. */
export const emptiedPartition = ({ loadCount, generation }: Version): Partition => ({
  ...emptyPartition(0, 1),
  loadCount,
  generation,
});
