import { Cell, Kind, TYPED_KEY_BYTES } from '../expressions/cells/cell.js';
import { valueOfKey } from '../expressions/value.js';
import { Dictionary } from '../storage/dictionary.js';
import { emptyMeanings, type DictionaryArrays, type Meanings } from '../storage/partition.js';

const [QUOTE, OPENING, CLOSING] = Buffer.from('"<>');

/** `base` is for the dictionary's first terms, which are not read again. */
export function meaningsOf(arrays: DictionaryArrays, base: Meanings): Meanings {
  const { text, starts } = arrays;
  const dictionary = new Dictionary(arrays);
  const { kinds, numbers } = emptyMeanings(dictionary.size);
  kinds.set(base.kinds);
  // Pages that no number is written to take no memory.
  for (let index = 0; index < base.kinds.length; index++)
    if (kinds[index]! > Kind.literal) numbers[index] = base.numbers[index]!;
  const cell = new Cell();
  for (let index = base.kinds.length; index < kinds.length; index++) {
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
  return { kinds, numbers };
}
