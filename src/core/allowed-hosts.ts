import type { AddressInfo, Server } from 'node:net';
import { type Address, isLoopbackHost } from './address.js';
import { invalid } from './arguments.js';
import { printable } from './errors.js';

/** The host of `host` or `host:port`, in the one spelling that a URL gives it. */
function hostNameOf(authority: string): string | undefined {
  if (/[\s/\\?#@]/.test(authority) || !URL.canParse(`http://${authority}`)) return undefined;
  return new URL(`http://${authority}`).hostname.replace(/^\[|\]$|\.$/g, '');
}

/**
 * The names that an HTTP server answers to. A web page can point its own name at loopback, and the browser then lets it
 * read the answers. Only the `Host` header tells such a request from a local program's.
 */
export class AllowedHosts {
  readonly #names: Set<string | undefined>;
  readonly #wereGiven: boolean;

  /** Takes the user's `allowHosts`. The host in `listen` is allowed too. */
  constructor(allowHosts: unknown, listen: Pick<Address, 'host'>) {
    const expected = "an array of host names, such as ['graph.example']";
    if (allowHosts !== undefined && !Array.isArray(allowHosts)) throw invalid('allowHosts', expected, allowHosts);
    const names = ((allowHosts ?? []) as unknown[]).map((host) => {
      const name = typeof host === 'string' && !host.includes('*') && hostNameOf(host);
      if (!name) throw invalid('allowHosts', expected, host);
      return name;
    });
    this.#wereGiven = names.length > 0;
    this.#names = new Set([...names, hostNameOf(listen.host)]);
  }

  /**
   * Gives the check for a server that is listening. The check returns the text of a refusal, to be sent with status 403.
   * Beyond loopback every name is answered, unless names were given. No browser leaves the header out.
   */
  checkFor(server: Server): (header: string | undefined) => string | undefined {
    const bound = server.address() as AddressInfo | string;
    // No browser reaches a Unix socket.
    const isChecked = this.#wereGiven || (typeof bound !== 'string' && isLoopbackHost(bound.address));
    return (header) => {
      if (!isChecked || !header) return undefined;
      const name = hostNameOf(header);
      if (name !== undefined && (isLoopbackHost(name) || this.#names.has(name))) return undefined;
      const host = JSON.stringify(printable(header.slice(0, 256)));
      return `This server does not answer to the host ${host}. If that name is yours, give it in allowHosts or --allow-host.`;
    };
  }
}
