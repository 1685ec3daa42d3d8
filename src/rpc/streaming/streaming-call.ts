import { setImmediate as nextTurn } from 'node:timers/promises';
import type { DescMessage, DescMethod, Message, MessageInitShape } from '@bufbuild/protobuf';
import { Deadline, FarlaneError, ignore, inContext, invalid, signalOf, type WorkSet } from '../../core/index.js';
import { errorInReply, failureOf, unreadableReply } from '../client/failures.js';
import { checkCallOptions, type ClientSettings } from '../client/options.js';
import type { StreamEnd } from '../connection/stream-end.js';
import { MessageError, RpcError, Status } from '../errors.js';
import { NO_BYTES, NO_FIELDS } from '../options.js';
import type { CallOptions, Messages, Replies, Reply } from '../types.js';
import { Codec, emptyCodec } from '../wire/codec.js';
import { Meta } from '../wire/meta.js';
import { FrameKind, packFrame, unpackFrame, type Frame } from './frames.js';
import { isIterable, streamsReplies, streamsRequests, TURN_MS, untilAborted } from './handlers.js';

type Init = MessageInitShape<DescMessage>;

/** What the calls of one streaming method share. */
export interface StreamingPlan {
  readonly method: DescMethod;
  readonly settings: ClientSettings;
  /** The client's streaming calls that have not ended. */
  readonly calls: WorkSet<Deadline>;
  /** Makes the ordinary call that opens the stream, through the interceptors and with its retries. */
  readonly open: (request: Init, options: CallOptions) => Promise<Reply>;
}

/** A client's end of a streaming call. Whatever ends it early expires it. */
class StreamingCall extends Deadline {
  readonly #plan: StreamingPlan;
  readonly #options: CallOptions;
  readonly #name: string;
  #opened: Reply | undefined;
  #stream: StreamEnd | undefined;
  #isPassedOn = false;

  constructor(plan: StreamingPlan, options: CallOptions) {
    const name = `${plan.method.parent.typeName}/${plan.method.name}`;
    super(name, { signal: options.signal });
    this.#plan = plan;
    this.#options = options;
    this.#name = name;
  }

  /** Yields each reply of a stream, and returns the last frame as a reply, whose message is that of a client's stream. */
  async *run(
    request: Init | Messages<Init>,
    onFields: (fields: Reply['fields']) => void,
  ): AsyncGenerator<Message, Reply> {
    const { method } = this.#plan;
    const { timeoutMs } = this.#options;
    const time = new Deadline(this.#name, { timeoutMs });
    this.addListener(() => time[Symbol.dispose]());
    try {
      const opened = await this.#open(streamsRequests(method) ? {} : (request as Init));
      const timeOut = (): void => this.expire(new RpcError(Status.timedOut, `it did not end in ${timeoutMs} ms`));
      if (time.expired) timeOut();
      else time.addListener(timeOut);
      if (streamsRequests(method))
        this.#sendAll(request as Messages<Init>).catch((error: unknown) => this.#failSending(error));
      for (;;) {
        const frame = await this.#read();
        const { meta, attachment } = frame;
        if (meta.fields) onFields(meta.fields);
        if (meta.idLow === FrameKind.last) {
          const message = this.#decode(frame, streamsReplies(method));
          return { ...opened, message, attachment, fields: meta.fields ?? NO_FIELDS, streams: [] };
        }
        if (!streamsReplies(method))
          throw this.#describe(new RpcError(Status.badReply, 'several replies came, and the method has one'));
        yield this.#decode(frame, false);
      }
    } finally {
      this.expire(new FarlaneError('CLOSED', 'the call has ended'));
    }
  }

  override expire(reason: unknown): void {
    if (this.expired) return;
    const isOwn = reason instanceof FarlaneError && reason !== this.#options.signal?.reason && !this.#isPassedOn;
    super.expire(isOwn ? this.#describe(reason) : reason);
    this[Symbol.dispose]();
    this.#plan.calls.delete(this);
    void this.#stream?.close({ timeoutMs: 0 });
  }

  async #open(request: Init): Promise<Reply> {
    const { open, settings, calls } = this.#plan;
    const { timeoutMs } = this.#options;
    // A stream has no time limit of its own by default, and the client's holds only for opening it.
    using patience = new Deadline(this.#name, {
      timeoutMs: timeoutMs === undefined ? settings.calls.timeoutMs : Infinity,
    });
    const text = `no reply came in ${settings.calls.timeoutMs} ms`;
    patience.addListener(() => this.expire(new RpcError(Status.timedOut, text)));
    calls.add(this);
    const options = { ...this.#options, signal: signalOf(this), timeoutMs: timeoutMs ?? Infinity, streams: 1 };
    const opened = (this.#opened = await open(request, options));
    const stream = (this.#stream = opened.streams[0] as StreamEnd | undefined);
    if (!stream)
      throw this.#describe(
        new RpcError(Status.badReply, 'the server opened no stream: it may be brpc, which has no streaming methods'),
      );
    if (this.expired) void stream.close({ timeoutMs: 0 });
    // What has arrived can be read after the client has closed.
    stream.whenEnded(() => calls.delete(this));
    return opened;
  }

  async #read(): Promise<Frame> {
    let frame: Frame | undefined;
    try {
      const bytes = this.expired ? undefined : await this.#stream!.read();
      frame = bytes && unpackFrame(bytes);
    } catch (error) {
      this.expire(error);
    }
    if (!frame) this.expire(new RpcError(Status.badReply, 'its stream was closed before the call had ended'));
    this.throwIfExpired();
    if (frame!.meta.status === 0) return frame!;
    throw this.#describe(errorInReply(frame!.meta));
  }

  #decode({ meta, message, attachment }: Frame, isEmpty: boolean): Message {
    const { method, settings } = this.#plan;
    try {
      return (isEmpty ? emptyCodec : Codec.of(method.output)).open(meta, message, attachment, settings.maxFrameBytes);
    } catch (cause) {
      throw this.#describe(unreadableReply(cause));
    }
  }

  /** Rejects with what the requests throw, or with why one of them cannot be sent. */
  async #sendAll(requests: Messages<Init>): Promise<void> {
    const { method, settings } = this.#plan;
    const codec = Codec.of(method.input);
    const compression = this.#options.compression ?? settings.calls.compression;
    const packing = { compression, hasChecksum: this.#options.checksum ?? settings.calls.checksum ?? false };
    let turnEndsAtMs = performance.now() + TURN_MS;
    for await (const request of untilAborted(requests, () => signalOf(this))) {
      if (typeof request !== 'object' || request === null) throw invalid('a request', 'an object', request);
      let message: Uint8Array;
      try {
        message = codec.encode(request);
      } catch (error) {
        throw inContext(`cannot encode a request of ${this.#name}`, error, 'INVALID_ARGUMENT');
      }
      if (!(await this.#write(packFrame(new Meta(), message, packing)))) return;
      if (performance.now() > turnEndsAtMs) turnEndsAtMs = (await nextTurn(TURN_MS)) + performance.now();
    }
    await this.#write(packFrame(Object.assign(new Meta(), { idLow: FrameKind.last }), NO_BYTES, packing));
  }

  /** Resolves with whether the call goes on. If the server has ended it, the reader learns why. */
  async #write(frame: Buffer): Promise<boolean> {
    try {
      if (!this.expired) await this.#stream!.write(frame);
      return !this.expired;
    } catch (error) {
      if (error instanceof MessageError)
        this.expire(new RpcError(Status.badRequest, error.message, { code: error.code }));
      return false;
    }
  }

  /** The program's own error reaches it as it is. */
  #failSending(error: unknown): void {
    this.#isPassedOn = true;
    this.expire(error);
  }

  #describe(error: FarlaneError): RpcError {
    return failureOf({ name: this.#name, server: this.#opened?.server, mayHaveRun: true }, error);
  }
}

function begin(plan: StreamingPlan, request: unknown, options: CallOptions): StreamingCall {
  checkCallOptions(options);
  for (const name of ['streams', 'into'] as const) {
    if (options[name] !== undefined)
      throw new FarlaneError('INVALID_ARGUMENT', `a streaming method takes no \`${name}\``);
  }
  if (streamsRequests(plan.method) && !isIterable(request))
    throw invalid('the requests', 'an array or an async iterable', request);
  return new StreamingCall(plan, options);
}

/** The function that a client has for a streaming method. */
export function bindStreaming(
  plan: StreamingPlan,
): (request: Init | Messages<Init>, options?: CallOptions) => Promise<Reply> | Replies {
  if (!streamsReplies(plan.method)) {
    return async (requests, options = {}) =>
      (await begin(plan, requests, options).run(requests, ignore).next()).value as Reply;
  }
  return (request, options = {}) => {
    const extras = { fields: NO_FIELDS, attachment: NO_BYTES as Buffer };
    async function* read(): AsyncGenerator<Message, void> {
      const call = begin(plan, request, options);
      replies.attachment = (yield* call.run(request, (fields) => (replies.fields = fields))).attachment;
    }
    const replies = Object.assign(read(), extras);
    return replies;
  };
}
