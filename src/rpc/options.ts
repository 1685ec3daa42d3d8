import {
  checkAttached,
  FarlaneError,
  invalid,
  notBytes,
  oneOf,
  optional,
  quote,
  text,
  wholeNumber,
} from '../core/index.js';
import { notUtf8 } from './errors.js';
import { rpcLimits } from './limits.js';
import type { Fields } from './types.js';

const rdmaModes = ['auto', 'required', 'off'] as const;
export type RdmaMode = (typeof rdmaModes)[number];

/** What clients and servers both take. */
export interface ConnectionOptions {
  /** `auto`, the default, uses RDMA where both ends have it and TCP elsewhere. TLS turns it off. */
  rdma?: RdmaMode;
  /** Such as `mlx5_0`, or `mlx5_0:2` for one port. By default the one that has the TCP connection's address. */
  device?: string;
  gidIndex?: number;
  /** For fabrics that give RDMA a class of its own. They hold for what this end sends. */
  trafficClass?: number;
  serviceLevel?: number;
  /** The InfiniBand partition, such as `0x8001`. By default the first of which the port is a full member. */
  partitionKey?: number;
  /** The most that we take in one frame, also once its message is inflated. By default 64 MiB. */
  maxFrameBytes?: number;
  /** How much a stream may send ahead of its reader. By default 2 MiB. */
  streamWindowBytes?: number;
}

export const connectionOptionNames = [
  'rdma',
  'device',
  'gidIndex',
  'trafficClass',
  'serviceLevel',
  'partitionKey',
  'maxFrameBytes',
  'streamWindowBytes',
  'tls',
] as const;

export interface ConnectionSettings {
  rdma: RdmaMode;
  device: string | undefined;
  gidIndex: number | undefined;
  trafficClass: number | undefined;
  serviceLevel: number | undefined;
  partitionKey: number | undefined;
  maxFrameBytes: number;
  streamWindowBytes: number;
}

/** @internal */
export function readConnectionSettings(options: ConnectionOptions, hasTls: boolean): ConnectionSettings {
  const rdma = oneOf('rdma', options.rdma ?? 'auto', rdmaModes);
  if (hasTls && rdma === 'required') {
    throw new FarlaneError(
      'INVALID_ARGUMENT',
      "`tls` cannot be combined with `rdma: 'required'`: RDMA is not encrypted",
    );
  }
  const { frameBytes, largestFrameBytes, streamWindowBytes } = rpcLimits;
  return {
    rdma: hasTls ? 'off' : rdma,
    device: optional(options.device, (value) => text('device', value, 64)),
    gidIndex: optional(options.gidIndex, (value) => wholeNumber('gidIndex', value, 0, 255)),
    trafficClass: optional(options.trafficClass, (value) => wholeNumber('trafficClass', value, 0, 255)),
    serviceLevel: optional(options.serviceLevel, (value) => wholeNumber('serviceLevel', value, 0, 15)),
    partitionKey: optional(options.partitionKey, (value) => wholeNumber('partitionKey', value, 1, 0xffff)),
    maxFrameBytes: wholeNumber('maxFrameBytes', options.maxFrameBytes ?? frameBytes, 1024, largestFrameBytes),
    streamWindowBytes: wholeNumber('streamWindowBytes', options.streamWindowBytes ?? streamWindowBytes, 1),
  };
}

/** @internal */
export const NO_BYTES = Buffer.alloc(0);
/** @internal */
export const NO_FIELDS: Fields = Object.freeze({});

/** @internal */
export function bytesOf(name: string, value: unknown): Uint8Array {
  if (value instanceof Uint8Array) {
    checkAttached(name, value);
    return value;
  }
  if (value === undefined) return NO_BYTES;
  const view = typeof value === 'object' && value !== null && 'view' in value ? value.view : undefined;
  const bytes: unknown = typeof view === 'function' ? view.call(value) : undefined;
  if (bytes instanceof Uint8Array) return bytes;
  throw notBytes(name, 'a Uint8Array or a region', value);
}

/** @internal */
export function readFields(name: string, value: unknown): Fields | undefined {
  if (value === undefined) return undefined;
  const isRecord = typeof value === 'object' && value !== null && !(Symbol.iterator in value);
  if (!isRecord) throw invalid(name, 'an object of strings', value);
  for (const [key, item] of Object.entries(value)) {
    if (typeof item !== 'string') throw invalid(name, 'an object of strings', value);
    if (!key.isWellFormed() || !item.isWellFormed()) throw notUtf8(`the user field ${quote(key)}`);
  }
  return value as Fields;
}

/** @internal */
export function readFunction<Value>(name: string, value: Value): Value {
  if (value === undefined || typeof value === 'function') return value;
  throw invalid(name, 'a function', value);
}

/** @internal */
export function readFunctions<Value>(name: string, value: readonly Value[] = []): Value[] {
  if (Array.isArray(value) && value.every((item) => typeof item === 'function')) return [...(value as Value[])];
  throw invalid(name, 'an array of functions', value);
}
