import type { DescMessage, Message, MessageInitShape } from '@bufbuild/protobuf';
import { MethodOptions_IdempotencyLevel } from '@bufbuild/protobuf/wkt';
import { FarlaneError, MAX_TIMER_MS, printable, quote } from '../../core/index.js';
import { RpcError, Status, unreadableRequest } from '../errors.js';
import type { Carrier, ExchangeOwner, Served } from '../http/carrier.js';
import type { HttpHost } from '../http/pages.js';
import { compressionsByEncoding, hostOf, readLabels } from '../http/request.js';
import { httpLimits } from '../limits.js';
import { NO_BYTES } from '../options.js';
import type { Dispatcher } from '../server/dispatcher.js';
import type { Route } from '../server/routes.js';
import { ServerCall, type Origin } from '../server/server-call.js';
import { requestStreamOf } from '../streaming/handlers.js';
import type { Stream } from '../types.js';
import { Codec } from '../wire/codec.js';
import { Meta } from '../wire/meta.js';
import { HEALTH_SERVICE, type BuiltIns } from './built-ins.js';
import { ACCEPTED_ENCODINGS, fieldsOf } from './mapping.js';
import type { Format, Protocol } from './protocols.js';
import { RequestReader } from './request-reader.js';
import { ResponseWriter } from './response-writer.js';

type Init = MessageInitShape<DescMessage>;

export interface GrpcHost extends HttpHost {
  readonly builtIns: BuiltIns;
}

/** One call of gRPC, gRPC-Web or Connect. */
export class GrpcExchange implements Origin, Served {
  principal: unknown;
  isReplying = false;
  readonly #host: GrpcHost;
  readonly #connection: ExchangeOwner;
  readonly #carrier: Carrier;
  readonly #format: Format;
  readonly #writer: ResponseWriter;
  #reader: RequestReader | undefined;
  #call: ServerCall | undefined;
  #timer: NodeJS.Timeout | undefined;
  /** The outcome has been sent, or never can be. */
  #isOver = false;

  constructor(host: GrpcHost, connection: ExchangeOwner, carrier: Carrier, format: Format) {
    this.#host = host;
    this.#connection = connection;
    this.#carrier = carrier;
    this.#format = format;
    this.#writer = new ResponseWriter(carrier, connection.room, format);
  }

  get peerAddress(): string {
    return this.#connection.peerAddress;
  }

  get transport(): Protocol['name'] {
    return this.#format.protocol.name;
  }

  async serve(): Promise<void> {
    const { room } = this.#connection;
    const meta = new Meta();
    meta.receivedAtMs = performance.now();
    let uncounted: Route | undefined;
    try {
      const dispatcher = this.#readPath(meta);
      if (this.#needsCredentials(dispatcher, meta)) {
        const credentials = Buffer.from(this.#carrier.headers.authorization ?? '', 'latin1');
        this.principal = await this.#host.dispatcher.authenticate(credentials, this.peerAddress);
        if (this.#isOver) return;
      }
      const route = (uncounted = dispatcher.routes.find(meta.service, meta.method));
      const reader = this.#readHead(route, meta);
      if (!route.streamsRequests) this.#connection.allow(httpLimits.bodyMs);
      const request = route.streamsRequests ? requestStreamOf(route.method, reader) : await reader.only();
      while (!this.#isOver && !room.mayStart()) await room.freed.next();
      if (this.#isOver) return reader.release();
      this.#connection.allow(undefined);
      if (meta.timeoutMs > 0 && performance.now() - meta.receivedAtMs >= meta.timeoutMs) {
        throw new RpcError(Status.timedOut, `its ${meta.timeoutMs} ms ran out while it waited`);
      }
      uncounted = undefined;
      dispatcher.admit(meta.service, meta.method);
      this.#run(dispatcher, route, meta, request);
    } catch (error) {
      if (uncounted) uncounted.errorCount++;
      this.#reader?.release();
      this.#fail(unreadableRequest(error));
    }
  }

  abandon(reason: FarlaneError): void {
    if (!this.#isOver) this.#end(reason);
    this.#writer.abandon();
  }

  stop(reason: FarlaneError): void {
    this.#fail(new RpcError(Status.stopping, reason.message), reason);
  }

  acceptStreams(): Stream[] {
    return [];
  }

  sendReply(call: ServerCall, reply: Init): Promise<void> | undefined {
    return this.#writer.write(call.method.output, reply, call.reply);
  }

  answer(call: ServerCall, answer: Init): void {
    if (!this.#isOver) {
      const schema = call.route.streamsReplies ? undefined : call.method.output;
      this.#writer.succeed(schema, answer, call.reply);
      this.isReplying = true;
      this.#expectEnd(false);
      this.#end();
    }
    this.#finish(call);
  }

  refuse(call: ServerCall, error: RpcError): void {
    this.isReplying = !this.#isOver;
    this.#fail(error);
    this.#finish(call);
  }

  /** Returns who serves the call. A server's own service comes before the built-in one of that name. */
  #readPath(meta: Meta): Dispatcher {
    const { dispatcher, builtIns, checkHost } = this.#host;
    const { url, headers } = this.#carrier;
    // Browsers name the origin of every POST. gRPC's clients name whatever host their proxy stands for.
    if (this.transport !== 'grpc' || headers.origin !== undefined) {
      const refusal = checkHost(hostOf(headers));
      if (refusal) throw new RpcError(Status.permissionDenied, refusal);
    }
    const [, service, method] = /^\/([^/?]+)\/([^/?]+)(?:\?|$)/.exec(url) ?? [];
    if (service === undefined || method === undefined) {
      throw new RpcError(Status.noMethod, "a call's path is /package.Service/Method");
    }
    [meta.service, meta.method] = [service, method];
    return !dispatcher.routes.has(service) && service.includes('.') && builtIns.dispatcher.routes.has(service)
      ? builtIns.dispatcher
      : dispatcher;
  }

  /** Balancers and orchestrators ask for the health, and have no credentials. */
  #needsCredentials(dispatcher: Dispatcher, { service }: Meta): boolean {
    if (!this.#host.settings.authenticate) return false;
    return dispatcher === this.#host.dispatcher || service !== HEALTH_SERVICE;
  }

  #readHead(route: Route, meta: Meta): RequestReader {
    const { headers } = this.#carrier;
    const format = this.#format;
    const { protocol, query } = format;
    if (protocol.name === 'connect' && route.isStreaming === !protocol.endingOf) {
      const types = route.isStreaming ? 'application/connect+json or +proto' : 'application/json or application/proto';
      throw new RpcError(Status.noMethod, `over Connect, ${route.name} takes ${types}`);
    }
    if (query && route.method.idempotency !== MethodOptions_IdempotencyLevel.NO_SIDE_EFFECTS) {
      throw new RpcError(Status.noMethod, `${route.name} may have side effects, so it is called with POST`);
    }
    const encoding = String((query ? query.get('compression') : headers[protocol.encodingHeader]) ?? 'identity');
    const compression = compressionsByEncoding.get(encoding);
    if (!compression) {
      const name = quote(encoding.slice(0, 100));
      throw new RpcError(Status.noMethod, `the encoding ${name} is none of ${ACCEPTED_ENCODINGS}`);
    }
    this.#writer.encoding = encoding;
    meta.fields = fieldsOf(headers);
    readLabels(headers, meta);
    this.#readTimeout(meta);
    if (headers.expect !== undefined) this.#carrier.askForBody();
    const form = {
      format,
      codec: Codec.of(route.method.input),
      compression,
      limitBytes: this.#host.settings.maxFrameBytes,
    };
    return (this.#reader = new RequestReader(this.#carrier, this.#connection.room, form));
  }

  #readTimeout(meta: Meta): void {
    const { timeoutHeader, parseTimeout } = this.#format.protocol;
    const header = this.#carrier.headers[timeoutHeader];
    if (header === undefined) return;
    const { timeoutMs, error } = parseTimeout(String(header), Infinity);
    if (error) throw new RpcError(Status.badRequest, printable(error.rawMessage));
    if (timeoutMs === 0) throw new RpcError(Status.timedOut, 'it came with no time left');
    if (timeoutMs! > MAX_TIMER_MS) return;
    meta.timeoutMs = Math.ceil(timeoutMs!);
    const timeOut = (): void => {
      const text = `the caller's ${meta.timeoutMs} ms are over`;
      this.#fail(new RpcError(Status.timedOut, text), new FarlaneError('TIMEOUT', text));
    };
    const leftMs = Math.ceil(meta.timeoutMs - (performance.now() - meta.receivedAtMs));
    this.#timer = setTimeout(timeOut, Math.max(1, leftMs)).unref();
  }

  #run(dispatcher: Dispatcher, route: Route, meta: Meta, request: Message): void {
    this.#connection.room.runningCount++;
    dispatcher.run((this.#call = new ServerCall(route, this, meta, NO_BYTES, 0)), request);
  }

  #fail(error: RpcError, reason?: FarlaneError): void {
    if (this.#isOver) return;
    this.#writer.fail(error, this.#call?.reply ?? {});
    this.#expectEnd(error.status === Status.timedOut);
    this.#end(reason);
  }

  /** A client resets a call whose time is over, or for which it still has requests, and an ended stream does not tell of that. */
  #expectEnd(hasTimedOut: boolean): void {
    this.#connection.allow(httpLimits.bodyMs);
    if (hasTimedOut || !this.#carrier.hasWholeRequest) this.#connection.noteReset?.();
  }

  /** With a reason, a handler that still runs is told it. */
  #end(reason?: FarlaneError): void {
    this.#isOver = true;
    if (this.#timer) clearTimeout(this.#timer);
    if (reason && this.#call && !this.#call.hasEnded) this.#call.abandon(reason);
    if (!this.#reader) this.#carrier.input.resume();
    else if (reason || !this.#reader.isConsumed)
      this.#reader.drop(reason ?? new FarlaneError('CLOSED', 'the call has ended'));
  }

  #finish(call: ServerCall): void {
    const { room } = this.#connection;
    room.runningCount--;
    room.freed.announce();
    this.#reader!.release();
    // The exchange lives until its reply has been read, and the call may hold an attachment.
    this.#call = undefined;
    call.finish();
  }
}
