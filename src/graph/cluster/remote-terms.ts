import { protocolError, type Deadline } from '../../core/index.js';
import { QueryMemory, sharedLimits, type MemoryLimits } from '../memory.js';
import { idOf, indexOf, ownerOf, UNBOUND } from '../model/ids.js';
import { hashOf, nodeOfHash } from '../storage/dictionary.js';
import { pace } from '../pace.js';
import { ENTRY_BYTES, RecentMap } from './recent-map.js';
import type { DictionaryName } from './regions.js';
import type { RemoteArrays, RemotePart } from './remote-part.js';

const BATCH_TERMS = 1024;
const PROBED_SLOTS = 8;

interface Search {
  place: number;
  bytes: Buffer;
  slot: number;
}

/** One of a node's two dictionaries. A layer's may have later terms than those that count. */
interface RemoteDictionary {
  arrays: RemoteArrays;
  name: DictionaryName;
  firstIndex: number;
  termCount: number;
}

function dictionariesOf(arrays: RemoteArrays): RemoteDictionary[] {
  const { termCount, layout } = arrays;
  const flat = { arrays, name: 'terms', firstIndex: 0, termCount } as const;
  if (layout.newTermCount === 0) return [flat];
  return [flat, { arrays, name: 'newTerms', firstIndex: termCount, termCount: layout.newTermCount }];
}

/** Where each term's key begins and ends. */
async function locateKeys(
  { arrays, name }: RemoteDictionary,
  indexes: number[],
  deadline: Deadline,
): Promise<number[]> {
  const ranges: number[] = [];
  for (const index of indexes) ranges.push(index, index + 2);
  const { items, offsets } = await arrays.readWords(`${name}.starts`, ranges, deadline);
  return ranges.map((_, at) => items[offsets[at >> 1]! + (at & 1)]!);
}

/** The other nodes' dictionaries, by one-sided reads. */
export class RemoteTerms {
  readonly #parts: ReadonlyMap<number, RemotePart>;
  readonly #nodeCount: number;
  readonly #ids = new RecentMap<string, number>((key) => key.length);
  readonly #keys = new RecentMap<number, string>((_, key) => key.length);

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
      await Promise.all(
        Array.from(byNode, ([node, searches]) =>
          this.#inDictionaries(node, deadline, (dictionary) => this.#search(dictionary, searches, ids, deadline)),
        ),
      );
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
      if (byNode.size === 0) continue;
      await Promise.all(
        Array.from(byNode, ([node, places]) =>
          this.#inDictionaries(node, deadline, (dictionary, isLast) => {
            const isThere = (place: number): boolean => {
              const index = indexOf(ids[place]!, this.#nodeCount) - dictionary.firstIndex;
              return index >= 0 && (isLast || index < dictionary.termCount);
            };
            return this.#fetch(dictionary, places.filter(isThere), ids, keys, memory, deadline);
          }),
        ),
      );
    }
    return keys;
  }

  async #inDictionaries(
    node: number,
    deadline: Deadline,
    work: (dictionary: RemoteDictionary, isLast: boolean) => Promise<void>,
  ): Promise<void> {
    const dictionaries = dictionariesOf(await this.#parts.get(node)!.open(deadline));
    await Promise.all(dictionaries.map((dictionary, at) => work(dictionary, at + 1 === dictionaries.length)));
  }

  async #fetch(
    dictionary: RemoteDictionary,
    places: number[],
    ids: Uint32Array,
    keys: string[],
    memory: QueryMemory,
    deadline: Deadline,
  ): Promise<void> {
    if (places.length === 0) return;
    places.sort((left, right) => ids[left]! - ids[right]!);
    const indexes = places.map((place) => indexOf(ids[place]!, this.#nodeCount) - dictionary.firstIndex);
    const ranges = await locateKeys(dictionary, indexes, deadline);
    const byteLength = ranges.reduce((total, edge, at) => total + (at % 2 === 0 ? -edge : edge), 0);
    memory.holdHeap(2 * byteLength + ENTRY_BYTES * places.length);
    const { items, offsets } = await dictionary.arrays.readBytes(`${dictionary.name}.text`, ranges, deadline);
    const text = Buffer.from(items);
    places.forEach((place, at) => {
      keys[place] = text.toString(undefined, offsets[at], offsets[at]! + ranges[2 * at + 1]! - ranges[2 * at]!);
      this.#keys.set(ids[place]!, keys[place]);
    });
  }

  /** Probes the owner's hash table as it would, a few slots at a time. */
  async #search(dictionary: RemoteDictionary, all: Search[], ids: Uint32Array, deadline: Deadline): Promise<void> {
    const { arrays, name, firstIndex, termCount } = dictionary;
    const { node, title } = arrays.part.member;
    const slotCount = arrays.wordCountOf(`${name}.slots`);
    for (let searches = all.map((search) => ({ ...search })), rounds = 0; searches.length > 0; rounds++) {
      if (rounds > slotCount / PROBED_SLOTS + 2) throw protocolError(`a full dictionary, at ${title}`);
      for (const search of searches) search.slot %= slotCount;
      const windows = searches.flatMap(({ slot }) => [slot, Math.min(slotCount, slot + PROBED_SLOTS)]);
      const slots = await arrays.readWords(`${name}.slots`, windows, deadline);
      const candidates: { search: Search; index: number }[] = [];
      const unfinished = searches.filter((search, at) => {
        for (let offset = slots.offsets[at]!; search.slot < windows[2 * at + 1]!; search.slot++, offset++) {
          if (slots.items[offset] === 0) return false;
          if (slots.items[offset]! <= termCount) candidates.push({ search, index: slots.items[offset]! - 1 });
        }
        return true;
      });
      const indexes = candidates.map(({ index }) => index);
      const ranges = await locateKeys(dictionary, indexes, deadline);
      candidates.forEach(({ search }, at) => {
        if (ranges[2 * at + 1]! - ranges[2 * at]! !== search.bytes.length) ranges[2 * at + 1] = ranges[2 * at]!;
      });
      const { items, offsets } = await arrays.readBytes(`${name}.text`, ranges, deadline);
      candidates.forEach(({ search, index }, at) => {
        const key = new Uint8Array(items, offsets[at], ranges[2 * at + 1]! - ranges[2 * at]!);
        if (search.bytes.equals(key)) ids[search.place] = idOf(firstIndex + index, node, this.#nodeCount);
      });
      searches = unfinished.filter(({ place }) => ids[place] === UNBOUND);
    }
  }
}
