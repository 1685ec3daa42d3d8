import type { OutgoingHttpHeaders } from 'node:http';
import type { DescMessage, MessageInitShape } from '@bufbuild/protobuf';
import { compressedFlag } from '@connectrpc/connect/protocol';
import { codeToHttpStatus, contentTypeUnaryJson, errorToJsonBytes } from '@connectrpc/connect/protocol-connect';
import { oneOf } from '../../core/index.js';
import type { StoredReply } from '../connection/reply-store.js';
import { tooLarge, type RpcError } from '../errors.js';
import type { Carrier } from '../http/carrier.js';
import { compressionsByEncoding } from '../http/request.js';
import { ResponseBody } from '../http/response-body.js';
import type { Room } from '../http/room.js';
import { rpcLimits } from '../limits.js';
import { bytesOf, readFields } from '../options.js';
import { compressions, type ReplyExtras } from '../types.js';
import { Codec } from '../wire/codec.js';
import { compress } from '../wire/compression.js';
import { writeCanonicalJson } from '../wire/json.js';
import { ACCEPTED_ENCODINGS, connectErrorOf, detailsIn, encodingFor, metadataOf } from './mapping.js';
import type { Ending, Format, Metadata } from './protocols.js';
import { PREFIX_BYTES } from './request-reader.js';

type Init = MessageInitShape<DescMessage>;

const NO_METADATA: Metadata = Object.freeze({});

/** A longer message is not copied behind its prefix, and leaves as a piece of its own. */
const COPIED_BYTES = 16 * 1024;

/** What the server sends for one call. A method that throws has sent nothing. */
export class ResponseWriter {
  /** The encoding of the request, which the replies share unless the handler chooses another. */
  encoding = 'identity';
  readonly #carrier: Carrier;
  readonly #room: Room;
  readonly #body: ResponseBody;
  readonly #format: Format;
  /** The fields that went with the headers, once those have gone. */
  #sent: Metadata | undefined;

  constructor(carrier: Carrier, room: Room, format: Format) {
    this.#carrier = carrier;
    this.#room = room;
    this.#body = new ResponseBody(carrier.output, room);
    this.#format = format;
  }

  /** One of a stream of replies. It returns a promise if the next has to wait. */
  write(schema: DescMessage, init: Init, extras: ReplyExtras): Promise<void> | undefined {
    const metadata = this.#sent ?? this.#metadataOf(extras);
    const reply = this.#store(this.#encode(schema, init, extras));
    if (!this.#sent) this.#begin(metadata);
    return this.#body.write(reply);
  }

  /** With a schema, `init` is the one reply. */
  succeed(schema: DescMessage | undefined, init: Init, extras: ReplyExtras): void {
    const { endingOf } = this.#format.protocol;
    const metadata = this.#metadataOf(extras);
    const reply = schema && this.#store(this.#encode(schema, init, extras));
    if (!endingOf) this.#beginWhole(200, this.#headersWith(metadata), reply!.length);
    else if (!this.#sent) this.#begin(metadata);
    this.#end(reply, endingOf?.(undefined, this.#unsent(metadata)) ?? {});
  }

  /** A status is short, so it needs no room. */
  fail(error: RpcError, extras: ReplyExtras): void {
    const { name, endingOf } = this.#format.protocol;
    const failure = connectErrorOf(error);
    const given = this.#soundMetadataOf(extras);
    const metadata = { ...this.#unsent(given), 'x-bd-error-code': String(error.status) };
    if (name === 'connect') failure.details = detailsIn(given);
    if (!this.#sent) this.encoding = 'identity';
    if (!endingOf) {
      const headers = { ...this.#headersWith(metadata), 'content-type': contentTypeUnaryJson };
      const body = errorToJsonBytes(failure, undefined);
      this.#beginWhole(codeToHttpStatus(failure.code), headers, body.length);
      return this.#end(undefined, { body });
    }
    const ending = endingOf(failure, metadata);
    // gRPC's clients try a call again only if it failed with nothing but trailers.
    if (!this.#sent && ending.trailers) {
      this.#carrier.begin(200, this.#headersWith(ending.trailers), 'nothing');
      return this.#end(undefined, {});
    }
    if (!this.#sent) this.#begin(NO_METADATA);
    this.#end(undefined, ending);
  }

  /** Nothing more can be sent. */
  abandon(): void {
    this.#body.abandon();
  }

  #end(last: StoredReply | undefined, { body, trailers }: Ending): void {
    this.#body.end(last, () => this.#carrier.end(body, trailers));
  }

  #encode(schema: DescMessage, init: Init, extras: ReplyExtras): Uint8Array {
    const { isBinary, protocol } = this.#format;
    const codec = Codec.of(schema);
    const bytes = isBinary ? codec.encode(init) : Buffer.from(writeCanonicalJson(schema, codec.messageOf(init)));
    if (bytes.length > rpcLimits.largestFrameBytes) throw tooLarge('it', bytes.length, rpcLimits.largestFrameBytes);
    if (!this.#sent && (extras.compression !== undefined || this.encoding !== 'identity')) {
      const wanted = oneOf(
        'compression',
        extras.compression ?? compressionsByEncoding.get(this.encoding),
        compressions,
      );
      this.encoding = encodingFor(wanted, String(this.#carrier.headers[protocol.acceptHeader] ?? this.encoding));
    }
    return compress(compressions.indexOf(compressionsByEncoding.get(this.encoding)!), bytes);
  }

  /** Connect's `encodeEnvelope` would copy every message into new memory. */
  #store(message: Uint8Array): StoredReply {
    if (!this.#format.protocol.endingOf) return this.#room.replies.keep([message]);
    const isCopied = message.length <= COPIED_BYTES;
    const envelope = Buffer.allocUnsafe(PREFIX_BYTES + (isCopied ? message.length : 0));
    envelope.writeUInt32BE(message.length, envelope.writeUInt8(this.encoding === 'identity' ? 0 : compressedFlag));
    if (isCopied) envelope.set(message, PREFIX_BYTES);
    return this.#room.replies.keep(isCopied ? [envelope] : [envelope, message]);
  }

  #metadataOf({ fields, attachment }: ReplyExtras): Metadata {
    const metadata = fields === undefined ? NO_METADATA : metadataOf(readFields("the reply's fields", fields)!);
    const omittedBytes = bytesOf("the reply's attachment", attachment).length;
    return omittedBytes > 0 ? { ...metadata, 'x-omitted-attachment-bytes': String(omittedBytes) } : metadata;
  }

  /** The fields may be why the call has failed. */
  #soundMetadataOf({ fields }: ReplyExtras): Metadata {
    try {
      return this.#metadataOf({ fields });
    } catch {
      return NO_METADATA;
    }
  }

  #unsent(metadata: Metadata): Metadata {
    if (metadata === this.#sent) return NO_METADATA;
    return Object.fromEntries(Object.entries(metadata).filter(([name, value]) => this.#sent?.[name] !== value));
  }

  #headersWith(metadata: Metadata): OutgoingHttpHeaders {
    const { contentType, protocol } = this.#format;
    const headers: OutgoingHttpHeaders = { ...metadata, 'content-type': contentType };
    // Only a client that compresses needs it, and reading it costs every other a part of a small call.
    if (this.#carrier.headers[protocol.encodingHeader] !== undefined)
      headers[protocol.acceptHeader] = ACCEPTED_ENCODINGS;
    if (this.encoding !== 'identity') headers[protocol.encodingHeader] = this.encoding;
    return headers;
  }

  #begin(metadata: Metadata): void {
    this.#carrier.begin(200, this.#headersWith(metadata), this.#format.protocol.name === 'grpc' ? 'trailers' : 'body');
    this.#sent = metadata;
  }

  #beginWhole(httpStatus: number, headers: OutgoingHttpHeaders, byteLength: number): void {
    const own = { 'content-length': byteLength, 'x-content-type-options': 'nosniff' };
    this.#carrier.begin(httpStatus, { ...headers, ...own }, 'body');
  }
}
