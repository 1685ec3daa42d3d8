import { protocolError, type Deadline } from '../../core/index.js';
import { QueryMemory, sharedLimits, type MemoryLimits } from '../memory.js';
import { idOf, indexOf, ownerOf, UNBOUND } from '../model/ids.js';
import { hashOf, nodeOfHash } from '../storage/dictionary.js';
import { pace } from '../pace.js';
import type { RemotePart } from './remote-part.js';

const CACHE_BYTES = 4 * 2 ** 20;
const ENTRY_BYTES = 64;
const BATCH_TERMS = 1024;
const PROBED_SLOTS = 8;

/** Keeps what was used lately, in two halves: when the newer is full, the older goes. */
class RecentMap<Key, Value> {
  #newer = new Map<Key, Value>();
  #older = new Map<Key, Value>();
  #byteLength = 0;

  constructor(readonly textOf: (key: Key, value: Value) => string) {}

  get(key: Key): Value | undefined {
    const value = this.#newer.get(key);
    if (value !== undefined) return value;
    const old = this.#older.get(key);
    if (old !== undefined) this.set(key, old);
    return old;
  }

  set(key: Key, value: Value): void {
    const byteLength = ENTRY_BYTES + this.textOf(key, value).length;
    if (byteLength > CACHE_BYTES / 16) return;
    if (this.#byteLength > CACHE_BYTES / 2) {
      this.#older = this.#newer;
      this.#newer = new Map();
      this.#byteLength = 0;
    }
    this.#newer.set(key, value);
    this.#byteLength += byteLength;
  }
}

interface Search {
  place: number;
  bytes: Buffer;
  slot: number;
}

/** Where each term's key begins and ends. */
async function locateKeys(part: RemotePart, indexes: ArrayLike<number>, deadline: Deadline): Promise<number[]> {
  const ranges: number[] = [];
  for (let at = 0; at < indexes.length; at++) ranges.push(indexes[at]!, indexes[at]! + 2);
  const { items, offsets } = await part.readWords('terms.starts', ranges, deadline);
  return ranges.map((_, at) => items[offsets[at >> 1]! + (at & 1)]!);
}

/** The other nodes' dictionaries, by one-sided reads. */
export class RemoteTerms {
  readonly #parts: ReadonlyMap<number, RemotePart>;
  readonly #nodeCount: number;
  readonly #ids = new RecentMap<string, number>((key) => key);
  readonly #keys = new RecentMap<number, string>((_, key) => key);

  constructor(parts: readonly RemotePart[], nodeCount: number) {
    this.#parts = new Map(parts.map((part) => [part.member.node, part]));
    this.#nodeCount = nodeCount;
  }

  async idsOf(keys: readonly string[], deadline: Deadline): Promise<Uint32Array> {
    // A worker's keys have been copied to this thread's heap.
    using memory = new QueryMemory(sharedLimits());
    memory.holdHeap(keys.reduce((bytes, key) => bytes + 2 * key.length, 0));
    const ids = new Uint32Array(keys.length);
    for (let first = 0; first < keys.length; first += BATCH_TERMS) {
      if (first > 0) await pace();
      const byNode = new Map<number, Search[]>();
      for (let place = first; place < Math.min(keys.length, first + BATCH_TERMS); place++) {
        const known = this.#ids.get(keys[place]!);
        ids[place] = known ?? UNBOUND;
        if (known !== undefined) continue;
        const bytes = Buffer.from(keys[place]!);
        const slot = hashOf(bytes, 0, bytes.length);
        const node = nodeOfHash(slot, this.#nodeCount);
        (byNode.get(node) ?? byNode.set(node, []).get(node)!).push({ place, bytes, slot });
      }
      if (byNode.size === 0) continue;
      await Promise.all([...byNode].map(([node, searches]) => this.#search(node, searches, ids, deadline)));
      for (const { place } of [...byNode.values()].flat()) this.#ids.set(keys[place]!, ids[place]!);
    }
    return ids;
  }

  async keysOf(ids: Uint32Array, limits: MemoryLimits, deadline: Deadline): Promise<string[]> {
    using memory = new QueryMemory(limits);
    const keys = new Array<string>(ids.length);
    for (let first = 0; first < ids.length; first += 2 * BATCH_TERMS) {
      if (first > 0) await pace();
      const end = Math.min(ids.length, first + 2 * BATCH_TERMS);
      const byNode = new Map<number, number[]>();
      for (let place = first; place < end; place++) {
        const known = this.#keys.get(ids[place]!);
        const node = ownerOf(ids[place]!, this.#nodeCount);
        if (known !== undefined) keys[place] = known;
        else (byNode.get(node) ?? byNode.set(node, []).get(node)!).push(place);
      }
      if (byNode.size > 0)
        await Promise.all([...byNode].map(([node, places]) => this.#fetch(node, places, ids, keys, memory, deadline)));
    }
    return keys;
  }

  async #fetch(
    node: number,
    places: number[],
    ids: Uint32Array,
    keys: string[],
    memory: QueryMemory,
    deadline: Deadline,
  ): Promise<void> {
    const part = this.#parts.get(node)!;
    places.sort((left, right) => ids[left]! - ids[right]!);
    const indexes = places.map((place) => indexOf(ids[place]!, this.#nodeCount));
    const ranges = await locateKeys(part, indexes, deadline);
    const byteLength = ranges.reduce((total, edge, at) => total + (at % 2 === 0 ? -edge : edge), 0);
    memory.holdHeap(2 * byteLength + ENTRY_BYTES * places.length);
    const { items, offsets } = await part.readBytes('terms.text', ranges, deadline);
    const text = Buffer.from(items);
    places.forEach((place, at) => {
      keys[place] = text.toString(undefined, offsets[at], offsets[at]! + ranges[2 * at + 1]! - ranges[2 * at]!);
      this.#keys.set(ids[place]!, keys[place]);
    });
  }

  /** Probes the owner's hash table as it would, a few slots at a time. */
  async #search(node: number, all: Search[], ids: Uint32Array, deadline: Deadline): Promise<void> {
    const part = this.#parts.get(node)!;
    const slotCount = (await part.byteLengthOf('terms.slots', deadline)) / 4;
    for (let searches = all, rounds = 0; searches.length > 0; rounds++) {
      if (rounds > slotCount / PROBED_SLOTS + 2) throw protocolError(`a full dictionary, at ${part.member.title}`);
      for (const search of searches) search.slot %= slotCount;
      const windows = searches.flatMap(({ slot }) => [slot, Math.min(slotCount, slot + PROBED_SLOTS)]);
      const slots = await part.readWords('terms.slots', windows, deadline);
      const candidates: { search: Search; index: number }[] = [];
      const unfinished = searches.filter((search, at) => {
        for (let offset = slots.offsets[at]!; search.slot < windows[2 * at + 1]!; search.slot++, offset++) {
          if (slots.items[offset] === 0) return false;
          candidates.push({ search, index: slots.items[offset]! - 1 });
        }
        return true;
      });
      const indexes = candidates.map(({ index }) => index);
      const ranges = await locateKeys(part, indexes, deadline);
      candidates.forEach(({ search }, at) => {
        if (ranges[2 * at + 1]! - ranges[2 * at]! !== search.bytes.length) ranges[2 * at + 1] = ranges[2 * at]!;
      });
      const { items, offsets } = await part.readBytes('terms.text', ranges, deadline);
      candidates.forEach(({ search, index }, at) => {
        const key = new Uint8Array(items, offsets[at], ranges[2 * at + 1]! - ranges[2 * at]!);
        if (search.bytes.equals(key)) ids[search.place] = idOf(index, node, this.#nodeCount);
      });
      searches = unfinished.filter(({ place }) => ids[place] === UNBOUND);
    }
  }
}
