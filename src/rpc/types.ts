import type { DescMessage, DescMethod, DescService, Message, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import type { LatencySummary, WaitOptions } from '../core/index.js';

export type RpcTransport = 'rdma' | 'tcp' | 'tls' | 'unix';

/** In the order of their numbers on the wire. */
export const compressions = ['none', 'snappy', 'gzip', 'zlib'] as const;
export type Compression = (typeof compressions)[number];

export type Fields = Readonly<Record<string, string>>;

/** Bytes, or a region of an engine or an adapter. */
export type Attachment = Uint8Array | { view(): Uint8Array };

export interface Trace {
  traceId: bigint;
  spanId: bigint;
  parentSpanId: bigint;
}

/** What a client sets for all its calls, and a call for itself. */
export interface CallSettings {
  /** Bounds a call with all its retries, and is told to the server. By default 30 s. */
  timeoutMs?: number;
  /** Of the message. An attachment is never compressed. */
  compression?: Compression;
  /** CRC32C of the message, and between Farlane ends of the attachment and the reply too. */
  checksum?: boolean;
  /** How often a call is tried again, where that is safe. By default 3. */
  maxRetries?: number;
  /** An idempotent call that has no reply after this long is sent to a second server as well. */
  backupAfterMs?: number;
}

export interface CallOptions extends CallSettings, WaitOptions {
  /** Leave it unchanged until the call settles. */
  attachment?: Attachment;
  /** Where the reply's attachment lands. */
  into?: Attachment;
  /** brpc's user fields. */
  fields?: Fields;
  /** For consistent hashing. A number is taken as the hash itself, like brpc's request code. */
  key?: string | number;
  /** How many streams to offer with the call. */
  streams?: number;
  requestId?: string;
  logId?: bigint;
  trace?: Trace;
}

export interface Reply<Shape = Message> {
  message: Shape;
  /** Empty if there is none. With `into`, it is the part of that which was filled. */
  attachment: Buffer;
  fields: Fields;
  /** Those that the server accepted. */
  streams: readonly Stream[];
  /** The address of the server that answered. */
  server: string;
  transport: RpcTransport;
}

/** What a handler may set beside the message that it returns. */
export interface ReplyExtras {
  /** Leave it unchanged until `finished` resolves. */
  attachment?: Attachment;
  fields?: Fields;
  compression?: Compression;
}

/** One call, as its handler sees it. Nothing in it is ever overwritten by a later call. */
export interface CallContext {
  readonly method: DescMethod;
  readonly peerAddress: string;
  readonly transport: RpcTransport | 'http' | 'grpc' | 'grpc-web' | 'connect';
  /** What `authenticate` returned for this connection. */
  readonly principal: unknown;
  /** Empty if there is none. */
  readonly attachment: Buffer;
  readonly fields: Fields;
  readonly requestId: string | undefined;
  readonly logId: bigint | undefined;
  readonly trace: Trace | undefined;
  /** What is left of the caller's time, if it told us. Give it and `signal` to the calls that you make. */
  readonly timeoutMs: number | undefined;
  /** Aborts when the caller cancels, runs out of time or goes away, or the server stops waiting. */
  readonly signal: AbortSignal;
  readonly reply: ReplyExtras;
  /** Resolves once the reply has gone or been given up, and nothing reads its attachment any more. */
  readonly finished: Promise<void>;
  /**
   * Says that `attachment` is not needed once the call has `finished`, so that a large one's memory can be used again.
   * That makes large calls much cheaper. A view of it that is kept after all becomes empty.
   */
  releaseAttachment(): void;
  /** The streams that the caller has offered, which open with the reply. Without this call they are declined. */
  acceptStreams(): Stream[];
}

export type Handler<Input extends DescMessage = DescMessage, Output extends DescMessage = DescMessage> = (
  request: MessageShape<Input>,
  context: CallContext,
) => MessageInitShape<Output> | Promise<MessageInitShape<Output>>;

/** A stream of messages that a program gives. The next one is taken only once the reader has room for it. */
export type Messages<Shape> = AsyncIterable<Shape> | Iterable<Shape>;

/** The replies of a streaming call, which begins with the first read. Leaving the loop early cancels it. */
export interface Replies<Shape = Message> extends AsyncIterableIterator<Shape> {
  /** What the handler has set, as of its first reply, and once the stream has ended as of then. */
  readonly fields: Fields;
  /** Empty until the stream has ended. */
  readonly attachment: Buffer;
}

interface HandlersByKind<Input extends DescMessage, Output extends DescMessage> {
  unary: Handler<Input, Output>;
  server_streaming: (request: MessageShape<Input>, context: CallContext) => Messages<MessageInitShape<Output>>;
  client_streaming: (
    requests: AsyncIterable<MessageShape<Input>>,
    context: CallContext,
  ) => MessageInitShape<Output> | Promise<MessageInitShape<Output>>;
  bidi_streaming: (
    requests: AsyncIterable<MessageShape<Input>>,
    context: CallContext,
  ) => Messages<MessageInitShape<Output>>;
}

interface CallersByKind<Input extends DescMessage, Output extends DescMessage> {
  unary: (request: MessageInitShape<Input>, options?: CallOptions) => Promise<Reply<MessageShape<Output>>>;
  server_streaming: (request: MessageInitShape<Input>, options?: CallOptions) => Replies<MessageShape<Output>>;
  client_streaming: (
    requests: Messages<MessageInitShape<Input>>,
    options?: CallOptions,
  ) => Promise<Reply<MessageShape<Output>>>;
  bidi_streaming: (requests: Messages<MessageInitShape<Input>>, options?: CallOptions) => Replies<MessageShape<Output>>;
}

/** A method whose descriptor's type does not tell its kind is taken for a unary one. */
type KindOf<Method extends DescMethod> = 'unary' extends Method['methodKind'] ? 'unary' : Method['methodKind'];

declare const isLoaded: unique symbol;

/** A service that was read at run time. The compiler knows none of its methods and messages, so it takes any. */
export type LoadedService = DescService & { readonly [isLoaded]: true };

/* eslint-disable @typescript-eslint/no-explicit-any */
type AnyHandlers = Record<string, (request: any, context: CallContext) => unknown>;
type AnyCallers = Record<string, (request: object, options?: CallOptions) => Promise<Reply<any>> & Replies<any>>;
/* eslint-enable @typescript-eslint/no-explicit-any */

export type Handlers<Service extends DescService> = Service extends LoadedService
  ? AnyHandlers
  : {
      [Name in keyof Service['method']]?: HandlersByKind<
        Service['method'][Name]['input'],
        Service['method'][Name]['output']
      >[KindOf<Service['method'][Name]>];
    };

export type ServiceClient<Service extends DescService> = Service extends LoadedService
  ? AnyCallers
  : {
      [Name in keyof Service['method']]: CallersByKind<
        Service['method'][Name]['input'],
        Service['method'][Name]['output']
      >[KindOf<Service['method'][Name]>];
    };

/** A call before it is sent. An interceptor may pass on a changed copy. */
export interface OutgoingCall {
  readonly method: DescMethod;
  readonly request: MessageInitShape<DescMessage>;
  readonly options: CallOptions;
}

/** It runs once for a call, around all its retries. */
export type ClientInterceptor = (call: OutgoingCall, next: (call: OutgoingCall) => Promise<Reply>) => Promise<Reply>;

/** It runs around the whole of a streaming call. A stream of requests is its `request`, and a stream of replies resolves as `{}`. */
export type ServerInterceptor = (
  request: Message,
  context: CallContext,
  next: (request: Message) => Promise<MessageInitShape<DescMessage>>,
) => MessageInitShape<DescMessage> | Promise<MessageInitShape<DescMessage>>;

/**
 * Messages both ways, in order, beside a call. Iterating ends when either side closes it, and throws if it breaks. Leaving
 * the loop early closes it.
 */
export interface Stream extends AsyncIterable<Buffer>, AsyncDisposable {
  /** The next message, or undefined once it has been closed. */
  read(options?: WaitOptions): Promise<Buffer | undefined>;
  /** Waits while the reader is a window behind. Once it resolves, the bytes are yours again. */
  write(message: string | Uint8Array, options?: WaitOptions): Promise<void>;
  /** Ends both directions, after the writes before it. It rejects if the connection broke before those had arrived. */
  close(options?: WaitOptions): Promise<void>;
}

export interface MethodStats {
  /** Such as `example.EchoService/Echo`. */
  name: string;
  /** Those whose handlers have ended. */
  calls: number;
  errors: number;
  running: number;
  /** Its limit as of now, if it has one of its own. */
  maxConcurrency?: number;
  /** Of the handler, since the server started. */
  latencyMicroseconds: LatencySummary | undefined;
}

export interface ServerStats {
  methods: MethodStats[];
  connections: {
    peerAddress: string;
    transport: RpcTransport;
    streams: number;
    /** What waits in memory for the peer to read it. */
    unsentBytes: number;
    /** What waits in a file, beside that. */
    spilledBytes: number;
  }[];
}
