import { createRequire } from 'node:module';
import { pipeline, Readable } from 'node:stream';
import { TextDecoder } from 'node:util';
import type * as Encoding from '@exodus/bytes/encoding-lite.js';
import { invalid } from './arguments.js';
import { FarlaneError, ignore, messageOf, printable } from './errors.js';

/** A string is the text itself. Bytes may be gzipped, and are UTF-8 unless a byte order mark says UTF-16. */
export type TextInput = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** Lines come in batches, because a promise for each would cost more than reading it. */
export interface LineBatch {
  readonly lines: string[];
  /** Counted from 1. A piece of an overlong line has that line's number. */
  readonly firstLineNumber: number;
}

const CHUNK_BYTES = 64 * 1024;
const HEAD_BYTES = 256;
const LINE_BREAK = /\r\n?|\n/;

export const ENCODING_HINT = 'Convert it to UTF-8, as with `iconv -f windows-1252 -t utf-8`.';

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
    else if ((head = Buffer.concat([head, chunk])).length >= HEAD_BYTES) {
      yield head;
      head = undefined;
    }
  }
  if (head?.length) yield head;
}

async function* gunzip(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const { createGunzip } = await import('node:zlib');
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

let library: typeof Encoding | undefined;

/** UTF-8, unless a byte order mark says UTF-16. */
export function encodingOf(head: Uint8Array): 'utf-8' | 'utf-16le' | 'utf-16be' {
  // Loaded on first use, since most programs read no text.
  library ??= createRequire(import.meta.url)('@exodus/bytes/encoding-lite.js') as typeof Encoding;
  return library.getBOMEncoding(head) ?? 'utf-8';
}

/** Of bytes that failed to decode, the text before the first bad one. No decoder says where that is, so this bisects. */
export function textBeforeFault(bytes: Uint8Array, encoding: string): string {
  let text = '';
  for (let good = 0, bad = bytes.length + 1; bad - good > 1;) {
    const length = Math.floor((good + bad) / 2);
    try {
      text = new TextDecoder(encoding, { fatal: true }).decode(bytes.subarray(0, length), { stream: true });
      good = length;
    } catch {
      bad = length;
    }
  }
  return text;
}

/** The text without its byte order mark. A bad byte is an error that gives `name`, such as the path, and the line. */
export function decodeText(bytes: Uint8Array, name: string): string {
  const encoding = encodingOf(bytes);
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch (cause) {
    const line = textBeforeFault(bytes, encoding).split(LINE_BREAK).length;
    const message = `${printable(name)}, line ${line}: the text is not valid ${encoding.toUpperCase()}`;
    throw new FarlaneError('INVALID_ARGUMENT', message, { hint: ENCODING_HINT, cause });
  }
}

/** In pieces of bounded size. Bad bytes become U+FFFD, since a log holds whatever programs have printed. */
async function* readLogText(input: TextInput): AsyncGenerator<string> {
  let decoder: TextDecoder | undefined;
  for await (const chunk of readBytes(input)) {
    decoder ??= new TextDecoder(encodingOf(chunk));
    yield decoder.decode(chunk, { stream: true });
  }
  if (decoder) yield decoder.decode();
}

/**
 * Reads a log leniently, and splits it at LF, CRLF and a lone CR. So that memory stays flat, a line that outgrows
 * `maxLineLength` comes in pieces, each of which repeats the last `overlapLength` characters of the one before.
 */
export async function* readLines(
  input: TextInput,
  maxLineLength: number,
  overlapLength = 0,
): AsyncGenerator<LineBatch> {
  let unfinished = '';
  let lineNumber = 1;
  let afterReturn = false;
  for await (const piece of readLogText(input)) {
    if (piece === '') continue;
    const text = afterReturn && piece.startsWith('\n') ? piece.slice(1) : piece;
    afterReturn = piece.endsWith('\r');
    const lines = text.includes('\r') ? text.split(LINE_BREAK) : text.split('\n');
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
