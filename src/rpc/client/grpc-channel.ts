// One plain gRPC connection, for the command: reflection is a gRPC service, and some servers speak nothing else.
import { once } from 'node:events';
import { connect, constants, type ClientHttp2Session, type IncomingHttpHeaders } from 'node:http2';
import type { Socket } from 'node:net';
import type { DescMessage, DescMethod, DescMethodStreaming, Message, MessageInitShape } from '@bufbuild/protobuf';
import { Code, ConnectError, type Transport } from '@connectrpc/connect';
import type { UniversalClientRequest, UniversalClientResponse } from '@connectrpc/connect/protocol';
import { createTransport } from '@connectrpc/connect/protocol-grpc';
import { Deadline, FarlaneError, ignore, inContext, printable, type ErrorCode } from '../../core/index.js';
import { formatRpcAddress } from '../address.js';
import { fieldsOf, metadataOf } from '../grpc/mapping.js';
import { rpcLimits } from '../limits.js';
import { NO_BYTES, NO_FIELDS } from '../options.js';
import type { CallOptions, Messages, Replies } from '../types.js';
import { hostHeaderOf, openSocket } from './dial.js';
import { namingOf } from './naming.js';
import { credentialBytes, readClientSettings, type ClientOptions, type ClientSettings } from './options.js';

/** The header has room for eight digits. */
const MAX_TIMEOUT_MS = 99_999_999;

const errorCodes: Partial<Record<Code, ErrorCode>> = {
  [Code.DeadlineExceeded]: 'TIMEOUT',
  [Code.PermissionDenied]: 'ACCESS_DENIED',
  [Code.Unauthenticated]: 'ACCESS_DENIED',
  [Code.ResourceExhausted]: 'LIMIT_EXCEEDED',
  [Code.Unimplemented]: 'UNSUPPORTED',
  [Code.Unavailable]: 'PEER_UNREACHABLE',
};

function addHeaders(headers: Headers, received: IncomingHttpHeaders): Headers {
  for (const [name, value] of Object.entries(received)) if (!name.startsWith(':')) headers.set(name, String(value));
  return headers;
}

export class GrpcChannel implements Disposable {
  readonly #session: ClientHttp2Session;
  readonly #transport: Transport;
  readonly #credentials: string | undefined;

  private constructor(
    readonly address: string,
    socket: Socket,
    host: string,
    { tls, maxFrameBytes, credentials }: ClientSettings,
  ) {
    const baseUrl = `${tls ? 'https' : 'http'}://${host}`;
    this.#credentials = credentials === undefined ? undefined : credentialBytes(credentials).toString('latin1');
    this.#session = connect(baseUrl, { createConnection: () => socket }).on('error', ignore);
    this.#transport = createTransport({
      httpClient: (request) => this.#send(request),
      baseUrl,
      useBinaryFormat: true,
      interceptors: [],
      acceptCompression: [],
      sendCompression: null,
      compressMinBytes: 0,
      readMaxBytes: maxFrameBytes,
      writeMaxBytes: rpcLimits.largestFrameBytes,
    });
  }

  /** To the first of the servers that can be reached. */
  static async open(servers: string, options: ClientOptions): Promise<GrpcChannel> {
    const given = readClientSettings(options);
    const settings = { ...given, tls: given.tls && { ...given.tls, ALPNProtocols: ['h2'] } };
    const naming = namingOf(servers, settings.refreshMs);
    using deadline = new Deadline(`connecting to ${naming.title}`, options);
    let failure: unknown = new FarlaneError('INVALID_ARGUMENT', 'it lists no server');
    for (const server of await deadline.race(naming.read())) {
      try {
        const socket = await openSocket(server, settings, deadline);
        return new GrpcChannel(formatRpcAddress(server.address), socket, hostHeaderOf(server, socket), settings);
      } catch (error) {
        deadline.throwIfExpired();
        failure = error;
      }
    }
    throw inContext(`cannot connect to ${naming.title}`, failure);
  }

  /** On the wire every kind of method is a stream each way. What `requests` throws is passed on as it is. */
  call(
    method: DescMethod,
    requests: Messages<MessageInitShape<DescMessage>>,
    { fields = NO_FIELDS, timeoutMs }: Pick<CallOptions, 'fields' | 'timeoutMs'>,
  ): Replies {
    const [transport, credentials] = [this.#transport, this.#credentials];
    const what = `${method.parent.typeName}/${method.name} at ${this.address}`;
    const stop = new AbortController();
    let own: { error: unknown } | undefined;
    async function* send(): AsyncGenerator<MessageInitShape<DescMessage>> {
      try {
        yield* requests;
      } catch (error) {
        stop.abort((own = { error }));
        throw error;
      }
    }
    async function* read(): AsyncGenerator<Message, void> {
      // Connect's own timer would outlive a call that is left early, and keep the process alive.
      using deadline = new Deadline(what, { timeoutMs });
      deadline.addListener(() => stop.abort((own = { error: deadline.reason })));
      try {
        const headers = new Headers(metadataOf(fields));
        if (timeoutMs !== undefined && timeoutMs < MAX_TIMEOUT_MS)
          headers.set('grpc-timeout', `${Math.ceil(timeoutMs)}m`);
        if (credentials !== undefined && /[\r\n\0]/.test(credentials)) {
          throw new FarlaneError('INVALID_ARGUMENT', 'the credentials hold a line break, which gRPC cannot carry');
        }
        if (credentials !== undefined) headers.set('authorization', credentials);
        const response = await transport.stream(method as DescMethodStreaming, stop.signal, undefined, headers, send());
        const noteFields = (metadata: Headers): void => {
          replies.fields = { ...replies.fields, ...fieldsOf(Object.fromEntries(metadata)) };
        };
        noteFields(response.header);
        yield* response.message;
        noteFields(response.trailer);
      } catch (error) {
        if (own) throw own.error;
        if (!(error instanceof ConnectError)) throw error;
        const message = `${what} failed: ${printable(error.rawMessage)} (gRPC status ${Code[error.code]})`;
        throw new FarlaneError(errorCodes[error.code] ?? 'REMOTE_ERROR', message, { cause: error });
      } finally {
        stop.abort();
      }
    }
    const replies = Object.assign(read(), { fields: NO_FIELDS, attachment: NO_BYTES });
    return replies;
  }

  [Symbol.dispose](): void {
    this.#session.destroy();
  }

  async #send({ url, header, body, signal }: UniversalClientRequest): Promise<UniversalClientResponse> {
    const head = { ...Object.fromEntries(header), ':method': 'POST', ':path': new URL(url).pathname };
    const stream = this.#session.request(head).on('error', ignore);
    const trailer = new Headers();
    const failureOf = (error: unknown): ConnectError =>
      signal?.aborted ? ConnectError.from(signal.reason) : ConnectError.from(error, Code.Unavailable);
    stream.on('trailers', (received: IncomingHttpHeaders) => addHeaders(trailer, received));
    signal?.addEventListener('abort', () => stream.close(constants.NGHTTP2_CANCEL));
    const sendAll = async (): Promise<void> => {
      for await (const chunk of body!) if (!stream.write(chunk)) await once(stream, 'drain');
      stream.end();
    };
    // A server may answer before it has read everything, and then its answer says what happened.
    sendAll().catch(ignore);
    const received = await new Promise<IncomingHttpHeaders>((resolve, reject) => {
      stream.once('response', resolve).once('error', (error) => reject(failureOf(error)));
      stream.once('close', () => reject(failureOf(new Error('the server hung up'))));
    });
    async function* read(): AsyncGenerator<Uint8Array> {
      try {
        yield* stream;
        signal?.throwIfAborted();
      } catch (error) {
        if (!trailer.has('grpc-status')) throw failureOf(error);
      }
    }
    return { status: Number(received[':status']), header: addHeaders(new Headers(), received), body: read(), trailer };
  }
}
