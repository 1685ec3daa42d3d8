import type { DescMessage, Message, MessageInitShape } from '@bufbuild/protobuf';
import { FarlaneError, hasCode, ignore, messageOf, oneOf, optional } from '../../core/index.js';
import type { ReplyStore } from '../connection/reply-store.js';
import type { StreamEnd } from '../connection/stream-end.js';
import { RpcError, Status, tooLarge, unreadableRequest } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { bytesOf, NO_BYTES, readFields } from '../options.js';
import type { Dispatcher } from '../server/dispatcher.js';
import { ServerCall, type Origin } from '../server/server-call.js';
import { compressions, type Stream } from '../types.js';
import { hasChecksum } from '../wire/checksum.js';
import { Codec } from '../wire/codec.js';
import { Meta, Notice } from '../wire/meta.js';
import { FrameKind, packFrame, unpackFrame } from './frames.js';
import { requestStreamOf } from './handlers.js';

type Init = MessageInitShape<DescMessage>;

/** An error's text is cut to fit the client's limit, at three bytes a character, with this much left for the rest. */
const META_BYTES = 128;

/** What a streaming call needs of its connection. */
export interface StreamOpener extends Origin {
  readonly peerMaxFrameBytes: number;
  readonly streamReplies: ReplyStore;
  readonly settings: { readonly maxFrameBytes: number };
  acceptStreams(call: ServerCall): StreamEnd[];
}

/** A server's end of a streaming call from a Farlane client. */
class ServedStream implements Origin {
  readonly call: ServerCall;
  readonly #connection: StreamOpener;
  readonly #stream: StreamEnd;
  #hasSentFields = false;

  constructor(connection: StreamOpener, stream: StreamEnd, { route, meta, attachment, byteLength }: ServerCall) {
    this.#connection = connection;
    this.#stream = stream;
    this.call = new ServerCall(route, this, meta, attachment, byteLength);
    stream.whenEnded((cause) => {
      if (this.call.hasEnded) return;
      this.call.abandon(
        new FarlaneError('CLOSED', `the caller has cancelled, or is gone: ${cause.message}`, { cause }),
      );
    });
  }

  get peerAddress(): string {
    return this.#connection.peerAddress;
  }

  get transport(): Origin['transport'] {
    return this.#connection.transport;
  }

  get principal(): unknown {
    return this.#connection.principal;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Message> {
    const { method, signal } = this.call;
    const codec = Codec.of(method.input);
    for (;;) {
      const bytes = await this.#stream.read({ signal });
      if (!bytes) throw this.call.abandonment ?? new FarlaneError('CLOSED', 'the call has ended');
      let request: Message;
      try {
        const { meta, message, attachment } = unpackFrame(bytes);
        if (meta.idLow === FrameKind.last) return;
        request = codec.open(meta, message, attachment, this.#connection.settings.maxFrameBytes);
      } catch (cause) {
        throw unreadableRequest(cause);
      }
      yield request;
    }
  }

  acceptStreams(): Stream[] {
    return [];
  }

  sendReply({ method, reply, signal }: ServerCall, init: Init): Promise<void> {
    const meta = new Meta();
    if (!this.#hasSentFields) meta.fields = readFields("the reply's fields", reply.fields);
    const frame = this.#pack(meta, Codec.of(method.output).encode(init), NO_BYTES);
    const sending = this.#stream.writeStored(this.#connection.streamReplies.keep([frame]), { signal });
    this.#hasSentFields = true;
    return sending;
  }

  answer({ abandonment, method, route, reply }: ServerCall, answer: Init): void {
    if (abandonment) return void this.#end(undefined);
    const meta = Object.assign(new Meta(), {
      idLow: FrameKind.last,
      fields: readFields("the reply's fields", reply.fields),
    });
    const message = route.streamsReplies ? NO_BYTES : Codec.of(method.output).encode(answer);
    const frame = this.#pack(meta, message, bytesOf("the reply's attachment", reply.attachment));
    // The frame has a copy, and the call lives until the client has room for that.
    reply.attachment = undefined;
    void this.#end(this.#stream.writeStored(this.#connection.streamReplies.keep([frame]), {}));
  }

  refuse({ abandonment }: ServerCall, { status, message, cause }: RpcError): void {
    if (abandonment) return void this.#end(undefined);
    const length = Math.min(rpcLimits.errorLength, (this.#connection.peerMaxFrameBytes - META_BYTES) / 3);
    const meta = Object.assign(new Meta(), {
      isReply: true,
      idLow: FrameKind.last,
      status,
      errorText: message.slice(0, length),
    });
    if (hasCode(cause, 'LIMIT_EXCEEDED')) meta.notice = Notice.tooLarge;
    void this.#end(this.#stream.write(packFrame(meta, NO_BYTES, { compression: undefined, hasChecksum: false })));
  }

  #pack(meta: Meta, message: Uint8Array, attachment: Uint8Array): Buffer {
    const { reply, meta: asked } = this.call;
    const compression = optional(reply.compression, (value) => oneOf('compression', value, compressions));
    const frame = packFrame(meta, message, { compression, hasChecksum: hasChecksum(asked) }, attachment);
    const byteLength = Math.max(frame.length, message.length + attachment.length);
    const { peerMaxFrameBytes } = this.#connection;
    if (byteLength > peerMaxFrameBytes) throw tooLarge('it', byteLength, peerMaxFrameBytes);
    return frame;
  }

  /** The client learns of a break from its own end of the stream. */
  async #end(lastWrite: Promise<void> | undefined): Promise<void> {
    await lastWrite?.catch(ignore);
    await this.#stream.close({ timeoutMs: 0 });
    this.call.finish();
  }
}

/** Answers the call that opens the stream, and runs the handler over that. The call has just been admitted. Returns why not, if no handler ran. */
export function serveStreaming(
  dispatcher: Dispatcher,
  connection: StreamOpener,
  opening: ServerCall,
  request: Message,
): RpcError | undefined {
  const { route, meta } = opening;
  let stream: StreamEnd;
  try {
    if (meta.streams?.ids.length !== 1) {
      throw new RpcError(Status.noMethod, `${route.name} is a streaming method, which takes gRPC or a Farlane client`);
    }
    stream = connection.acceptStreams(opening)[0]!;
    connection.answer(opening, {});
  } catch (error) {
    route.errorCount++;
    return error instanceof RpcError ? error : new RpcError(Status.overLimit, messageOf(error));
  }
  const served = new ServedStream(connection, stream, opening);
  dispatcher.run(served.call, route.streamsRequests ? requestStreamOf(route.method, served) : request);
  return undefined;
}
