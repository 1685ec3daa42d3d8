import type { Writable } from 'node:stream';
import { Condition, Queue } from '../../core/index.js';
import type { StoredReply } from '../connection/reply-store.js';
import { rpcLimits } from '../limits.js';
import type { Room } from './room.js';

/** Each stream reads back one piece at a time. A few get long ones, so that all of them together take under 7 MiB. */
const PIECE_BYTES = { long: 128 * 1024, short: 4096, allLong: 2 * 2 ** 20 };

/** Writes the replies of one response in order, from memory or from the spill file, and gives their room back. */
export class ResponseBody {
  readonly #output: Writable;
  readonly #room: Room;
  /** The first is a spilled one that is being read back. */
  readonly #waiting = new Queue<StoredReply>();
  /** Those in memory that the output has been given, and has not sent. */
  readonly #written = new Queue<StoredReply>();
  readonly #emptied = new Condition();
  #pieceBytes = 0;
  #finish: (() => void) | undefined;

  constructor(output: Writable, room: Room) {
    this.#output = output;
    this.#room = room;
    output.on('close', this.abandon);
  }

  /** One of a stream of replies. It returns a promise if the next has to wait. */
  write(reply: StoredReply): Promise<void> | undefined {
    if (reply.parts && this.#waiting.length === 0) this.#writeWhole(reply, reply.parts);
    else {
      this.#waiting.push(reply);
      this.#advance();
    }
    const isBehind = this.#output.writableNeedDrain || this.#room.replies.bytesInMemory > rpcLimits.spillPastBytes;
    return !this.#isEmpty && (isBehind || !reply.parts) ? this.#emptied.next() : undefined;
  }

  /** `finish` ends the response, once the output has been given all the replies. */
  end(last: StoredReply | undefined, finish: () => void): void {
    if (last) {
      this.#waiting.push(last);
      this.#room.countFinished(last.length, this.#output);
    }
    this.#finish = finish;
    this.#advance();
    // A handler that waits for room has nothing more to wait for.
    this.#emptied.announce();
  }

  /** Nothing more can be sent. */
  readonly abandon = (): void => {
    for (let reply; (reply = this.#waiting.shift() ?? this.#written.shift());) reply.drop();
    this.#holdPiece(0);
    this.#finish = undefined;
    this.#emptied.announce();
  };

  get #isEmpty(): boolean {
    return this.#waiting.length === 0 && this.#written.length === 0;
  }

  #advance(): void {
    for (let reply; (reply = this.#waiting.peek()); this.#waiting.shift()) {
      if (!reply.parts) return this.#pieceBytes === 0 ? this.#writePiece(reply) : undefined;
      this.#writeWhole(reply, reply.parts);
    }
    this.#finish?.();
    this.#finish = undefined;
  }

  #writeWhole(reply: StoredReply, parts: Uint8Array[]): void {
    this.#written.push(reply);
    for (const part of parts) this.#output.write(part, part === parts.at(-1) ? this.#afterReply : undefined);
  }

  #writePiece(reply: StoredReply): void {
    try {
      const piece = reply.readBack(PIECE_BYTES[this.#room.readBackBytes < PIECE_BYTES.allLong ? 'long' : 'short']);
      this.#holdPiece(piece.length);
      this.#output.write(piece, this.#afterPiece);
    } catch (error) {
      this.#output.destroy(error as Error);
    }
  }

  #holdPiece(byteLength: number): void {
    this.#room.readBackBytes += byteLength - this.#pieceBytes;
    this.#pieceBytes = byteLength;
  }

  readonly #afterReply = (): void => {
    this.#written.shift()?.drop();
    if (this.#isEmpty) this.#emptied.announce();
  };

  readonly #afterPiece = (error?: Error | null): void => {
    if (error) return this.abandon();
    this.#holdPiece(0);
    if (this.#waiting.peek()?.spilledBytes === 0) this.#waiting.shift();
    this.#advance();
    if (this.#isEmpty) this.#emptied.announce();
  };
}
