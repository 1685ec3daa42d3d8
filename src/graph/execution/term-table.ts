import { bytesOfText } from '../memory.js';
import { FIRST_TRANSIENT, idOf, indexOf, isStored, ownerOf, UNBOUND } from '../model/ids.js';
import type { Table } from '../model/table.js';
import { XSD } from '../model/terms.js';
import type { Remote } from '../storage/backend.js';
import { dictionaryOf, nodeOfKey } from '../storage/dictionary.js';
import type { Partition } from '../storage/partition.js';
import type { Budget } from './budget.js';
import { packKeys } from './result-keys.js';
import { TupleSet } from './tuple-set.js';
import type { Outcome } from './types.js';

/** What holding a key costs besides its characters. */
const KEY_OVERHEAD_BYTES = 96;
const ENTRY_BYTES = 48;
/** Keys that take more than this are packed for the result. */
const MAX_LOOSE_BYTES = 256 * 1024;
/** Other nodes are asked through the main thread, whose heap must hold each batch. */
const BATCH_IDS = 16_384;
const BATCH_CHARACTERS = 2 ** 20;

/** Gives the key of any id that a query has met. */
export function keyReader(
  partition: Partition,
  transientKeys: string[],
  foreignKeys: Map<number, string> | undefined,
): (id: number) => string {
  const dictionary = dictionaryOf(partition);
  const { nodeCount } = partition;
  return (id) =>
    id >= FIRST_TRANSIENT
      ? transientKeys[id - FIRST_TRANSIENT]!
      : (foreignKeys?.get(id) ?? dictionary.keyAt(indexOf(id, nodeCount)));
}

/** The ids of keys, or `UNBOUND` where the data lacks them. */
export async function lookUp(
  partition: Partition,
  remote: Remote | undefined,
  keys: readonly string[],
): Promise<Uint32Array> {
  const { node, nodeCount } = partition;
  const dictionary = dictionaryOf(partition);
  const foreign: number[] = [];
  const ids = Uint32Array.from(keys, (key, at) => {
    if (nodeOfKey(key, nodeCount) !== node) foreign.push(at);
    const index = foreign.at(-1) === at ? -1 : dictionary.indexOf(key);
    return index < 0 ? UNBOUND : idOf(index, node, nodeCount);
  });
  for (let first = 0, end = 0; first < foreign.length; first = end) {
    for (let length = 0; end < foreign.length && length < BATCH_CHARACTERS; end++)
      length += keys[foreign[end]!]!.length;
    const places = foreign.slice(first, end);
    (await remote!.idsOf(places.map((at) => keys[at]!))).forEach((id, at) => (ids[places[at]!] = id));
  }
  return ids;
}

/** The terms of one query. A term has one id in it, whether the data has the term or not. */
export class TermTable {
  readonly transientKeys: string[];
  readonly foreignKeys: Map<number, string> | undefined;
  readonly keyOf: (id: number) => string;
  readonly #partition: Partition;
  readonly #remote: Remote | undefined;
  readonly #budget: Budget;
  readonly #constants: Uint32Array;
  #idsByKey: Map<string, number> | undefined;
  #idsByInteger: Map<number, number> | undefined;
  #integersById: Map<number, number> | undefined;
  #heldBytes = 0;

  constructor(
    partition: Partition,
    remote: Remote | undefined,
    keys: string[],
    constants: Uint32Array,
    budget: Budget,
  ) {
    this.#partition = partition;
    this.#remote = remote;
    this.#budget = budget;
    this.#constants = constants;
    this.transientKeys = [...keys];
    this.foreignKeys = remote && new Map();
    this.keyOf = keyReader(partition, this.transientKeys, this.foreignKeys);
  }

  /** `keyOf` works for those columns after this. */
  fetch(tables: readonly Table[], columns: readonly number[]): Promise<void> | undefined {
    return this.foreignKeys && this.#fetch(tables, columns, this.foreignKeys);
  }

  async #fetch(tables: readonly Table[], columns: readonly number[], foreignKeys: Map<number, string>): Promise<void> {
    const { node, nodeCount } = this.#partition;
    const wanted = new Set<number>();
    const fetchWanted = async (): Promise<void> => {
      this.#budget.spend(4 * wanted.size);
      const ids = Uint32Array.from(wanted);
      wanted.clear();
      const keys = await this.#remote!.keysOf(ids, this.#budget.limits);
      keys.forEach((key, at) => foreignKeys.set(ids[at]!, this.#hold(key)));
    };
    for (const { ids, width, rowCount } of tables) {
      for (const column of columns) {
        for (let at = column; at < rowCount * width; at += width) {
          const id = ids[at]!;
          if (!isStored(id) || ownerOf(id, nodeCount) === node || foreignKeys.has(id)) continue;
          if (wanted.add(id).size === BATCH_IDS) await fetchWanted();
        }
      }
    }
    if (wanted.size > 0) await fetchWanted();
  }

  /** The keys that a result needs besides this node's dictionary. */
  keysFor(tables: readonly Table[]): Pick<Outcome, 'transientKeys' | 'foreignKeys' | 'packedKeys'> {
    const { transientKeys, foreignKeys } = this;
    if (this.#heldBytes <= MAX_LOOSE_BYTES) return { transientKeys, foreignKeys, packedKeys: undefined };
    const isWanted = (id: number): boolean => id >= FIRST_TRANSIENT || foreignKeys?.has(id) === true;
    using found = new TupleSet([0], this.#budget);
    const packedKeys = packKeys(tables, isWanted, this.keyOf, found, this.#budget);
    return { transientKeys: [], foreignKeys: undefined, packedKeys };
  }

  /** `UNBOUND` if only another node can tell. */
  internHere(key: string): number {
    const known = (this.#idsByKey ??= new Map(Array.from(this.#constants, (id, at) => [this.transientKeys[at]!, id])));
    let id = known.get(key);
    if (id !== undefined) return id;
    const { node, nodeCount } = this.#partition;
    if (nodeOfKey(key, nodeCount) !== node) return UNBOUND;
    const index = dictionaryOf(this.#partition).indexOf(key);
    known.set(this.#hold(key), (id = index < 0 ? this.#add(key) : idOf(index, node, nodeCount)));
    return id;
  }

  /** Likewise. Counts and years are few and come often, so this spares making their keys. */
  internInteger(integer: number): number {
    const known = (this.#idsByInteger ??= new Map<number, number>());
    let id = known.get(integer);
    if (id !== undefined) return id;
    id = this.internHere(`"${integer}"^^<${XSD}integer>`);
    if (id === UNBOUND) return id;
    this.#budget.spend(20);
    this.#budget.holdHeap(2 * ENTRY_BYTES);
    known.set(integer, id);
    (this.#integersById ??= new Map()).set(id | 0, integer);
    return id;
  }

  /** If `internInteger` has given the id. */
  integerOf(id: number): number | undefined {
    // A Map is quickest with signed keys of 32 bits.
    return this.#integersById?.get(id | 0);
  }

  /** For keys that `internHere` could not tell. */
  async internElsewhere(keys: readonly string[]): Promise<number[]> {
    const known = this.#idsByKey!;
    const fresh = [...new Set(keys)];
    const ids = await lookUp(this.#partition, this.#remote, fresh);
    fresh.forEach((key, at) => known.set(this.#hold(key), ids[at] || this.#add(key)));
    return keys.map((key) => known.get(key)!);
  }

  /** For a key that is certain to be new. */
  invent(key: string): number {
    return this.#add(this.#hold(key));
  }

  #add(key: string): number {
    return FIRST_TRANSIENT + this.transientKeys.push(key) - 1;
  }

  #hold(key: string): string {
    const bytes = bytesOfText(key) + KEY_OVERHEAD_BYTES;
    this.#heldBytes += bytes;
    this.#budget.holdHeap(bytes);
    return key;
  }
}
