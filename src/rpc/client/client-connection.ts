import { protocolError } from '../../core/control/frames.js';
import { FarlaneError } from '../../core/errors.js';
import { IdTable } from '../../core/id-table.js';
import { Connection } from '../connection/connection.js';
import type { Parcel } from '../connection/outbox.js';
import type { Pipe } from '../connection/pipe.js';
import type { StreamEnd } from '../connection/stream-end.js';
import { offerOf } from '../connection/stream-table.js';
import { RpcError, Status } from '../errors.js';
import { rpcLimits } from '../limits.js';
import type { ConnectionSettings } from '../options.js';
import { addChecksums } from '../wire/checksum.js';
import { FrameReader } from '../wire/frame-reader.js';
import { Notice, StreamFrame, type Meta, type StreamMeta } from '../wire/meta.js';

const NO_STREAMS: readonly StreamEnd[] = [];

/** What is sent, the same for each try. */
export interface Request {
  readonly meta: Meta;
  readonly route: Uint8Array;
  readonly message: Uint8Array;
  readonly attachment: Uint8Array;
  /** As it was when the call was made. */
  readonly attachmentBytes: number;
  readonly hasChecksum: boolean;
  readonly streamCount: number;
}

/** One try of a call on one connection. The connection sets its fields, and calls one of its last two methods once. */
export interface Exchange {
  id: number;
  parcel: Parcel | undefined;
  streams: readonly StreamEnd[];
  /** The caller's memory that the reply's attachment is landing in. */
  landing: Buffer | undefined;
  claimLanding(byteLength: number): Buffer | undefined;
  onReply(meta: Meta, message: Buffer, attachment: Buffer): void;
  onBreak(error: FarlaneError, mayHaveRun: boolean): void;
}

export interface ConnectionOwner {
  onGoAway(connection: ClientConnection, reason?: FarlaneError): void;
  onConnectionEnd(connection: ClientConnection): void;
}

/** A client's end of a baidu_std connection. */
export class ClientConnection extends Connection {
  /** Something has come back, so we know whether the server is Farlane, and it has seen our credentials. */
  hasHeard = false;
  /** The server has taken our credentials, so a later status 1004 is a handler's. */
  isAccepted = false;
  /** Its first reply had status 1004. If it now closes, it has refused our credentials and run nothing. */
  refusal: RpcError | undefined;
  readonly #owner: ConnectionOwner;
  readonly #credentials: Buffer | undefined;
  readonly #exchanges = new IdTable<Exchange>();
  /** Calls that were given up before we knew whether the server takes notices. */
  readonly #earlyCancels: number[] = [];
  /** The first streams of calls that were given up. A late reply comes on one, and names the streams to reset. */
  readonly #lateStreamIds = new Set<bigint>();
  #hasGoneAway = false;

  constructor(pipe: Pipe, address: string, settings: ConnectionSettings, owner: ConnectionOwner, credentials?: Buffer) {
    super(pipe, address, settings);
    this.#owner = owner;
    this.#credentials = credentials;
  }

  get isIdle(): boolean {
    return this.#exchanges.size === 0 && this.streams.size === 0;
  }

  /** If it throws it has sent nothing, and the exchange must be cancelled. */
  start(exchange: Exchange, request: Request): void {
    const { meta, route, message, attachment, hasChecksum, streamCount } = request;
    if (attachment.length !== request.attachmentBytes) {
      throw new RpcError(Status.badRequest, 'its attachment was detached or resized before it was sent');
    }
    if (this.outbox.ownBytes > rpcLimits.unsentCallBytes) {
      throw new RpcError(
        Status.overcrowded,
        `over ${rpcLimits.unsentCallBytes} bytes of earlier calls wait to be sent`,
      );
    }
    this.#exchanges.add(exchange);
    meta.idLow = exchange.id;
    meta.notice = this.hasHeard ? Notice.none : Notice.offer;
    meta.credentials = this.hasHeard ? undefined : this.#credentials;
    if (hasChecksum) addChecksums(meta, message, attachment, this.isFarlane || !this.hasHeard);
    exchange.streams = streamCount > 0 ? this.streams.create(streamCount) : NO_STREAMS;
    meta.streams = offerOf(exchange.streams);
    if (streamCount > 0) exchange.streams[0]!.onNestedReply = (frame) => this.#readNested(frame);
    exchange.parcel = this.send(meta, route, message, attachment);
    this.flushIfMuch();
  }

  /** Gives a try up. Nothing lands for it after this. Its parcel must have been recalled. */
  cancel(exchange: Exchange): void {
    if (!this.#exchanges.delete(exchange) || !exchange.parcel) return;
    if (exchange.landing) this.reader.abandon(exchange.landing);
    if (exchange.parcel.wasDropped) return;
    if (exchange.streams.length > 1) this.#expectLateReply(exchange.streams[0]!.id);
    if (this.isFarlane) this.sendNotice(Notice.cancel, exchange.id);
    else if (!this.hasHeard && this.#earlyCancels.length < rpcLimits.callsPerConnection)
      this.#earlyCancels.push(exchange.id);
  }

  landingFor({ idLow, idHigh, attachmentBytes }: Meta): Buffer | undefined {
    const exchange = idHigh === 0 ? this.#exchanges.get(idLow) : undefined;
    return exchange && (exchange.landing = exchange.claimLanding(attachmentBytes));
  }

  onFrame(meta: Meta, message: Buffer, attachment: Buffer): void {
    this.hasHeard = true;
    this.isAccepted ||= meta.status !== Status.notAuthenticated;
    if (meta.isCall) throw protocolError('a call where a reply belongs');
    if (meta.notice !== Notice.none && !meta.isReply) return this.#takeNotice(meta.notice);
    const exchange = meta.idHigh === 0 ? this.#exchanges.get(meta.idLow) : undefined;
    if (!exchange) return this.#resetStreams(meta);
    this.#exchanges.delete(exchange);
    exchange.onReply(meta, message, attachment);
  }

  override onStreamFrame(meta: StreamMeta, payload: Buffer): void {
    const isLateReply = this.#lateStreamIds.delete(meta.streamId) && meta.type === StreamFrame.data && !meta.continues;
    if (isLateReply) this.#readNested(payload);
    else super.onStreamFrame(meta, payload);
  }

  protected onEnd(error: FarlaneError): void {
    const exchanges = this.#exchanges.items();
    for (const exchange of exchanges) this.#exchanges.delete(exchange);
    this.#owner.onConnectionEnd(this);
    const refusal = this.isAccepted || error.code !== 'PEER_UNREACHABLE' ? undefined : this.refusal;
    for (const exchange of exchanges) exchange.onBreak(refusal ?? error, exchange.parcel!.hasStarted && !refusal);
  }

  /** A server that is told of a cancel in time never replies, so the oldest are forgotten. */
  #expectLateReply(streamId: bigint): void {
    const ids = this.#lateStreamIds.add(streamId);
    if (ids.size > rpcLimits.callsPerConnection) ids.delete(ids.values().next().value!);
  }

  #resetStreams({ streams }: Meta): void {
    if (!streams || this.outbox.ownBytes > rpcLimits.unsentCallBytes) return;
    for (const streamId of streams.ids) this.sendStreamFrame({ streamId, type: StreamFrame.reset });
  }

  #takeNotice(notice: number): void {
    if (notice === Notice.goAway && !this.#hasGoneAway) {
      this.#hasGoneAway = true;
      this.#owner.onGoAway(this);
      this.sendNotice(Notice.goAway);
    }
    if (notice !== Notice.welcome) return;
    this.isFarlane = true;
    for (const id of this.#earlyCancels.splice(0)) this.sendNotice(Notice.cancel, id);
  }

  #readNested(frame: Buffer): void {
    const refuse = (): never => {
      throw protocolError("a stream's first message that is not the reply to its call");
    };
    const reader = new FrameReader({ onFrame: this.onFrame.bind(this), onStreamFrame: refuse }, frame.length);
    reader.push(frame);
    if (!reader.isBetweenFrames) refuse();
  }
}
