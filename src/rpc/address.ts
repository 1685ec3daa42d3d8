import { resolve } from 'node:path';
import {
  FarlaneError,
  formatAddress,
  invalid,
  MAX_SOCKET_PATH_BYTES,
  parseAddress,
  printable,
  type Address,
} from '../core/index.js';

export interface UnixAddress {
  path: string;
}

export type RpcAddress = Address | UnixAddress;

/** `unix:8000` is a port of a host of that name. */
export const isUnixAddress = (value: unknown): value is string =>
  typeof value === 'string' && /^unix:(?!\d+(\s|,|$))/.test(value);

/** Reads what `parseAddress` does, brpc's `unix:PATH`, and gRPC's `unix:///PATH`. */
export function parseRpcAddress(name: string, value: unknown): RpcAddress {
  if (!isUnixAddress(value)) return parseAddress(name, value);
  const given = value.replace(/^unix:(\/\/(?=\/))?/, '');
  if (given === '' || given.includes('\0') || /^\/\/|\/$/.test(given)) {
    throw invalid(name, "a socket's path, such as 'unix:/run/app.sock' or 'unix:app.sock'", value);
  }
  // The whole path stays right if the process changes its folder. In a deep folder only the relative one fits.
  const path = [resolve(given), given].find((each) => Buffer.byteLength(each) <= MAX_SOCKET_PATH_BYTES);
  // Node would take a number for a port.
  if (path !== undefined) return { path: Number.isNaN(Number(path)) ? path : `./${path}` };
  const sizes = `${Buffer.byteLength(given)} bytes, and a socket's path has at most ${MAX_SOCKET_PATH_BYTES}`;
  throw new FarlaneError('INVALID_ARGUMENT', `${name} is too long: ${printable(given.slice(0, 300))} has ${sizes}`);
}

export const formatRpcAddress = (address: RpcAddress): string =>
  'path' in address ? `unix:${address.path}` : formatAddress(address);

export const noRdmaOverUnix = (): FarlaneError =>
  new FarlaneError('INVALID_ARGUMENT', "a `unix:` address cannot be combined with `rdma: 'required'`");
