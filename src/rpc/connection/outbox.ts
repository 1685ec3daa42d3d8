import { deferred, FarlaneError, Queue, type Deferred } from '../../core/index.js';
import { NO_BYTES } from '../options.js';
import type { HeadBuffer } from '../wire/encode-meta.js';
import { SpillFile, type Spilled } from './spill-file.js';

const SLAB_BYTES = 64 * 1024;
/** A piece up to this size is copied, so that many small frames make one run of bytes. */
const COPIED_BYTES = 4096;

export interface Piece {
  bytes: Uint8Array;
  /** Kept apart from `bytes`, since a caller can detach the buffer. */
  byteLength: number;
  /** It is a caller's memory. Any other piece may be overwritten once it has been consumed. */
  isBorrowed: boolean;
  /** Where it lies in the spill file, in place of `bytes`. A pipe never sees such a piece. */
  spilled?: Spilled;
}

/** A run of small frames, or one large frame. */
export class FrameBatch {
  readonly pieces: Piece[] = [];
  /** A pipe has taken some of it, so its frames may arrive. */
  hasStarted = false;
  /** It was recalled before it started, so its frame never arrives. */
  wasDropped = false;
  isLarge = false;
  /** How many read its memory. The outbox is one of them, until a large batch has been consumed or recalled. */
  #holderCount = 0;
  #released: Deferred<void> | undefined;

  /** Something reads a caller's memory for it. */
  get isHeld(): boolean {
    return this.#holderCount > 0;
  }

  /** For a pipe whose RDMA device reads a borrowed piece after it has been consumed. */
  hold(): void {
    this.#holderCount++;
  }

  release(): void {
    if (--this.#holderCount === 0) this.#released?.resolve();
  }

  released(): Promise<void> {
    return this.isHeld ? (this.#released ??= deferred()).promise : Promise.resolve();
  }
}

/** The frames that a connection has yet to send. A frame is written as `begin`, its head, and `add` for each part. */
export class Outbox implements HeadBuffer {
  bytes: Buffer = NO_BYTES;
  end = 0;
  /** All that a pipe has ever taken. */
  consumedBytes = 0;
  readonly spillFile = new SpillFile();
  #unsentBytes = 0;
  #borrowedBytes = 0;
  /** Where the bytes of the slab begin that no piece covers yet. */
  #start = 0;
  readonly #batches = new Queue<FrameBatch>();
  #open: FrameBatch | undefined;
  #droppedCount = 0;

  get unsentBytes(): number {
    return this.#unsentBytes + this.end - this.#start;
  }

  /** What is unsent, and not in the spill file. */
  get bytesInMemory(): number {
    return this.unsentBytes - this.spillFile.byteLength;
  }

  /** What we have copied, and so hold ourselves. */
  get ownBytes(): number {
    return this.unsentBytes - this.#borrowedBytes;
  }

  get batchCount(): number {
    return this.#batches.length;
  }

  /** `largestPartBytes` tells whether the frame will borrow. */
  begin(largestPartBytes: number): FrameBatch {
    const isLarge = largestPartBytes > COPIED_BYTES;
    if (isLarge || this.#open?.isLarge) this.#closeOpen();
    if (!this.#open) this.#batches.push((this.#open = new FrameBatch()));
    if (isLarge) {
      this.#open.isLarge = true;
      this.#open.hold();
    }
    return this.#open;
  }

  reserve(byteLength: number): void {
    if (this.end + byteLength <= this.bytes.length) return;
    this.#cut();
    this.bytes = Buffer.allocUnsafeSlow(Math.max(SLAB_BYTES, byteLength));
    this.#start = this.end = 0;
  }

  /** `isOurs` says that nobody else will change it. */
  add(part: Uint8Array, isOurs: boolean): void {
    const byteLength = part.length;
    if (byteLength === 0) return;
    if (byteLength <= COPIED_BYTES) {
      this.reserve(byteLength);
      this.bytes.set(part, this.end);
      this.end += byteLength;
      return;
    }
    this.#cut();
    this.#open!.pieces.push({ bytes: part, byteLength, isBorrowed: !isOurs });
    this.#unsentBytes += byteLength;
    if (!isOurs) this.#borrowedBytes += byteLength;
  }

  /** For what `spillFile` has just taken. */
  addSpilled(spilled: Spilled): void {
    this.#cut();
    this.#open!.pieces.push({ bytes: NO_BYTES, byteLength: spilled.length, isBorrowed: false, spilled });
    this.#unsentBytes += spilled.length;
  }

  /** The batch whose first piece is the next to send. */
  front(): FrameBatch | undefined {
    this.#closeOpen();
    while (this.#batches.peek()?.pieces.length === 0) this.#retire(this.#batches.shift()!);
    const piece = this.#batches.peek()?.pieces[0];
    if (piece?.spilled) this.#readBack(this.#batches.peek()!, piece);
    else if (piece) this.#check(piece);
    return this.#batches.peek();
  }

  /** The next pieces to send, of which a pipe consumes what it can. */
  gather(maxCount: number): Uint8Array[] {
    const list: Uint8Array[] = [];
    this.front();
    for (let index = 0, batch; (batch = this.#batches.at(index)); index++) {
      for (const piece of batch.pieces) {
        if (piece.spilled || list.push(this.#check(piece)) === maxCount) return list;
      }
    }
    return list;
  }

  /** Copies as much as fits, consumes it, and returns how much that was. */
  moveInto(target: Uint8Array): number {
    let filled = 0;
    for (let batch; filled < target.length && (batch = this.front());) {
      const part = batch.pieces[0]!.bytes.subarray(0, target.length - filled);
      target.set(part, filled);
      filled += part.length;
      this.consume(part.length);
    }
    return filled;
  }

  consume(byteLength: number): void {
    this.consumedBytes += byteLength;
    for (let left = byteLength; left > 0;) {
      const batch = this.front()!;
      const piece = batch.pieces[0]!;
      const taken = Math.min(left, piece.byteLength);
      batch.hasStarted = true;
      left -= taken;
      this.#discount(piece, taken);
      if (piece.byteLength > 0) piece.bytes = piece.bytes.subarray(taken);
      else batch.pieces.shift();
    }
    if (!this.front()) this.#start = this.end = 0;
  }

  /** Stops borrowing for a large frame: it is dropped if it has not started, and otherwise its rest is copied. */
  recall(batch: FrameBatch): void {
    if (!batch.isLarge) return;
    if (batch === this.#open) this.#closeOpen();
    batch.wasDropped = !batch.hasStarted;
    if (batch.wasDropped) for (const piece of batch.pieces.splice(0)) this.#discount(piece, piece.byteLength);
    for (const piece of batch.pieces.filter(({ isBorrowed }) => isBorrowed)) {
      this.#borrowedBytes -= piece.byteLength;
      Object.assign(piece, { bytes: piece.bytes.length > 0 ? Buffer.from(piece.bytes) : NO_BYTES, isBorrowed: false });
    }
    this.#retire(batch);
    if (batch.wasDropped && 2 * ++this.#droppedCount > this.#batches.length) this.#sweep();
  }

  /** For a connection that has ended. */
  clear(): void {
    this.#closeOpen();
    for (let batch; (batch = this.#batches.shift()); this.#retire(batch)) batch.pieces.length = 0;
    this.spillFile.close();
    this.bytes = NO_BYTES;
    this.#unsentBytes = this.#borrowedBytes = this.#start = this.end = 0;
  }

  /** Makes the start of the batch's first piece a piece in memory. */
  #readBack({ pieces }: FrameBatch, piece: Piece): void {
    const bytes = this.spillFile.take(piece.spilled!);
    piece.byteLength -= bytes.length;
    pieces.splice(0, piece.byteLength === 0 ? 1 : 0, { bytes, byteLength: bytes.length, isBorrowed: false });
  }

  /** Behind a peer that does not read, dropped batches would never reach the front. */
  #sweep(): void {
    for (let left = this.#batches.length; left > 0; left--) {
      const batch = this.#batches.shift()!;
      if (!batch.wasDropped) this.#batches.push(batch);
    }
    this.#droppedCount = 0;
  }

  #retire(batch: FrameBatch): void {
    if (!batch.isLarge) return;
    batch.isLarge = false;
    batch.release();
  }

  #discount(piece: Piece, byteLength: number): void {
    piece.byteLength -= byteLength;
    this.#unsentBytes -= byteLength;
    if (piece.isBorrowed) this.#borrowedBytes -= byteLength;
  }

  /** Sending less than a header has promised would make the frame swallow the next. */
  #check({ bytes, byteLength }: Piece): Uint8Array {
    if (bytes.length === byteLength) return bytes;
    throw new FarlaneError('INVALID_ARGUMENT', 'an attachment was detached or resized while it was being sent');
  }

  #cut(): void {
    const byteLength = this.end - this.#start;
    if (byteLength === 0) return;
    this.#open!.pieces.push({ bytes: this.bytes.subarray(this.#start, this.end), byteLength, isBorrowed: false });
    this.#unsentBytes += byteLength;
    this.#start = this.end;
  }

  #closeOpen(): void {
    this.#cut();
    this.#open = undefined;
  }
}
