import {
  AllowedHosts,
  checkFunction,
  FarlaneError,
  flagOr,
  formatAddress,
  invalid,
  isLoopbackHost,
  listOf,
  messageOf,
  OptionNames,
  parseAddress,
  printable,
  wholeNumber,
  type Address,
} from '../../core/index.js';
import { WriteGuard } from './write-guard.js';

export interface SparqlServerOptions {
  /** `host:port`, or `:port` for all interfaces. By default a free port on loopback. */
  listen?: string;
  /** Queries that run or are being sent at once. One more gets 503. By default 64. */
  maxQueries?: number;
  /** Web pages of these origins may read answers, and with `*` all may. They can never write. By default none. */
  allowOrigins?: readonly string[];
  /** Host names to answer to besides loopback's. Beyond loopback all names are answered, unless some are given. */
  allowHosts?: readonly string[];
  /** Takes SPARQL updates, and the writes of the Graph Store Protocol. By default false. */
  allowUpdates?: boolean;
  /** What a client must show to write. `allowUpdates` needs one beyond loopback, and with `allowHosts`. Reading needs none. */
  token?: string;
  /** For one body of the Graph Store Protocol, unpacked. By default 1 GiB. */
  maxUploadBytes?: number;
  /** Gets each accidental error, whose client is told only that the server failed. By default the first is a warning. */
  onError?: (error: unknown) => void;
}

export interface ServerSettings {
  readonly listen: Address;
  readonly maxQueries: number;
  readonly origins: readonly string[];
  readonly hosts: AllowedHosts;
  /** A read-only endpoint has none. */
  readonly guard: WriteGuard | undefined;
  readonly maxUploadBytes: number;
  readonly onError: (error: unknown) => void;
}

const optionNames = OptionNames.of<SparqlServerOptions>()([
  'listen',
  'maxQueries',
  'allowOrigins',
  'allowHosts',
  'allowUpdates',
  'token',
  'maxUploadBytes',
  'onError',
]);

function readOrigin(value: unknown): string {
  if (value === '*') return value;
  const url = typeof value === 'string' && URL.canParse(value) ? new URL(value) : undefined;
  if (url && url.href === `${url.origin}/`) return url.origin;
  throw invalid('an allowed origin', `'*', or one such as 'https://example.org'`, value);
}

function warnOnce(): (error: unknown) => void {
  let hasWarned = false;
  return (error) => {
    if (hasWarned) return;
    hasWarned = true;
    process.emitWarning(`Farlane: the SPARQL endpoint failed to answer: ${printable(messageOf(error))}`, {
      code: 'FARLANE_HANDLER_FAILED',
      detail: 'This is said once. Give the server `onError` to see every failure.',
    });
  };
}

/** Its error does not repeat the value. */
export function readToken(value: unknown): string {
  if (typeof value === 'string' && /^[!-~]{1,4096}$/.test(value)) return value;
  throw new FarlaneError('INVALID_ARGUMENT', 'the token must be 1 to 4096 characters of ASCII, with no spaces', {
    hint: 'Make one with `openssl rand -hex 32`.',
  });
}

function readGuard(
  { allowUpdates, token, allowHosts = [] }: SparqlServerOptions,
  listen: Address,
): WriteGuard | undefined {
  if (!flagOr(false, 'allowUpdates', allowUpdates)) {
    if (token === undefined) return undefined;
    throw new FarlaneError('INVALID_ARGUMENT', 'a token guards only changes, and so needs allowUpdates');
  }
  if (token !== undefined) return new WriteGuard(readToken(token));
  if (isLoopbackHost(listen.host) && allowHosts.length === 0) return new WriteGuard(undefined);
  // On loopback, further names are those of a proxy, which brings in other hosts.
  const where = isLoopbackHost(listen.host) ? `as ${allowHosts[0]}` : `on ${formatAddress(listen)}`;
  throw new FarlaneError(
    'INVALID_ARGUMENT',
    `cannot take updates ${where} with no token, since other hosts can reach it`,
    {
      hint: 'Give `token`, or for the command FARLANE_GRAPH_TOKEN or --token-file. Make one with `openssl rand -hex 32`.',
    },
  );
}

export function readServerSettings(options: SparqlServerOptions): ServerSettings {
  optionNames.check(options);
  const { maxQueries = 64, allowOrigins = [], maxUploadBytes = 2 ** 30, onError = warnOnce() } = options;
  checkFunction('onError', onError);
  const isEmpty = Array.isArray(allowOrigins) && allowOrigins.length === 0;
  const listen = parseAddress('listen', options.listen ?? '127.0.0.1:0');
  return {
    listen,
    maxQueries: wholeNumber('maxQueries', maxQueries, 1),
    origins: isEmpty ? [] : listOf('allowOrigins', allowOrigins, readOrigin),
    hosts: new AllowedHosts(options.allowHosts, listen),
    guard: readGuard(options, listen),
    maxUploadBytes: wholeNumber('maxUploadBytes', maxUploadBytes, 1),
    onError,
  };
}
