import type { DescMessage, Message, MessageInitShape } from '@bufbuild/protobuf';
import { oneOf } from '../../core/arguments.js';
import { deferred, type Deferred } from '../../core/async.js';
import { protocolError } from '../../core/control/frames.js';
import { allowBriefly, Deadline } from '../../core/deadline.js';
import { FarlaneError, hasCode, messageOf } from '../../core/errors.js';
import { IdTable } from '../../core/id-table.js';
import { Connection } from '../connection/connection.js';
import type { Parcel } from '../connection/outbox.js';
import type { Pipe } from '../connection/pipe.js';
import type { StreamEnd } from '../connection/stream-end.js';
import { offerOf } from '../connection/stream-table.js';
import { RpcError, Status } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { bytesOf, NO_BYTES, readFields } from '../options.js';
import { compressions, type RpcTransport } from '../types.js';
import { addChecksums, hasChecksum } from '../wire/checksum.js';
import { compress } from '../wire/compression.js';
import { encodeHead } from '../wire/encode-meta.js';
import { Meta, Notice, StreamFrame } from '../wire/meta.js';
import type { Dispatcher } from './dispatcher.js';
import type { ServerSettings } from './options.js';
import type { Route } from './routes.js';
import { ServerCall, type Origin } from './server-call.js';

const MAX_ERROR_LENGTH = 4000;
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
export class ServerConnection extends Connection implements Origin {
  principal: unknown;
  readonly #dispatcher: Dispatcher;
  /** Those whose handlers did not answer at once. */
  readonly #running = new IdTable<ServerCall>();
  readonly #accepted = new Map<ServerCall, StreamEnd[]>();
  #runningBytes = 0;
  #door: 'shut' | 'checking' | 'open';
  /** Set from our `goAway` until the client's. */
  #lastCall: Deferred<void> | undefined;

  constructor(pipe: Pipe, peerAddress: string, settings: ServerSettings, dispatcher: Dispatcher) {
    super(pipe, peerAddress, settings);
    this.#dispatcher = dispatcher;
    this.#door = settings.authenticate ? 'shut' : 'open';
  }

  get transport(): RpcTransport {
    return this.pipe.transport;
  }

  protected override get isFull(): boolean {
    return (
      super.isFull ||
      this.#door === 'checking' ||
      this.outbox.unsentBytes > rpcLimits.unsentReplyBytes ||
      this.#running.size >= rpcLimits.callsPerConnection ||
      this.#runningBytes > rpcLimits.requestBytesPerConnection
    );
  }

  onFrame(meta: Meta, message: Buffer, attachment: Buffer): void {
    if (!meta.isCall) return this.#takeNotice(meta);
    if (this.#door === 'shut') void this.#authenticate(meta, message, attachment);
    else this.#serve(meta, message, attachment);
    this.flushIfMuch();
    this.regulate();
  }

  acceptStreams(call: ServerCall): StreamEnd[] {
    const offer = call.meta.streams;
    if (!offer) return [];
    if (!this.#accepted.has(call)) this.#accepted.set(call, this.streams.create(offer.ids.length));
    const streams = this.#accepted.get(call)!;
    if (call.abandonment) for (const stream of streams) stream.fail(call.abandonment);
    return [...streams];
  }

  answer(call: ServerCall, answer: MessageInitShape<DescMessage>): void {
    if (call.abandonment) return this.#conclude(call, undefined, false);
    const { reply, meta: asked } = call;
    const meta = replyTo(asked);
    const attachment = bytesOf("the reply's attachment", reply.attachment);
    let message = call.route.output.encode(answer);
    if (reply.compression !== undefined) {
      meta.compression = compressions.indexOf(oneOf('compression', reply.compression, compressions));
      message = compress(meta.compression, message);
    }
    if (message.length + attachment.length > rpcLimits.largestFrameBytes)
      throw new Error('it is larger than a frame can be');
    meta.fields = readFields("the reply's fields", reply.fields);
    if (hasChecksum(asked)) {
      meta.checksumRunsOn = asked.checksumRunsOn;
      addChecksums(meta, message, attachment, this.isFarlane);
    }
    if (asked.streams) meta.streams = offerOf(this.#accepted.get(call) ?? []);
    this.#conclude(call, this.#reply(asked, meta, message, attachment), true);
  }

  refuse(call: ServerCall, error: RpcError): void {
    if (!call.abandonment) this.#sendError(call.meta, error, this.isFarlane ? Notice.hasRun : Notice.none);
    this.#conclude(call, undefined, false);
  }

  /** Tells a Farlane client to take its next calls elsewhere, and serves those that it sends before it has heard. */
  async sayGoAway(deadline: Deadline): Promise<void> {
    if (!this.isFarlane) return;
    this.#lastCall = deferred();
    this.sendNotice(Notice.goAway);
    await allowBriefly(Promise.race([this.#lastCall.promise, this.closed]), GO_AWAY_MS, deadline);
    this.#lastCall = undefined;
  }

  protected onEnd(error: FarlaneError): void {
    const reason = new FarlaneError('CLOSED', `the caller is gone: ${error.message}`, { cause: error });
    for (const call of this.#running) call.abandon(reason);
  }

  #takeNotice({ notice, idLow }: Meta): void {
    if (!this.isFarlane || notice === Notice.none) throw protocolError('a frame that is no call');
    if (notice === Notice.goAway) this.#lastCall?.resolve();
    const call = notice === Notice.cancel && this.#running.find(({ meta }) => meta.idLow === idLow);
    if (!call) return;
    const reason = new FarlaneError('CLOSED', 'the caller has cancelled');
    call.abandon(reason);
    // They will never open, and the handler may be waiting on one.
    for (const stream of this.#accepted.get(call) ?? []) stream.fail(reason);
  }

  async #authenticate(meta: Meta, message: Buffer, attachment: Buffer): Promise<void> {
    this.#door = 'checking';
    try {
      this.principal = await this.#dispatcher.authenticate(Buffer.from(meta.credentials ?? NO_BYTES), this.peerAddress);
    } catch (error) {
      this.#sendError(meta, error as RpcError);
      using deadline = new Deadline('refusing a connection', { timeoutMs: rpcLimits.handshakeMs });
      return await this.close(error as RpcError, deadline);
    }
    this.#door = 'open';
    if (!this.failure) this.onFrame(meta, message, attachment);
  }

  #serve(meta: Meta, message: Buffer, attachment: Buffer): void {
    if (meta.notice === Notice.offer && !this.isFarlane) {
      this.isFarlane = true;
      this.sendNotice(Notice.welcome);
    }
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
      route = this.#dispatcher.admit(meta.service, meta.method, this.#dispatcher.isStopping && !this.#lastCall);
      request = route.input.open(meta, message, attachment, this.settings.maxFrameBytes);
    } catch (error) {
      if (!route) return this.#sendError(meta, error as RpcError);
      route.errorCount++;
      if (hasCode(error, 'PROTOCOL_ERROR')) return this.end(error);
      return this.#sendError(meta, new RpcError(Status.badRequest, `cannot read the request: ${messageOf(error)}`));
    }
    const call = new ServerCall(route, this, meta, attachment, meta.decodedBytes + attachment.length);
    this.#dispatcher.run(call, request);
    if (call.hasEnded) return;
    this.#running.add(call);
    this.#runningBytes += call.byteLength;
  }

  #sendError(asked: Meta, { status, message }: RpcError, notice: number = Notice.none): void {
    const meta = Object.assign(replyTo(asked), { status, notice, errorText: message.slice(0, MAX_ERROR_LENGTH) });
    this.#reply(asked, meta, NO_BYTES, NO_BYTES);
  }

  /** The reply to a call that offers streams is the first message of the first, even if they are declined. */
  #reply(asked: Meta, meta: Meta, message: Uint8Array, attachment: Uint8Array): Parcel | undefined {
    if (this.failure) return undefined;
    if (!asked.streams) return this.send(meta, undefined, message, attachment);
    meta.attachmentBytes = attachment.length;
    const outer = { streamId: asked.streams.ids[0]!, sourceId: meta.streams?.ids[0] ?? -1n, type: StreamFrame.data };
    return this.sendStreamFrame(outer, [encodeHead(meta, message.length), message], attachment);
  }

  #conclude(call: ServerCall, parcel: Parcel | undefined, hasSucceeded: boolean): void {
    const offer = call.meta.streams;
    if (offer) {
      this.#accepted.get(call)?.forEach((stream, index) => {
        if (hasSucceeded) stream.open(offer, index);
        else stream.fail(new FarlaneError('CLOSED', 'its call failed'));
      });
      this.#accepted.delete(call);
    }
    if (parcel?.isHeld) void parcel.released().then(() => call.finish());
    else call.finish();
    if (!this.#running.delete(call)) return;
    this.#runningBytes -= call.byteLength;
    this.flushIfMuch();
    this.regulate();
  }
}
