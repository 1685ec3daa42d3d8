// A SPARQL endpoint, as its client sees it.
import http from 'node:http';
import https from 'node:https';
import { text as readAll } from 'node:stream/consumers';
import { messageOf } from '../../core/index.js';
import { CommandError, describeFailure, wrongCall } from '../failure.js';

const TOKEN_HINT = 'Give its token in FARLANE_GRAPH_TOKEN, or with --token-file.';

function refusal(status: number, body: string): CommandError {
  const hint = status === 401 ? TOKEN_HINT : /^hint: (.*)/m.exec(body)?.[1];
  return new CommandError({ message: `${status} ${body.split('\n')[0]!.slice(0, 500)}`, hint });
}

/** It follows no redirect, so a token goes only where the user has sent it. */
export class Endpoint implements Disposable {
  readonly #url: URL;
  readonly #client: typeof http | typeof https;
  readonly #agent: http.Agent;

  constructor(
    address: string,
    private readonly timeoutMs: number,
    /** For a request that was sent whole, and got no answer. */
    private readonly unansweredHint?: string,
  ) {
    const url = URL.canParse(address) ? new URL(address) : undefined;
    if (url?.protocol !== 'http:' && url?.protocol !== 'https:') {
      throw wrongCall(`${address} is no URL of an endpoint`, 'Give one such as http://127.0.0.1:7878/sparql.');
    }
    this.#url = url;
    this.#client = url.protocol === 'http:' ? http : https;
    this.#agent = new this.#client.Agent({ keepAlive: true });
  }

  /** `read` gets the body and the type of a successful answer. Every failure names the endpoint. */
  async post<Answer>(
    text: string,
    headers: http.OutgoingHttpHeaders,
    read: (body: string, type: string) => Answer,
  ): Promise<Answer> {
    const [url, { timeoutMs }] = [this.#url, this];
    const request = this.#client.request(url, { method: 'POST', agent: this.#agent, headers });
    let lateness: Error | undefined;
    const timer = setTimeout(
      () => request.destroy((lateness = new Error(`no whole answer in ${timeoutMs} ms`))),
      Math.min(timeoutMs, 2 ** 31 - 1),
    );
    let isUnanswered = false;
    request.once('finish', () => (isUnanswered = true));
    try {
      const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
        request.on('response', resolve).on('error', reject).end(text);
      });
      const [body, status] = [await readAll(response), response.statusCode!];
      isUnanswered = false;
      if (status >= 300) throw refusal(status, body);
      return read(body, response.headers['content-type'] ?? '');
    } catch (error) {
      const message = `${url.origin}${url.pathname}: ${messageOf(lateness ?? error)}`;
      throw new CommandError({ message, hint: (isUnanswered && this.unansweredHint) || describeFailure(error).hint });
    } finally {
      clearTimeout(timer);
    }
  }

  [Symbol.dispose](): void {
    this.#agent.destroy();
  }
}
