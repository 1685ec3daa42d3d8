import { isUtf8 } from 'node:buffer';
import type * as N3 from 'n3';
import { ENCODING_HINT, hasCode, type FarlaneError } from '../../core/index.js';
import { XSD } from '../model/terms.js';
import type { Collector, Place } from './collector.js';
import { SKIP_OPTION, skipLine } from './skipping.js';
import { CR, faultAt, LF, readLineBlocks, type DataFile } from './text.js';
import { createParser, parsedKeysOf, type Keys, type Reading } from './turtle.js';

// A plain line of N-Triples or N-Quads holds its terms' keys as they are, so it is read with no strings made. What is not
// plain, whether wrong or only unusual, is for n3 to judge. Every scan stops at a line break, and a block ends with one.

const NOT_PLAIN = -1;
const [TAB, SPACE, QUOTE, HASH, DASH, DOT, COLON] = [0x09, 0x20, 0x22, 0x23, 0x2d, 0x2e, 0x3a];
const [OPEN, CLOSE, AT, CARET, UNDERSCORE] = [0x3c, 0x3e, 0x40, 0x5e, 0x5f];

const bytesLike = (pattern: RegExp): Uint8Array =>
  new Uint8Array(256).map((_, byte) => Number(pattern.test(String.fromCharCode(byte))));

const iriBytes = bytesLike(/[^\0- <>"{}|^`\\]/);
const textBytes = bytesLike(/[^"\\\r\n]/);
const letters = bytesLike(/[A-Za-z]/);
const schemeBytes = bytesLike(/[A-Za-z0-9+.-]/);
const labelBytes = bytesLike(/[\w-]/);
const languageBytes = bytesLike(/[a-z]/);
const subtagBytes = bytesLike(/[a-z0-9]/);
const lineBytes = bytesLike(/[^\r\n]/);

/** The longest in a plain tag. Every registered language has two or three letters. */
const [LANGUAGE_BYTES, SUBTAG_BYTES] = [3, 8];

const STRING_TYPE = Buffer.from(`^^<${XSD}string>`);
const LANGUAGE_TYPE_END = Buffer.from('angString>');

function skip(bytes: Uint8Array, start: number, allowed: Uint8Array): number {
  let at = start;
  while (allowed[bytes[at]!] === 1) at++;
  return at;
}

function skipSpace(bytes: Uint8Array, start: number): number {
  let at = start;
  while (bytes[at] === SPACE || bytes[at] === TAB) at++;
  return at;
}

function endsWith(bytes: Uint8Array, end: number, suffix: Uint8Array): boolean {
  let back = 1;
  while (back <= suffix.length && bytes[end - back] === suffix[suffix.length - back]) back++;
  return back > suffix.length;
}

function iriEnd(bytes: Uint8Array, start: number): number {
  if (bytes[start] !== OPEN || letters[bytes[start + 1]!] === 0) return NOT_PLAIN;
  const colon = skip(bytes, start + 1, schemeBytes);
  const close = skip(bytes, colon, iriBytes);
  return bytes[colon] === COLON && bytes[close] === CLOSE ? close + 1 : NOT_PLAIN;
}

function languageEnd(bytes: Uint8Array, start: number): number {
  let end = skip(bytes, start, languageBytes);
  if (end === start || end - start > LANGUAGE_BYTES) return NOT_PLAIN;
  while (bytes[end] === DASH && subtagBytes[bytes[end + 1]!] === 1) {
    const subtag = end + 1;
    if ((end = skip(bytes, subtag, subtagBytes)) - subtag > SUBTAG_BYTES) return NOT_PLAIN;
  }
  return end;
}

// Each of these points the place at a term's key, and gives where the next token begins.

function readIri(bytes: Uint8Array, start: number, place: Place): number {
  const end = iriEnd(bytes, start);
  place.point(bytes, start, end);
  return end === NOT_PLAIN ? NOT_PLAIN : skipSpace(bytes, end);
}

function readLiteral(bytes: Uint8Array, start: number, place: Place): number {
  const textEnd = skip(bytes, start + 1, textBytes) + 1;
  if (bytes[textEnd - 1] !== QUOTE) return NOT_PLAIN;
  const isTyped = bytes[textEnd] === CARET && bytes[textEnd + 1] === CARET;
  let end = textEnd;
  if (isTyped) end = iriEnd(bytes, textEnd + 2);
  else if (bytes[textEnd] === AT) end = languageEnd(bytes, textEnd + 1);
  if (end === NOT_PLAIN || (isTyped && endsWith(bytes, end, LANGUAGE_TYPE_END))) return NOT_PLAIN;
  place.point(bytes, start, isTyped && endsWith(bytes, end, STRING_TYPE) ? textEnd : end);
  return skipSpace(bytes, end);
}

function readResource(bytes: Uint8Array, start: number, place: Place, blankPrefix: Uint8Array): number {
  if (bytes[start] !== UNDERSCORE) return readIri(bytes, start, place);
  if (bytes[start + 1] !== COLON || bytes[start + 2] === DASH) return NOT_PLAIN;
  const end = skip(bytes, start + 2, labelBytes);
  const next = skipSpace(bytes, end);
  if (end === start + 2 || next === end) return NOT_PLAIN;
  place.join(blankPrefix, bytes, start + 2, end);
  return next;
}

class PlainLines {
  /** Of the line that is read next. */
  lineNumber = 1;
  readonly #collector: Collector;
  readonly #blankPrefix: Buffer;
  readonly #hasGraphs: boolean;

  constructor({ collector, scope }: Reading, hasGraphs: boolean) {
    this.#collector = collector;
    this.#blankPrefix = Buffer.from(`_:${scope}_`);
    this.#hasGraphs = hasGraphs;
  }

  /** Gives the start of the first line that is not plain, or the end of the block. */
  read(bytes: Uint8Array, start: number): number {
    let at = start;
    while (at < bytes.length) {
      const end = this.#readLine(bytes, skipSpace(bytes, at));
      if (end === NOT_PLAIN) break;
      at = this.pass(bytes, end);
    }
    return at;
  }

  /** Steps over a line break. */
  pass(bytes: Uint8Array, at: number): number {
    this.lineNumber++;
    return bytes[at] === CR && bytes[at + 1] === LF ? at + 2 : at + 1;
  }

  #readLine(bytes: Uint8Array, start: number): number {
    if (bytes[start] === HASH || lineBytes[bytes[start]!] === 0) return skip(bytes, start, lineBytes);
    const { subject, predicate, object, graph } = this.#collector;
    let at = readResource(bytes, start, subject, this.#blankPrefix);
    if (at !== NOT_PLAIN) at = readIri(bytes, at, predicate);
    if (at === NOT_PLAIN) return at;
    at = bytes[at] === QUOTE ? readLiteral(bytes, at, object) : readResource(bytes, at, object, this.#blankPrefix);
    if (at === NOT_PLAIN) return at;
    if (bytes[at] !== DOT && this.#hasGraphs) at = readResource(bytes, at, graph, this.#blankPrefix);
    else graph.point(bytes, 0, 0);
    if (at === NOT_PLAIN || bytes[at] !== DOT) return NOT_PLAIN;
    at = skipSpace(bytes, at + 1);
    if (lineBytes[bytes[at]!] === 1) return NOT_PLAIN;
    this.#collector.add();
    return at;
  }
}

/** The block if it is all UTF-8. If not, its lines, with undefined for each that is not. */
function* validPartsOf(block: Buffer): Generator<Buffer | undefined, void, void> {
  if (isUtf8(block)) return yield block;
  for (let start = 0, end; start < block.length; start = end) {
    end = skip(block, start, lineBytes);
    end += block[end] === CR && block[end + 1] === LF ? 2 : 1;
    const line = block.subarray(start, end);
    yield isUtf8(line) ? line : undefined;
  }
}

export async function readLines(file: DataFile, format: 'n-triples' | 'n-quads', reading: Reading): Promise<void> {
  const { collector, skipped } = reading;
  const lines = new PlainLines(reading, format === 'n-quads');
  const countBefore = collector.readCount;
  let firstFault: FarlaneError | undefined;
  const onBadLine = (cause: unknown, hint = ''): void => {
    const { lineNumber } = lines;
    if (!skipped) {
      throw faultAt(file.path, lineNumber, cause, `${hint} To load the other lines, ${SKIP_OPTION}.`.trim());
    }
    firstFault ??= faultAt(file.path, lineNumber, cause, 'No line of the file is good. Is it in another format?');
    skipLine(skipped, file.path, () => lineNumber, cause);
  };
  let parser: N3.Parser | undefined;
  const keysOf = async (line: string): Promise<Keys[]> => {
    parser ??= await createParser(format, reading);
    try {
      return parser.parse(line).map(parsedKeysOf);
    } catch (error) {
      if (error instanceof RangeError) throw error;
      // It has stopped in the middle of a statement.
      parser = undefined;
      onBadLine(error);
      return [];
    }
  };
  for await (const block of readLineBlocks(file, reading.onBytes, { isUnchecked: true })) {
    for (const bytes of validPartsOf(block)) {
      if (!bytes) {
        onBadLine('the text is not valid UTF-8', ENCODING_HINT);
        lines.lineNumber++;
        continue;
      }
      try {
        for (let at = lines.read(bytes, 0); at < bytes.length;) {
          const end = skip(bytes, at, lineBytes);
          for (const keys of await keysOf(bytes.toString('utf8', at, end))) collector.addKeys(...keys);
          at = lines.read(bytes, lines.pass(bytes, end));
        }
      } catch (error) {
        throw hasCode(error, 'SYNTAX_ERROR', 'UNSUPPORTED') ? error : faultAt(file.path, lines.lineNumber, error);
      }
    }
  }
  if (firstFault && collector.readCount === countBefore) throw firstFault;
}
