import { createRequire } from 'node:module';
import { deflateSync, gunzipSync, gzipSync, inflateSync } from 'node:zlib';
import { protocolError } from '../../core/control/frames.js';
import { errnoName } from '../../core/system-error.js';
import { compressions } from '../types.js';
import { Cursor } from './cursor.js';

let library: typeof import('snappy') | undefined;

const snappy = (): typeof import('snappy') =>
  (library ??= createRequire(import.meta.url)('snappy') as typeof import('snappy'));

const tooLarge = (limitBytes: number): Error =>
  protocolError(`a message that inflates past maxFrameBytes, which is ${limitBytes}`);

export function compress(type: number, message: Uint8Array): Uint8Array {
  const name = compressions[type];
  if (name === 'snappy') return snappy().compressSync(message);
  return name === 'gzip' ? gzipSync(message) : name === 'zlib' ? deflateSync(message) : message;
}

/** A block of Snappy begins with its inflated length. */
function inflateSnappy(message: Buffer, limitBytes: number): Buffer {
  const cursor = Object.assign(new Cursor(), { bytes: message, end: message.length });
  let length: bigint;
  try {
    length = BigInt.asUintN(64, cursor.int64());
  } catch {
    throw new Error('its snappy block has no length');
  }
  if (length > limitBytes) throw tooLarge(limitBytes);
  return snappy().uncompressSync(message, { asBuffer: true }) as Buffer;
}

/** Past the limit it throws a `PROTOCOL_ERROR`, which ends the connection. Any other error fails only the call. */
export function inflate(type: number, message: Buffer, limitBytes: number): Buffer {
  const name = compressions[type];
  if (name === undefined) throw new Error(`its compression, number ${type}, is none that we know`);
  if (name === 'none') return message;
  if (name === 'snappy') return inflateSnappy(message, limitBytes);
  try {
    return (name === 'gzip' ? gunzipSync : inflateSync)(message, { maxOutputLength: limitBytes });
  } catch (error) {
    throw errnoName(error) === 'ERR_BUFFER_TOO_LARGE' ? tooLarge(limitBytes) : error;
  }
}
