import type { Writable } from 'node:stream';
import { Condition } from '../../core/index.js';
import { httpLimits, rpcLimits } from '../limits.js';

/** The memory that the calls of one HTTP connection share. Past its limits they wait, and flow control holds the client back. */
export class Room {
  /** Requests that are being received, or whose handlers run. */
  requestBytes = 0;
  /** Finished replies that the client has not taken. */
  unsentBytes = 0;
  /** Calls that have not been given up by both sides. A handler may run on after its stream was reset. */
  runningCount = 0;
  readonly freed = new Condition();

  /** Whether a call that holds `ownBytes` may take more. What it holds itself never keeps it waiting. */
  mayReceive(ownBytes: number): boolean {
    return this.requestBytes - ownBytes <= rpcLimits.requestBytesPerConnection;
  }

  /** Counts a reply until its response closes. */
  countUnsent(byteLength: number, response: Writable): void {
    if (byteLength <= httpLimits.shortReplyBytes) return;
    this.unsentBytes += byteLength;
    response.once('close', () => {
      this.unsentBytes -= byteLength;
      this.freed.announce();
    });
  }

  get mayStart(): boolean {
    return this.unsentBytes <= rpcLimits.unsentReplyBytes && this.runningCount < rpcLimits.callsPerConnection;
  }
}
