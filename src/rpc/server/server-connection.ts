import { performance } from 'node:perf_hooks';
import type { DescMessage, Message, MessageInitShape } from '@bufbuild/protobuf';
import {
  allowBriefly,
  Deadline,
  deferred,
  FarlaneError,
  hasCode,
  IdTable,
  oneOf,
  protocolError,
  type Deferred,
} from '../../core/index.js';
import { Connection } from '../connection/connection.js';
import type { FrameBatch } from '../connection/outbox.js';
import type { Pipe } from '../connection/pipe.js';
import { fitsInMemory, ReplyStore } from '../connection/reply-store.js';
import type { Spilled } from '../connection/spill-file.js';
import type { StreamEnd } from '../connection/stream-end.js';
import { offerOf } from '../connection/stream-table.js';
import { MessageError, RpcError, Status, tooLarge, unreadableRequest } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { bytesOf, NO_BYTES, readFields } from '../options.js';
import { serveStreaming } from '../streaming/served-stream.js';
import { compressions, type RpcTransport } from '../types.js';
import { addChecksums, hasChecksum } from '../wire/checksum.js';
import { compress } from '../wire/compression.js';
import { encodeHead } from '../wire/encode-meta.js';
import { Meta, NO_STREAM, Notice, PROBE_SERVICE, StreamFrame, type StreamMeta } from '../wire/meta.js';
import { CallQueue, SLICE_MS, type QueueHost, type WaitingCall } from './call-queue.js';
import { ClientClock } from './client-clock.js';
import type { Dispatcher } from './dispatcher.js';
import type { ServerSettings } from './options.js';
import { ReplyPacer, type PacerHost } from './reply-pacer.js';
import type { Route } from './routes.js';
import { ServerCall, type Origin } from './server-call.js';

/** An error with this much text is a short reply, whatever its characters. */
const SHORT_ERROR_LENGTH = 300;
/** How long a client gets to answer our `goAway`. */
const GO_AWAY_MS = 1000;

function replyTo({ idLow, idHigh }: Meta): Meta {
  const meta = new Meta();
  meta.isReply = true;
  meta.idLow = idLow;
  meta.idHigh = idHigh;
  return meta;
}

/** A server's end of a baidu_std connection. */
export class ServerConnection extends Connection implements Origin, QueueHost, PacerHost {
  principal: unknown;
  /** The replies of streaming methods, until their streams have room for them. */
  readonly streamReplies = new ReplyStore();
  readonly #dispatcher: Dispatcher;
  /** Those whose handlers did not answer at once. */
  readonly #running = new IdTable<ServerCall>();
  readonly #accepted = new Map<ServerCall, StreamEnd[]>();
  #runningBytes = 0;
  readonly #queue: CallQueue = new CallQueue(this);
  readonly #pacer: ReplyPacer = new ReplyPacer(this);
  readonly #clock: ClientClock = new ClientClock(this);
  /** Of the slice's latest call. */
  #lastRoute: Route | undefined;
  #lastStartMs = 0;
  #lastArrival = { readCount: -1, atMs: 0 };
  #authentication: 'pending' | 'checking' | 'passed';
  /** Set from our `goAway` until the client's. */
  #lastCall: Deferred<void> | undefined;

  constructor(pipe: Pipe, peerAddress: string, settings: ServerSettings, dispatcher: Dispatcher) {
    super(pipe, peerAddress, settings);
    this.#dispatcher = dispatcher;
    this.#authentication = settings.authenticate ? 'pending' : 'passed';
  }

  get transport(): RpcTransport {
    return this.pipe.transport;
  }

  protected override get isCorked(): boolean {
    return this.#queue.isInSlice;
  }

  /**
   * We stop reading from a client that does not read its replies, but not at once: a call's time counts from when it is
   * read. A Farlane client is read for longer, since it may cancel.
   */
  protected override get isFull(): boolean {
    if (super.isFull || this.#authentication === 'checking') return true;
    return this.#isBehind && (this.isFarlane ? this.#queue.isFull : this.#queue.isLong);
  }

  /** While no call starts, the spill file is sure to run empty, which gives its space back. */
  get #isBehind(): boolean {
    return this.outbox.unsentBytes > rpcLimits.unsentReplyBytes || this.outbox.spillFile.byteLength > 0;
  }

  onFrame(meta: Meta, message: Buffer, attachment: Buffer): void {
    meta.receivedAtMs = performance.now();
    if (!meta.isCall) return this.takeNotice(meta);
    if (meta.timeoutMs > 0 && meta.stamp === undefined) meta.delayMs = meta.receivedAtMs - this.#arrivedByMs(meta);
    if (this.#authentication === 'pending') void this.#authenticate(meta, message, attachment);
    else this.#enqueue(meta, message, attachment);
    this.regulate();
  }

  override noteSent(): void {
    super.noteSent();
    this.serveSoon();
  }

  serveSoon(): void {
    this.#queue.serveSoon();
  }

  mayStart({ meta }: WaitingCall): boolean {
    if (this.#isBehind) return false;
    if (!this.#clock.confirms(meta)) return false;
    if (this.#running.size === 0) return true;
    if (this.#running.size >= rpcLimits.callsPerConnection) return false;
    if (this.#runningBytes > rpcLimits.requestBytesPerConnection) return false;
    const route = this.#dispatcher.routes.get(meta.service, meta.method);
    return !route || this.#pacer.allows(route, meta.receivedAtMs);
  }

  start(waiting: WaitingCall, nowMs: number): ServerCall | undefined {
    try {
      const running = this.#serve(waiting, nowMs);
      this.flushIfMuch();
      return running ?? undefined;
    } catch (error) {
      this.endAfter(error);
      return undefined;
    }
  }

  onSliceEnd(nowMs: number): void {
    if (this.#lastRoute) this.#lastRoute.mayBeSlow = nowMs - this.#lastStartMs > SLICE_MS;
    this.#lastRoute = undefined;
    this.flush();
    this.regulate();
  }

  acceptStreams(call: ServerCall): StreamEnd[] {
    const offer = call.meta.streams;
    if (!offer) return [];
    if (!this.#accepted.has(call)) this.#accepted.set(call, this.streams.create(offer.ids.length));
    const streams = this.#accepted.get(call)!;
    for (const stream of streams) stream.isWritable = offer.isWritable;
    if (call.abandonment) for (const stream of streams) stream.fail(call.abandonment);
    return [...streams];
  }

  answer(call: ServerCall, answer: MessageInitShape<DescMessage>): void {
    if (call.abandonment) return this.#conclude(call);
    const { reply, meta: asked } = call;
    const meta = replyTo(asked);
    const attachment = bytesOf("the reply's attachment", reply.attachment);
    let message = call.route.output.encode(answer);
    const byteLength = message.length + attachment.length;
    if (byteLength > this.peerMaxFrameBytes) throw tooLarge('it', byteLength, this.peerMaxFrameBytes);
    if (reply.compression !== undefined) {
      meta.compression = compressions.indexOf(oneOf('compression', reply.compression, compressions));
      message = compress(meta.compression, message);
    }
    if (message.length + attachment.length > rpcLimits.largestFrameBytes)
      throw tooLarge('it', byteLength, rpcLimits.largestFrameBytes);
    meta.fields = readFields("the reply's fields", reply.fields);
    if (hasChecksum(asked)) {
      meta.checksumRunsOn = asked.checksumRunsOn;
      addChecksums(meta, message, attachment, this.isFarlane);
    }
    if (asked.streams) meta.streams = offerOf(this.#accepted.get(call) ?? []);
    const { unsentBytes } = this.outbox;
    const batch = this.#reply(asked, meta, message, attachment);
    this.receipts.owe();
    this.#conclude(call, batch, this.outbox.unsentBytes - unsentBytes);
  }

  refuse(call: ServerCall, error: RpcError): void {
    if (!call.abandonment) {
      const isTooLarge = error.status === Status.badReply && error.cause instanceof MessageError;
      this.#sendError(call.meta, error, isTooLarge ? Notice.tooLarge : Notice.hasRun);
      this.receipts.owe();
    }
    this.#conclude(call);
  }

  /** Tells a Farlane client to take its next calls elsewhere, and serves those that it sends before it has heard. */
  async sayGoAway(deadline: Deadline): Promise<void> {
    if (!this.isFarlane) return;
    this.#lastCall = deferred();
    this.sendNotice(Notice.goAway);
    await allowBriefly(Promise.race([this.#lastCall.promise, this.closed]), GO_AWAY_MS, deadline);
    this.#lastCall = undefined;
  }

  /** Lets the calls that it has taken, and their streams, finish until the deadline. */
  async finishWork(deadline: Deadline): Promise<void> {
    while (this.#queue.size > 0 && (await deadline.allow(this.#queue.served.next())));
    await deadline.allow(this.#running.emptied());
    await deadline.allow(this.streams.emptied());
    // The client can take these elsewhere.
    for (const { meta } of this.#queue.clear()) {
      this.#sendError(meta, new RpcError(Status.stopping, 'the server is stopping'));
    }
  }

  protected onEnd(error: FarlaneError): void {
    const reason = new FarlaneError('CLOSED', `the caller is gone: ${error.message}`, { cause: error });
    this.#queue.clear();
    for (const call of this.#running) call.abandon(reason);
  }

  protected override takeNotice(meta: Meta): void {
    if (!this.isFarlane || meta.notice === Notice.none) throw protocolError('a frame that is no call');
    if (meta.notice === Notice.pong) {
      this.#clock.notePong(meta);
      this.serveSoon();
    }
    if (meta.notice === Notice.goAway) this.#lastCall?.resolve();
    else if (meta.notice === Notice.cancel) this.#cancel(meta.idLow);
    else super.takeNotice(meta);
  }

  /** A client that does not yet know what we are cancels in a form that brpc ignores. */
  protected override takeStreamFrame(meta: StreamMeta, payload: Buffer): void {
    if (meta.streamId === NO_STREAM && meta.consumedBytes && this.isFarlane) this.#cancel(meta.consumedBytes);
    else super.takeStreamFrame(meta, payload);
  }

  /** brpc's calls have no stamp, but the kernel knows how long they have at least been in the socket. It is asked once a read. */
  #arrivedByMs({ receivedAtMs }: Meta): number {
    if (this.#lastArrival.readCount !== this.readCount) {
      const ageMs = this.pipe.leastAgeMs?.() ?? 0;
      // The time is taken after the age, so that a pause between the two makes no call seem older.
      this.#lastArrival = { readCount: this.readCount, atMs: performance.now() - ageMs };
    }
    return Math.min(receivedAtMs, this.#lastArrival.atMs);
  }

  #cancel(idLow: number): void {
    if (this.#queue.remove(idLow)) return;
    const call = this.#running.find(({ meta }) => meta.idLow === idLow);
    if (!call) return;
    const reason = new FarlaneError('CLOSED', 'the caller has cancelled');
    call.abandon(reason);
    // They will never open, and the handler may be waiting on one.
    for (const stream of this.#accepted.get(call) ?? []) stream.fail(reason);
  }

  async #authenticate(meta: Meta, message: Buffer, attachment: Buffer): Promise<void> {
    this.#authentication = 'checking';
    try {
      this.principal = await this.#dispatcher.authenticate(Buffer.from(meta.credentials ?? NO_BYTES), this.peerAddress);
    } catch (error) {
      this.#sendError(meta, error as RpcError);
      using deadline = new Deadline('refusing a connection', { timeoutMs: rpcLimits.handshakeMs });
      return await this.close(error as RpcError, deadline);
    }
    this.#authentication = 'passed';
    if (!this.failure) this.#enqueue(meta, message, attachment);
    this.regulate();
  }

  #enqueue(meta: Meta, message: Buffer, attachment: Buffer): void {
    if (meta.notice === Notice.offer && !this.isFarlane) {
      super.takeNotice(meta);
      this.sendNotice(Notice.welcome);
    }
    if (meta.service === PROBE_SERVICE && this.isFarlane) return;
    if (this.#queue.isFull) {
      return this.#sendError(meta, new RpcError(Status.overLimit, 'too many calls of this connection wait to run'));
    }
    const byteLength = meta.decodedBytes + message.length + attachment.length;
    const isLate = this.#dispatcher.isStopping && !this.#lastCall;
    if (!this.isFarlane) meta.stamp = undefined;
    this.#clock.noteStamp(meta);
    this.#queue.add({ meta, message, attachment, byteLength, isLate });
  }

  /** Returns the call if its handler is still running. */
  #serve({ meta, message, attachment, isLate }: WaitingCall, nowMs: number): ServerCall | void {
    if (this.settings.rdma === 'required' && this.transport !== 'rdma') {
      const why = this.pipe.whyNotRdma ?? 'the client has no RDMA, or could not use it';
      return this.#sendError(
        meta,
        new RpcError(Status.rejected, `this server requires RDMA, and the call came over TCP: ${why}`),
      );
    }
    let route: Route | undefined;
    let request: Message;
    try {
      route = this.#dispatcher.admit(meta.service, meta.method, isLate);
      if (meta.stamp !== undefined) meta.delayMs = this.#clock.countedDelayMs(meta);
      if (meta.timeoutMs > 0 && meta.delayMs + nowMs - meta.receivedAtMs >= meta.timeoutMs) {
        route.errorCount++;
        return this.#sendError(meta, new RpcError(Status.timedOut, `its ${meta.timeoutMs} ms ran out while it waited`));
      }
      request = route.input.open(meta, message, attachment, this.settings.maxFrameBytes);
    } catch (error) {
      if (!route) return this.#sendError(meta, error as RpcError);
      route.errorCount++;
      return this.#sendError(
        meta,
        unreadableRequest(error),
        hasCode(error, 'LIMIT_EXCEEDED') ? Notice.tooLarge : Notice.none,
      );
    }
    // Finished replies leave before a handler that may hold the thread.
    if (route.mayBeSlow) this.flush();
    if (this.failure) return;
    route.mayBeSlow = false;
    this.#lastRoute = route;
    this.#lastStartMs = nowMs;
    const call = new ServerCall(route, this, meta, attachment, meta.decodedBytes + attachment.length);
    if (route.isStreaming) {
      const refusal = serveStreaming(this.#dispatcher, this, call, request);
      return refusal && this.#sendError(meta, refusal);
    }
    this.#dispatcher.run(call, request);
    if (call.hasEnded) return;
    this.#running.add(call);
    this.#runningBytes += call.byteLength;
    this.#pacer.noteStart(route);
    return call;
  }

  #sendError(asked: Meta, { status, message }: RpcError, notice: number = Notice.none): void {
    const meta = Object.assign(replyTo(asked), { status, errorText: message.slice(0, rpcLimits.errorLength) });
    if (this.isFarlane) meta.notice = notice;
    try {
      this.#reply(asked, meta, NO_BYTES, NO_BYTES);
    } catch {
      // It could not be spilled.
      meta.errorText = message.slice(0, SHORT_ERROR_LENGTH);
      this.#reply(asked, meta, NO_BYTES, NO_BYTES);
    }
  }

  /**
   * The reply to a call that offers streams is the first message of the first, even if they are declined.
   * It sends nothing if it throws.
   */
  #reply(asked: Meta, meta: Meta, message: Uint8Array, attachment: Uint8Array): FrameBatch | undefined {
    if (this.failure) return undefined;
    meta.attachmentBytes = attachment.length;
    const spilled = this.#spillIfFull(meta, message, attachment);
    if (!asked.streams) {
      const batch = spilled ? void this.sendSpilled(spilled) : this.send(meta, undefined, message, attachment);
      this.receipts.sentCount++;
      return batch;
    }
    const outer = { streamId: asked.streams.ids[0]!, sourceId: meta.streams?.ids[0] ?? -1n, type: StreamFrame.data };
    if (spilled) return void this.sendStreamFrame(outer, [spilled]);
    return this.sendStreamFrame(outer, [encodeHead(meta, message.length), message], attachment);
  }

  /** A reply's size is unknown until its handler ends, and any number of handlers can end at once. */
  #spillIfFull(meta: Meta, message: Uint8Array, attachment: Uint8Array): Spilled | undefined {
    const { bytesInMemory, spillFile } = this.outbox;
    if (bytesInMemory <= rpcLimits.unsentReplyBytes) return undefined;
    const head = encodeHead(meta, message.length);
    const byteLength = head.length + message.length + attachment.length;
    return fitsInMemory(bytesInMemory, byteLength) ? undefined : spillFile.write([head, message, attachment]);
  }

  /** Only a call that has succeeded has `replyBytes`. */
  #conclude(call: ServerCall, batch?: FrameBatch, replyBytes?: number): void {
    const offer = call.meta.streams;
    if (offer) {
      this.#accepted.get(call)?.forEach((stream, index) => {
        if (replyBytes !== undefined) stream.open(offer, index);
        else stream.fail(new FarlaneError('CLOSED', 'its call failed'));
      });
      this.#accepted.delete(call);
    }
    if (batch?.isHeld) void batch.released().then(() => call.finish());
    else call.finish();
    if (!this.#running.delete(call)) return;
    this.#runningBytes -= call.byteLength;
    this.#pacer.noteEnd(call.route, replyBytes);
    this.serveSoon();
    this.flushIfMuch();
    this.regulate();
  }
}
