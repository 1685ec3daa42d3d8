import type { Deadline } from '../../core/index.js';
import { idOf, indexOf, UNBOUND } from '../model/ids.js';
import { lowerBound } from '../storage/records.js';
import type { Side } from '../storage/partition.js';
import { sideArray } from './regions.js';
import type { RemotePart } from './remote-part.js';

/** For each other node and side. A vertex has one slot: its index plus 1, and where its record begins and ends. */
const CACHE_SLOTS = 2 ** 14;

/** Finds another node's records. A generation never changes, so what is remembered is never stale. */
export class RemoteEdges {
  readonly part: RemotePart;
  readonly #nodeCount: number;
  readonly #locations: (Uint32Array | undefined)[] = [];
  readonly #predicates: ([predicates: Uint32Array, vertexStarts: Uint32Array] | undefined)[] = [];

  constructor(part: RemotePart, nodeCount: number) {
    this.part = part;
    this.#nodeCount = nodeCount;
  }

  /** Where each vertex's record begins and ends. */
  async locate(side: Side, vertices: Uint32Array, deadline: Deadline): Promise<Uint32Array> {
    const array = sideArray(side, 'starts');
    const vertexCount = (await this.part.byteLengthOf(array, deadline)) / 4 - 1;
    const cache = (this.#locations[side] ??= new Uint32Array(3 * CACHE_SLOTS));
    const places = new Uint32Array(2 * vertices.length);
    const [missed, ranges]: [number[], number[]] = [[], []];
    for (let at = 0; at < vertices.length; at++) {
      const index = indexOf(vertices[at]!, this.#nodeCount);
      const slot = 3 * (index % CACHE_SLOTS);
      if (cache[slot] === index + 1) {
        places[2 * at] = cache[slot + 1]!;
        places[2 * at + 1] = cache[slot + 2]!;
      } else if (index < vertexCount) {
        missed.push(at);
        ranges.push(index, index + 2);
      }
    }
    if (missed.length === 0) return places;
    const { items, offsets } = await this.part.readWords(array, ranges, deadline);
    missed.forEach((at, range) => {
      const slot = 3 * (ranges[2 * range]! % CACHE_SLOTS);
      cache[slot] = ranges[2 * range]! + 1;
      cache[slot + 1] = places[2 * at] = items[offsets[range]!]!;
      cache[slot + 2] = places[2 * at + 1] = items[offsets[range]! + 1]!;
    });
    return places;
  }

  /** Its vertices that have the predicate, or all for `UNBOUND`, in ascending batches. */
  async *verticesWith(side: Side, predicate: number, count: number, deadline: Deadline): AsyncGenerator<Uint32Array> {
    const { part } = this;
    if (predicate === UNBOUND) {
      const vertexCount = (await part.byteLengthOf(sideArray(side, 'starts'), deadline)) / 4 - 1;
      for (let first = 0; first < vertexCount; first += count) {
        const vertices = new Uint32Array(Math.min(count, vertexCount - first));
        yield vertices.map((_, at) => idOf(first + at, part.member.node, this.#nodeCount));
      }
      return;
    }
    const read = async (array: 'predicates' | 'vertexStarts'): Promise<Uint32Array> =>
      new Uint32Array(await part.readAll(sideArray(side, array), deadline));
    const [predicates, starts] = (this.#predicates[side] ??= await Promise.all([
      read('predicates'),
      read('vertexStarts'),
    ]));
    const at = lowerBound(predicates, 0, predicates.length, predicate);
    if (predicates[at] !== predicate) return;
    for (let first = starts[at]!; first < starts[at + 1]!; first += count) {
      const range = [first, Math.min(first + count, starts[at + 1]!)];
      yield (await part.readWords(sideArray(side, 'vertices'), range, deadline)).items;
    }
  }
}
