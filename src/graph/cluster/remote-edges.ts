import type { Deadline } from '../../core/index.js';
import { idOf, indexOf, UNBOUND } from '../model/ids.js';
import type { Step } from '../storage/explore.js';
import { markOf } from '../storage/layer.js';
import { lowerBound } from '../storage/records.js';
import type { Side } from '../storage/partition.js';
import { sideArray } from './regions.js';
import { RemoteLayer } from './remote-layer.js';
import type { RemoteArrays } from './remote-part.js';

/** For each other node and side. A vertex has one slot: its index plus 1, where its record begins and ends, and its marks. */
const [CACHE_SLOTS, SLOT_WORDS] = [2 ** 14, 4];

export interface Located {
  /** Where each vertex's flat record begins and ends. */
  places: Uint32Array;
  /** The positions of those whose edges the layer may have changed for the steps. They have no place. */
  changed: number[];
}

const known = new WeakMap<RemoteArrays, RemoteEdges>();

/** Finds another node's records. What it remembers goes with the arrays, so it is never stale. */
export class RemoteEdges {
  readonly arrays: RemoteArrays;
  readonly layer: RemoteLayer | undefined;
  readonly #nodeCount: number;
  readonly #locations: (Uint32Array | undefined)[] = [];
  readonly #predicates: ([predicates: Uint32Array, vertexStarts: Uint32Array] | undefined)[] = [];

  private constructor(arrays: RemoteArrays, nodeCount: number) {
    this.arrays = arrays;
    this.layer = arrays.layout.layerId === undefined ? undefined : new RemoteLayer(arrays.part, arrays.layout.layerId);
    this.#nodeCount = nodeCount;
  }

  static of(arrays: RemoteArrays, nodeCount: number): RemoteEdges {
    if (!known.has(arrays)) known.set(arrays, new RemoteEdges(arrays, nodeCount));
    return known.get(arrays)!;
  }

  async locate(side: Side, vertices: Uint32Array, steps: readonly Step[], deadline: Deadline): Promise<Located> {
    const { arrays } = this;
    const wanted = steps.reduce((marks, { predicate }) => marks | (predicate < 0 ? -1 : markOf(predicate)), 0);
    const [flatCount, markCount] = [arrays.termCount, arrays.wordCountOf(sideArray(side, 'marks'))];
    const cache = (this.#locations[side] ??= new Uint32Array(SLOT_WORDS * CACHE_SLOTS));
    const located: Located = { places: new Uint32Array(2 * vertices.length), changed: [] };
    const take = (at: number, slot: number): void => {
      if ((cache[slot + 3]! & wanted) !== 0) return void located.changed.push(at);
      located.places[2 * at] = cache[slot + 1]!;
      located.places[2 * at + 1] = cache[slot + 2]!;
    };
    const [missed, startRanges, markRanges]: [number[], number[], number[]] = [[], [], []];
    for (let at = 0; at < vertices.length; at++) {
      const index = indexOf(vertices[at]!, this.#nodeCount);
      const slot = SLOT_WORDS * (index % CACHE_SLOTS);
      if (cache[slot] === index + 1) take(at, slot);
      else if (index < flatCount || index < markCount) {
        missed.push(at);
        if (index < flatCount) startRanges.push(index, index + 2);
        else startRanges.push(0, 0);
        if (this.layer) markRanges.push(index, index + 1);
      }
    }
    if (missed.length === 0) return located;
    // Later loads only add marks, and one too many costs no more than a request.
    const [starts, marks] = await Promise.all([
      arrays.readWords(sideArray(side, 'starts'), startRanges, deadline),
      this.layer && arrays.readWords(sideArray(side, 'marks'), markRanges, deadline),
    ]);
    missed.forEach((at, range) => {
      const index = indexOf(vertices[at]!, this.#nodeCount);
      const slot = SLOT_WORDS * (index % CACHE_SLOTS);
      cache[slot] = index + 1;
      cache[slot + 1] = index < flatCount ? starts.items[starts.offsets[range]!]! : 0;
      cache[slot + 2] = index < flatCount ? starts.items[starts.offsets[range]! + 1]! : 0;
      cache[slot + 3] = marks ? marks.items[marks.offsets[range]!]! : 0;
      take(at, slot);
    });
    return located;
  }

  /** Its vertices that may have the predicate, or all for `UNBOUND`, in sorted batches. */
  async *verticesWith(side: Side, predicate: number, count: number, deadline: Deadline): AsyncGenerator<Uint32Array> {
    const { arrays } = this;
    if (predicate === UNBOUND) {
      const vertexCount = arrays.termCount + arrays.layout.newTermCount;
      for (let first = 0; first < vertexCount; first += count) {
        const vertices = new Uint32Array(Math.min(count, vertexCount - first));
        yield vertices.map((_, at) => idOf(first + at, arrays.part.member.node, this.#nodeCount));
      }
      return;
    }
    const read = async (array: 'predicates' | 'vertexStarts' | 'vertices', range?: number[]): Promise<Uint32Array> => {
      const name = sideArray(side, array);
      return (await arrays.readWords(name, range ?? [0, arrays.wordCountOf(name)], deadline)).items;
    };
    const [predicates, starts] = (this.#predicates[side] ??= await Promise.all([
      read('predicates'),
      read('vertexStarts'),
    ]));
    const at = lowerBound(predicates, 0, predicates.length, predicate);
    for (let first = starts[at]!; predicates[at] === predicate && first < starts[at + 1]!; first += count)
      yield await read('vertices', [first, Math.min(first + count, starts[at + 1]!)]);
    if (this.layer) yield* this.layer.newcomers(side, predicate, deadline);
  }
}
