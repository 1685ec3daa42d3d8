import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { ServerHttp2Stream } from 'node:http2';
import type { Readable, Writable } from 'node:stream';
import type { FarlaneError } from '../../core/index.js';
import type { Pages } from './pages.js';
import type { Room } from './room.js';

/** One request and its response, as their connection sees them. */
export interface Served {
  /** Whether the server has finished a reply, which would be lost if the connection ended now. */
  readonly isReplying: boolean;
  /** It never rejects. */
  serve(pages: Pages): Promise<void>;
  /** Nothing more can be sent. */
  abandon(reason: FarlaneError): void;
  /** The server waits for it no longer, and may still say so. */
  stop?(reason: FarlaneError): void;
}

/** What an exchange needs of its connection. */
export interface ExchangeOwner {
  readonly peerAddress: string;
  readonly room: Room;
  /** Gives the client this long for its next step. With no time, the next step is ours. */
  allow(limitMs: number | undefined): void;
  /** The client has reset a stream of HTTP/2, or is about to. */
  noteReset?(): void;
}

/** A request and its response, in either version of HTTP. */
export interface Carrier {
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
  readonly input: Readable;
  readonly output: Writable;
  /** Whether the client has sent all of it, read or not. */
  readonly hasWholeRequest: boolean;
  /** The client may be waiting for leave to send its body. */
  askForBody(): void;
  begin(httpStatus: number, headers: OutgoingHttpHeaders, follows: 'nothing' | 'body' | 'trailers'): void;
  end(body: Uint8Array | undefined, trailers: OutgoingHttpHeaders | undefined): void;
}

export class Http1Carrier implements Carrier {
  readonly url: string;
  readonly headers: IncomingHttpHeaders;

  constructor(
    readonly input: IncomingMessage,
    readonly output: ServerResponse,
    readonly server: { readonly isStopping: boolean },
  ) {
    this.url = input.url!;
    this.headers = input.headers;
  }

  get hasWholeRequest(): boolean {
    return this.input.complete;
  }

  askForBody(): void {
    this.output.writeContinue();
  }

  begin(httpStatus: number, headers: OutgoingHttpHeaders): void {
    if (this.server.isStopping) this.output.setHeader('connection', 'close');
    this.output.writeHead(httpStatus, headers);
  }

  end(body: Uint8Array | undefined, trailers: OutgoingHttpHeaders | undefined): void {
    if (trailers) this.output.addTrailers(trailers);
    this.output.end(body);
  }
}

/** Node's layer that makes HTTP/2 look like HTTP/1 would cost a small call a good part of its time. */
export class Http2Carrier implements Carrier {
  readonly url: string;
  readonly input: ServerHttp2Stream;

  constructor(
    readonly output: ServerHttp2Stream,
    readonly headers: IncomingHttpHeaders,
  ) {
    this.url = String(headers[':path']);
    this.input = output;
  }

  get hasWholeRequest(): boolean {
    return this.input.readableEnded || this.input.state.remoteClose === 1;
  }

  askForBody(): void {
    if (this.#isOpen) this.output.additionalHeaders({ ':status': 100 });
  }

  begin(httpStatus: number, headers: OutgoingHttpHeaders, follows: 'nothing' | 'body' | 'trailers'): void {
    if (!this.#isOpen) return;
    headers[':status'] = httpStatus;
    // Node has this option, and its types lack it.
    const options = { endStream: follows === 'nothing', waitForTrailers: follows === 'trailers', sendDate: false };
    this.output.respond(headers, options);
  }

  end(body: Uint8Array | undefined, trailers: OutgoingHttpHeaders | undefined): void {
    if (!this.#isOpen) return;
    if (trailers) this.output.on('wantTrailers', () => this.#isOpen && this.output.sendTrailers(trailers));
    this.output.end(body);
  }

  get #isOpen(): boolean {
    return !this.output.closed && !this.output.destroyed;
  }
}
