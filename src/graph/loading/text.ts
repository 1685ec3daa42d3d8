import { isUtf8 } from 'node:buffer';
import { open } from 'node:fs/promises';
import { TextDecoder } from 'node:util';
import {
  ENCODING_HINT,
  encodingOf,
  FarlaneError,
  hasCode,
  ignore,
  inContext,
  messageOf,
  printable,
  readBytes,
  systemError,
  textBeforeFault,
} from '../../core/index.js';
import type { DataFormat } from '../types.js';

export const LF = 0x0a;
export const CR = 0x0d;
const MAX_LINE_BYTES = 256 * 2 ** 20;
const MAX_CAUSE_LENGTH = 200;

export interface DataFile {
  readonly path: string;
  /** As it lies on the disk. */
  readonly byteLength: number;
}

/** Is told how many more bytes have come from the disk. It throws to end the load. */
export type OnBytes = (path: string, byteCount: number) => void;

/** A parser's message, without its own idea of the line, and short. */
export function causeOf(cause: unknown): string {
  const words = messageOf(cause).replace(/ on line \d+\.$/, '');
  return printable(words.length > MAX_CAUSE_LENGTH ? `${words.slice(0, MAX_CAUSE_LENGTH)}…` : words);
}

/** Anything but an unsupported feature or a limit is the file's syntax. */
export function faultAt(path: string, line: number | undefined, cause: unknown, hint?: string): FarlaneError {
  const place = line === undefined ? printable(path) : `${printable(path)}, line ${line}`;
  if (hasCode(cause, 'LIMIT_EXCEEDED') || cause instanceof RangeError) return inContext(place, cause, 'LIMIT_EXCEEDED');
  if (!hasCode(cause, 'UNSUPPORTED')) return new FarlaneError('SYNTAX_ERROR', `${place}: ${causeOf(cause)}`, { hint });
  return new FarlaneError('UNSUPPORTED', `${place}: ${cause.message}`, { hint: cause.hint ?? hint, cause });
}

interface TextOptions {
  /** Without it, a file that looks like XML or JSON is refused. */
  syntax?: 'XML' | 'JSON';
  /** The caller checks UTF-8 itself, and takes pieces that end anywhere. */
  isUnchecked?: boolean;
}

/** Turns chunks into valid UTF-8 that ends between characters, and counts the lines for the sake of its errors. */
class StrictDecoder {
  readonly #path: string;
  readonly #encoding: ReturnType<typeof encodingOf>;
  readonly #decoder: TextDecoder;
  readonly #isUnchecked: boolean;
  #rest: Buffer = Buffer.alloc(0);
  #feedCount = 0;
  #returnCount = 0;

  constructor(path: string, head: Buffer, isUnchecked: boolean) {
    this.#path = path;
    this.#encoding = encodingOf(head);
    this.#isUnchecked = isUnchecked && this.#encoding === 'utf-8';
    this.#decoder = new TextDecoder(this.#encoding, { fatal: true, ignoreBOM: true });
  }

  get line(): number {
    return 1 + (this.#feedCount || this.#returnCount);
  }

  decode(chunk: Buffer): Buffer {
    if (this.#isUnchecked) return this.#count(chunk);
    const bytes = this.#rest.length > 0 ? Buffer.concat([this.#rest, chunk]) : chunk;
    const end = this.#encoding === 'utf-8' ? wholeUtf8Length(bytes) : this.#wholeUtf16Length(bytes);
    this.#rest = bytes.subarray(end);
    const whole = bytes.subarray(0, end);
    // The parsers take UTF-8, so that needs only checking, which is much faster than decoding.
    if (this.#encoding === 'utf-8' && isUtf8(whole)) return this.#count(whole);
    try {
      return this.#count(Buffer.from(this.#decoder.decode(whole)));
    } catch {
      throw this.#fault(Buffer.from(textBeforeFault(whole, this.#encoding)));
    }
  }

  end(): void {
    if (this.#rest.length > 0) throw this.#fault(Buffer.alloc(0));
  }

  #wholeUtf16Length(bytes: Buffer): number {
    const end = bytes.length & ~1;
    const highByte = bytes[this.#encoding === 'utf-16le' ? end - 1 : end - 2] ?? 0;
    return (highByte & 0xfc) === 0xd8 ? end - 2 : end;
  }

  #count(bytes: Buffer): Buffer {
    for (let at = -1; (at = bytes.indexOf(LF, at + 1)) >= 0;) this.#feedCount++;
    for (let at = -1; this.#feedCount === 0 && (at = bytes.indexOf(CR, at + 1)) >= 0;) this.#returnCount++;
    return bytes;
  }

  #fault(validPart: Buffer): FarlaneError {
    this.#count(validPart);
    return faultAt(this.#path, this.line, `the text is not valid ${this.#encoding.toUpperCase()}`, ENCODING_HINT);
  }
}

function wholeUtf8Length(bytes: Buffer): number {
  for (let back = 1; back <= 3 && back <= bytes.length; back++) {
    const byte = bytes[bytes.length - back]!;
    if (byte >= 0xc0) return (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2) > back ? bytes.length - back : bytes.length;
  }
  return bytes.length;
}

/** The root of RDF/XML has attributes, and an IRI of Turtle has no space. */
function syntaxOf(head: string): TextOptions['syntax'] {
  if (/^\s*<(\?xml\s|!DOCTYPE\s|!--|([\w.-]+:)?[\w.-]+[\t\n\r ]+[\w:.-]+\s*=\s*["'])/.test(head)) return 'XML';
  return /^\s*(\[\s*)?\{\s*"/.test(head) ? 'JSON' : undefined;
}

function refuseOtherSyntax(path: string, head: string, expected: TextOptions['syntax']): void {
  const syntax = syntaxOf(head);
  if (!syntax || syntax === expected) return;
  const [name, format] = syntax === 'XML' ? ['RDF/XML', 'rdf-xml'] : ['JSON-LD', 'json-ld'];
  const hint = `If it is ${name}, give ${format} as format or --data-format.`;
  throw new FarlaneError('UNSUPPORTED', `${printable(path)} is ${syntax}, and was read as another format`, { hint });
}

/** A declaration that can be read as ASCII is not in UTF-16, whatever it says. */
async function declaredDecoder(head: Buffer): Promise<TextDecoder | undefined> {
  const label = /^<\?xml\s[^>]*encoding\s*=\s*["']([\w.:-]+)/.exec(head.toString('latin1', 0, 256))?.[1];
  if (!label || /^utf-?(8|16)/i.test(label)) return undefined;
  // Node's own decoder reads windows-1252 wrongly in some releases.
  const library = await import('@exodus/bytes/encoding.js');
  try {
    return new library.TextDecoder(label, { fatal: true });
  } catch {
    throw new FarlaneError('UNSUPPORTED', `the encoding ${label} is not read`, { hint: ENCODING_HINT });
  }
}

/** Turns XML that declares another encoding into UTF-8. */
async function* fromDeclaredEncoding(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let decoder: TextDecoder | undefined;
  let isFirst = true;
  const decode = (from: TextDecoder, chunk?: Buffer): Buffer => {
    try {
      return Buffer.from(from.decode(chunk, { stream: chunk !== undefined }));
    } catch {
      throw new FarlaneError('PROTOCOL_ERROR', `text from here on is not valid ${from.encoding}, which it declares`);
    }
  };
  for await (const chunk of chunks) {
    if (isFirst) decoder = await declaredDecoder(chunk);
    isFirst = false;
    yield decoder ? decode(decoder, chunk) : chunk;
  }
  if (decoder) yield decode(decoder);
}

async function* readDisk({ path, byteLength }: DataFile, onBytes: OnBytes): AsyncGenerator<Buffer> {
  // One buffer serves every read, since `readBytes` copies what it is given.
  const buffer = Buffer.allocUnsafe(byteLength > 2 ** 20 ? 2 ** 20 : 2 ** 16);
  const handle = await open(path);
  try {
    for (let length; (length = (await handle.read(buffer, 0, buffer.length, null)).bytesRead) > 0;) {
      onBytes(path, length);
      yield buffer.subarray(0, length);
    }
  } finally {
    await handle.close();
  }
}

/** By the file's beginning, unless that is blank. What is wrong with the file is for its reader to say. */
export async function formatByContent(file: DataFile): Promise<DataFormat | undefined> {
  const chunks = readBytes(readDisk(file, ignore));
  const head = (await chunks.next().catch(ignore))?.value as Buffer | undefined;
  await chunks.return(undefined);
  const text = head ? new TextDecoder(encodingOf(head)).decode(head) : '';
  if (text.trim() === '') return undefined;
  return ({ XML: 'rdf-xml', JSON: 'json-ld', other: 'turtle' } as const)[syntaxOf(text) ?? 'other'];
}

/** A file's text in UTF-8, with no byte order mark, in pieces that end between characters. */
export async function* readUtf8(
  file: DataFile,
  onBytes: OnBytes,
  { syntax, isUnchecked = false }: TextOptions = {},
): AsyncGenerator<Buffer> {
  let decoder: StrictDecoder | undefined;
  try {
    const chunks = readBytes(readDisk(file, onBytes));
    for await (const chunk of syntax === 'XML' ? fromDeclaredEncoding(chunks) : chunks) {
      const isFirst = !decoder;
      let bytes = (decoder ??= new StrictDecoder(file.path, chunk, isUnchecked)).decode(chunk);
      if (isFirst && bytes.toString('hex', 0, 3) === 'efbbbf') bytes = bytes.subarray(3);
      if (isFirst) refuseOtherSyntax(file.path, bytes.toString('utf8', 0, 256), syntax);
      onBytes(file.path, 0);
      yield bytes;
    }
    decoder?.end();
  } catch (error) {
    if (hasCode(error, 'PROTOCOL_ERROR')) throw faultAt(file.path, decoder?.line ?? 1, error, error.hint);
    if (!decoder && hasCode(error, 'UNSUPPORTED')) throw inContext(printable(file.path), error);
    throw systemError(`cannot read ${printable(file.path)}`, error);
  }
}

/** Blocks of whole lines. Each ends with a line break, and none between a CR and its LF. */
export async function* readLineBlocks(file: DataFile, onBytes: OnBytes, options?: TextOptions): AsyncGenerator<Buffer> {
  let pending: Buffer[] = [];
  let pendingBytes = 0;
  for await (const bytes of readUtf8(file, onBytes, options)) {
    const end = 1 + (bytes.includes(LF) ? bytes.lastIndexOf(LF) : bytes.subarray(0, -1).lastIndexOf(CR));
    if (end > 0) {
      const joinedEnd = bytes.indexOf(LF) + 1 || end;
      yield Buffer.concat([...pending, bytes.subarray(0, joinedEnd)]);
      yield bytes.subarray(joinedEnd, end);
      [pending, pendingBytes] = [[], 0];
    }
    pending.push(bytes.subarray(end));
    if ((pendingBytes += bytes.length - end) > MAX_LINE_BYTES) {
      throw new FarlaneError('LIMIT_EXCEEDED', `${printable(file.path)} has a line of more than 256 MiB`);
    }
  }
  if (pendingBytes > 0) yield Buffer.concat([...pending, Buffer.of(LF)]);
}
