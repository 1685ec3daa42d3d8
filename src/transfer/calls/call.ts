// A read or a write as plain data, and the checks that turn a program's arguments into one.
import { isInt32Array, isUint32Array, isUint8Array } from 'node:util/types';
import {
  checkAttached,
  checkPayload,
  checkRange,
  FarlaneError,
  flagOr,
  invalid,
  Memory,
  notBytes,
  PlanFlag,
  wholeNumber,
  wholeNumberOr,
} from '../../core/index.js';
import { limits } from '../limits.js';
import { Region } from '../region.js';
import type { CallOptions, PagesOptions, RangeListOptions, RangeOptions } from '../types.js';
import type { RegionHandle } from './region-handle.js';

/** The local side of a call: a stretch of a region, or else an ordinary buffer, which must be copied. */
export type Local =
  | { memory: Memory; bytes?: undefined; base: number; byteLength: number }
  | { memory?: undefined; bytes: Uint8Array; base: 0; byteLength: number };

export interface OneRange {
  kind: 'range';
  localOffset: number;
  remoteOffset: number;
}

export interface Pages {
  kind: 'pages';
  pageSize: number;
  localOffset: number;
  localStride: number;
  localPages: Uint32Array;
  remoteOffset: number;
  remoteStride: number;
  remotePages: Uint32Array;
}

export interface RangeList {
  kind: 'list';
  /** Local offset, remote offset and length, range after range. */
  triples: Float64Array;
}

/** A read or a write whose arguments and local range have been checked. */
export interface Call {
  handle: RegionHandle;
  isWrite: boolean;
  isBackground: boolean;
  local: Local;
  /** It may point to the user's arrays, so it must be used before the first wait. */
  layout: OneRange | Pages | RangeList;
  bytes: number;
  /** The remote range that ends last. It is checked against whichever region has the name. */
  lastOffset: number;
  lastLength: number;
  /** How many requests it counts as. */
  requests: number;
  notification: Buffer | undefined;
}

const MAX_PAGE_NUMBER = 2 ** 32 - 1;

export const planFlagsOf = ({ isWrite, isBackground }: Call): number =>
  (isWrite ? PlanFlag.write : 0) | (isBackground ? PlanFlag.background : 0);

function describeLocal(owner: object, local: unknown): Local {
  const memory = Region.memoryOf(local);
  if (memory) {
    if (memory.closed) throw new FarlaneError('CLOSED', 'the local region is closed');
    if (memory.owner !== owner) {
      const hint = 'Pass a view of it, which is copied, or allocate the region on the engine that makes the call.';
      throw new FarlaneError('INVALID_ARGUMENT', 'the local region belongs to another engine', { hint });
    }
    memory.checkIntact();
    return { memory, bytes: undefined, base: 0, byteLength: memory.byteLength };
  }
  if (!isUint8Array(local)) throw notBytes('local', 'a region or a Uint8Array', local);
  checkAttached('local', local);
  const placement = Memory.locate(owner, local);
  if (!placement) return { memory: undefined, bytes: local, base: 0, byteLength: local.byteLength };
  if (placement.memory.closed) throw new FarlaneError('CLOSED', 'local is a view of a region that is closed');
  placement.memory.checkIntact();
  return { memory: placement.memory, bytes: undefined, base: placement.offset, byteLength: local.byteLength };
}

/** A copy, so that the user may reuse the bytes at once. */
export function describeMessage(name: string, message: unknown): Buffer {
  checkPayload(name, message);
  const byteLength = Buffer.byteLength(message);
  if (byteLength > limits.notificationBytes) {
    const hint = 'Write the bytes to a region, and send a short notification with the write.';
    const text = `a notification of ${byteLength} bytes is over the limit of ${limits.notificationBytes}`;
    throw new FarlaneError('LIMIT_EXCEEDED', text, { hint });
  }
  return Buffer.from(message);
}

export function checkRequestSize(what: string, payload: string | Uint8Array): void {
  const byteLength = Buffer.byteLength(payload);
  if (byteLength <= limits.requestBytes) return;
  throw new FarlaneError(
    'LIMIT_EXCEEDED',
    `${what} of ${byteLength} bytes is over the limit of ${limits.requestBytes}`,
    {
      hint: 'Put the bytes into a region, and send the token of a grant.',
    },
  );
}

export function describeNotification({ notify }: CallOptions): Buffer | undefined {
  return notify === undefined ? undefined : describeMessage('notify', notify);
}

export function checkRangeCount(count: number): void {
  if (count <= limits.rangesPerCall) return;
  throw new FarlaneError('LIMIT_EXCEEDED', `a call of ${count} ranges is over the limit of ${limits.rangesPerCall}`);
}

export function describeRange(
  handle: RegionHandle,
  isWrite: boolean,
  localValue: unknown,
  options: RangeOptions & CallOptions,
): Call {
  const local = describeLocal(handle.link.owner, localValue);
  const localOffset = wholeNumberOr(0, 'localOffset', options.localOffset);
  const remoteOffset = wholeNumberOr(0, 'remoteOffset', options.remoteOffset);
  const bytes = wholeNumberOr(Math.max(0, local.byteLength - localOffset), 'length', options.length);
  checkRange('the local memory', localOffset, bytes, local.byteLength);
  const layout = { kind: 'range', localOffset, remoteOffset } as const;
  const notification = describeNotification(options);
  return {
    handle,
    isWrite,
    isBackground: flagOr(false, 'background', options.background),
    local,
    layout,
    bytes,
    lastOffset: remoteOffset,
    lastLength: bytes,
    requests: 1,
    notification,
  };
}

function describePageList(name: string, pages: unknown): Uint32Array {
  if (!isUint32Array(pages) && !isInt32Array(pages) && !Array.isArray(pages)) {
    throw invalid(name, 'a Uint32Array, an Int32Array or an array of numbers', pages);
  }
  if (!Array.isArray(pages)) checkAttached(name, pages);
  checkRangeCount(pages.length);
  if (isUint32Array(pages)) return pages;
  if (isInt32Array(pages)) {
    const unsigned = new Uint32Array(pages.buffer, pages.byteOffset, pages.length);
    // A negative number reads as 2^31 or more, and the loop below then names it.
    if (highest(unsigned) < 2 ** 31) return unsigned;
  }
  const numbers = new Uint32Array(pages.length);
  for (let index = 0; index < pages.length; index++) {
    const page: unknown = pages[index];
    numbers[index] =
      typeof page === 'number' && page >>> 0 === page
        ? page
        : wholeNumber(`${name}[${index}]`, page, 0, MAX_PAGE_NUMBER);
  }
  return numbers;
}

function highest(pages: Uint32Array): number {
  let result = 0;
  for (let index = 0; index < pages.length; index++) if (pages[index]! > result) result = pages[index]!;
  return result;
}

export function describePages(
  handle: RegionHandle,
  isWrite: boolean,
  localValue: unknown,
  options: PagesOptions,
): Call {
  const local = describeLocal(handle.link.owner, localValue);
  const pageSize = wholeNumber('pageSize', options.pageSize, 1);
  const layout: Pages = {
    kind: 'pages',
    pageSize,
    localOffset: wholeNumberOr(0, 'localOffset', options.localOffset),
    localStride: wholeNumberOr(pageSize, 'localStride', options.localStride),
    localPages: describePageList('localPages', options.localPages),
    remoteOffset: wholeNumberOr(0, 'remoteOffset', options.remoteOffset),
    remoteStride: wholeNumberOr(pageSize, 'remoteStride', options.remoteStride),
    remotePages: describePageList('remotePages', options.remotePages),
  };
  const count = layout.localPages.length;
  if (layout.remotePages.length !== count) {
    const message = `localPages has ${count} pages and remotePages has ${layout.remotePages.length}; they must match`;
    throw new FarlaneError('INVALID_ARGUMENT', message);
  }
  const lastLength = count === 0 ? 0 : pageSize;
  checkRange(
    'the local memory',
    layout.localOffset + highest(layout.localPages) * layout.localStride,
    lastLength,
    local.byteLength,
  );
  const lastOffset = layout.remoteOffset + highest(layout.remotePages) * layout.remoteStride;
  const notification = describeNotification(options);
  const isBackground = flagOr(false, 'background', options.background);
  return {
    handle,
    isWrite,
    isBackground,
    local,
    layout,
    bytes: count * pageSize,
    lastOffset,
    lastLength,
    requests: 1,
    notification,
  };
}

function checkRangeNumber(value: unknown, index: number): number {
  return Number.isSafeInteger(value) && (value as number) >= 0
    ? (value as number)
    : wholeNumber(`ranges[${index}]`, value);
}

export function describeRangeList(
  handle: RegionHandle,
  isWrite: boolean,
  localValue: unknown,
  options: RangeListOptions,
): Call {
  const local = describeLocal(handle.link.owner, localValue);
  const { ranges } = options;
  if (!(Array.isArray(ranges) || ranges instanceof Float64Array) || ranges.length % 3 !== 0) {
    throw invalid('ranges', 'a Float64Array or an array with three numbers for each range', ranges);
  }
  if (ranges instanceof Float64Array) checkAttached('ranges', ranges);
  checkRangeCount(ranges.length / 3);
  const triples = ranges instanceof Float64Array ? ranges : new Float64Array(ranges.length);
  if (triples !== ranges) for (let at = 0; at < ranges.length; at++) triples[at] = checkRangeNumber(ranges[at], at);
  let bytes = 0;
  let lastOffset = 0;
  let lastLength = 0;
  for (let at = 0; at < triples.length; at += 3) {
    const localOffset = checkRangeNumber(triples[at], at);
    const remoteOffset = checkRangeNumber(triples[at + 1], at + 1);
    const length = checkRangeNumber(triples[at + 2], at + 2);
    checkRange('the local memory', localOffset, length, local.byteLength);
    bytes += length;
    if (remoteOffset + length <= lastOffset + lastLength) continue;
    lastOffset = remoteOffset;
    lastLength = length;
  }
  const isBackground = flagOr(false, 'background', options.background);
  const layout = { kind: 'list', triples } as const;
  const notification = describeNotification(options);
  return { handle, isWrite, isBackground, local, layout, bytes, lastOffset, lastLength, requests: 1, notification };
}
