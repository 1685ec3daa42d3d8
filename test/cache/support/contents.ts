// A key says how large its value is, so any process can make the value and check it.
import { crc32 } from 'node:zlib';
import { pattern } from '../../support/bytes.js';

/** The sizes take turns. */
export function keysOf(prefix: string, count: number, ...sizes: number[]): string[] {
  return Array.from({ length: count }, (_, index) => `${prefix}-${index}/${sizes[index % sizes.length]}`);
}

export const sizeOf = (key: string): number => Number(key.slice(key.lastIndexOf('/') + 1));

/** After a removal the same key means the bytes of the next generation. */
export const valueOf = (key: string, generation = 0): Buffer => pattern(sizeOf(key), crc32(key) + generation);
