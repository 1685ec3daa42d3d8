import type { DescMessage, DescMethod, MessageInitShape } from '@bufbuild/protobuf';
import { deferred, FarlaneError, type Deferred } from '../../core/index.js';
import type { RpcError } from '../errors.js';
import { NO_FIELDS } from '../options.js';
import type { ServerCallTrace } from '../tracing.js';
import type { CallContext, Fields, ReplyExtras, Stream, Trace } from '../types.js';
import type { Meta } from '../wire/meta.js';
import { spareBuffers } from '../wire/spare-buffers.js';
import type { Route } from './routes.js';

/** Where a call came from, and where its answer goes: a connection, or one HTTP exchange. */
export interface Origin {
  readonly peerAddress: string;
  readonly transport: CallContext['transport'];
  readonly principal: unknown;
  acceptStreams(call: ServerCall): Stream[];
  /** Sends one of a stream of replies, as `RunningCall` says. Only an origin that serves streaming methods has it. */
  sendReply?: (call: ServerCall, reply: MessageInitShape<DescMessage>) => Promise<void> | undefined;
  /** If it throws, `refuse` follows. One of the two sees to it that the call's `finish` runs. */
  answer(call: ServerCall, message: MessageInitShape<DescMessage>): void;
  refuse(call: ServerCall, error: RpcError): void;
}

/** A call that a server has taken. Its signal and its promise are made only if the handler asks, since they are costly. */
export class ServerCall implements CallContext {
  /** Among the calls that its connection waits for. */
  id = 0;
  readonly reply: ReplyExtras = {};
  readonly startedAtMs = performance.now();
  /** Nobody waits for its answer any more. */
  abandonment: FarlaneError | undefined = undefined;
  hasEnded = false;
  /** Only if the tracing channel had subscribers when it started. */
  traced: ServerCallTrace | undefined = undefined;
  #controller: AbortController | undefined;
  #timer: NodeJS.Timeout | undefined;
  #finished: Deferred<void> | undefined;
  #hasFinished = false;
  #hasTimedOut = false;
  #isAttachmentReleased = false;

  constructor(
    readonly route: Route,
    readonly origin: Origin,
    readonly meta: Meta,
    readonly attachment: Buffer,
    /** The memory that the server holds for it. */
    readonly byteLength: number,
  ) {}

  get method(): DescMethod {
    return this.route.method;
  }

  get peerAddress(): string {
    return this.origin.peerAddress;
  }

  get transport(): CallContext['transport'] {
    return this.origin.transport;
  }

  get principal(): unknown {
    return this.origin.principal;
  }

  get fields(): Fields {
    return this.meta.fields ?? NO_FIELDS;
  }

  get requestId(): string | undefined {
    return this.meta.requestId;
  }

  get logId(): bigint | undefined {
    return this.meta.logId;
  }

  get trace(): Trace | undefined {
    return this.meta.trace;
  }

  get timeoutMs(): number | undefined {
    const { timeoutMs } = this.meta;
    // A timer can fire a little early.
    if (this.#hasTimedOut) return 0;
    return timeoutMs > 0
      ? Math.max(0, this.meta.receivedAtMs - this.meta.delayMs + timeoutMs - performance.now())
      : undefined;
  }

  get signal(): AbortSignal {
    if (this.#controller) return this.#controller.signal;
    const controller = (this.#controller = new AbortController());
    const { timeoutMs } = this;
    const timeOut = (): void => {
      this.#hasTimedOut = true;
      controller.abort(new FarlaneError('TIMEOUT', `the caller's ${this.meta.timeoutMs} ms are over`));
    };
    if (this.abandonment) controller.abort(this.abandonment);
    else if (timeoutMs === 0) timeOut();
    else if (timeoutMs !== undefined && !this.hasEnded) this.#timer = setTimeout(timeOut, timeoutMs).unref();
    return controller.signal;
  }

  get finished(): Promise<void> {
    return this.#hasFinished ? Promise.resolve() : (this.#finished ??= deferred()).promise;
  }

  releaseAttachment(): void {
    this.#isAttachmentReleased = true;
    if (this.#hasFinished) spareBuffers.giveBack(this.attachment);
  }

  acceptStreams(): Stream[] {
    if (this.hasEnded) throw new FarlaneError('CLOSED', 'streams must be accepted before the handler returns');
    return this.origin.acceptStreams(this);
  }

  sendReply(reply: MessageInitShape<DescMessage>): Promise<void> | undefined {
    return this.origin.sendReply!(this, reply);
  }

  abandon(reason: FarlaneError): void {
    this.abandonment ??= reason;
    this.#controller?.abort(reason);
  }

  /** Its handler has returned or thrown. */
  end(): void {
    this.hasEnded = true;
    if (this.#timer) clearTimeout(this.#timer);
  }

  finish(): void {
    this.#hasFinished = true;
    if (this.#isAttachmentReleased) spareBuffers.giveBack(this.attachment);
    this.#finished?.resolve();
  }
}
