// The body of a PUT or a POST of RDF. It is taken in whole before it is loaded, so that a slow client holds up no other writer.
import { randomUUID } from 'node:crypto';
import { open, unlink, type FileHandle } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { charsetOf, FarlaneError, hasCode, ignore, inContext, readBytes } from '../../core/index.js';
import { formatsFor } from '../formats/index.js';
import { formatByName } from '../loading/sources.js';
import { formatByContent } from '../loading/text.js';
import type { DataFormat } from '../types.js';
import { MEDIA_TYPES } from './answer.js';
import type { Exchange } from './exchange.js';
import { Refusal } from './refusal.js';
import { mediaTypeOf, sizeRefusal } from './request.js';

const FORM_TYPE = 'multipart/form-data';
/** A form is taken apart in memory. */
const formLimits = { bytes: 64 * 2 ** 20, files: 64 } as const;

const FORMATS = new Map<string, DataFormat>([
  ...formatsFor.graph.flatMap((format) => MEDIA_TYPES[format].map((type) => [type, format as DataFormat] as const)),
  ['application/trig', 'trig'],
  ['application/x-trig', 'trig'],
  ['application/x-turtle', 'turtle'],
  ['text/n3', 'turtle'],
  ['text/x-nquads', 'n-quads'],
  ['application/xml', 'rdf-xml'],
  ['text/xml', 'rdf-xml'],
  ['application/json', 'json-ld'],
]);

function typeRefusal(what: string, type: string): Refusal {
  const known = [...formatsFor.graph.map((format) => MEDIA_TYPES[format][0]), 'application/trig'].join(', ');
  return new Refusal(415, `${what} must be one of ${known}, not "${type}"`);
}

/** Unpacks gzip, and refuses once there is too much. */
async function* unpacked(
  chunks: AsyncIterable<Buffer> | Buffer,
  count: (byteLength: number) => void,
): AsyncGenerator<Buffer> {
  let isFirst = true;
  try {
    for await (const chunk of readBytes(chunks)) {
      // The loader would unpack it once more, past our count.
      if (isFirst && chunk.toString('hex', 0, 2) === '1f8b') throw new Refusal(415, 'the body is gzipped twice');
      isFirst = false;
      count(chunk.length);
      yield chunk;
    }
  } catch (error) {
    throw hasCode(error, 'PROTOCOL_ERROR') ? inContext('the body', error, 'SYNTAX_ERROR') : error;
  }
}

export class Upload implements AsyncDisposable {
  format: DataFormat = 'turtle';
  byteLength = 0;
  /** They have no names in any folder, so that nothing is left of them however the process ends. */
  readonly #files: { handle: FileHandle; path: string; title: string }[] = [];

  constructor(private readonly limitBytes: number) {}

  get paths(): string[] {
    return this.#files.map(({ path }) => path);
  }

  async receive(exchange: Exchange): Promise<void> {
    const { request, signal } = exchange;
    const [type, charset] = [mediaTypeOf(request), charsetOf(request)];
    const { 'content-encoding': encoding = 'identity', 'content-length': announced } = request.headers;
    const isForm = type === FORM_TYPE;
    if (type && !isForm && !FORMATS.has(type)) throw typeRefusal('the Content-Type', type);
    if (!/^(utf-?8|utf-16|us-ascii)$/.test(charset))
      throw new Refusal(415, `the charset must be UTF-8, not "${charset}"`);
    if (!/^(identity|(x-)?gzip)$/i.test(encoding)) {
      throw new Refusal(415, `the Content-Encoding may be gzip, but not "${encoding}"`, { 'accept-encoding': 'gzip' });
    }
    const limitBytes = isForm ? Math.min(formLimits.bytes, this.limitBytes) : this.limitBytes;
    if (Number(announced) > limitBytes) throw sizeRefusal(limitBytes);
    signal.throwIfAborted();
    exchange.askForBody();
    // Leaving a loop over the request itself would close the connection, before the client has its answer.
    const body = request.pipe(new PassThrough().on('error', ignore));
    const stop = (): void => void body.destroy(signal.reason as Error);
    signal.addEventListener('abort', stop);
    const noteProgress = (): void => exchange.noteProgress();
    request.on('data', noteProgress);
    let receivedBytes = 0;
    const chunks = unpacked(body, (byteLength) => {
      if ((receivedBytes += byteLength) > limitBytes) throw sizeRefusal(limitBytes);
    });
    try {
      if (isForm) return await this.#keepForm(await buffer(chunks), request.headers['content-type']!);
      await this.#keep('the body', chunks);
      this.format =
        FORMATS.get(type) ?? (await formatByContent({ path: this.paths[0]!, byteLength: this.byteLength })) ?? 'turtle';
    } finally {
      signal.removeEventListener('abort', stop);
      request.off('data', noteProgress).unpipe(body).resume();
    }
  }

  /** A loader's error, in terms of what the client has sent. */
  reword(error: unknown): unknown {
    if (!hasCode(error, 'SYNTAX_ERROR', 'UNSUPPORTED', 'INVALID_ARGUMENT', 'LIMIT_EXCEEDED')) return error;
    const titleOf = (found: string): string => this.#files.find(({ path }) => path === found)?.title ?? found;
    const message = error.message.replace(/\/dev\/fd\/\d+/g, titleOf);
    // A client has none of the loader's options.
    const hint = /--[a-z]/.test(error.hint ?? '')
      ? `It was read as ${this.format}. The Content-Type sets that.`
      : error.hint;
    return new FarlaneError(error.code, message, { hint, cause: error });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#files.map(({ handle }) => handle.close()));
  }

  async #keep(title: string, chunks: AsyncIterable<Buffer>): Promise<void> {
    const name = join(tmpdir(), `farlane-upload-${randomUUID()}`);
    const handle = await open(name, 'ax+', 0o600);
    this.#files.push({ handle, path: `/dev/fd/${handle.fd}`, title });
    await unlink(name);
    for await (const chunk of chunks) {
      this.byteLength += chunk.length;
      await handle.appendFile(chunk);
    }
  }

  async #keepForm(bytes: Buffer, contentType: string): Promise<void> {
    const form = await new Response(bytes, { headers: { 'content-type': contentType } }).formData().catch(() => {
      throw new Refusal(400, `the body is not valid ${FORM_TYPE}`);
    });
    const parts = [...form];
    if (parts.length === 0) throw new Refusal(400, 'the form has no file');
    if (parts.length > formLimits.files) throw new Refusal(413, `a form may have ${formLimits.files} files`);
    const formats = new Set<DataFormat>();
    const count = (byteLength: number): void => {
      if (this.byteLength + byteLength > this.limitBytes) throw sizeRefusal(this.limitBytes);
    };
    for (const [field, file] of parts) {
      if (typeof file === 'string') throw new Refusal(400, `the form's part "${field}" has no file name`);
      const type = file.type.split(';')[0]!.trim();
      // A part with no type of its own comes as plain text.
      const format =
        (type === 'text/plain' ? undefined : FORMATS.get(type)) ?? formatByName(file.name) ?? FORMATS.get(type);
      if (!format) throw typeRefusal(`the type of ${file.name}`, type);
      formats.add((this.format = format));
      await this.#keep(file.name, unpacked(Buffer.from(await file.arrayBuffer()), count));
    }
    if (formats.has('turtle') && formats.delete('n-triples')) this.format = 'turtle';
    if (formats.size > 1)
      throw new Refusal(415, `a form's files must have one format, not ${[...formats].join(' and ')}`);
  }
}
