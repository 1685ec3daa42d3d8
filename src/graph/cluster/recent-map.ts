const CACHE_BYTES = 4 * 2 ** 20;
export const ENTRY_BYTES = 64;

/** Keeps what was used lately, in two halves: when the newer is full, the older goes. */
export class RecentMap<Key, Value> {
  #newer = new Map<Key, Value>();
  #older = new Map<Key, Value>();
  #byteLength = 0;

  constructor(readonly byteLengthOf: (key: Key, value: Value) => number) {}

  get(key: Key): Value | undefined {
    const value = this.#newer.get(key);
    if (value !== undefined) return value;
    const old = this.#older.get(key);
    if (old !== undefined) this.set(key, old);
    return old;
  }

  set(key: Key, value: Value): void {
    const byteLength = ENTRY_BYTES + this.byteLengthOf(key, value);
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
