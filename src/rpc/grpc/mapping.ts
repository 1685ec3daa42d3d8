// Statuses, fields and compression, between brpc's terms and gRPC's.
import type { IncomingHttpHeaders } from 'node:http';
import { constants } from 'node:os';
import { Code, ConnectError } from '@connectrpc/connect';
import { findTrailerError } from '@connectrpc/connect/protocol-grpc';
import { hasCode, quote } from '../../core/index.js';
import { MessageError, Status, type RpcError } from '../errors.js';
import { compressionsByEncoding, escape, FIELD_PREFIX, textOf, unescape } from '../http/request.js';
import { httpLimits } from '../limits.js';
import type { Compression, Fields } from '../types.js';
import type { Metadata } from './protocols.js';

/** Clients refuse trailers of over 8 KiB, and percent-encoding can triple the text. */
const MAX_ERROR_BYTES = 2000;

/** Those that brpc maps are mapped alike. Any other status is `UNKNOWN`. */
const codesByStatus = new Map<number, Code>([
  [Status.cancelled, Code.Canceled],
  [Status.badRequest, Code.InvalidArgument],
  [constants.errno.EINVAL, Code.InvalidArgument],
  [Status.timedOut, Code.DeadlineExceeded],
  [constants.errno.ETIMEDOUT, Code.DeadlineExceeded],
  [Status.notFound, Code.NotFound],
  [Status.alreadyExists, Code.AlreadyExists],
  [Status.permissionDenied, Code.PermissionDenied],
  [Status.overLimit, Code.ResourceExhausted],
  [Status.overcrowded, Code.ResourceExhausted],
  [Status.failedPrecondition, Code.FailedPrecondition],
  [Status.aborted, Code.Aborted],
  [Status.outOfRange, Code.OutOfRange],
  [Status.noService, Code.Unimplemented],
  [Status.noMethod, Code.Unimplemented],
  [Status.internal, Code.Internal],
  [Status.badReply, Code.Internal],
  [Status.stopping, Code.Unavailable],
  [Status.connectionFailed, Code.Unavailable],
  [Status.serverDown, Code.Unavailable],
  [Status.dataLoss, Code.DataLoss],
  [Status.notAuthenticated, Code.Unauthenticated],
]);

export function connectErrorOf({ status, message, cause }: RpcError): ConnectError {
  const isTooLarge = cause instanceof MessageError && hasCode(cause, 'LIMIT_EXCEEDED');
  const code = isTooLarge ? Code.ResourceExhausted : (codesByStatus.get(status) ?? Code.Unknown);
  return new ConnectError(Buffer.from(message).toString('utf8', 0, MAX_ERROR_BYTES), code);
}

export const ACCEPTED_ENCODINGS = [...compressionsByEncoding.keys()].join(',');

/** The encoding of the replies. A client that lists none can read what it writes. */
export function encodingFor(compression: Compression, accepted: string): string {
  if (compression === 'none') return 'identity';
  const names = accepted.split(',').map((name) => name.trim());
  const choices = compression === 'zlib' ? ['deflate', 'gzip'] : ['gzip', 'deflate'];
  return choices.find((name) => names.includes(name)) ?? 'identity';
}

/** What HTTP or one of the protocols gives a meaning to. The credentials are for `authenticate` alone. */
const RESERVED =
  /^(:|grpc-|connect-|trailer-|proxy-|x-field-|x-bd-|(content-(type|length|encoding)|accept(-encoding)?|trailer|host|te|connection|keep-alive|upgrade|expect|transfer-encoding|http2-settings|authorization|(x-)?user-agent|x-grpc-web)$)/;
/** A handler gives a status its details in this field, as gRPC's own libraries do. */
const DETAILS = 'grpc-status-details-bin';
/** Spaces at either end would be dropped on the way. */
const PLAIN_VALUE = /^([!-~]([ -~]*[!-~])?)?$/;

/** Connect has the details inside its error, where gRPC has that field. One that holds no status stays mere metadata. */
export function detailsIn({ [DETAILS]: status }: Metadata): ConnectError['details'] {
  try {
    return status === undefined ? [] : (findTrailerError(new Headers({ [DETAILS]: status }))?.details ?? []);
  } catch {
    return [];
  }
}

export function fieldsOf(headers: IncomingHttpHeaders): Fields | undefined {
  let entries: [string, string][] | undefined;
  for (const name in headers) {
    const isEscaped = name.startsWith(FIELD_PREFIX);
    if (!isEscaped && RESERVED.test(name)) continue;
    const value = String(headers[name]);
    (entries ??= []).push(
      isEscaped
        ? [textOf(name, unescape(name.slice(FIELD_PREFIX.length))), textOf(name, unescape(value))]
        : [name, PLAIN_VALUE.test(value) ? value : textOf(name, Buffer.from(value, 'latin1'))],
    );
  }
  return entries && Object.fromEntries(entries);
}

/** A field that metadata cannot hold as it is goes as over plain HTTP: with a prefix, and percent-encoded. */
export function metadataOf(fields: Fields): Metadata {
  let byteLength = 0;
  const entries = Object.entries(fields).map(([given, value]) => {
    if (!/^[\w.-]+$/.test(given)) {
      const name = quote(given.slice(0, 200));
      const rule = 'a name of metadata has only letters, digits, "_", "." and "-"';
      throw new MessageError('INVALID_ARGUMENT', `it has the field ${name}, and ${rule}`);
    }
    const name = given.toLowerCase();
    const isPlain = (name === DETAILS || !RESERVED.test(name)) && PLAIN_VALUE.test(value);
    const entry = isPlain ? ([name, value] as const) : ([FIELD_PREFIX + name, escape(value)] as const);
    // What HTTP/2 counts for each.
    byteLength += entry[0].length + entry[1].length + 32;
    return entry;
  });
  if (byteLength > httpLimits.headBytes) {
    throw new MessageError(
      'LIMIT_EXCEEDED',
      `its fields take ${byteLength} bytes; the limit is ${httpLimits.headBytes}`,
    );
  }
  const metadata = Object.fromEntries(entries);
  if (Object.keys(metadata).length === entries.length) return metadata;
  throw new MessageError(
    'INVALID_ARGUMENT',
    'the names of two of its fields differ only in case, which metadata lacks',
  );
}
