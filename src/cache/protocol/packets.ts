// The requests that carry keys, which are binary since their cost for each key is the cache's speed.
// docs/wire-format.md describes them.
import { protocolError } from '../../core/index.js';
import { KeyList } from '../keys.js';
import { limits } from '../limits.js';
import { Layout } from './layout.js';

export type PacketType = 'lookup' | 'put' | 'offer';

export const serviceNameOf = (cacheId: string): string => `cache/${cacheId}`;
export const handlerNameOf = (holderId: string, type: PacketType): string =>
  `farlane/${serviceNameOf(holderId)}/${type}`;
export const regionNameOf = (holderId: string): string => `farlane/${serviceNameOf(holderId)}`;

/** Bits of the first number of a lookup. Only a lookup that `counts` shows in the holder's hits and misses. */
export const LookupFlag = { wantsPieces: 1, refreshes: 2, counts: 4 } as const;
/** Bits of the first number of a holder's reply. While it is `filling` or `leaving`, its keys may lie at the next in rank. */
export const StandingFlag = { filling: 1, leaving: 2 } as const;
/** What a lookup says of a key. `askAgain` is for those that did not fit into the reply. */
export const Found = { nothing: 0, value: 1, pointer: 2, askAgain: 3 } as const;

/** What a put or an offer says of a key. */
export const Outcome = {
  stored: 0,
  present: 1,
  /** The holder cannot tell whether the key is its own to take. */
  unsure: 2,
  /** The bytes could not be read. The reply's text says why. */
  failed: 3,
  noRoom: 4,
  /** The one that offered it has lost it meanwhile. */
  gone: 5,
  /** It is there, and the same put has brought it. */
  repeated: 6,
} as const;
export type Outcome = (typeof Outcome)[keyof typeof Outcome];

export const isHeld = (outcome: number | undefined): boolean =>
  outcome === Outcome.stored || outcome === Outcome.present || outcome === Outcome.repeated;

export interface Packet {
  numbers: Float64Array;
  keys: KeyList;
  texts: string[];
}

const HEAD_BYTES = 16;
const NO_KEYS = new KeyList(new Int32Array(), []);

// Each large buffer brings the next full collection nearer, which in a holder's small heap costs a fifth of its time.
const SCRATCH_BYTES = 256 * 2 ** 10;
let scratch: Buffer | undefined;

function scratchFor(byteLength: number): Buffer {
  if (byteLength > SCRATCH_BYTES) return Buffer.allocUnsafe(byteLength);
  return (scratch ??= Buffer.allocUnsafeSlow(SCRATCH_BYTES)).subarray(0, byteLength);
}

export function pack(numbers: ArrayLike<number>, keys?: KeyList, texts?: readonly string[]): Buffer {
  return Buffer.from(packForNow(numbers, keys, texts));
}

/** The next packing overwrites it. It is for a request or a reply that is made at once, since the engine copies those. */
export function packForNow(numbers: ArrayLike<number>, keys = NO_KEYS, texts?: readonly string[]): Buffer {
  const text = texts?.length ? JSON.stringify(texts) : '';
  const wordsAt = HEAD_BYTES + 8 * numbers.length;
  const textAt = wordsAt + 4 * (keys.count + keys.words.length);
  const bytes = scratchFor(textAt + Buffer.byteLength(text));
  const words = new Int32Array(bytes.buffer, bytes.byteOffset, textAt / 4);
  words[0] = numbers.length;
  words[1] = keys.count;
  words[2] = keys.words.length;
  words[3] = 0;
  new Float64Array(bytes.buffer, bytes.byteOffset + HEAD_BYTES, numbers.length).set(numbers);
  for (let index = 0; index < keys.count; index++) words[wordsAt / 4 + index] = keys.byteLengths[index]!;
  words.set(keys.words, wordsAt / 4 + keys.count);
  if (text) bytes.write(text, textAt);
  return bytes;
}

/** The next packing overwrites it. */
export function unpackForNow(payload: Buffer): Packet {
  const bytes = scratchFor(payload.length);
  bytes.set(payload);
  return unpack(bytes);
}

function keysAt(buffer: ArrayBufferLike, byteOffset: number, keyCount: number, wordCount: number): KeyList {
  const byteLengths = new Int32Array(buffer, byteOffset, keyCount);
  const keys = new KeyList(new Int32Array(buffer, byteOffset + 4 * keyCount, wordCount), byteLengths);
  let isSound = keys.starts[keyCount] === wordCount;
  for (let index = 0; index < keyCount; index++) {
    if (byteLengths[index]! < 1 || byteLengths[index]! > limits.keyBytes) isSound = false;
  }
  if (!isSound) throw new RangeError('its keys do not add up');
  return keys;
}

export function unpack(payload: Buffer): Packet {
  try {
    // A copy begins at a multiple of eight.
    const bytes = payload.byteOffset % 8 === 0 ? payload : Buffer.from(payload);
    const [numberCount, keyCount, wordCount] = [bytes.readUInt32LE(0), bytes.readUInt32LE(4), bytes.readUInt32LE(8)];
    const { buffer, byteOffset } = bytes;
    const wordsAt = HEAD_BYTES + 8 * numberCount;
    const textAt = wordsAt + 4 * (keyCount + wordCount);
    if (textAt > bytes.length) throw new RangeError('it is cut short');
    const keys = keyCount + wordCount === 0 ? NO_KEYS : keysAt(buffer, byteOffset + wordsAt, keyCount, wordCount);
    const texts = textAt === bytes.length ? [] : (JSON.parse(bytes.toString('utf8', textAt)) as unknown[]).map(String);
    return { numbers: new Float64Array(buffer, byteOffset + HEAD_BYTES, numberCount), keys, texts };
  } catch (error) {
    throw protocolError('a malformed packet of the cache', error);
  }
}

/** A holder's word on some keys: three numbers, and then for each key what was `Found`, a version and a value. */
export class Listing {
  readonly standing: number;
  /** Of the holders that it knows. */
  readonly digest: number;
  /** The tick of its clock with which it has stamped the values. */
  readonly stamp: number;
  readonly layout: Layout;
  /** In the numbers. */
  readonly end: number;

  constructor(numbers: Float64Array, keyCount: number, hasPieces: boolean) {
    this.standing = numbers[0]!;
    this.digest = numbers[1]!;
    this.stamp = numbers[2]!;
    this.layout = new Layout(numbers, keyCount);
    let at = 3;
    for (let index = 0; index < keyCount; index++) {
      at = this.layout.accept(index, at + 2, 1, hasPieces && numbers[at] === Found.value);
    }
    this.end = at;
  }

  foundOf(index: number): number {
    return this.layout.numbers[this.layout.starts[index]! - 2]!;
  }

  versionOf(index: number): number {
    return this.layout.numbers[this.layout.starts[index]! - 1]!;
  }
}

/** The first bytes of a holder's region: the pool's `freedUpTo`, and its complement, which shows a torn read. */
export const FREED_MARK_BYTES = 16;

export function writeFreedMark(words: BigInt64Array, freedUpTo: number): void {
  Atomics.store(words, 0, BigInt(freedUpTo));
  Atomics.store(words, 1, ~BigInt(freedUpTo));
}

export function readFreedMark(bytes: Buffer): number {
  const freedUpTo = bytes.readBigInt64LE(0);
  return freedUpTo === ~bytes.readBigInt64LE(8) ? Number(freedUpTo) : Infinity;
}
