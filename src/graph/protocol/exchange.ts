import type { IncomingMessage, ServerResponse } from 'node:http';
import { Refusal, refuse } from './refusal.js';

const BODY_LIMIT_MS = 60_000;

/** One request and its answer. */
export class Exchange {
  readonly path: string;
  readonly search: string;
  readonly #bodyTimer: NodeJS.Timeout | undefined;

  /** `ending` is the connection's, since an answer that is queued behind another is not told when the client goes. */
  constructor(
    readonly request: IncomingMessage,
    readonly response: ServerResponse,
    readonly ending: AbortController,
  ) {
    // Through a proxy, the target may come with its scheme and host.
    const [, path, search = ''] = /^(?:https?:\/\/[^/?]*)?([^?]*)(?:\?(.*))?$/is.exec(request.url ?? '')!;
    [this.path, this.search] = [path!, search];
    if (!request.headers['content-length'] && !request.headers['transfer-encoding']) return;
    // Node's own limit is the same for all requests, and an upload may take as long as it keeps coming.
    this.#bodyTimer = setTimeout(() => this.#giveUpOnBody(), BODY_LIMIT_MS).unref();
    request.once('close', () => clearTimeout(this.#bodyTimer));
  }

  get signal(): AbortSignal {
    return this.ending.signal;
  }

  /** The URL by which the client knows a path of this server, or undefined if it named no host. */
  urlOf(path: string): string | undefined {
    const { host } = this.request.headers;
    return host && URL.canParse(`http://${host}`) ? new URL(`http://${host}`).origin + path : undefined;
  }

  /** A client that waits to be asked sends no body that would be refused. */
  askForBody(): void {
    if (this.request.headers.expect && this.request.httpVersion === '1.1') this.response.writeContinue();
  }

  /** The body's time begins again. */
  noteProgress(): void {
    this.#bodyTimer?.refresh();
  }

  #giveUpOnBody(): void {
    if (this.request.complete) return;
    refuse(this.response, new Refusal(408, `the body did not come in ${BODY_LIMIT_MS} ms`, { connection: 'close' }));
    this.request.socket.destroySoon();
  }
}
