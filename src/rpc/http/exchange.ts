import type { IncomingMessage, ServerResponse } from 'node:http';
import type { DescMessage, Message, MessageInitShape } from '@bufbuild/protobuf';
import { printable, type FarlaneError } from '../../core/index.js';
import { RpcError, Status, unreadableRequest } from '../errors.js';
import { httpLimits } from '../limits.js';
import { bytesOf, NO_BYTES, readFields } from '../options.js';
import type { Route } from '../server/routes.js';
import { ServerCall, type Origin } from '../server/server-call.js';
import type { Stream } from '../types.js';
import { ContentType } from '../wire/codec.js';
import { writeJson } from '../wire/json.js';
import type { Meta } from '../wire/meta.js';
import type { ExchangeOwner, Served } from './carrier.js';
import { isPage, type HttpHost, type Page, type Pages } from './pages.js';
import {
  headersOf,
  hostOf,
  HttpRefusal,
  mediaTypeOf,
  metaOf,
  prefersJson,
  readBody,
  refusalPage,
  unescape,
} from './request.js';
import { ResponseBody } from './response-body.js';

/** One request and its response. */
export class Exchange implements Origin, Served {
  readonly transport = 'http';
  principal: unknown;
  readonly #host: HttpHost;
  readonly #connection: ExchangeOwner;
  readonly #request: IncomingMessage;
  readonly #response: ServerResponse;
  #call: ServerCall | undefined;
  #isAbandoned = false;
  #heldBytes = 0;

  constructor(host: HttpHost, connection: ExchangeOwner, request: IncomingMessage, response: ServerResponse) {
    this.#host = host;
    this.#connection = connection;
    this.#request = request;
    this.#response = response;
  }

  get peerAddress(): string {
    return this.#connection.peerAddress;
  }

  get isReplying(): boolean {
    return this.#response.headersSent;
  }

  /** It never rejects. */
  async serve(pages: Pages): Promise<void> {
    const { url = '', method, headers } = this.#request;
    const path = unescape(url.split('?')[0]!).toString();
    try {
      const refusal = this.#host.checkHost(hostOf(headers));
      if (refusal) throw new HttpRefusal(403, refusal);
      // Balancers and orchestrators ask for the health, and have no credentials.
      if (path !== '/health') {
        const credentials = Buffer.from(headers.authorization ?? '', 'latin1');
        this.principal = await this.#host.dispatcher.authenticate(credentials, this.peerAddress);
      }
      if (!isPage(path)) return await this.#serveCall(path);
      if (method !== 'GET' && method !== 'HEAD')
        throw new HttpRefusal(405, 'a page is read with GET', { allow: 'GET, HEAD' });
      this.#send(await pages.render(path, path === '/status' && (await prefersJson(this.#request))));
    } catch (error) {
      if (error instanceof RpcError) return this.#refuse(error);
      this.#host.dispatcher.report(error, undefined, `the page ${printable(path)}`);
      this.#refuse(new RpcError(Status.internal, "the page failed; the server's `onError` has the cause"));
    } finally {
      this.#hold(0);
    }
  }

  abandon(reason: FarlaneError): void {
    this.#isAbandoned = true;
    if (this.#call && !this.#call.hasEnded) this.#call.abandon(reason);
  }

  acceptStreams(): Stream[] {
    return [];
  }

  answer(call: ServerCall, answer: MessageInitShape<DescMessage>): void {
    if (call.abandonment) return call.finish();
    const { route, reply, meta } = call;
    const headers = headersOf(readFields("the reply's fields", reply.fields));
    const omittedBytes = bytesOf("the reply's attachment", reply.attachment).length;
    if (omittedBytes > 0) headers['x-omitted-attachment-bytes'] = String(omittedBytes);
    if (meta.contentType === ContentType.protobuf) {
      this.#send({ headers, contentType: mediaTypeOf(this.#request), body: route.output.encode(answer) });
    } else {
      const json = writeJson(route.method.output, route.output.messageOf(answer));
      this.#send({ headers, contentType: 'application/json', body: JSON.stringify(json) });
    }
    call.finish();
  }

  refuse(call: ServerCall, error: RpcError): void {
    this.#refuse(error);
    call.finish();
  }

  async #serveCall(path: string): Promise<void> {
    const { dispatcher } = this.#host;
    const [, service, method] = /^\/([^/]+)\/([^/]+)\/?$/.exec(path) ?? [];
    if (service === undefined || method === undefined) {
      throw new RpcError(Status.noMethod, 'this server has POST /Service/Method, /health, /status and /metrics');
    }
    const route = dispatcher.routes.find(service, method);
    if (route.isStreaming)
      throw new RpcError(Status.noMethod, `${route.name} is a streaming method: call it with gRPC or Connect`);
    const { room } = this.#connection;
    const { meta, body } = await this.#receive(route);
    while (!this.#isAbandoned && !room.mayStart()) await room.freed.next();
    if (this.#isAbandoned) return;
    dispatcher.admit(service, method);
    let message: Message;
    try {
      message = route.input.decode(body, meta.contentType);
    } catch (error) {
      route.errorCount++;
      throw unreadableRequest(error);
    }
    const call = (this.#call = new ServerCall(route, this, meta, NO_BYTES, body.length));
    room.runningCount++;
    dispatcher.run(call, message);
    await call.finished;
    // The exchange lives until its reply has been read, and the call may hold an attachment.
    this.#call = undefined;
    room.runningCount--;
  }

  async #receive(route: Route): Promise<{ meta: Meta; body: Buffer }> {
    const { maxFrameBytes } = this.#host.settings;
    try {
      const meta = metaOf(this.#request, maxFrameBytes);
      const { room } = this.#connection;
      while (!room.mayReceive(0)) await room.freed.next();
      if (this.#isAbandoned) throw new Error('its caller is gone');
      this.#hold(Number(this.#request.headers['content-length'] ?? maxFrameBytes));
      if (this.#request.headers.expect !== undefined) this.#response.writeContinue();
      this.#connection.allow(httpLimits.bodyMs);
      const body = await readBody(this.#request, meta, maxFrameBytes);
      this.#connection.allow(undefined);
      this.#hold(body.length);
      return { meta, body };
    } catch (error) {
      route.errorCount++;
      throw unreadableRequest(error);
    }
  }

  #hold(byteLength: number): void {
    const { room } = this.#connection;
    room.requestBytes += byteLength - this.#heldBytes;
    this.#heldBytes = byteLength;
    room.freed.announce();
  }

  /** It has sent nothing if it throws, which it does if the body has no room. */
  #send(page: Page): void {
    if (this.#isAbandoned) return;
    if (this.#request.method === 'HEAD') return void this.#begin(page).end();
    const { room } = this.#connection;
    const reply = room.replies.keep([typeof page.body === 'string' ? Buffer.from(page.body) : page.body]);
    new ResponseBody(this.#begin(page), room).end(reply, () => this.#response.end());
  }

  /** A refusal is short, so it needs no room. */
  #refuse(error: RpcError): void {
    const page = refusalPage(error);
    if (!this.#isAbandoned) this.#begin(page).end(page.body);
  }

  #begin({ httpStatus = 200, contentType = 'text/plain; charset=utf-8', headers, body }: Page): ServerResponse {
    this.#connection.allow(httpLimits.bodyMs);
    if (this.#host.dispatcher.isStopping && this.#request.httpVersionMajor === 1)
      this.#response.setHeader('connection', 'close');
    return this.#response.writeHead(httpStatus, {
      ...headers,
      'content-type': contentType,
      'content-length': Buffer.byteLength(body),
      // A refusal quotes the request, and no browser may take that for a page.
      'x-content-type-options': 'nosniff',
      'cache-control': 'no-store',
    });
  }
}
