import type { DescMessage, DescMethod, DescService, MessageInitShape } from '@bufbuild/protobuf';
import { MethodOptions_IdempotencyLevel } from '@bufbuild/protobuf/wkt';
import {
  closeWithin,
  Closing,
  Deadline,
  drainCalls,
  FarlaneError,
  inContext,
  invalid,
  OptionNames,
  WorkSet,
  type WaitOptions,
} from '../../core/index.js';
import { isHurried } from '../connection/receipts.js';
import { rpcLimits } from '../limits.js';
import { bytesOf } from '../options.js';
import { streamsRequests } from '../streaming/handlers.js';
import { bindStreaming } from '../streaming/streaming-call.js';
import { clientCalls, traceCall } from '../tracing.js';
import { compressions, type CallOptions, type OutgoingCall, type Reply, type ServiceClient } from '../types.js';
import { Codec, emptyCodec } from '../wire/codec.js';
import { compress } from '../wire/compression.js';
import { encodeRoute } from '../wire/encode-meta.js';
import { Meta } from '../wire/meta.js';
import { Call, Calls, type CallHost, type Plan } from './call.js';
import type { Request } from './client-connection.js';
import type { ServerState } from './endpoint.js';
import { namingOf, type Naming } from './naming.js';
import {
  checkCallOptions,
  readClientSettings,
  type ClientOptions,
  type ClientSettings,
  type Servers,
  type ServiceOptions,
} from './options.js';
import { Pool } from './pool.js';

type Init = MessageInitShape<DescMessage>;

const NO_OPTIONS: CallOptions = Object.freeze({});
const serviceOptionNames = OptionNames.of<ServiceOptions>()(['idempotent']);

function planOf(method: DescMethod, isDeclaredIdempotent: boolean): Plan {
  return {
    name: `${method.parent.typeName}/${method.name}`,
    route: encodeRoute(method.parent.typeName, method.name),
    // The messages of a stream go apart from the call that opens it.
    input: streamsRequests(method) ? emptyCodec : Codec.of(method.input),
    output: method.methodKind === 'unary' ? Codec.of(method.output) : emptyCodec,
    isIdempotent: isDeclaredIdempotent || method.idempotency !== MethodOptions_IdempotencyLevel.IDEMPOTENCY_UNKNOWN,
  };
}

function requestOf(plan: Plan, init: Init, options: CallOptions, { calls }: ClientSettings): Request {
  const meta = new Meta();
  const attachment = bytesOf('attachment', options.attachment);
  const compression = options.compression ?? calls.compression;
  if (typeof init !== 'object' || init === null) throw invalid('the request', 'an object', init);
  let message: Uint8Array;
  try {
    message = plan.input.encode(init);
  } catch (error) {
    throw inContext(`cannot encode the request of ${plan.name}`, error, 'INVALID_ARGUMENT');
  }
  const byteLength = message.length + attachment.length;
  if (compression !== undefined) message = compress((meta.compression = compressions.indexOf(compression)), message);
  if (message.length + attachment.length > rpcLimits.largestFrameBytes) {
    const size = `${message.length + attachment.length} bytes`;
    throw new FarlaneError('LIMIT_EXCEEDED', `the call has ${size}, and a frame holds ${rpcLimits.largestFrameBytes}`);
  }
  meta.fields = options.fields && { ...options.fields };
  meta.requestId = options.requestId;
  meta.logId = options.logId;
  meta.trace = options.trace;
  const hasChecksum = options.checksum ?? calls.checksum ?? false;
  return {
    meta,
    route: plan.route,
    message,
    attachment,
    attachmentBytes: attachment.length,
    byteLength,
    hasChecksum,
    streamCount: options.streams ?? 0,
  };
}

/** Calls one server or many, over one connection to each. It keeps the process alive until it is closed. */
export class Client implements AsyncDisposable {
  readonly #host: CallHost;
  readonly #calls = new Calls();
  readonly #streamingCalls = new WorkSet<Deadline>();
  readonly #closing = new Closing();

  private constructor(naming: Naming, settings: ClientSettings) {
    const pool = new Pool(naming, settings, (endpoint) => {
      if (endpoint.inFlightCount > 0 && endpoint.hasOtherServers) for (const call of this.#calls) call.avoid(endpoint);
    });
    this.#host = { pool, settings, onCallEnd: (call) => this.#calls.delete(call) };
  }

  /** Resolves once one of the servers is connected. */
  static async connect(servers: Servers, options: ClientOptions = {}): Promise<Client> {
    const settings = readClientSettings(options);
    const naming = namingOf(servers, settings.refreshMs);
    const client = new Client(naming, settings);
    using deadline = new Deadline(`connecting to ${naming.title}`, options);
    try {
      await client.#host.pool.open(deadline);
      return client;
    } catch (error) {
      await client.close({ timeoutMs: 0 });
      throw error;
    }
  }

  /** One function for each method, typed from the descriptor. */
  service<Service extends DescService>(
    service: Service,
    options: ServiceOptions<keyof ServiceClient<Service> & string> = {},
  ): ServiceClient<Service> {
    if (service?.kind !== 'service') throw invalid('the service', 'a descriptor of @bufbuild/protobuf', service);
    serviceOptionNames.check(options);
    const { methods } = service;
    const names = methods.map(({ localName }) => localName);
    const idempotent: unknown = options.idempotent ?? [];
    if (!Array.isArray(idempotent) || idempotent.some((name: string) => !names.includes(name))) {
      throw invalid('idempotent', `an array of some of ${names.join(', ')}`, idempotent);
    }
    const entries = methods.map((method) => [
      method.localName,
      this.#callerOf(method, idempotent.includes(method.localName)),
    ]);
    return Object.fromEntries(entries) as ServiceClient<Service>;
  }

  /** Each server's state and transport. */
  servers(): ServerState[] {
    return this.#host.pool.endpoints.map((endpoint) => endpoint.state());
  }

  /**
   * Lets calls finish, and what streams have written arrive, until the deadline. Streams that are still open break.
   * It rejects, once all is closed, if a server may lack a finished write. With `timeoutMs: 0` it just drops those.
   */
  async close(options: WaitOptions = {}): Promise<void> {
    const { pool } = this.#host;
    const isInHurry = isHurried(options);
    await closeWithin(options, (closeDeadline) =>
      this.#closing.run(closeDeadline, async (deadline) => {
        await Promise.all(
          [this.#streamingCalls, this.#calls].map((calls) => drainCalls(calls, deadline, 'the client')),
        );
        await pool.close(new FarlaneError('CLOSED', 'the client is closed'), deadline, isInHurry);
      }),
    );
    pool.losses.report(isInHurry);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #callerOf(method: DescMethod, isIdempotent: boolean): unknown {
    const call = this.#bind(method, isIdempotent);
    if (method.methodKind === 'unary') return call;
    return bindStreaming({ method, settings: this.#host.settings, calls: this.#streamingCalls, open: call });
  }

  #bind(method: DescMethod, isIdempotent: boolean): (request: Init, options?: CallOptions) => Promise<Reply> {
    const plan = planOf(method, isIdempotent);
    const { interceptors } = this.#host.settings;
    const send = ({ request, options }: OutgoingCall): Promise<Reply> => this.#call(plan, request, options);
    const chain = interceptors.reduceRight<typeof send>(
      (next, interceptor) => async (call) => interceptor(call, next),
      send,
    );
    return (request, options = NO_OPTIONS) => {
      if (clientCalls.hasSubscribers) return traceCall({ method, request, options }, chain);
      return interceptors.length === 0 ? this.#call(plan, request, options) : chain({ method, request, options });
    };
  }

  // Not async, which would cost a small call a good part of its time.
  #call(plan: Plan, init: Init, options: CallOptions): Promise<Reply> {
    const { settings } = this.#host;
    let call: Call;
    try {
      checkCallOptions(options);
      if (this.#closing.hasBegun) throw new FarlaneError('CLOSED', 'the client is closed');
      if (settings.balancing === 'consistent-hash' && options.key === undefined) {
        throw new FarlaneError('INVALID_ARGUMENT', 'with consistent hashing, each call needs a `key`');
      }
      const room = options.into === undefined ? undefined : bytesOf('into', options.into);
      const into = room && (room instanceof Buffer ? room : Buffer.from(room.buffer, room.byteOffset, room.byteLength));
      call = new Call(this.#host, plan, requestOf(plan, init, options, settings), options, into);
    } catch (error) {
      return Promise.reject(error);
    }
    this.#calls.add(call);
    call.start();
    return call.promise;
  }
}
