import type { TlsOptions } from 'node:tls';
import {
  AllowedHosts,
  checkWaitOptions,
  FarlaneError,
  invalid,
  optional,
  OptionNames,
  wholeNumber,
  type WaitOptions,
} from '../../core/index.js';
import { noRdmaOverUnix, parseRpcAddress, type RpcAddress } from '../address.js';
import {
  connectionOptionNames,
  readConnectionSettings,
  readFunction,
  readFunctions,
  type ConnectionOptions,
  type ConnectionSettings,
} from '../options.js';
import type { CallContext, ServerInterceptor } from '../types.js';
import { readMethodLimits, type Limiter, type MethodLimits } from './method-limits.js';
import { Routes, type Implementation, type Route } from './routes.js';

export interface ServerOptions extends ConnectionOptions, WaitOptions {
  services: readonly Implementation[];
  /** `host:port`, `:port` for all interfaces, or `unix:PATH`. By default a free port on loopback. */
  listen?: string;
  /** The permissions of a Unix socket's file, such as `0o660`. By default they follow the umask. */
  socketMode?: number;
  /** Names that HTTP answers to, beside loopback's. Without it, a server that listens beyond loopback answers to any. */
  allowHosts?: readonly string[];
  /** As for `tls.createServer`. Then every connection must use it. */
  tls?: TlsOptions;
  /** Calls past this are refused at once, with status 2004. By default there is no limit. */
  maxConcurrency?: number;
  /** The same for each method by itself: a number, `'auto'`, or an object of those by `Service/Method`, and `*` for the rest. */
  maxMethodConcurrency?: MethodLimits;
  /**
   * Runs once for a connection, and for each call over HTTP with its `Authorization` header. What it returns is the calls'
   * `principal`; anything falsy, a throw, or taking over 10 s refuses.
   */
  authenticate?: (credentials: Buffer, from: { peerAddress: string }) => unknown;
  /** The first is the outermost. */
  interceptors?: readonly ServerInterceptor[];
  /** Gets what handlers and `authenticate` throw, other than an `RpcError` of their own. Callers get no text of it. By default a warning, once. */
  onError?: (error: unknown, context: CallContext | undefined) => void;
}

/** @internal */
export interface ServerSettings extends ConnectionSettings, Pick<ServerOptions, 'tls' | 'authenticate' | 'onError'> {
  routes: Routes;
  listen: RpcAddress;
  socketMode: number | undefined;
  allowedHosts: AllowedHosts;
  maxConcurrency: number;
  limiters: ReadonlyMap<Route, Limiter> | undefined;
  interceptors: ServerInterceptor[];
}

const optionNames = OptionNames.of<ServerOptions>()([
  ...connectionOptionNames,
  'services',
  'listen',
  'socketMode',
  'allowHosts',
  'maxConcurrency',
  'maxMethodConcurrency',
  'authenticate',
  'interceptors',
  'onError',
  'signal',
  'timeoutMs',
]);

function readMode(value: unknown): number {
  if (typeof value === 'number' && value === (value & 0o777)) return value;
  throw invalid('socketMode', 'permissions such as 0o660', value);
}

/** @internal */
export function readServerSettings(options: ServerOptions): ServerSettings {
  optionNames.check(options);
  checkWaitOptions(options);
  const { tls } = options;
  if (tls !== undefined && (typeof tls !== 'object' || !(tls?.cert ?? tls?.pfx ?? tls?.SNICallback))) {
    throw invalid('tls', 'options for tls.createServer, with a `cert` and a `key`', tls);
  }
  const listen = parseRpcAddress('listen', options.listen ?? '127.0.0.1:0');
  const isUnix = 'path' in listen;
  const connection = readConnectionSettings(options, tls !== undefined);
  if (isUnix && connection.rdma === 'required') throw noRdmaOverUnix();
  if (!isUnix && options.socketMode !== undefined) {
    throw new FarlaneError('INVALID_ARGUMENT', "`socketMode` needs `listen: 'unix:PATH'`");
  }
  const routes = new Routes(options.services);
  return {
    ...connection,
    rdma: isUnix ? 'off' : connection.rdma,
    routes,
    listen,
    socketMode: optional(options.socketMode, readMode),
    allowedHosts: new AllowedHosts(options.allowHosts, isUnix ? { host: 'localhost' } : listen),
    limiters: readMethodLimits(options.maxMethodConcurrency, routes),
    tls,
    maxConcurrency: optional(options.maxConcurrency, (value) => wholeNumber('maxConcurrency', value, 1)) ?? Infinity,
    authenticate: readFunction('authenticate', options.authenticate),
    interceptors: readFunctions('interceptors', options.interceptors),
    onError: readFunction('onError', options.onError),
  };
}
