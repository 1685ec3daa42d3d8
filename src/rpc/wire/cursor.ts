import { protocolError } from '../../core/index.js';

export const WireType = { varint: 0, fixed64: 1, bytes: 2, fixed32: 5 } as const;

export const tagOf = (field: number, wireType: number): number => field * 8 + wireType;

const MAX_NAME_BYTES = 256;
/** The latest names, by their length and last byte. Each has one character for each of its bytes. */
const names = new Array<string>(256).fill('');

const malformed = (): Error => protocolError('a meta message that is not protobuf');

/**
 * Reads protobuf in place. A library's reader would make an object and a BigInt for each frame, which costs more than
 * the rest of a small call.
 */
export class Cursor {
  bytes: Buffer = Buffer.alloc(0);
  at = 0;
  end = 0;
  /** The upper 32 bits of the last varint. */
  high = 0;

  /** Returns the lower 32 bits, signed. */
  varint(): number {
    const { bytes, end } = this;
    let low = 0;
    let high = 0;
    for (let shift = 0; shift < 70 && this.at < end; shift += 7) {
      const byte = bytes[this.at++]!;
      const bits = byte & 0x7f;
      if (shift < 32) low |= bits << shift;
      if (shift >= 28) high |= shift === 28 ? bits >> 4 : bits << (shift - 32);
      if (byte >= 0x80) continue;
      this.high = high;
      return low;
    }
    throw malformed();
  }

  int64(): bigint {
    const low = this.varint();
    return (BigInt(this.high) << 32n) | BigInt(low >>> 0);
  }

  /** Reads a length, and returns where that many bytes end. */
  span(): number {
    const length = this.varint();
    if (length < 0 || this.high !== 0 || length > this.end - this.at) throw malformed();
    return this.at + length;
  }

  text(): string {
    const end = this.span();
    return this.bytes.toString(undefined, this.at, (this.at = end));
  }

  /** Text that comes again and again. The string that it gave before needs no decoding, and no hashing for a lookup. */
  name(): string {
    const end = this.span();
    const { bytes, at: start } = this;
    const length = end - start;
    this.at = end;
    const slot = (31 * length + bytes[end - 1]!) % names.length;
    const known = names[slot]!;
    let isSame = known.length === length;
    for (let index = 0; isSame && index < length; index++) isSame = known.charCodeAt(index) === bytes[start + index];
    if (isSame) return known;
    const name = bytes.toString(undefined, start, end);
    if (name.length === length && length <= MAX_NAME_BYTES) names[slot] = name;
    return name;
  }

  view(): Buffer {
    const end = this.span();
    return this.bytes.subarray(this.at, (this.at = end));
  }

  /** Narrows the cursor to a nested message, and returns the end to restore after it. */
  enter(): number {
    const outerEnd = this.end;
    this.end = this.span();
    return outerEnd;
  }

  skip(tag: number): void {
    const wireType = tag & 7;
    if (tag >>> 3 === 0) throw malformed();
    if (wireType === WireType.varint) this.varint();
    else if (wireType === WireType.bytes) this.at = this.span();
    else if (wireType === WireType.fixed64) this.at += 8;
    else if (wireType === WireType.fixed32) this.at += 4;
    else throw malformed();
    if (this.at > this.end) throw malformed();
  }
}

/** Big-endian. These two leave out the checks of Buffer's own methods, so the four bytes must be there. */
export const int32At = (bytes: Buffer, at: number): number =>
  (bytes[at]! << 24) | (bytes[at + 1]! << 16) | (bytes[at + 2]! << 8) | bytes[at + 3]!;

export function writeInt32(into: Buffer, at: number, value: number): number {
  into[at] = value >> 24;
  into[at + 1] = value >> 16;
  into[at + 2] = value >> 8;
  into[at + 3] = value;
  return at + 4;
}

/** Returns where it ends. `low` and `high` are the two halves of 64 bits. */
export function writeVarint(into: Buffer, start: number, low: number, high = 0): number {
  let at = start;
  while (high !== 0 || low >>> 7 !== 0) {
    into[at++] = (low & 0x7f) | 0x80;
    low = (low >>> 7) | (high << 25);
    high >>>= 7;
  }
  into[at] = low;
  return at + 1;
}
