import { Cell, Kind, TYPED_KEY_BYTES } from '../expressions/cells/cell.js';
import { valueOfKey } from '../expressions/value.js';
import { Dictionary } from './dictionary.js';
import type { DictionaryArrays, Meanings } from './partition.js';

const [QUOTE, OPENING, CLOSING] = Buffer.from('"<>');

/** Of the terms with those indexes. Pages that no number is written to take no memory. */
export function readMeanings(arrays: DictionaryArrays, first: number, last: number, meanings: Meanings): void {
  const { text, starts } = arrays;
  const { kinds, numbers } = meanings;
  const dictionary = new Dictionary(arrays);
  const cell = new Cell();
  for (let index = first; index < last; index++) {
    const start = starts[index]!;
    const end = starts[index + 1]!;
    if (text[start] !== QUOTE) kinds[index] = text[start] === OPENING ? Kind.iri : Kind.blank;
    else if (text[end - 1] !== CLOSING) kinds[index] = text[end - 1] === QUOTE ? Kind.string : Kind.tagged;
    else if (end - start > TYPED_KEY_BYTES) kinds[index] = Kind.literal;
    else {
      kinds[index] = cell.setValue(valueOfKey(dictionary.keyAt(index))).kind;
      if (cell.kind > Kind.literal) numbers[index] = cell.number;
    }
  }
}
