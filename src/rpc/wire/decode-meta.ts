import { isUtf8 } from 'node:buffer';
import { protocolError, quote } from '../../core/index.js';
import { notUtf8 } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { Cursor, tagOf, WireType } from './cursor.js';
import { Meta, OwnField, type StreamMeta, type StreamOffer } from './meta.js';

const NOTICE_TAG = tagOf(OwnField.notice, WireType.varint);
const ATTACHMENT_CHECKSUM_TAG = tagOf(OwnField.attachmentChecksum, WireType.varint);
const MAX_FRAME_TAG = tagOf(OwnField.maxFrameBytes, WireType.varint);
const STAMP_TAG = tagOf(OwnField.stamp, WireType.varint);

const cursor = new Cursor();
const idle = cursor.bytes;

/** Text that is not UTF-8 fails the call. `key` is that of a user field. */
function readText(meta: Meta, key?: string): string {
  const bytes = cursor.view();
  const text = bytes.toString();
  if (text.includes('\ufffd') && !isUtf8(bytes)) {
    const name = quote((key || text).slice(0, 200));
    meta.flaw ??= notUtf8(key === undefined ? 'request_id' : `the user field ${name}`);
  }
  return text;
}

const traceOf = (meta: Meta): NonNullable<Meta['trace']> =>
  (meta.trace ??= { traceId: 0n, spanId: 0n, parentSpanId: 0n });

// Each case is a tag: eight times the field's number, plus 2 for a field with a length.
function readRequest(meta: Meta): void {
  const outerEnd = cursor.enter();
  while (cursor.at < cursor.end) {
    const tag = cursor.varint();
    if (tag === 1 * 8 + 2) meta.service = cursor.name();
    else if (tag === 2 * 8 + 2) meta.method = cursor.name();
    else if (tag === 8 * 8) meta.timeoutMs = cursor.varint();
    else if (tag === 3 * 8) meta.logId = cursor.int64();
    else if (tag === 4 * 8) traceOf(meta).traceId = cursor.int64();
    else if (tag === 5 * 8) traceOf(meta).spanId = cursor.int64();
    else if (tag === 6 * 8) traceOf(meta).parentSpanId = cursor.int64();
    else if (tag === 7 * 8 + 2) meta.requestId = readText(meta);
    else cursor.skip(tag);
  }
  cursor.end = outerEnd;
  meta.isCall = true;
}

function readResponse(meta: Meta): void {
  const outerEnd = cursor.enter();
  while (cursor.at < cursor.end) {
    const tag = cursor.varint();
    if (tag === 1 * 8) meta.status = cursor.varint();
    else if (tag === 2 * 8 + 2) meta.errorText = cursor.text();
    else cursor.skip(tag);
  }
  cursor.end = outerEnd;
  meta.isReply = true;
}

function readStreamOffer(): StreamOffer {
  const outerEnd = cursor.enter();
  const offer: StreamOffer = { ids: [0n], needsFeedback: false, isWritable: false };
  while (cursor.at < cursor.end) {
    const tag = cursor.varint();
    if (tag === 1 * 8) offer.ids[0] = cursor.int64();
    else if (tag === 2 * 8) offer.needsFeedback = cursor.varint() !== 0;
    else if (tag === 3 * 8) offer.isWritable = cursor.varint() !== 0;
    else if (tag === 4 * 8) offer.ids.push(cursor.int64());
    else if (tag === 4 * 8 + 2) for (const end = cursor.span(); cursor.at < end;) offer.ids.push(cursor.int64());
    else cursor.skip(tag);
  }
  cursor.end = outerEnd;
  if (offer.ids.length > rpcLimits.streamsPerConnection) throw protocolError(`an offer of ${offer.ids.length} streams`);
  return offer;
}

function readField(meta: Meta): void {
  const outerEnd = cursor.enter();
  let [key, value] = ['', ''];
  while (cursor.at < cursor.end) {
    const tag = cursor.varint();
    if (tag === 1 * 8 + 2) key = readText(meta, '');
    else if (tag === 2 * 8 + 2) value = readText(meta, key);
    else cursor.skip(tag);
  }
  cursor.end = outerEnd;
  // Assigning would lose a key named `__proto__`.
  Object.defineProperty((meta.fields ??= {}), key, { value, enumerable: true, writable: true, configurable: true });
}

function readChecksum(): number | undefined {
  const end = cursor.span();
  const value = end - cursor.at === 4 ? cursor.bytes.readInt32BE(cursor.at) : undefined;
  cursor.at = end;
  return value;
}

function begin(bytes: Buffer, start: number, end: number): void {
  cursor.bytes = bytes;
  cursor.at = start;
  cursor.end = end;
}

export function decodeMeta(bytes: Buffer, start: number, end: number): Meta {
  const meta = new Meta();
  meta.decodedBytes = end - start;
  for (begin(bytes, start, end); cursor.at < end;) {
    const tag = cursor.varint();
    if (tag === 1 * 8 + 2) readRequest(meta);
    else if (tag === 2 * 8 + 2) readResponse(meta);
    else if (tag === 3 * 8) meta.compression = cursor.varint();
    else if (tag === 4 * 8) {
      meta.idLow = cursor.varint();
      meta.idHigh = cursor.high;
    } else if (tag === 5 * 8) meta.attachmentBytes = cursor.varint();
    else if (tag === STAMP_TAG) meta.stamp = cursor.varint();
    else if (tag === 10 * 8) meta.contentType = cursor.varint();
    else if (tag === 11 * 8) meta.checksumType = cursor.varint();
    else if (tag === 12 * 8 + 2) meta.checksum = readChecksum();
    else if (tag === 7 * 8 + 2) meta.credentials = cursor.view();
    else if (tag === 8 * 8 + 2) meta.streams = readStreamOffer();
    else if (tag === 9 * 8 + 2) readField(meta);
    else if (tag === 13 * 8) meta.checksumRunsOn = cursor.varint() !== 0;
    else if (tag === NOTICE_TAG) meta.notice = cursor.varint();
    else if (tag === MAX_FRAME_TAG) meta.maxFrameBytes = cursor.varint();
    else if (tag === ATTACHMENT_CHECKSUM_TAG) meta.attachmentChecksum = cursor.varint();
    else cursor.skip(tag);
  }
  cursor.bytes = idle;
  return meta;
}

export function decodeStreamMeta(bytes: Buffer, start: number, end: number): StreamMeta {
  const meta: StreamMeta = { streamId: 0n, sourceId: undefined, type: 0, continues: false, consumedBytes: 0 };
  for (begin(bytes, start, end); cursor.at < end;) {
    const tag = cursor.varint();
    if (tag === 1 * 8) meta.streamId = cursor.int64();
    else if (tag === 2 * 8) meta.sourceId = cursor.int64();
    else if (tag === 3 * 8) meta.type = cursor.varint();
    else if (tag === 4 * 8) meta.continues = cursor.varint() !== 0;
    else if (tag === 5 * 8 + 2) {
      for (cursor.enter(); cursor.at < cursor.end;) {
        const inner = cursor.varint();
        if (inner === 1 * 8) meta.consumedBytes = Number(cursor.int64());
        else cursor.skip(inner);
      }
      cursor.end = end;
    } else cursor.skip(tag);
  }
  cursor.bytes = idle;
  return meta;
}
