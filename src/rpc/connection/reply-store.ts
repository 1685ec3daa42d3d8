import { rpcLimits } from '../limits.js';
import { SpillFile, type Spilled } from './spill-file.js';

/** Whether a reply of `byteLength` may wait in memory, beside those that wait there already. */
export const fitsInMemory = (bytesInMemory: number, byteLength: number): boolean =>
  bytesInMemory <= rpcLimits.unsentReplyBytes ||
  byteLength <= rpcLimits.shortReplyBytes ||
  bytesInMemory + byteLength <= rpcLimits.spillPastBytes;

/** A reply that waits for its stream to have room. */
export class StoredReply {
  readonly length: number;
  /** Undefined if it was spilled. */
  readonly parts: Uint8Array[] | undefined;
  readonly #store: ReplyStore;
  readonly #spilled: Spilled | undefined;

  constructor(store: ReplyStore, parts: Uint8Array[]) {
    this.#store = store;
    this.length = parts.reduce((total, { length }) => total + length, 0);
    if (fitsInMemory(store.bytesInMemory, this.length)) {
      this.parts = parts;
      store.bytesInMemory += this.length;
    } else this.#spilled = store.spillFile.write(parts);
  }

  get spilledBytes(): number {
    return this.#spilled?.length ?? 0;
  }

  /** The next bytes of a spilled reply, in memory of their own. */
  readBack(maxBytes: number): Buffer {
    return this.#store.spillFile.take(this.#spilled!, Buffer.allocUnsafeSlow(Math.min(maxBytes, this.spilledBytes)));
  }

  /** Call it once, when the reply has gone or never will. */
  drop(): void {
    if (this.#spilled) this.#store.spillFile.drop(this.#spilled);
    else this.#store.bytesInMemory -= this.length;
  }
}

/**
 * The replies of one connection that leave in no common order, since each waits for the flow control of its own stream.
 * They have the bound on memory that an outbox's replies have.
 */
export class ReplyStore {
  bytesInMemory = 0;
  readonly spillFile = new SpillFile();

  /** It throws, and has kept nothing, if neither the memory nor the file has room. */
  keep(parts: Uint8Array[]): StoredReply {
    return new StoredReply(this, parts);
  }
}
