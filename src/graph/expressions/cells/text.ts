// SPARQL's functions of strings, on the UTF-8 that the dictionary holds.
import type { Environment } from '../environment.js';
import { matches } from '../matching.js';
import { stringOf, TRUE } from '../value.js';
import { Cell, ERROR, isTextKind, Kind, NO, TEXT_BYTES, UNKNOWN, YES } from './cell.js';
import { type CellForm, type EvaluateCell, hasText } from './operators.js';

const [DASH, STAR, UPPER_A, LOWER_A, LETTER_COUNT] = [0x2d, 0x2a, 0x41, 0x61, 26];
/** Searching takes the product of the two lengths, at worst. */
const SOUGHT_BYTES = 64;

const lengthOf = ({ start, end }: Cell): number => end - start;

const isUsableText = (cell: Cell, environment: Environment): boolean =>
  isTextKind(cell.kind) && hasText(cell, environment);

/** For an argument that a function cannot use. */
const giveUpOn = ({ kind }: Cell): Cell => (kind === Kind.error ? ERROR : UNKNOWN);

function standsAt(bytes: Buffer, at: number, part: Cell): boolean {
  const { bytes: sought, start, end } = part;
  for (let from = start; from < end; from++) if (bytes[at + from - start] !== sought[from]) return false;
  return true;
}

function positionOf({ bytes, start, end }: Cell, part: Cell): number {
  if (lengthOf(part) === 0) return start;
  const first = part.bytes[part.start];
  for (let at = start, last = end - lengthOf(part); at <= last; at++)
    if (bytes[at] === first && standsAt(bytes, at, part)) return at;
  return -1;
}

const startsWith = (whole: Cell, part: Cell): boolean =>
  lengthOf(part) <= lengthOf(whole) && standsAt(whole.bytes, whole.start, part);

const searching =
  (search: (whole: Cell, part: Cell, result: Cell) => Cell): CellForm =>
  ([first, second], environment) => {
    const result = new Cell();
    return (ids, offset) => {
      const whole = first!(ids, offset);
      if (!isUsableText(whole, environment)) return giveUpOn(whole);
      const part = second!(ids, offset);
      const isUsable = part.kind === Kind.string && hasText(part, environment) && lengthOf(part) <= SOUGHT_BYTES;
      return isUsable ? search(whole, part, result) : giveUpOn(part);
    };
  };

const cutting = (isBefore: boolean): CellForm =>
  searching((whole, part, result) => {
    const { kind, bytes, start, end } = whole;
    const at = positionOf(whole, part);
    if (at < 0) return result.setText(Kind.string, bytes, start, start);
    return isBefore ? result.setText(kind, bytes, start, at) : result.setText(kind, bytes, at + lengthOf(part), end);
  });

/** Gives the same bytes each time, which are made at the first. */
function scratchOf({ budget }: Environment): () => Buffer {
  let bytes: Buffer | undefined;
  return () => {
    if (!bytes) budget.holdHeap(TEXT_BYTES);
    return (bytes ??= Buffer.allocUnsafe(TEXT_BYTES));
  };
}

const concatenation: CellForm = (args, environment) => {
  const [result, scratch] = [new Cell(), scratchOf(environment)];
  return (ids, offset) => {
    const output = scratch();
    let length = 0;
    let mayBeTagged = true;
    for (const argument of args) {
      const cell = argument(ids, offset);
      if (!isUsableText(cell, environment) || length + lengthOf(cell) > TEXT_BYTES) return giveUpOn(cell);
      const { bytes, start, end } = cell;
      for (let at = start; at < end; at++) output[length++] = bytes[at]!;
      mayBeTagged &&= cell.kind === Kind.tagged;
    }
    return mayBeTagged ? UNKNOWN : result.setText(Kind.string, output, 0, length);
  };
};

/** Only for ASCII. `firstLetter` is that of the case that it changes. */
function changingCase(argument: EvaluateCell, firstLetter: number, environment: Environment): EvaluateCell {
  const [result, scratch] = [new Cell(), scratchOf(environment)];
  return (ids, offset) => {
    const cell = argument(ids, offset);
    if (!isUsableText(cell, environment)) return giveUpOn(cell);
    const output = scratch();
    const { bytes, start, end } = cell;
    for (let at = start; at < end; at++) {
      const byte = bytes[at]!;
      if (byte > 0x7f) return UNKNOWN;
      output[at - start] = (byte - firstLetter) >>> 0 < LETTER_COUNT ? byte ^ 0x20 : byte;
    }
    return result.setText(cell.kind, output, 0, end - start);
  };
}

const unary =
  (apply: (cell: Cell, result: Cell, environment: Environment) => Cell): CellForm =>
  ([argument], environment) => {
    const result = new Cell();
    return (ids, offset) => {
      const cell = argument!(ids, offset);
      return cell.kind <= Kind.error ? cell : apply(cell, result, environment);
    };
  };

const matchingLanguage = searching((tag, range) => {
  if (tag.kind !== Kind.string) return ERROR;
  if (lengthOf(range) === 1 && range.bytes[range.start] === STAR) return lengthOf(tag) > 0 ? YES : NO;
  const after = tag.start + lengthOf(range);
  return startsWith(tag, range) && (after === tag.end || tag.bytes[after] === DASH) ? YES : NO;
});

export const textForms: Record<string, CellForm> = {
  str: unary((cell, result, environment) => {
    if (cell.kind === Kind.string) return cell;
    if (cell.kind === Kind.blank) return ERROR;
    return hasText(cell, environment) ? result.setText(Kind.string, cell.bytes, cell.start, cell.end) : UNKNOWN;
  }),
  lang: unary((cell, result, environment) => {
    if (cell.kind <= Kind.iri) return ERROR;
    if (cell.kind !== Kind.tagged) return result.setText(Kind.string, cell.bytes, 0, 0);
    if (!cell.id || !hasText(cell, environment)) return UNKNOWN;
    return result.setText(Kind.string, cell.bytes, cell.end + '"@'.length, cell.keyEnd);
  }),
  datatype: unary((cell, result, environment) =>
    cell.kind >= Kind.literal && cell.id && hasText(cell, environment)
      ? result.setText(Kind.iri, cell.bytes, cell.end + '"^^<'.length, cell.keyEnd - 1)
      : UNKNOWN,
  ),
  strlen: unary((cell, result, environment) => {
    if (!isUsableText(cell, environment)) return UNKNOWN;
    let count = 0;
    for (let at = cell.start; at < cell.end; at++) if ((cell.bytes[at]! & 0xc0) !== 0x80) count++;
    return result.set(Kind.integer, count);
  }),
  lcase: ([argument], environment) => changingCase(argument!, UPPER_A, environment),
  ucase: ([argument], environment) => changingCase(argument!, LOWER_A, environment),
  contains: searching((whole, part) => (positionOf(whole, part) >= 0 ? YES : NO)),
  strstarts: searching((whole, part) => (startsWith(whole, part) ? YES : NO)),
  strends: searching((whole, part) =>
    lengthOf(part) <= lengthOf(whole) && standsAt(whole.bytes, whole.end - lengthOf(part), part) ? YES : NO,
  ),
  concat: concatenation,
  strbefore: cutting(true),
  strafter: cutting(false),
  langmatches: (args, environment) =>
    matchingLanguage(
      args.map((argument) => changingCase(argument, UPPER_A, environment)),
      environment,
    ),
  regex:
    ([first, second, third], environment) =>
    (ids, offset) => {
      const cell = first!(ids, offset);
      if (!isUsableText(cell, environment)) return giveUpOn(cell);
      const pattern = second!(ids, offset).value;
      const flags = third?.(ids, offset).value;
      if (!pattern || (third && !flags)) return UNKNOWN;
      environment.budget.spend(8);
      const text = stringOf(cell.bytes.toString(undefined, cell.start, cell.end));
      const found = matches(flags ? [text, pattern, flags] : [text, pattern]);
      return found ? (found === TRUE ? YES : NO) : ERROR;
    },
};
