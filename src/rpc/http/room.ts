import type { Writable } from 'node:stream';
import { Condition } from '../../core/index.js';
import { ReplyStore } from '../connection/reply-store.js';
import { httpLimits, rpcLimits } from '../limits.js';
import { SLICE_MS } from '../server/call-queue.js';

/** The memory that the calls of one HTTP connection share. Past its limits they wait, and flow control holds the client back. */
export class Room {
  /** Requests that are being received, or whose handlers run. */
  requestBytes = 0;
  /** All the replies that the client has not taken. */
  readonly replies = new ReplyStore();
  /** Pieces of the spilled ones that are on their way out. */
  readBackBytes = 0;
  /** Calls that have not been given up by both sides. A handler may run on after its stream was reset. */
  runningCount = 0;
  readonly freed = new Condition();
  /** Of the replies of calls that have ended. A stream that its client has paused must not keep other calls from starting. */
  #finishedBytes = 0;
  #sliceEndsAtMs: number | undefined;

  get figures(): { unsentBytes: number; spilledBytes: number } {
    const { bytesInMemory, spillFile } = this.replies;
    return { unsentBytes: bytesInMemory + this.readBackBytes, spilledBytes: spillFile.byteLength };
  }

  /** Whether a call that holds `ownBytes` may take more. What it holds itself never keeps it waiting. */
  mayReceive(ownBytes: number): boolean {
    return this.requestBytes - ownBytes <= rpcLimits.requestBytesPerConnection;
  }

  /** Counts a call's last reply until its response closes. */
  countFinished(byteLength: number, response: Writable): void {
    if (byteLength <= httpLimits.shortReplyBytes) return;
    this.#finishedBytes += byteLength;
    response.once('close', () => {
      this.#finishedBytes -= byteLength;
      this.freed.announce();
    });
  }

  /** Calls start for a slice of time. Then their replies leave, so that the client works on those while we serve the rest. */
  mayStart(): boolean {
    if (this.#finishedBytes > rpcLimits.unsentReplyBytes || this.runningCount >= rpcLimits.callsPerConnection)
      return false;
    if (this.#sliceEndsAtMs !== undefined) return performance.now() <= this.#sliceEndsAtMs;
    this.#sliceEndsAtMs = performance.now() + SLICE_MS;
    setImmediate(this.#endSlice);
    return true;
  }

  readonly #endSlice = (): void => {
    this.#sliceEndsAtMs = undefined;
    this.freed.announce();
  };
}
