// Addresses and lengths as a client lists them, in 8 bytes each.
import { FarlaneError } from '../core/index.js';

/** Piece `i` is `lengths[i]` bytes at `addresses[i]`. */
export interface Pieces {
  readonly addresses: readonly number[];
  readonly lengths: readonly number[];
}

/** One beyond 2^53 is rounded, and lies in no memory all the same. */
export function decodeNumbers(bytes: Buffer): number[] {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const numbers: number[] = [];
  for (let at = 0; at < bytes.length; at += 8) {
    numbers.push(view.getUint32(at, true) + 2 ** 32 * view.getUint32(at + 4, true));
  }
  return numbers;
}

/** All the addresses come first, and then all the lengths. */
export function decodePieces(bytes: Buffer): Pieces {
  if (bytes.length % 16 !== 0) {
    throw new FarlaneError('INVALID_ARGUMENT', 'each piece must have an address and a length');
  }
  const middle = bytes.length / 2;
  return { addresses: decodeNumbers(bytes.subarray(0, middle)), lengths: decodeNumbers(bytes.subarray(middle)) };
}
