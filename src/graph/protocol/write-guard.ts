// Who may change the graph. docs/security.md gives the reasons.
import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { Refusal } from './refusal.js';

const BEARER_CHALLENGE = 'Bearer realm="farlane"';
const BASIC_CHALLENGE = 'Basic realm="farlane"';

/** Digests have one length, so that comparing them tells nothing of the token's. */
const digestOf = (token: string): Buffer => createHash('sha256').update(token).digest();

/** No page can set or hide these headers. A browser sends Sec-Fetch-Site only to HTTPS and loopback, and Origin with every write. */
function isFromOtherOrigin({ headers: { 'sec-fetch-site': site, origin, host } }: IncomingMessage): boolean {
  if (site !== undefined) return site !== 'same-origin';
  return origin !== undefined && !(URL.canParse(origin) && new URL(origin).host === host?.toLowerCase());
}

export class WriteGuard {
  readonly #digest: Buffer | undefined;

  constructor(token: string | undefined) {
    this.#digest = token === undefined ? undefined : digestOf(token);
  }

  get needsToken(): boolean {
    return this.#digest !== undefined;
  }

  /** Undefined if the request may write. */
  refusalOf(request: IncomingMessage): Refusal | undefined {
    if (isFromOtherOrigin(request)) return new Refusal(403, 'a page of another origin cannot change the graph');
    if (!this.#digest) return undefined;
    const [, scheme, credentials = ''] =
      /^(bearer|basic)(?: +(\S+))?$/i.exec(request.headers.authorization ?? '') ?? [];
    const isBearer = scheme?.toLowerCase() === 'bearer';
    const token = isBearer
      ? credentials
      : Buffer.from(credentials, 'base64')
          .toString()
          .replace(/^[^:]*:/, '');
    if (timingSafeEqual(digestOf(token), this.#digest)) return undefined;
    const reason = token
      ? 'the token is wrong'
      : 'a change needs the token: send "Authorization: Bearer TOKEN", or give it as the password of any user';
    // Offered Basic, a browser would put its own dialog over our page.
    return new Refusal(401, reason, {
      'www-authenticate': isBearer ? BEARER_CHALLENGE : [BASIC_CHALLENGE, BEARER_CHALLENGE],
    });
  }
}
