// A service with a method of each kind, and real clients of each protocol behind one interface.
import assert from 'node:assert/strict';
import { EventEmitter, on, once } from 'node:events';
import { Readable, type Writable } from 'node:stream';
import type { TestContext } from 'node:test';
import { inspect } from 'node:util';
import { create, fromBinary, toBinary, type DescMethod, type MessageInitShape } from '@bufbuild/protobuf';
import { ConnectError, createClient } from '@connectrpc/connect';
import * as connectNode from '@connectrpc/connect-node';
import * as grpc from '@grpc/grpc-js';
import { Client, implement, RpcError, Server } from 'farlane/rpc';
import type { CallContext, ClientOptions, Handlers, Messages, ServerOptions } from 'farlane/rpc';
import { Notes, NoteSchema, type Note } from '../../fixtures/rpc/notes_pb.js';

export type NoteInit = MessageInitShape<typeof NoteSchema>;
export type MethodName = keyof typeof Notes.method;
export type NotesHandlers = Handlers<typeof Notes>;

export const METHOD_NAMES = ['one', 'spread', 'gather', 'chat'] as const;

export const plainHandlers: Required<NotesHandlers> = {
  one: (note) => note,
  *spread({ noteText, data, count }) {
    for (let index = 0; index < count; index++) yield { noteText, data, count: index };
  },
  async gather(notes) {
    const all = await collect(notes);
    const data = Buffer.concat(all.map((note) => note.data));
    return { noteText: all.map(({ noteText }) => noteText).join('+'), data, count: all.length };
  },
  async *chat(notes) {
    yield* notes;
  },
};

/** Each method runs `work`, and then gives one empty reply. */
export function everyMethod(work: (context: CallContext) => unknown): NotesHandlers {
  const single = async (_: unknown, context: CallContext) => (await work(context), {});
  async function* stream(_: unknown, context: CallContext) {
    yield await single(_, context);
  }
  return { one: single, gather: single, spread: stream, chat: stream };
}

/** Sources of notes that never give one, and that know nothing of a call's signal. */
export function quietSources(): { notes: AsyncIterable<never>; isClosed: () => boolean }[] {
  const [stream, emitter] = [new Readable({ objectMode: true, read() {} }), new EventEmitter()];
  return [
    { notes: stream as AsyncIterable<never>, isClosed: () => stream.destroyed },
    { notes: on(emitter, 'note') as AsyncIterable<never>, isClosed: () => emitter.listenerCount('note') === 0 },
  ];
}

export async function aborted(signal: AbortSignal): Promise<never> {
  if (!signal.aborted) await once(signal, 'abort');
  throw signal.reason;
}

export async function collect<Item>(items: Messages<Item>): Promise<Item[]> {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function serveNotes(t: TestContext, handlers: NotesHandlers = {}, options: Partial<ServerOptions> = {}) {
  const services = [implement(Notes, { ...plainHandlers, ...handlers })];
  const server = await Server.start({ services, rdma: 'off', ...options });
  t.after(() => server.close({ timeoutMs: 0 }));
  return server;
}

export const runningCountOf = (server: Server) => server.stats().methods.reduce((sum, { running }) => sum + running, 0);

export interface Asking {
  timeoutMs?: number;
  signal?: AbortSignal;
  fields?: Record<string, string>;
  /** Gets the reply's fields, from headers and trailers alike. */
  received?: Record<string, string>;
}

export interface Dialling {
  credentials?: string;
  ca?: Buffer | string;
  gzip?: boolean;
}

/** A method that takes one request takes the first. */
export type Ask = (method: MethodName, requests: Messages<NoteInit>, asking?: Asking) => AsyncIterable<Note>;

export interface Peer {
  readonly name: string;
  /** What a handler sees. */
  readonly transport: string;
  /** Whether requests and replies can take turns. */
  readonly isDuplex: boolean;
  dial(t: TestContext, address: string, dialling?: Dialling): Ask | Promise<Ask>;
}

const takesStream = (method: MethodName) => method === 'gather' || method === 'chat';
const givesStream = (method: MethodName) => method === 'spread' || method === 'chat';
const argumentOf = (method: MethodName, requests: Messages<NoteInit>): never =>
  (takesStream(method) ? Readable.from(requests, { highWaterMark: 1 }) : (requests as NoteInit[])[0]) as never;

export async function dialNotes(t: TestContext, address: string, options: ClientOptions = {}) {
  const client = await Client.connect(address, { rdma: 'off', ...options });
  t.after(() => client.close({ timeoutMs: 0 }));
  return { client, notes: client.service(Notes) };
}

const farlane: Peer = {
  name: 'Farlane',
  transport: 'tcp',
  isDuplex: true,
  async dial(t, address, { credentials, ca, gzip } = {}) {
    const calls = gzip ? { compression: 'gzip' as const, checksum: true } : {};
    const { notes } = await dialNotes(t, address, { credentials, tls: ca ? { ca } : false, calls });
    return async function* (method, requests, { received = {}, ...options } = {}) {
      const result = await notes[method](argumentOf(method, requests), options);
      if ('message' in result) yield result.message;
      else yield* result;
      Object.assign(received, result.fields);
    };
  },
};

export function dialGrpc(t: TestContext, address: string, { ca, gzip }: Dialling = {}): grpc.Client {
  // The certificate names an address, and TLS lets a client ask only for a host's name.
  const security = ca
    ? grpc.credentials.createSsl(Buffer.from(ca), null, null, { checkServerIdentity: () => undefined })
    : grpc.credentials.createInsecure();
  const client = new grpc.Client(address, security, {
    'grpc.enable_http_proxy': 0,
    'grpc.use_local_subchannel_pool': 1,
    'grpc.max_receive_message_length': -1,
    ...(ca && { 'grpc.ssl_target_name_override': 'localhost' }),
    ...(gzip && { 'grpc.default_compression_algorithm': grpc.compressionAlgorithms.gzip }),
  });
  t.after(() => client.close());
  return client;
}

/** On the wire every kind of call is a stream both ways. */
export async function* askGrpc(
  client: grpc.Client,
  method: DescMethod,
  requests: Messages<object>,
  asking: Asking = {},
) {
  const { timeoutMs = Infinity, signal, fields = {}, received = {} } = asking;
  const metadata = grpc.Metadata.fromHttp2Headers(fields);
  const encode = (init: object) => Buffer.from(toBinary(method.input, create(method.input, init as never)));
  const decode = (bytes: Buffer) => fromBinary(method.output, bytes);
  const path = `/${method.parent.typeName}/${method.name}`;
  const call = client.makeBidiStreamRequest(path, encode, decode, metadata, { deadline: Date.now() + timeoutMs });
  const note = (more: grpc.Metadata) => {
    for (const [name, value] of Object.entries(more.toHttp2Headers())) received[name] = String(value);
  };
  const ended = new Promise<void>((resolve) => call.on('status', ({ metadata }) => resolve(note(metadata))));
  // An error would otherwise drop the replies that came before it.
  let failure: Error | undefined;
  call.on('metadata', note).on('error', (error) => (failure = error));
  signal?.addEventListener('abort', () => call.cancel());
  Readable.from(requests, { highWaterMark: 1 }).pipe(call as Writable);
  try {
    while (!call.readableEnded) {
      const message = call.read() as unknown;
      if (message) yield message;
      else
        await new Promise((resolve) => call.once('readable', resolve).once('end', resolve)).then(() =>
          call.removeAllListeners('end'),
        );
    }
    await ended;
    if (failure) throw failure;
  } finally {
    call.cancel();
  }
}

const grpcJs: Peer = {
  name: 'grpc-js',
  transport: 'grpc',
  isDuplex: true,
  dial(t, address, dialling = {}) {
    const client = dialGrpc(t, address, dialling);
    const own = dialling.credentials ? { authorization: dialling.credentials } : undefined;
    return (method, requests, asking = {}) =>
      askGrpc(client, Notes.method[method], requests, {
        ...asking,
        fields: { ...asking.fields, ...own },
      }) as AsyncIterable<Note>;
  },
};

function connectPeer(transport: 'grpc-web' | 'connect', httpVersion: '1.1' | '2', useBinaryFormat: boolean): Peer {
  const make = transport === 'connect' ? connectNode.createConnectTransport : connectNode.createGrpcWebTransport;
  return {
    name: `${transport} over HTTP/${httpVersion} with ${useBinaryFormat ? 'protobuf' : 'JSON'}`,
    transport,
    isDuplex: httpVersion === '2',
    dial(t, address, { credentials, ca, gzip } = {}) {
      const baseUrl = `${ca ? 'https' : 'http'}://${address}`;
      const compression = gzip ? { sendCompression: connectNode.compressionGzip, compressMinBytes: 0 } : {};
      const sessionManager = new connectNode.Http2SessionManager(baseUrl, undefined, { ca });
      t.after(() => sessionManager.abort());
      const version =
        httpVersion === '2' ? { httpVersion, sessionManager } : { httpVersion, nodeOptions: { ca, agent: false } };
      const client = createClient(Notes, make({ baseUrl, useBinaryFormat, ...compression, ...version }));
      return async function* (method, requests, { received = {}, fields, ...options } = {}) {
        const note = (headers: Headers) => void Object.assign(received, Object.fromEntries(headers));
        const headers = { ...fields, ...(credentials && { authorization: credentials }) };
        const result = client[method](argumentOf(method, requests), {
          ...options,
          headers,
          onHeader: note,
          onTrailer: note,
        });
        if (givesStream(method)) yield* result as AsyncIterable<Note>;
        else yield await (result as Promise<Note>);
      };
    },
  };
}

export const peers: readonly Peer[] = [
  farlane,
  grpcJs,
  connectPeer('grpc-web', '1.1', true),
  connectPeer('grpc-web', '2', false),
  connectPeer('connect', '1.1', false),
  connectPeer('connect', '2', true),
];

export interface Failure {
  /** brpc's number, which the other protocols carry as metadata. */
  status: number;
  /** Farlane's client has none. */
  grpcCode: grpc.status | undefined;
  text: string;
}

export async function failureIn(replies: AsyncIterable<unknown>): Promise<Failure> {
  const error = await collect(replies).then(
    () => assert.fail('the call succeeded'),
    (reason: unknown) => reason,
  );
  if (error instanceof RpcError) return { status: error.status, grpcCode: undefined, text: error.message };
  if (error instanceof ConnectError) {
    return {
      status: Number(error.metadata.get('x-bd-error-code')),
      grpcCode: Number(error.code),
      text: error.rawMessage,
    };
  }
  const { code, details, metadata } = error as grpc.ServiceError;
  assert.ok(metadata, `expected the error of a call, got ${inspect(error)}`);
  return { status: Number(metadata.get('x-bd-error-code')[0]), grpcCode: code, text: details };
}
