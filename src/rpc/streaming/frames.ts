// Between Farlane ends, a streaming call is an ordinary one that opens a stream. Each message of that is a frame of baidu_std.
import { protocolError } from '../../core/index.js';
import { NO_BYTES } from '../options.js';
import { compressions, type Compression } from '../types.js';
import { addChecksums } from '../wire/checksum.js';
import { compress } from '../wire/compression.js';
import { decodeMeta } from '../wire/decode-meta.js';
import { writeHead, type HeadBuffer } from '../wire/encode-meta.js';
import { CALL_MAGIC, HEADER_BYTES, type Meta } from '../wire/meta.js';

/** What a frame's correlation id says. The server's last frame has the status, and the one reply of a client's stream. */
export const FrameKind = { message: 0, last: 1 } as const;

export interface Frame {
  readonly meta: Meta;
  readonly message: Buffer;
  readonly attachment: Buffer;
}

export interface Packing {
  readonly compression: Compression | undefined;
  readonly hasChecksum: boolean;
}

export function packFrame(meta: Meta, plain: Uint8Array, packing: Packing, attachment: Uint8Array = NO_BYTES): Buffer {
  meta.compression = plain.length > 0 ? compressions.indexOf(packing.compression ?? 'none') : 0;
  meta.attachmentBytes = attachment.length;
  const message = compress(meta.compression, plain);
  if (packing.hasChecksum) addChecksums(meta, message, attachment, true);
  const payloadBytes = message.length + attachment.length;
  const target = {
    bytes: NO_BYTES as Buffer,
    end: 0,
    reserve: (headBytes: number) => void (target.bytes = Buffer.allocUnsafe(headBytes + payloadBytes)),
  } satisfies HeadBuffer;
  writeHead(target, meta, undefined, message.length);
  target.bytes.set(message, target.end);
  target.bytes.set(attachment, target.end + message.length);
  return target.bytes.subarray(0, target.end + payloadBytes);
}

export function unpackFrame(bytes: Buffer): Frame {
  const isFrame =
    bytes.length >= HEADER_BYTES &&
    bytes.readInt32BE(0) === CALL_MAGIC &&
    bytes.readUInt32BE(4) === bytes.length - HEADER_BYTES &&
    bytes.readUInt32BE(8) <= bytes.length - HEADER_BYTES;
  if (!isFrame) throw protocolError("a stream's message that is no frame");
  const metaEnd = HEADER_BYTES + bytes.readUInt32BE(8);
  const meta = decodeMeta(bytes, HEADER_BYTES, metaEnd);
  const messageEnd = Math.max(metaEnd, bytes.length - meta.attachmentBytes);
  return { meta, message: bytes.subarray(metaEnd, messageEnd), attachment: bytes.subarray(messageEnd) };
}
