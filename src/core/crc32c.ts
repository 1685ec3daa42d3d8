import { createRequire } from 'node:module';

let library: typeof import('@node-rs/crc32') | undefined;

/** `before` is the checksum of the bytes that came before these. */
export function crc32c(bytes: Uint8Array, before = 0): number {
  library ??= createRequire(import.meta.url)('@node-rs/crc32') as typeof import('@node-rs/crc32');
  return bytes.length === 0 ? before : library.crc32c(bytes, before);
}
