import { createHash } from 'node:crypto';

export const BATCH_KEYS = 128;

const PREFIX = 'Llama-3-70B@tp_rank:0@pp_rank:0@';
const HASH_DIGITS = 64;
export const KEY_LENGTH = PREFIX.length + HASH_DIGITS;

/** Keys in the form of vLLM's. The same seed gives the same keys. */
export function makeKeys(seed: string | number, count = BATCH_KEYS): string[] {
  const hashes = createHash('shake128', { outputLength: (count * HASH_DIGITS) / 2 });
  const digits = hashes.update(String(seed)).digest('hex');
  // `join` gives a flat string, as a parser does. After `+`, the first use would pay for flattening it.
  return Array.from({ length: count }, (_, index) =>
    [PREFIX, digits.slice(index * HASH_DIGITS, (index + 1) * HASH_DIGITS)].join(''),
  );
}
