import {
  allowBriefly,
  CANCEL_GRACE_MS,
  closedByPeer,
  Condition,
  Deadline,
  deferred,
  FarlaneError,
  inContext,
} from '../../core/index.js';
import { rpcLimits } from '../limits.js';
import { NO_BYTES, type ConnectionSettings } from '../options.js';
import { writeHead, writeStreamHead } from '../wire/encode-meta.js';
import { FrameReader, type FrameSink } from '../wire/frame-reader.js';
import { Meta, NO_STREAM, Notice, stampOf, StreamFrame, type StreamMeta } from '../wire/meta.js';
import { Outbox, type FrameBatch } from './outbox.js';
import type { Pipe, PipeHost } from './pipe.js';
import { Receipts } from './receipts.js';
import type { Spilled } from './spill-file.js';
import type { StreamHost } from './stream-end.js';
import { StreamTable } from './stream-table.js';

/** Frames gather until the end of the tick, or until they are this many bytes: then the peer can begin on them. */
const EARLY_FLUSH_BYTES = 16 * 1024;
/** How long a peer gets to close its side after we have closed ours, if it is owed nothing. */
const LINGER_MS = 1000;
/** What was written just before the deadline of a close gets this long to be confirmed. */
const LAST_RECEIPT_MS = 500;
/** While we do not read, only a write shows that the peer has gone. This is how often we write a probe. */
const PROBE_MS = 1000;

const isCounted = ({ type }: StreamMeta): boolean => type === StreamFrame.data || type === StreamFrame.close;

/** What both ends of a connection do: frames in and out, streams, holding the peer back, and ending. */
export abstract class Connection implements PipeHost, FrameSink, StreamHost {
  readonly outbox = new Outbox();
  readonly streams: StreamTable;
  readonly receipts: Receipts = new Receipts(this);
  /** Some of the outbox has gone, a receipt has come, or the connection has ended. */
  readonly sent = new Condition();
  /** Why it has ended. */
  failure: FarlaneError | undefined;
  /** The peer is Farlane too, and takes notices. */
  isFarlane = false;
  /** Only a Farlane peer announces its limit. */
  peerMaxFrameBytes = Infinity;
  /** Set once it has begun to close. Streams write no more. */
  closeReason: FarlaneError | undefined;
  /** Set if it has ended, and the peer may lack a reply or a write that was finished. */
  loss: FarlaneError | undefined;
  /** How often bytes have come. */
  readCount = 0;
  protected readonly reader: FrameReader;
  readonly #closed = deferred();
  #isFlushDue = false;
  #isPongDue = false;
  #isPaused = false;
  #hasPeerEnded = false;
  #probeTimer: NodeJS.Timeout | undefined;

  constructor(
    readonly pipe: Pipe,
    readonly peerAddress: string,
    readonly settings: ConnectionSettings,
  ) {
    this.reader = new FrameReader(this, settings.maxFrameBytes);
    this.streams = new StreamTable(this);
  }

  abstract onFrame(meta: Meta, message: Buffer, attachment: Buffer): void;
  protected abstract onEnd(error: FarlaneError): void;

  get closed(): Promise<void> {
    return this.#closed.promise;
  }

  /** Whether the program waits for something from the peer, beside what streams wait for. */
  protected get isExpecting(): boolean {
    return false;
  }

  /** Whether frames gather past the end of the tick, for a `flush` that will follow. */
  protected get isCorked(): boolean {
    return false;
  }

  /** Whether no more should be read. A Farlane peer holds itself back before that. */
  protected get isFull(): boolean {
    return !this.#hasPeerEnded && this.streams.isFull(this.isExpecting);
  }

  onStreamFrame(meta: StreamMeta, payload: Buffer): void {
    if (isCounted(meta)) this.receipts.noteReceived();
    if (meta.type === StreamFrame.data) this.streams.noteReceived(meta.skippedBytes ?? payload.length);
    if (meta.type === StreamFrame.close) this.#sendPong();
    this.takeStreamFrame(meta, payload);
    this.streams.reportReleased();
  }

  protected takeStreamFrame(meta: StreamMeta, payload: Buffer): void {
    this.streams.receive(meta, payload);
  }

  /** Takes the notices that mean the same at both ends. */
  protected takeNotice({ notice, idLow, idHigh, maxFrameBytes }: Meta): void {
    const count = (idLow >>> 0) + idHigh * 2 ** 32;
    if (notice === Notice.offer || notice === Notice.welcome) {
      this.isFarlane = true;
      if (maxFrameBytes > 0) this.peerMaxFrameBytes = maxFrameBytes;
    } else if (notice === Notice.ping) this.#sendPong();
    else if (notice === Notice.released) this.streams.notePeerReleased(count);
    else if (notice === Notice.receipt || notice === Notice.pong) {
      this.receipts.confirmedCount = count;
      this.sent.announce();
    }
  }

  receive(chunk: Buffer): boolean {
    this.readCount++;
    try {
      return !this.failure && this.reader.push(chunk);
    } catch (error) {
      this.endAfter(error);
      return false;
    }
  }

  room(): Buffer | undefined {
    return this.reader.room();
  }

  received(byteLength: number): void {
    this.readCount++;
    try {
      this.reader.advance(byteLength);
    } catch (error) {
      this.endAfter(error);
    }
  }

  noteSent(): void {
    if (this.#isPongDue) this.#sendPong();
    this.sent.announce();
    this.regulate();
  }

  /** Call it whenever `isFull` may have changed. */
  regulate(): void {
    if (this.failure || this.#isPaused === this.isFull) return;
    this.#isPaused = !this.#isPaused;
    this.pipe.setPaused(this.#isPaused);
    clearInterval(this.#probeTimer);
    if (this.#isPaused) this.#probeTimer = setInterval(this.#probe, PROBE_MS).unref();
    if (this.#isPaused) this.reader.setPaused(true);
    // Deferred, since the code that made room may be a handler or a pipe, and must not be re-entered.
    else queueMicrotask(this.#resume);
  }

  /** The message becomes the outbox's, and the attachment is borrowed. It sends nothing if it throws. */
  send(meta: Meta, route: Uint8Array | undefined, message: Uint8Array, attachment: Uint8Array): FrameBatch {
    const { outbox } = this;
    const batch = outbox.begin(Math.max(message.length, attachment.length));
    meta.attachmentBytes = attachment.length;
    writeHead(outbox, meta, route, message.length);
    outbox.add(message, true);
    outbox.add(attachment, false);
    this.#flushSoon();
    return batch;
  }

  /** For a whole frame that the outbox's spill file has just taken. */
  protected sendSpilled(frame: Spilled): void {
    this.outbox.begin(0);
    this.outbox.addSpilled(frame);
    this.#flushSoon();
  }

  /** `count` goes where a call has its id. */
  sendNotice(notice: number, count = 0): void {
    if (this.failure) return;
    const meta = Object.assign(new Meta(), { notice, idLow: count | 0, idHigh: Math.floor(count / 2 ** 32) });
    if (notice === Notice.welcome) meta.maxFrameBytes = this.settings.maxFrameBytes;
    if (notice === Notice.pong) meta.stamp = stampOf(performance.now());
    this.send(meta, undefined, NO_BYTES, NO_BYTES);
  }

  /** The answer shows that the peer's program has read all that went before. */
  ping(): void {
    this.sendNotice(Notice.ping);
  }

  /** The parts become the outbox's, and `borrowed` follows them. */
  sendStreamFrame(
    meta: StreamMeta,
    parts: (Uint8Array | Spilled)[] = [],
    borrowed: Uint8Array = NO_BYTES,
  ): FrameBatch | undefined {
    if (this.failure) return undefined;
    const { outbox } = this;
    const lengths = [...parts, borrowed].map(({ length }) => length);
    const batch = outbox.begin(Math.max(...lengths));
    const payloadBytes = lengths.reduce((total, length) => total + length);
    writeStreamHead(outbox, meta, payloadBytes);
    if (isCounted(meta)) this.receipts.sentCount++;
    if (meta.type === StreamFrame.data) this.streams.noteSent(payloadBytes);
    for (const part of parts) {
      if (part instanceof Uint8Array) outbox.add(part, true);
      else outbox.addSpilled(part);
    }
    outbox.add(borrowed, false);
    this.#flushSoon();
    return batch;
  }

  /** Takes a caller's memory back. If an RDMA device is still reading it, the promise resolves once that is over. */
  recall(batch: FrameBatch): Promise<void> | undefined {
    this.outbox.recall(batch);
    if (!batch.isHeld) return undefined;
    const giveUp = (): void => this.end(new FarlaneError('TIMEOUT', 'a send that was given up did not finish'));
    const timer = setTimeout(giveUp, CANCEL_GRACE_MS);
    return batch.released().then(() => clearTimeout(timer));
  }

  /**
   * Waits until the peer has all that it is owed, or until the deadline, and ends. Then `loss` tells which it was.
   * `isHurried` says that the program has asked for no wait at all.
   */
  async close(reason: FarlaneError, deadline: Deadline, isHurried = false): Promise<void> {
    this.closeReason ??= reason;
    this.receipts.sendIfDue();
    if (this.isFarlane && this.receipts.isOwing) this.ping();
    this.flush();
    const isLate = deadline.expired && !isHurried && this.receipts.isOwing;
    using grace = isLate ? new Deadline('closing', { timeoutMs: LAST_RECEIPT_MS }) : undefined;
    await this.#drain(grace ?? deadline);
    this.end(reason);
  }

  async #drain(deadline: Deadline): Promise<void> {
    const { outbox, receipts } = this;
    const isBehind = (): boolean => outbox.unsentBytes > 0 || (this.isFarlane && receipts.isOwing);
    while (!this.failure && isBehind()) if (!(await deadline.allow(this.sent.next()))) return;
    receipts.sendIfDue();
    this.flush();
    if (this.failure) return;
    const finished = this.pipe.finish();
    await (receipts.isOwing ? deadline.allow(finished) : allowBriefly(finished, LINGER_MS, deadline));
  }

  endInOrder(): void {
    this.#hasPeerEnded = true;
    // No more can come, so what streams had no room for is bounded.
    if (this.#isPaused && !this.isFull) {
      this.#isPaused = false;
      this.#resume();
    }
    this.end(closedByPeer());
  }

  /** The peer answers our close with its own, which is then not the reason. */
  end(cause: FarlaneError): void {
    if (this.failure) return;
    const error = (this.failure = this.closeReason ?? cause);
    this.#noteLoss(cause);
    clearInterval(this.#probeTimer);
    this.reader.setPaused(true);
    this.pipe.destroy();
    this.outbox.clear();
    this.streams.endAll(error);
    this.onEnd(error);
    this.sent.announce();
    this.#closed.resolve();
  }

  /** For a peer that does not read, the answers would pile up. So one waits, and it covers the later pings. */
  #sendPong(): void {
    this.#isPongDue = this.outbox.ownBytes > rpcLimits.unsentReplyBytes;
    if (!this.#isPongDue) this.receipts.send(Notice.pong);
  }

  #noteLoss(cause: FarlaneError): void {
    const { outbox, receipts } = this;
    // A peer that sends no receipts may have had everything long ago, so its end says nothing unless we are closing.
    if (!this.isFarlane && outbox.unsentBytes === 0 && (this.#hasPeerEnded || !this.closeReason)) {
      receipts.confirmedCount = receipts.sentCount;
    }
    if (!receipts.isOwing && !this.streams.hasUnsentMessages) return;
    this.streams.noteLoss();
    const what = `${this.peerAddress} may not have got all that was written to it`;
    this.loss =
      cause === this.closeReason
        ? new FarlaneError('TIMEOUT', `${what}: the time for closing ran out before it confirmed that`, {
            hint: 'The peer is slow, busy or frozen. Give `close` a longer `timeoutMs`.',
          })
        : inContext(what, cause);
  }

  protected endAfter(error: unknown): void {
    this.end(error instanceof FarlaneError ? error : inContext('cannot read a frame', error));
  }

  #flushSoon(): void {
    if (!this.#isFlushDue) process.nextTick(this.#flushAtEndOfTick);
    this.#isFlushDue = true;
  }

  /** For a caller that has done its bookkeeping, since sending can end the connection. */
  flushIfMuch(): void {
    if (this.outbox.unsentBytes >= EARLY_FLUSH_BYTES && !this.failure) this.pipe.flush();
  }

  protected flush(): void {
    if (!this.failure) this.pipe.flush();
  }

  readonly #flushAtEndOfTick = (): void => {
    this.#isFlushDue = false;
    if (!this.isCorked) this.flush();
  };

  readonly #probe = (): void => {
    if (this.outbox.unsentBytes > 0 || this.streams.unreadBytes === 0) return;
    this.sendStreamFrame({ streamId: NO_STREAM, type: StreamFrame.feedback, consumedBytes: 0 });
  };

  readonly #resume = (): void => {
    try {
      if (!this.failure && !this.#isPaused) this.reader.setPaused(false);
    } catch (error) {
      this.endAfter(error);
    }
  };
}
