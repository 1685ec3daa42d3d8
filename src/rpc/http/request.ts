// What a call takes from an HTTP request, and gives to the response.
import { isUtf8 } from 'node:buffer';
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { constants } from 'node:os';
import { charsetOf, hasCode, printable, readHttpBody } from '../../core/index.js';
import { notUtf8, RpcError, Status, tooLarge } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { compressions, type Compression, type Fields } from '../types.js';
import { ContentType } from '../wire/codec.js';
import { inflate } from '../wire/compression.js';
import { Meta } from '../wire/meta.js';
import type { Page } from './pages.js';

export const FIELD_PREFIX = 'x-field-';

export const compressionsByEncoding = new Map<string, Compression>([
  ['identity', 'none'],
  ['gzip', 'gzip'],
  ['deflate', 'zlib'],
]);

/** As brpc has them. Any other status is 500. */
const httpStatuses = new Map<number, number>([
  [Status.badRequest, 400],
  [constants.errno.EINVAL, 400],
  [Status.notAuthenticated, 401],
  [Status.permissionDenied, 403],
  [Status.noService, 404],
  [Status.noMethod, 404],
  [Status.stopping, 503],
  [Status.overLimit, 503],
  [Status.timedOut, 504],
  [constants.errno.ETIMEDOUT, 504],
]);

/** A bad request for which HTTP has a status of its own. */
export class HttpRefusal extends RpcError {
  constructor(
    readonly httpStatus: number,
    message: string,
    readonly headers: Record<string, string> = {},
  ) {
    super(Status.badRequest, message);
  }
}

export function refusalPage(error: RpcError): Page {
  const own = error instanceof HttpRefusal ? error : undefined;
  const httpStatus = own?.httpStatus ?? httpStatuses.get(error.status) ?? 500;
  const challenge = httpStatus === 401 ? { 'www-authenticate': 'Bearer' } : undefined;
  return {
    httpStatus,
    headers: { 'x-bd-error-code': String(error.status), ...challenge, ...own?.headers },
    body: `[E${error.status}]${printable(error.message.slice(0, rpcLimits.errorLength))}\n`,
  };
}

const bodyTooLarge = (byteLength: number | string, limitBytes: number): HttpRefusal =>
  new HttpRefusal(413, tooLarge('the body', byteLength, limitBytes).message);

export const hostOf = (headers: IncomingHttpHeaders): string | undefined =>
  (headers[':authority'] as string | undefined) ?? headers.host;

export const mediaTypeOf = ({ headers }: IncomingMessage): string =>
  (headers['content-type'] ?? '').split(';')[0]!.trim().toLowerCase();

/** Node has read the header's bytes as Latin-1. A stray percent sign stands for itself. */
export function unescape(text: string): Buffer {
  const toByte = (_: string, hex: string): string => String.fromCharCode(parseInt(hex, 16));
  return Buffer.from(text.replace(/%([\da-f]{2})/gi, toByte), 'latin1');
}

export function textOf(header: string, bytes: Buffer): string {
  if (!isUtf8(bytes)) throw notUtf8(`the header ${header}`);
  return bytes.toString();
}

/** What is left is fit for a header's name as well as for its value. */
export function escape(text: string): string {
  return text.replace(/[^\w.~-]+/g, (run) => Buffer.from(run).toString('hex').toUpperCase().replace(/../g, '%$&'));
}

export function headersOf(fields: Fields = {}): Record<string, string> {
  return Object.fromEntries(
    Object.entries(fields).map(([name, value]) => [FIELD_PREFIX + escape(name), escape(value)]),
  );
}

function fieldsOf({ rawHeaders }: IncomingMessage): Fields {
  const isField = (text: string, index: number): boolean =>
    index % 2 === 0 && text.toLowerCase().startsWith(FIELD_PREFIX);
  return Object.fromEntries(
    rawHeaders.flatMap((text, index) =>
      isField(text, index)
        ? [[textOf(text, unescape(text.slice(FIELD_PREFIX.length))), textOf(text, unescape(rawHeaders[index + 1]!))]]
        : [],
    ),
  );
}

/** Throws if the head alone shows that this is no call which we take. */
export function metaOf(request: IncomingMessage, limitBytes: number): Meta {
  const { method, headers } = request;
  if (method !== 'POST') throw new HttpRefusal(405, 'a method is called with POST', { allow: 'POST' });
  if (Number(headers['content-length']) > limitBytes) throw bodyTooLarge(Number(headers['content-length']), limitBytes);
  const mediaType = mediaTypeOf(request);
  if (mediaType.startsWith('application/grpc')) {
    throw new HttpRefusal(415, 'gRPC and gRPC-Web are served with protobuf or JSON, and not as base64 text');
  }
  const isProtobuf = mediaType === 'application/proto' || mediaType === 'application/x-protobuf';
  // A browser posts forms and plain text anywhere, for any page. Before other types it asks, and we never agree.
  if (headers.origin !== undefined && !isProtobuf && mediaType !== 'application/json') {
    throw new HttpRefusal(403, 'a call from a web page must have the type application/json or application/proto');
  }
  const compression = compressionsByEncoding.get(headers['content-encoding']?.toLowerCase() ?? 'identity');
  if (compression === undefined)
    throw new HttpRefusal(415, 'a body can be encoded with gzip or deflate, or not at all');
  const meta = new Meta();
  meta.compression = compressions.indexOf(compression);
  meta.contentType = isProtobuf ? ContentType.protobuf : ContentType.json;
  meta.fields = fieldsOf(request);
  readLabels(headers, meta);
  return meta;
}

/** The ids of a call, as brpc reads them. */
export function readLabels(headers: IncomingHttpHeaders, meta: Meta): void {
  const idIn = (name: string): bigint | undefined => {
    const text = headers[name] as string | undefined;
    return text && /^-?\d{1,20}$/.test(text) ? BigInt.asIntN(64, BigInt(text)) : undefined;
  };
  const traceId = idIn('x-bd-trace-id');
  const requestId = headers['x-request-id'] as string | undefined;
  meta.requestId = requestId && textOf('x-request-id', Buffer.from(requestId, 'latin1'));
  meta.logId = idIn('log-id');
  if (traceId !== undefined) {
    meta.trace = { traceId, spanId: idIn('x-bd-span-id') ?? 0n, parentSpanId: idIn('x-bd-parent-span-id') ?? 0n };
  }
}

/** JSON in the charset that the Content-Type names, as UTF-8. An empty body stands for a message with no field set. */
async function jsonOf(bytes: Buffer, charset: string): Promise<Buffer> {
  if (charset === 'utf-8') {
    // The codec reports bytes that are not UTF-8, since it can name the field.
    return isUtf8(bytes) ? Buffer.from(bytes.toString().trim() || '{}') : bytes;
  }
  // Node's own TextDecoder takes Windows-1252 for Latin-1 in some versions.
  const { getBOMEncoding, normalizeEncoding, TextDecoder } = await import('@exodus/bytes/encoding.js');
  // The charset UTF-16 leaves the byte order to the mark.
  const encoding = (charset === 'utf-16' && getBOMEncoding(bytes)) || normalizeEncoding(charset);
  if (!encoding || encoding === 'replacement') throw new HttpRefusal(415, `the charset "${charset}" is not known`);
  return Buffer.from(new TextDecoder(encoding, { fatal: true }).decode(bytes).trim() || '{}');
}

/** The bytes of the message, for `Codec.decode`. */
export async function readBody(request: IncomingMessage, meta: Meta, limitBytes: number): Promise<Buffer> {
  let bytes = await readHttpBody(request, limitBytes, (byteLength) =>
    bodyTooLarge(`at least ${byteLength}`, limitBytes),
  );
  try {
    bytes = inflate(meta.compression, bytes, limitBytes);
  } catch (error) {
    throw hasCode(error, 'LIMIT_EXCEEDED') ? new HttpRefusal(413, error.message) : error;
  }
  return meta.contentType === ContentType.json ? await jsonOf(bytes, charsetOf(request)) : bytes;
}

export async function prefersJson(request: IncomingMessage): Promise<boolean> {
  const { default: Negotiator } = await import('negotiator');
  const [text, json] = ['text/plain; charset=utf-8', 'application/json; charset=utf-8'];
  return new Negotiator(request).mediaType([text, json]) === json;
}
