// A batch needs a few arrays with an item for each key. `fill`, `Array.from` and growth by `push` each cost several times
// what these loops do, which shows in a call of small values.

export function repeated<Item>(item: Item, count: number): Item[] {
  const items = new Array<Item>(count);
  for (let index = 0; index < count; index++) items[index] = item;
  return items;
}

/** From 0 to `count - 1`. */
export function indexesBelow(count: number): number[] {
  const indexes = new Array<number>(count);
  for (let index = 0; index < count; index++) indexes[index] = index;
  return indexes;
}
