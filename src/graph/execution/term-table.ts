import { FIRST_TRANSIENT, idOf, indexOf, isStored, ownerOf, UNBOUND } from '../model/ids.js';
import type { Table } from '../model/table.js';
import type { Remote } from '../storage/backend.js';
import { Dictionary, nodeOfKey } from '../storage/dictionary.js';
import type { DictionaryArrays, Partition } from '../storage/partition.js';
import type { Budget } from './budget.js';

/** What holding a key costs besides its characters. */
const KEY_OVERHEAD_BYTES = 80;

const dictionaries = new WeakMap<DictionaryArrays, Dictionary>();

function dictionaryOf({ dictionary }: Partition): Dictionary {
  if (!dictionaries.has(dictionary)) dictionaries.set(dictionary, new Dictionary(dictionary));
  return dictionaries.get(dictionary)!;
}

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
  if (foreign.length > 0)
    (await remote!.idsOf(foreign.map((at) => keys[at]!))).forEach((id, at) => (ids[foreign[at]!] = id));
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
    const { foreignKeys } = this;
    if (!foreignKeys) return undefined;
    const { node, nodeCount } = this.#partition;
    const wanted = new Set<number>();
    for (const { ids, width, rowCount } of tables) {
      for (const column of columns) {
        for (let at = column; at < rowCount * width; at += width) {
          const id = ids[at]!;
          if (isStored(id) && ownerOf(id, nodeCount) !== node && !foreignKeys.has(id)) wanted.add(id);
        }
      }
    }
    if (wanted.size === 0) return undefined;
    this.#budget.spend(4 * wanted.size);
    const ids = Uint32Array.from(wanted);
    return this.#remote!.keysOf(ids).then((keys) =>
      keys.forEach((key, at) => foreignKeys.set(ids[at]!, this.#hold(key))),
    );
  }

  /** `UNBOUND` for none. */
  async intern(keys: readonly (string | undefined)[]): Promise<number[]> {
    const known = (this.#idsByKey ??= new Map([...this.#constants].map((id, at) => [this.transientKeys[at]!, id])));
    const fresh = [...new Set(keys)].filter((key): key is string => key !== undefined && !known.has(key));
    const ids = await lookUp(this.#partition, this.#remote, fresh);
    fresh.forEach((key, at) => known.set(this.#hold(key), ids[at] || this.#add(key)));
    return keys.map((key) => (key === undefined ? UNBOUND : known.get(key)!));
  }

  /** For a key that is certain to be new. */
  invent(key: string): number {
    return this.#add(this.#hold(key));
  }

  #add(key: string): number {
    return FIRST_TRANSIENT + this.transientKeys.push(key) - 1;
  }

  #hold(key: string): string {
    this.#budget.hold(2 * key.length + KEY_OVERHEAD_BYTES);
    return key;
  }
}
