import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { FarlaneError } from '../../core/index.js';
import { rpcLimits } from '../limits.js';
import { writeInt32, writeVarint } from './cursor.js';
import { CALL_MAGIC, HEADER_BYTES, OwnField, STREAM_MAGIC, StreamFrame, type Meta, type StreamMeta } from './meta.js';

const { Varint, LengthDelimited } = WireType;
/** The header, and the fields that are written by hand, at their longest. */
const FIXED_BYTES = 64;
/** Field 2, the response, of two bytes: a status of 0. */
const SUCCESS_FIELD = 0x1202_0800;
const NOTHING = new Uint8Array(0);

/** The names of a service and a method, as every call of it begins. */
export function encodeRoute(service: string, method: string): Uint8Array {
  return new BinaryWriter().tag(1, LengthDelimited).string(service).tag(2, LengthDelimited).string(method).finish();
}

function encodeLabels({ logId, trace, requestId }: Meta): Uint8Array {
  if (logId === undefined && trace === undefined && requestId === undefined) return NOTHING;
  const writer = new BinaryWriter();
  [logId, trace?.traceId, trace?.spanId, trace?.parentSpanId].forEach((value, index) => {
    if (value !== undefined) writer.tag(3 + index, Varint).int64(BigInt.asIntN(64, value));
  });
  if (requestId !== undefined) writer.tag(7, LengthDelimited).string(requestId);
  return writer.finish();
}

/** The fields that most frames lack go through the library. */
function encodeRest(meta: Meta): Uint8Array {
  const { status, credentials, streams, fields, checksum, attachmentChecksum, notice } = meta;
  if (!status && !credentials && !streams && !fields && checksum === undefined && !notice) return NOTHING;
  const writer = new BinaryWriter();
  if (status)
    writer
      .tag(2, LengthDelimited)
      .fork()
      .tag(1, Varint)
      .int32(status)
      .tag(2, LengthDelimited)
      .string(meta.errorText)
      .join();
  if (credentials) writer.tag(7, LengthDelimited).bytes(credentials);
  if (streams) {
    writer.tag(8, LengthDelimited).fork().tag(1, Varint).int64(streams.ids[0]!);
    writer.tag(2, Varint).bool(streams.needsFeedback).tag(3, Varint).bool(streams.isWritable);
    for (const id of streams.ids.slice(1)) writer.tag(4, Varint).int64(id);
    writer.join();
  }
  for (const [key, value] of Object.entries(fields ?? {})) {
    writer
      .tag(9, LengthDelimited)
      .fork()
      .tag(1, LengthDelimited)
      .string(key)
      .tag(2, LengthDelimited)
      .string(value)
      .join();
  }
  if (checksum !== undefined) {
    const value = Buffer.alloc(4);
    value.writeInt32BE(checksum);
    writer.tag(11, Varint).int32(1).tag(12, LengthDelimited).bytes(value);
    if (meta.checksumRunsOn) writer.tag(13, Varint).bool(true);
    if (attachmentChecksum !== undefined)
      writer.tag(OwnField.attachmentChecksum, Varint).uint32(attachmentChecksum >>> 0);
  }
  if (notice) writer.tag(OwnField.notice, Varint).int32(notice);
  if (notice && meta.maxFrameBytes) writer.tag(OwnField.maxFrameBytes, Varint).int32(meta.maxFrameBytes);
  return writer.finish();
}

/** Somewhere that a frame's header and meta can be written straight into. */
export interface HeadBuffer {
  /** Makes sure that `bytes` has that much room from `end` on. */
  reserve(byteLength: number): void;
  readonly bytes: Buffer;
  end: number;
}

function finishHead(target: HeadBuffer, magic: number, metaEnd: number, payloadBytes: number): void {
  const { bytes, end: start } = target;
  const metaBytes = metaEnd - start - HEADER_BYTES;
  writeInt32(bytes, start, magic);
  writeInt32(bytes, start + 4, metaBytes + payloadBytes);
  writeInt32(bytes, start + 8, metaBytes);
  target.end = metaEnd;
}

/** Writes the header and the meta of a call, which has a `route`, or of a reply or a notice. It writes nothing if it throws. */
export function writeHead(target: HeadBuffer, meta: Meta, route: Uint8Array | undefined, messageBytes: number): void {
  const labels = route ? encodeLabels(meta) : NOTHING;
  const rest = encodeRest(meta);
  const mostBytes = FIXED_BYTES + (route?.length ?? 0) + labels.length + rest.length;
  if (mostBytes > rpcLimits.metaBytes) {
    throw new FarlaneError('LIMIT_EXCEEDED', `the fields take ${mostBytes} bytes; the limit is ${rpcLimits.metaBytes}`);
  }
  target.reserve(mostBytes);
  const { bytes } = target;
  let at = target.end + HEADER_BYTES;
  if (route) {
    const timeoutBytes = meta.timeoutMs ? 1 + Math.ceil((32 - Math.clz32(meta.timeoutMs)) / 7) : 0;
    bytes[at] = 1 * 8 + 2;
    at = writeVarint(bytes, at + 1, route.length + labels.length + timeoutBytes);
    bytes.set(route, at);
    at += route.length;
    if (labels.length > 0) bytes.set(labels, at);
    at += labels.length;
    if (meta.timeoutMs) at = writeField(bytes, at, 8, meta.timeoutMs);
  } else if (meta.isReply && !meta.status) at = writeInt32(bytes, at, SUCCESS_FIELD);
  if (meta.compression) at = writeField(bytes, at, 3, meta.compression);
  at = writeField(bytes, at, 4, meta.idLow, meta.idHigh);
  if (meta.attachmentBytes) at = writeField(bytes, at, 5, meta.attachmentBytes);
  if (meta.stamp !== undefined) at = writeVarint(bytes, writeVarint(bytes, at, OwnField.stamp * 8), meta.stamp);
  if (rest.length > 0) bytes.set(rest, at);
  finishHead(target, CALL_MAGIC, at + rest.length, messageBytes + meta.attachmentBytes);
}

function writeField(bytes: Buffer, at: number, field: number, low: number, high = 0): number {
  bytes[at] = field * 8;
  return writeVarint(bytes, at + 1, low, high);
}

function writeLongField(bytes: Buffer, at: number, field: number, value: bigint): number {
  return writeField(bytes, at, field, Number(BigInt.asIntN(32, value)), Number(BigInt.asIntN(32, value >> 32n)));
}

export function writeStreamHead(target: HeadBuffer, meta: StreamMeta, payloadBytes: number): void {
  target.reserve(FIXED_BYTES);
  const { bytes } = target;
  let at = writeLongField(bytes, target.end + HEADER_BYTES, 1, meta.streamId);
  if (meta.sourceId !== undefined) at = writeLongField(bytes, at, 2, meta.sourceId);
  at = writeField(bytes, at, 3, meta.type);
  if (meta.type === StreamFrame.data) at = writeField(bytes, at, 4, Number(meta.continues ?? false));
  if (meta.type === StreamFrame.feedback) {
    const end = writeLongField(bytes, at + 2, 1, BigInt(meta.consumedBytes!));
    bytes[at] = 5 * 8 + 2;
    bytes[at + 1] = end - at - 2;
    at = end;
  }
  finishHead(target, STREAM_MAGIC, at, payloadBytes);
}

/** The header and the meta of a reply, to be spilled, or nested in a stream's frame. */
export function encodeHead(meta: Meta, messageBytes: number): Buffer {
  const target = {
    bytes: Buffer.alloc(0),
    end: 0,
    reserve: (byteLength: number) => (target.bytes = Buffer.alloc(byteLength)),
  };
  writeHead(target, meta, undefined, messageBytes);
  return target.bytes.subarray(0, target.end);
}
