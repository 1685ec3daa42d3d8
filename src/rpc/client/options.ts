import type { ConnectionOptions as TlsOptions } from 'node:tls';
import {
  checkWaitOptions,
  flagOr,
  invalid,
  MAX_TIMER_MS,
  oneOf,
  optional,
  OptionNames,
  STALL_LIMIT_MS,
  text,
  wholeNumber,
  type WaitOptions,
} from '../../core/index.js';
import { notUtf8 } from '../errors.js';
import { rpcLimits } from '../limits.js';
import {
  connectionOptionNames,
  readConnectionSettings,
  readFields,
  readFunctions,
  type ConnectionOptions,
  type ConnectionSettings,
} from '../options.js';
import { compressions, type CallOptions, type CallSettings, type ClientInterceptor } from '../types.js';

/** The members of an engine's cluster that have these labels, as they come and go. */
export interface MemberServers {
  /** An `Engine` with a metadata service. */
  engine: {
    watchMembers(options: {
      labels?: Readonly<Record<string, string>>;
      signal?: AbortSignal;
    }): AsyncIterable<readonly { address: string; labels: Readonly<Record<string, string>> }[]>;
  };
  labels?: Readonly<Record<string, string>>;
  /** The label that holds a member's RPC address, or `:port` on its engine's host. By default `rpc`. */
  addressLabel?: string;
}

/** An address, `unix:PATH`, `list://a,b`, `file://PATH` or `dns://host:port`; a list of addresses, with or without weights; or members. */
export type Servers = string | readonly (string | { address: string; weight?: number })[] | MemberServers;

const balancings = ['round-robin', 'weighted', 'least-loaded', 'consistent-hash'] as const;
export type Balancing = (typeof balancings)[number];

export interface BreakerOptions {
  /** The share of failures, among a server's last `windowCalls`, that takes it out. By default 0.5. */
  failureRate?: number;
  /** By default 20. */
  windowCalls?: number;
  /** How long it stays out the first time. That doubles with each relapse, up to 30 s. By default 100 ms. */
  isolationMs?: number;
}

export type Credentials = string | Uint8Array;

/** `signal` and `timeoutMs` bound the connecting. Calls have their own, with defaults in `calls`. */
export interface ClientOptions extends ConnectionOptions, WaitOptions {
  calls?: CallSettings;
  /** `true`, or as for `tls.connect`. */
  tls?: boolean | TlsOptions;
  /** For the server's `authenticate`. A function is asked for each new connection. */
  credentials?: Credentials | (() => Credentials | Promise<Credentials>);
  /** The first is the outermost. */
  interceptors?: readonly ClientInterceptor[];
  /** By default round robin. */
  balancing?: Balancing;
  /** The longest pause between tries to reach a server that is down. By default 3 s. */
  healthCheckMs?: number;
  /** A server that was down comes back only once it answers a GET of this path with 200, such as `/health`. */
  healthCheckPath?: string;
  /** Takes out a server whose calls keep failing. It is off by default. */
  circuitBreaker?: boolean | BreakerOptions;
  /** How often DNS is asked again. By default 5 s. */
  refreshMs?: number;
  /** Resolves without waiting for a connection. */
  lazy?: boolean;
}

export interface ServiceOptions<Name extends string = string> {
  /** Methods that are safe to run twice, beside those whose `idempotency_level` says so. */
  idempotent?: readonly Name[];
}

export interface ClientSettings extends ConnectionSettings, Pick<ClientOptions, 'credentials' | 'healthCheckPath'> {
  calls: CallSettings & { timeoutMs: number; maxRetries: number };
  tls: TlsOptions | undefined;
  interceptors: ClientInterceptor[];
  balancing: Balancing;
  healthCheckMs: number;
  breaker: Required<BreakerOptions> | undefined;
  refreshMs: number;
  isLazy: boolean;
}

const settingNames = ['timeoutMs', 'compression', 'checksum', 'maxRetries', 'backupAfterMs'] as const;
const callSettingNames = OptionNames.of<CallSettings>()([...settingNames]);
const callOptionNames = OptionNames.of<CallOptions>()([
  ...settingNames,
  'signal',
  'attachment',
  'into',
  'fields',
  'key',
  'streams',
  'requestId',
  'logId',
  'trace',
]);
const breakerOptionNames = OptionNames.of<BreakerOptions>()(['failureRate', 'windowCalls', 'isolationMs']);
const optionNames = OptionNames.of<ClientOptions>()([
  ...connectionOptionNames,
  'calls',
  'credentials',
  'interceptors',
  'balancing',
  'healthCheckMs',
  'healthCheckPath',
  'circuitBreaker',
  'refreshMs',
  'lazy',
  'signal',
  'timeoutMs',
]);

function checkCallSettings(settings: CallSettings): void {
  const { compression, checksum, maxRetries, backupAfterMs } = settings;
  checkWaitOptions(settings);
  if (compression !== undefined) oneOf('compression', compression, compressions);
  if (checksum !== undefined) flagOr(false, 'checksum', checksum);
  if (maxRetries !== undefined) wholeNumber('maxRetries', maxRetries, 0, 100);
  if (backupAfterMs !== undefined) wholeNumber('backupAfterMs', backupAfterMs, 0, MAX_TIMER_MS);
}

const isId = (id: unknown): boolean => typeof id === 'bigint' && id >= -(2n ** 63n) && id < 2n ** 64n;

/** @internal */
export function checkCallOptions(options: CallOptions): void {
  callOptionNames.check(options);
  checkCallSettings(options);
  const { key, streams, requestId, logId, trace } = options;
  readFields('fields', options.fields);
  if (key !== undefined && typeof key !== 'string') wholeNumber('key', key, 0, 2 ** 32 - 1);
  if (streams !== undefined) wholeNumber('streams', streams, 0, rpcLimits.streamsPerCall);
  if (requestId !== undefined && !text('requestId', requestId, 4096).isWellFormed()) throw notUtf8('requestId');
  if (logId !== undefined && !isId(logId)) throw invalid('logId', 'a bigint of 64 bits', logId);
  if (trace !== undefined && ![trace?.traceId, trace?.spanId, trace?.parentSpanId].every(isId)) {
    throw invalid('trace', 'three bigints of 64 bits: traceId, spanId and parentSpanId', trace);
  }
}

/** @internal It never shows the value, which is a secret. */
export function credentialBytes(value: unknown): Buffer {
  if (typeof value === 'string' || value instanceof Uint8Array) return Buffer.from(value);
  throw invalid('credentials', 'a string or a Uint8Array', typeof value);
}

function readBreaker(value: ClientOptions['circuitBreaker']): ClientSettings['breaker'] {
  if (value === undefined || value === false) return undefined;
  const options = value === true ? {} : value;
  breakerOptionNames.check(options, 'circuitBreaker');
  const { failureRate = 0.5, windowCalls = 20, isolationMs = 100 } = options;
  if (!(typeof failureRate === 'number' && failureRate > 0 && failureRate <= 1)) {
    throw invalid('failureRate', 'a number above 0, up to 1', failureRate);
  }
  return {
    failureRate,
    windowCalls: wholeNumber('windowCalls', windowCalls, 1, 100_000),
    isolationMs: wholeNumber('isolationMs', isolationMs, 1, MAX_TIMER_MS),
  };
}

function readPath(value: unknown): string {
  if (typeof value === 'string' && /^\/[!-~]*$/.test(value)) return value;
  throw invalid('healthCheckPath', "a path such as '/health'", value);
}

/** @internal */
export function readClientSettings(options: ClientOptions): ClientSettings {
  optionNames.check(options);
  checkWaitOptions(options);
  const { calls = {}, credentials, tls = false } = options;
  callSettingNames.check(calls, 'calls');
  checkCallSettings(calls);
  if (credentials !== undefined && typeof credentials !== 'function') credentialBytes(credentials);
  if (typeof tls !== 'boolean' && (typeof tls !== 'object' || !tls))
    throw invalid('tls', 'true, or options for tls.connect', tls);
  return {
    ...readConnectionSettings(options, tls !== false),
    calls: { ...calls, timeoutMs: calls.timeoutMs ?? STALL_LIMIT_MS, maxRetries: calls.maxRetries ?? 3 },
    tls: tls === true ? {} : tls || undefined,
    credentials,
    interceptors: readFunctions('interceptors', options.interceptors),
    balancing: oneOf('balancing', options.balancing ?? 'round-robin', balancings),
    healthCheckMs: wholeNumber('healthCheckMs', options.healthCheckMs ?? 3000, 1, MAX_TIMER_MS),
    healthCheckPath: optional(options.healthCheckPath, readPath),
    breaker: readBreaker(options.circuitBreaker),
    refreshMs: wholeNumber('refreshMs', options.refreshMs ?? 5000, 1, MAX_TIMER_MS),
    isLazy: flagOr(false, 'lazy', options.lazy),
  };
}
