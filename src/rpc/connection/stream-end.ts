import {
  allowBriefly,
  checkPayload,
  checkWaitOptions,
  closeWithin,
  Condition,
  Deadline,
  FarlaneError,
  inContext,
  protocolError,
  Queue,
  Semaphore,
  waitOptionNames,
  type WaitOptions,
} from '../../core/index.js';
import { notUtf8, tooLarge, type MessageError } from '../errors.js';
import { rpcLimits } from '../limits.js';
import type { ConnectionSettings } from '../options.js';
import type { Stream } from '../types.js';
import { StreamFrame, type StreamMeta, type StreamOffer } from '../wire/meta.js';
import type { Outbox, FrameBatch } from './outbox.js';
import { isHurried, type NoticeSender, type Receipts } from './receipts.js';
import type { StoredReply } from './reply-store.js';

/** What holding a frame or a message costs besides its bytes. */
export const OVERHEAD_BYTES = 128;
/** A message is cut into frames of this size, so that it does not hold up calls and other streams. */
const FRAME_BYTES = 256 * 1024;
const UNSENT_BYTES = 4 * FRAME_BYTES;
/** A smaller message is copied, or it would keep the whole chunk that it came in. */
const KEPT_AS_VIEW_BYTES = 4096;

/**
 * A brpc server reports what it read just after its reply only together with a later message. If that filled the window,
 * one more goes after this long.
 */
const FIRST_FEEDBACK_MS = 200;

/** The flow control that the streams of one connection share. `StreamTable` implements and explains it. */
export interface SharedWindow {
  unfinishedBytes: number;
  promisedBytes: number;
  lastCloseCount: number;
  waitingCount: number;
  readonly unreported: Set<bigint>;
  readonly blocked: Set<StreamEnd>;
  readonly longMessageTurn: Semaphore;
  hasRoom(aheadBytes: number): boolean;
  wakeBlocked(): void;
  countUnread(byteLength: number): void;
  remove(stream: StreamEnd): void;
}

/** What streams need of their connection. `Connection` implements and explains it. */
export interface StreamHost extends NoticeSender {
  readonly peerAddress: string;
  readonly settings: ConnectionSettings;
  readonly streams: SharedWindow;
  readonly outbox: Outbox;
  readonly receipts: Receipts;
  readonly sent: Condition;
  readonly peerMaxFrameBytes: number;
  readonly failure: FarlaneError | undefined;
  readonly closeReason: FarlaneError | undefined;
  readonly loss: FarlaneError | undefined;
  regulate(): void;
  sendStreamFrame(meta: StreamMeta, parts?: Uint8Array[], borrowed?: Uint8Array): FrameBatch | undefined;
}

/** A stream's part of its connection's `unreadBytes`. */
interface Unread {
  readonly streams: SharedWindow;
  byteLength: number;
}

/** The messages of a stream that has ended count until they are read or dropped, or the program lets go of the stream. */
const forgotten = new FinalizationRegistry<Unread>(({ streams, byteLength }) => streams.countUnread(-byteLength));

const closedError = (): FarlaneError => new FarlaneError('CLOSED', 'the stream is closed');

/** A program's bytes, or a reply that has been spilled. */
type Outgoing = Uint8Array | StoredReply;

/** A copy of up to `maxBytes` from `offset`. A spilled reply can be read only in order. */
function pieceOf(message: Outgoing, length: number, offset: number, maxBytes: number): Buffer {
  if (!(message instanceof Uint8Array)) return message.readBack(maxBytes);
  if (message.length === length) return Buffer.from(message.subarray(offset, offset + maxBytes));
  throw new FarlaneError('INVALID_ARGUMENT', 'the message was detached while it was being sent');
}

/** Our end of a stream. */
export class StreamEnd implements Stream {
  readonly id: bigint;
  /** Takes the first message, which is the reply to the call that offered the stream. */
  onNestedReply: ((frame: Buffer | MessageError) => void) | undefined;
  /** False if the other end has no reader. A server knows that before the stream opens. */
  isWritable = true;
  readonly #connection: StreamHost;
  readonly #messages = new Queue<Buffer>();
  readonly #change = new Condition();
  readonly #turn = new Semaphore(1);
  #peer: { id: bigint; needsFeedback: boolean } | undefined;
  /** What a handler wrote before its reply, until it is sent. It needs no room yet: the client may read only after the reply. */
  readonly #early = new Queue<Buffer>();
  /** The program has closed it. This frame follows the early messages. */
  #lastFrame: number | undefined;
  #pieces: Buffer[] = [];
  #pieceBytes = 0;
  readonly #unread: Unread;
  /** The number, among the connection's receipts, of our last frame of data. */
  #owedCount = 0;
  #waitingReadCount = 0;
  #isPeerBlocked = false;
  #isWanted = false;
  #producedBytes = 0;
  #acknowledgedBytes = 0;
  #consumedBytes = 0;
  #isFeedbackDue = false;
  #hasOverstepped = false;
  #onEnd: ((error: FarlaneError) => void) | undefined;
  #end: { error: FarlaneError; isOrderly: boolean } | undefined;

  constructor(connection: StreamHost, id: bigint) {
    this.#connection = connection;
    this.id = id;
    this.#unread = { streams: connection.streams, byteLength: 0 };
  }

  get hasUnsentMessages(): boolean {
    return this.#peer !== undefined && this.#early.length > 0;
  }

  get hasUnconfirmedWrites(): boolean {
    return this.#owedCount > this.#connection.receipts.confirmedCount || this.#early.length > 0;
  }

  /** Why nothing more can be written. */
  get #writeError(): FarlaneError | undefined {
    return this.#end?.error ?? (this.#lastFrame === undefined ? this.#connection.closeReason : closedError());
  }

  /** It has one listener, which is called at once if it has ended already. */
  whenEnded(listener: (error: FarlaneError) => void): void {
    if (this.#end) listener(this.#end.error);
    else this.#onEnd = listener;
  }

  wake(): void {
    this.#change.announce();
  }

  /** `index` is its place among the streams of the call. */
  open({ ids, needsFeedback, isWritable }: StreamOffer, index: number): void {
    this.#peer = { id: ids[index]!, needsFeedback };
    this.isWritable = isWritable;
    void this.#sendEarly();
    this.#change.announce();
  }

  async read(options: WaitOptions = {}): Promise<Buffer | undefined> {
    waitOptionNames.check(options);
    checkWaitOptions(options);
    if (this.#messages.length === 0) {
      using deadline = new Deadline('waiting for a message of a stream', options);
      this.#waitingReadCount++;
      try {
        while (this.#messages.length === 0 && !this.#end && this.#lastFrame === undefined) {
          if (this.#isPeerBlocked) this.#sendFeedbackSoon();
          await this.#waitForPeer(deadline);
        }
      } finally {
        this.#waitingReadCount--;
      }
    }
    const message = this.#messages.shift();
    if (message) this.#noteConsumed(message.length);
    else if (this.#end?.isOrderly === false) throw this.#report(this.#end.error);
    return message;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer> {
    try {
      for (let message; (message = await this.read());) yield message;
    } finally {
      await this.#close({});
    }
  }

  async write(message: string | Uint8Array, options: WaitOptions = {}): Promise<void> {
    checkPayload('the message', message);
    const bytes = typeof message === 'string' ? Buffer.from(message) : message;
    if (typeof message === 'string' && !message.isWellFormed()) throw notUtf8('the message');
    const { peerMaxFrameBytes } = this.#connection;
    if (bytes.length > peerMaxFrameBytes) throw tooLarge('the message', bytes.length, peerMaxFrameBytes);
    waitOptionNames.check(options);
    checkWaitOptions(options);
    await this.#writeInTurn(bytes, options);
  }

  /** For a reply of one part. It is dropped once it has been written, or cannot be. */
  writeStored(reply: StoredReply, options: WaitOptions): Promise<void> {
    return this.#writeInTurn(reply.parts?.[0] ?? reply, options).finally(() => reply.drop());
  }

  async #writeInTurn(bytes: Outgoing, options: WaitOptions): Promise<void> {
    using deadline = new Deadline('writing to a stream', options);
    if (!this.#turn.tryAcquire()) await this.#turn.acquire(deadline);
    try {
      await this.#write(bytes, deadline);
    } catch (error) {
      throw this.#report(error);
    } finally {
      this.#turn.release();
    }
  }

  async close(options: WaitOptions = {}): Promise<void> {
    await this.#close(options);
    const loss = this.#report(this.#connection.loss);
    if (loss && this.hasUnconfirmedWrites && !this.#end?.isOrderly && !isHurried(options)) throw loss;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  receive({ type, continues, consumedBytes, skippedBytes }: StreamMeta, payload: Buffer): void {
    if (type === StreamFrame.data) return this.#receiveData(payload, continues!, skippedBytes);
    if (type === StreamFrame.feedback) this.#acknowledgedBytes = Math.max(this.#acknowledgedBytes, consumedBytes!);
    else if (type === StreamFrame.blocked) this.#isPeerBlocked = true;
    else if (type === StreamFrame.wanted) this.#isWanted = true;
    else if (type === StreamFrame.close && this.#pieces.length === 0) {
      this.#send({ type: StreamFrame.close });
      this.#finish(new FarlaneError('CLOSED', 'the stream has been closed by its other end'), true);
    } else if (type === StreamFrame.reset || type === StreamFrame.close) {
      this.fail(new FarlaneError('CLOSED', 'it was reset by its other end'));
    }
    this.#change.announce();
  }

  /** What has arrived can still be read. */
  fail(error: FarlaneError): void {
    this.#finish(inContext(`the stream with ${this.#connection.peerAddress} broke`, error), false);
  }

  /** Tells the peer that not all has been sent. */
  reset(error: FarlaneError): void {
    if (!this.#end) this.#send({ type: StreamFrame.reset });
    this.fail(error);
  }

  /** The program hears of a break from this stream, so the close of the client or the server need not repeat it. */
  #report<Reason>(reason: Reason): Reason {
    this.#connection.streams.unreported.delete(this.id);
    return reason;
  }

  #close(options: WaitOptions): Promise<void> {
    return closeWithin(options, async (deadline) => {
      const hasTurn = await deadline.allow(this.#turn.acquire(deadline));
      this.#lastFrame ??= hasTurn ? StreamFrame.close : StreamFrame.reset;
      while (this.#messages.shift());
      this.#count(-this.#unread.byteLength);
      if (this.#peer && this.#early.length === 0) this.#sendLastFrame();
      this.#change.announce();
      if (hasTurn) this.#turn.release();
    });
  }

  #sendLastFrame(): void {
    if (this.#end || this.#lastFrame === undefined) return;
    const { receipts, streams } = this.#connection;
    this.#send({ type: this.#lastFrame });
    if (this.#owedCount > 0) streams.lastCloseCount = receipts.owe();
    this.#finish(closedError(), true);
  }

  async #waitForPeer(deadline: Deadline): Promise<void> {
    const connection = this.#connection;
    connection.streams.waitingCount++;
    connection.regulate();
    try {
      await deadline.race(this.#change.next());
    } finally {
      connection.streams.waitingCount--;
    }
  }

  async #waitForRoom(deadline: Deadline): Promise<void> {
    const { blocked } = this.#connection.streams;
    blocked.add(this);
    try {
      await this.#waitForPeer(deadline);
    } finally {
      blocked.delete(this);
    }
  }

  #hasRoomFor(byteLength: number): boolean {
    return this.#connection.streams.hasRoom(this.#producedBytes - this.#acknowledgedBytes + byteLength);
  }

  async #write(bytes: Outgoing, deadline: Deadline): Promise<void> {
    const connection = this.#connection;
    const { length } = bytes;
    const { streamWindowBytes } = connection.settings;
    if (!this.isWritable) throw new FarlaneError('UNSUPPORTED', 'the other end of the stream has no reader');
    while (!this.#writeError && this.#producedBytes - this.#acknowledgedBytes >= streamWindowBytes) {
      const mayBeUnreported = !connection.isFarlane && this.#acknowledgedBytes === 0 && !this.#hasOverstepped;
      if (!mayBeUnreported) await this.#waitForPeer(deadline);
      else if (!(await allowBriefly(this.#change.next(), FIRST_FEEDBACK_MS, deadline))) {
        deadline.throwIfExpired();
        this.#hasOverstepped = length > 0;
        break;
      }
    }
    while (!this.#writeError && this.hasUnsentMessages) await deadline.race(this.#change.next());
    const error = this.#writeError;
    if (error) throw error;
    if (this.#peer) await this.#sendMessage(bytes, length, deadline);
    else this.#early.push(pieceOf(bytes, length, 0, length));
    this.#producedBytes += length;
  }

  async #sendEarly(): Promise<void> {
    try {
      for (let message; (message = this.#early.peek()); this.#early.shift()) {
        await this.#sendMessage(message, message.length, new Deadline('writing to a stream'));
      }
      this.#sendLastFrame();
      this.#change.announce();
    } catch {
      // Only the end of the stream or of its connection stops it, and that has its own error.
    }
  }

  async #sendMessage(bytes: Outgoing, length: number, deadline: Deadline): Promise<void> {
    const { streams } = this.#connection;
    this.#isWanted = false;
    if (!this.#end && !this.#hasRoomFor(length)) this.#send({ type: StreamFrame.blocked });
    while (!this.#end && !this.#isWanted && !this.#hasRoomFor(length)) await this.#waitForRoom(deadline);
    const turn = length > FRAME_BYTES ? streams.longMessageTurn : undefined;
    streams.promisedBytes += length;
    try {
      if (turn && !turn.tryAcquire()) await turn.acquire(deadline);
      try {
        await this.#writeFrames(bytes, length, deadline);
      } finally {
        turn?.release();
      }
    } finally {
      streams.promisedBytes -= length;
      streams.wakeBlocked();
    }
  }

  async #writeFrames(bytes: Outgoing, length: number, deadline: Deadline): Promise<void> {
    const connection = this.#connection;
    for (let offset = 0; offset === 0 || offset < length; offset += FRAME_BYTES) {
      let piece: Buffer;
      try {
        while (!this.#end && connection.outbox.ownBytes > UNSENT_BYTES) await deadline.race(connection.sent.next());
        const error = this.#end?.error ?? connection.closeReason;
        if (error) throw error;
        piece = pieceOf(bytes, length, offset, FRAME_BYTES);
      } catch (error) {
        if (offset > 0) this.reset(new FarlaneError('CLOSED', 'a message was given up halfway'));
        throw error;
      }
      this.#send({ type: StreamFrame.data, continues: offset + FRAME_BYTES < length }, [piece]);
    }
    this.#owedCount = connection.receipts.owe();
  }

  #send(meta: Omit<StreamMeta, 'streamId'>, parts: Buffer[] = []): void {
    if (!this.#peer) return;
    this.#connection.sendStreamFrame({ ...meta, streamId: this.#peer.id, sourceId: this.id }, parts);
  }

  #receiveData(payload: Buffer, continues: boolean, skippedBytes = 0): void {
    const { streams } = this.#connection;
    const { maxFrameBytes } = this.#connection.settings;
    const byteLength = this.#pieceBytes + payload.length + skippedBytes;
    this.#isPeerBlocked = false;
    if (byteLength > maxFrameBytes) {
      const size = continues ? `at least ${byteLength}` : byteLength;
      if (this.onNestedReply) return this.onNestedReply(tooLarge('the reply', size, maxFrameBytes));
      return this.reset(tooLarge('a message', size, maxFrameBytes));
    }
    this.#pieces.push(payload.length < KEPT_AS_VIEW_BYTES ? Buffer.from(payload) : payload);
    this.#pieceBytes += payload.length;
    streams.unfinishedBytes += payload.length + OVERHEAD_BYTES;
    if (streams.unfinishedBytes > 2 * maxFrameBytes) {
      throw protocolError(`unfinished messages of over ${2 * maxFrameBytes} bytes, which is twice maxFrameBytes`);
    }
    if (continues) return;
    const message = this.#pieces.length === 1 ? this.#pieces[0]! : Buffer.concat(this.#pieces);
    this.#dropPieces();
    const takeReply = this.onNestedReply;
    this.onNestedReply = undefined;
    if (takeReply) return takeReply(message);
    if (this.#lastFrame !== undefined) return;
    this.#messages.push(message);
    this.#count(message.length + OVERHEAD_BYTES);
    this.#change.announce();
  }

  #dropPieces(): void {
    this.#connection.streams.unfinishedBytes -= this.#pieceBytes + this.#pieces.length * OVERHEAD_BYTES;
    [this.#pieces, this.#pieceBytes] = [[], 0];
  }

  #count(bytes: number): void {
    this.#unread.byteLength += bytes;
    this.#connection.streams.countUnread(bytes);
  }

  #noteConsumed(byteLength: number): void {
    this.#count(-byteLength - OVERHEAD_BYTES);
    this.#consumedBytes += byteLength;
    this.#sendFeedbackSoon();
  }

  #sendFeedbackSoon(): void {
    if (this.#end || this.#isFeedbackDue || !this.#peer?.needsFeedback) return;
    this.#isFeedbackDue = true;
    // After the messages that are taken without a pause.
    process.nextTick(this.#sendFeedback);
  }

  /** Reports would pile up for a peer that writes and never reads, so only one waits, and it covers the later ones. */
  readonly #sendFeedback = (): void => {
    const { outbox, sent } = this.#connection;
    if (this.#end) return;
    if (outbox.ownBytes > rpcLimits.unsentReplyBytes) return void sent.next().then(this.#sendFeedback);
    this.#isFeedbackDue = false;
    this.#send({ type: StreamFrame.feedback, consumedBytes: this.#consumedBytes });
    if (!this.#isPeerBlocked || this.#waitingReadCount === 0 || this.#messages.length > 0) return;
    this.#isPeerBlocked = false;
    this.#send({ type: StreamFrame.wanted });
  };

  #finish(error: FarlaneError, isOrderly: boolean): void {
    if (this.#end) return;
    this.#end = { error, isOrderly };
    this.#dropPieces();
    if (this.#unread.byteLength > 0) forgotten.register(this, this.#unread);
    this.#connection.streams.remove(this);
    this.#change.announce();
    this.#connection.sent.announce();
    this.#onEnd?.(error);
  }
}
