import { protocolError, Queue } from '../../core/index.js';
import { tooLarge } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { NO_BYTES } from '../options.js';
import { int32At } from './cursor.js';
import { decodeMeta, decodeStreamMeta } from './decode-meta.js';
import { CALL_MAGIC, HEADER_BYTES, STREAM_MAGIC, type Meta, type StreamMeta } from './meta.js';
import { scavenger } from './scavenger.js';
import { spareBuffers } from './spare-buffers.js';

/** With less than this to come, reading it by itself would cost more than copying it. */
const DIRECT_BYTES = 4096;

export interface FrameSink {
  /** If the meta claims more attachment than there is, the attachment is empty. Over the limit, both parts are. */
  onFrame(meta: Meta, message: Buffer, attachment: Buffer): void;
  onStreamFrame(meta: StreamMeta, payload: Buffer): void;
  /** Memory of the attachment's length for it to land in. It is asked only while the attachment is still to come. */
  landingFor?(meta: Meta): Buffer | undefined;
}

type Stage = 'header' | 'meta' | 'message' | 'attachment' | 'skipped';

const attachmentBytesOf = ({ attachmentBytes }: Meta, payloadBytes: number): number =>
  attachmentBytes >= 0 && attachmentBytes <= payloadBytes ? attachmentBytes : 0;

/** Cuts a stream into frames, however it arrives. It never writes to memory that it has handed out. */
export class FrameReader {
  readonly #sink: FrameSink;
  readonly #maxFrameBytes: number;
  readonly #header = Buffer.alloc(HEADER_BYTES);
  /** What has come while it was paused. */
  readonly #backlog = new Queue<Buffer>();
  #chunk: Buffer = NO_BYTES;
  #at = 0;
  #isPaused = false;
  #isReading = false;
  /** Of the frames that were handed out as views of a chunk. */
  #viewedCount = 0;

  // The frame that is being put together from several chunks.
  #stage: Stage = 'header';
  #filling: Buffer = this.#header;
  #wantedBytes = HEADER_BYTES;
  #filledBytes = 0;
  #meta: Meta | undefined;
  #streamMeta: StreamMeta | undefined;
  #message: Buffer = NO_BYTES;

  constructor(sink: FrameSink, maxFrameBytes: number) {
    this.#sink = sink;
    this.#maxFrameBytes = maxFrameBytes;
  }

  get isBetweenFrames(): boolean {
    return this.#stage === 'header' && this.#filledBytes === 0 && this.#at === this.#chunk.length;
  }

  /**
   * The chunk is ours for good, since frames are views of it, unless this returns true: then all of it has been copied.
   * This throws if the stream is not baidu_std.
   */
  push(chunk: Buffer): boolean {
    const viewedCount = this.#viewedCount;
    if (this.#at < this.#chunk.length || this.#backlog.length > 0) this.#backlog.push(chunk);
    else this.#turnTo(chunk);
    this.#read();
    if (this.#viewedCount !== viewedCount) scavenger.noteAllocation(chunk.length);
    return this.#viewedCount === viewedCount && this.#chunk === NO_BYTES && this.#backlog.length === 0;
  }

  /** Where the next bytes belong, if they are many. Fill its start at once, and call `advance`. */
  room(): Buffer | undefined {
    const hasBacklog = this.#isPaused || this.#at < this.#chunk.length || this.#backlog.length > 0;
    if (hasBacklog || this.#stage === 'skipped' || this.#wantedBytes - this.#filledBytes < DIRECT_BYTES)
      return undefined;
    this.#checkLanding();
    return this.#filling.subarray(this.#filledBytes);
  }

  advance(byteLength: number): void {
    this.#filledBytes += byteLength;
    this.#read();
  }

  /** It takes effect after the frame in hand. */
  setPaused(isPaused: boolean): void {
    this.#isPaused = isPaused;
    this.#read();
  }

  /** Stops writing to memory that `landingFor` gave. */
  abandon(landing: Buffer): void {
    if (this.#filling === landing) this.#filling = Buffer.allocUnsafeSlow(this.#wantedBytes);
  }

  #turnTo(chunk: Buffer): void {
    this.#chunk = chunk;
    this.#at = 0;
  }

  #read(): void {
    if (this.#isReading) return;
    this.#isReading = true;
    try {
      while (!this.#isPaused) {
        if (this.#filledBytes === this.#wantedBytes) this.#finishStage();
        else if (this.#at < this.#chunk.length) this.#consume();
        else {
          this.#turnTo(this.#backlog.shift() ?? NO_BYTES);
          if (this.#chunk === NO_BYTES) break;
        }
      }
    } finally {
      this.#isReading = false;
    }
  }

  #consume(): void {
    const chunk = this.#chunk;
    if (this.#stage === 'header' && this.#filledBytes === 0 && this.#takeWholeFrame(chunk, this.#at)) return;
    if (this.#stage !== 'skipped') this.#checkLanding();
    const copied =
      this.#stage === 'skipped'
        ? Math.min(chunk.length - this.#at, this.#wantedBytes - this.#filledBytes)
        : chunk.copy(this.#filling, this.#filledBytes, this.#at);
    this.#at += copied;
    this.#filledBytes += copied;
    if (this.#stage === 'header' && this.#filledBytes >= 4) this.#checkMagic(this.#header.readInt32BE(0));
  }

  #takeWholeFrame(chunk: Buffer, start: number): boolean {
    if (chunk.length - start < HEADER_BYTES) return false;
    const magic = int32At(chunk, start);
    const bodyBytes = int32At(chunk, start + 4) >>> 0;
    const metaBytes = int32At(chunk, start + 8) >>> 0;
    const metaEnd = start + HEADER_BYTES + metaBytes;
    const end = start + HEADER_BYTES + bodyBytes;
    if (end > chunk.length || bodyBytes > this.#maxFrameBytes) return false;
    this.#checkHeader(magic, bodyBytes, metaBytes);
    this.#at = end;
    this.#viewedCount++;
    if (magic === STREAM_MAGIC) {
      this.#sink.onStreamFrame(decodeStreamMeta(chunk, start + HEADER_BYTES, metaEnd), chunk.subarray(metaEnd, end));
      return true;
    }
    const meta = decodeMeta(chunk, start + HEADER_BYTES, metaEnd);
    const messageEnd = end - attachmentBytesOf(meta, end - metaEnd);
    this.#sink.onFrame(
      meta,
      chunk.subarray(metaEnd, messageEnd),
      messageEnd < end ? chunk.subarray(messageEnd, end) : NO_BYTES,
    );
    return true;
  }

  #checkMagic(magic: number): void {
    if (magic === CALL_MAGIC || magic === STREAM_MAGIC) return;
    throw protocolError('a frame that is not baidu_std: it begins with neither PRPC nor STRM');
  }

  #checkHeader(magic: number, bodyBytes: number, metaBytes: number): void {
    this.#checkMagic(magic);
    if (bodyBytes >= 2 ** 31) throw protocolError(`a frame of ${bodyBytes} bytes, which is more than baidu_std allows`);
    if (metaBytes > Math.min(bodyBytes, rpcLimits.metaBytes))
      throw protocolError(`a meta of ${metaBytes} bytes in a frame of ${bodyBytes}`);
  }

  /** A caller can detach its buffer under us. Its call fails, and the connection goes on. */
  #checkLanding(): void {
    if (this.#filling.length !== this.#wantedBytes) this.abandon(this.#filling);
  }

  #begin(stage: Stage, byteLength: number, into?: Buffer): void {
    this.#stage = stage;
    this.#filling = into ?? scavenger.allocate(byteLength);
    this.#wantedBytes = byteLength;
    this.#filledBytes = 0;
  }

  /** The payload is read and dropped, so that only its call or stream fails. */
  #skip(payloadBytes: number): void {
    const meta = this.#meta;
    if (meta) meta.flaw = tooLarge(meta.isCall ? 'the request' : 'the reply', payloadBytes, this.#maxFrameBytes);
    else this.#streamMeta!.skippedBytes = payloadBytes;
    this.#begin('skipped', payloadBytes, NO_BYTES);
  }

  #finishStage(): void {
    const header = this.#header;
    const filled = this.#filling;
    const magic = int32At(header, 0);
    const bodyBytes = int32At(header, 4) >>> 0;
    const metaBytes = int32At(header, 8) >>> 0;
    const payloadBytes = bodyBytes - metaBytes;
    if (this.#stage === 'header') {
      this.#checkHeader(magic, bodyBytes, metaBytes);
      return this.#begin('meta', metaBytes);
    }
    if (this.#stage === 'meta') {
      this.#meta = magic === CALL_MAGIC ? decodeMeta(filled, 0, metaBytes) : undefined;
      this.#streamMeta = this.#meta ? undefined : decodeStreamMeta(filled, 0, metaBytes);
      if (payloadBytes > this.#maxFrameBytes) return this.#skip(payloadBytes);
      return this.#begin('message', payloadBytes - (this.#meta ? attachmentBytesOf(this.#meta, payloadBytes) : 0));
    }
    const meta = this.#meta;
    if (this.#stage === 'message' && filled.length < payloadBytes) {
      this.#message = filled;
      return this.#begin(
        'attachment',
        payloadBytes - filled.length,
        this.#sink.landingFor?.(meta!) ?? spareBuffers.take(meta!.attachmentBytes),
      );
    }
    const message = this.#stage === 'attachment' ? this.#message : filled;
    const attachment = this.#stage === 'attachment' ? filled : NO_BYTES;
    this.#message = NO_BYTES;
    this.#begin('header', HEADER_BYTES, header);
    if (meta) this.#sink.onFrame(meta, message, attachment);
    else this.#sink.onStreamFrame(this.#streamMeta!, message);
  }
}
