/** First in, first out, in constant time: `Array.prototype.shift` is linear once an array is large. */
export class Queue<Item> implements Iterable<Item> {
  #items: (Item | undefined)[] = [];
  #first = 0;

  get length(): number {
    return this.#items.length - this.#first;
  }

  push(item: Item): void {
    this.#items.push(item);
  }

  peek(): Item | undefined {
    return this.#items[this.#first];
  }

  /** Counted from the first. */
  at(index: number): Item | undefined {
    return this.#items[this.#first + index];
  }

  shift(): Item | undefined {
    if (this.length === 0) return undefined;
    const item = this.#items[this.#first];
    this.#items[this.#first++] = undefined;
    if (this.#first * 2 >= this.#items.length) {
      this.#items = this.#items.slice(this.#first);
      this.#first = 0;
    }
    return item;
  }

  [Symbol.iterator](): Iterator<Item> {
    return (this.#items.slice(this.#first) as Item[]).values();
  }
}
