import { pipeline, Readable } from 'node:stream';
import { TextDecoder } from 'node:util';
import { createGunzip } from 'node:zlib';
import { invalid } from './arguments.js';
import { FarlaneError, ignore, messageOf } from './errors.js';

/** A string is the text itself. Bytes may be gzipped, and in UTF-8 or UTF-16. */
export type TextInput = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** Lines come in batches, because a promise for each would cost more than reading it. */
export interface LineBatch {
  readonly lines: string[];
  /** Counted from 1. A piece of an overlong line has that line's number. */
  readonly firstLineNumber: number;
}

const CHUNK_BYTES = 64 * 1024;
const SNIFF_BYTES = 256;
const UTF32_MARKS = ['fffe0000', '0000feff'];

const otherFormats: [name: string, magicHex: string][] = [
  ['zip', '504b0304'],
  ['xz', 'fd377a585a00'],
  ['zstd', '28b52ffd'],
  ['bzip2', '425a6839314159'],
];

async function* chunksOf(input: TextInput): AsyncGenerator<Buffer> {
  const whole = typeof input === 'string' || input instanceof Uint8Array;
  if (!whole && !(Symbol.asyncIterator in Object(input))) {
    throw invalid('the input', 'a string, bytes or an async iterable of them', input);
  }
  for await (const chunk of whole ? [input] : input) {
    const bytes = typeof chunk === 'string' ? Buffer.from(chunk) : chunk;
    if (!(bytes instanceof Uint8Array)) throw invalid('a chunk of the input', 'a string or bytes', bytes);
    // A copy, since a source may fill the same buffer again while gzip or the look-ahead still holds it.
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield Buffer.from(bytes.subarray(at, at + CHUNK_BYTES));
  }
}

/** Makes the first chunk long enough to tell the format by. */
async function* withLongHead(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let head: Buffer | undefined = Buffer.alloc(0);
  for await (const chunk of chunks) {
    if (!head) yield chunk;
    else if ((head = Buffer.concat([head, chunk])).length >= SNIFF_BYTES) {
      yield head;
      head = undefined;
    }
  }
  if (head?.length) yield head;
}

async function* gunzip(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  try {
    yield* pipeline(Readable.from(chunks), createGunzip({ chunkSize: CHUNK_BYTES }), ignore);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (typeof code !== 'string' || !code.startsWith('Z_')) throw error;
    const fault = code === 'Z_BUF_ERROR' ? 'is cut short' : 'is damaged';
    throw new FarlaneError('PROTOCOL_ERROR', `the gzip data ${fault}: ${messageOf(error)}`, {
      hint: 'Copy the file again, or unpack what is left of it with zcat and read that.',
      cause: error,
    });
  }
}

async function* unpack(chunks: AsyncGenerator<Buffer>): AsyncGenerator<Buffer> {
  try {
    const first = await chunks.next();
    if (first.done) return;
    const magicHex = first.value.toString('hex', 0, 8);
    const format = otherFormats.find(([, magic]) => magicHex.startsWith(magic))?.[0];
    if (format) {
      const hint = 'Unpack it first. Only plain text and gzip are read.';
      throw new FarlaneError('UNSUPPORTED', `the input is packed with ${format}`, { hint });
    }
    const all = (async function* () {
      yield first.value;
      yield* chunks;
    })();
    yield* magicHex.startsWith('1f8b') ? withLongHead(gunzip(all)) : all;
  } finally {
    await chunks.return(undefined);
  }
}

/** The bytes, unpacked, in pieces of bounded size. The first is long enough for `encodingOf`. */
export const readBytes = (input: TextInput): AsyncGenerator<Buffer> => unpack(withLongHead(chunksOf(input)));

export function encodingOf(head: Buffer): 'utf-8' | 'utf-16le' | 'utf-16be' {
  if (UTF32_MARKS.includes(head.toString('hex', 0, 4))) {
    const hint = 'Convert it, as with `iconv -f utf-32 -t utf-8`.';
    throw new FarlaneError('UNSUPPORTED', 'the text is in UTF-32, and only UTF-8 and UTF-16 are read', { hint });
  }
  if (head[0] === 0xff && head[1] === 0xfe) return 'utf-16le';
  if (head[0] === 0xfe && head[1] === 0xff) return 'utf-16be';
  // With no mark, UTF-16 shows as a zero in every other byte. A run of zeros, as log rotation leaves, counts for neither.
  const pairCount = Math.min(head.length, SNIFF_BYTES) >> 1;
  let balance = 0;
  for (let pair = 0; pair < pairCount; pair++) balance += Number(!head[2 * pair + 1]) - Number(!head[2 * pair]);
  if (Math.abs(balance) <= pairCount / 4) return 'utf-8';
  return balance > 0 ? 'utf-16le' : 'utf-16be';
}

/** The text in pieces of bounded size, without its byte order mark. Invalid bytes become U+FFFD. */
export async function* readText(input: TextInput): AsyncGenerator<string> {
  let decoder: TextDecoder | undefined;
  for await (const chunk of readBytes(input)) {
    decoder ??= new TextDecoder(encodingOf(chunk));
    yield decoder.decode(chunk, { stream: true });
  }
  if (decoder) yield decoder.decode();
}

/**
 * Splits at LF, CRLF and a lone CR. So that memory stays flat, a line that outgrows `maxLineLength` before its end has
 * been read comes in pieces, each of which repeats the last `overlapLength` characters of the one before.
 */
export async function* readLines(
  input: TextInput,
  maxLineLength: number,
  overlapLength = 0,
): AsyncGenerator<LineBatch> {
  let unfinished = '';
  let lineNumber = 1;
  let afterReturn = false;
  for await (const piece of readText(input)) {
    if (piece === '') continue;
    const text = afterReturn && piece.startsWith('\n') ? piece.slice(1) : piece;
    afterReturn = piece.endsWith('\r');
    const lines = text.includes('\r') ? text.split(/\r\n?|\n/) : text.split('\n');
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop()!;
    if (lines.length > 0) yield { lines, firstLineNumber: lineNumber };
    lineNumber += lines.length;
    if (unfinished.length > maxLineLength) {
      yield { lines: [unfinished], firstLineNumber: lineNumber };
      unfinished = unfinished.slice(unfinished.length - overlapLength);
    }
  }
  if (unfinished !== '') yield { lines: [unfinished], firstLineNumber: lineNumber };
}
