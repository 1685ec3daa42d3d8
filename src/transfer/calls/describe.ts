import { isUint32Array, isUint8Array } from 'node:util/types';
import { checkRange, invalid, notBytes, wholeNumber, wholeNumberOr } from '../../core/arguments.js';
import { FarlaneError } from '../../core/errors.js';
import { Memory } from '../../core/memory.js';
import { limits } from '../limits.js';
import { Region } from '../region.js';
import type { NotifyOption, RangeOptions, WritePagesOptions } from '../types.js';
import type { Call, Local, Pages } from './call.js';
import type { RegionHandle } from './region-handle.js';

const MAX_PAGE_NUMBER = 2 ** 32 - 1;

function describeLocal(owner: object, local: unknown): Local {
  const memory = Region.memoryOf(local);
  if (memory) {
    if (memory.closed) throw new FarlaneError('CLOSED', 'the local region is closed');
    if (memory.owner !== owner) {
      const hint = 'Pass a view of it, which is copied, or allocate the region on the engine that makes the call.';
      throw new FarlaneError('INVALID_ARGUMENT', 'the local region belongs to another engine', { hint });
    }
    return { memory, bytes: undefined, base: 0, byteLength: memory.byteLength };
  }
  if (!isUint8Array(local)) throw notBytes('local', 'a region or a Uint8Array', local);
  if (local.byteLength === 0) checkAttached(local);
  const placement = Memory.locate(owner, local);
  if (!placement) return { memory: undefined, bytes: local, base: 0, byteLength: local.byteLength };
  if (placement.memory.closed) throw new FarlaneError('CLOSED', 'local is a view of a region that is closed');
  return { memory: placement.memory, bytes: undefined, base: placement.offset, byteLength: local.byteLength };
}

/** A detached buffer looks empty, and moving nothing would pass for success. */
function checkAttached(bytes: Uint8Array): void {
  try {
    new Uint8Array(bytes.buffer, 0, 0);
  } catch {
    throw new FarlaneError('INVALID_ARGUMENT', 'local is a view of a buffer that has been detached');
  }
}

/** A copy, so that the user may reuse the bytes at once. */
export function describeMessage(name: string, message: unknown): Buffer {
  if (typeof message !== 'string' && !isUint8Array(message)) throw notBytes(name, 'a string or a Uint8Array', message);
  const byteLength = Buffer.byteLength(message);
  if (byteLength > limits.notificationBytes) {
    const hint = 'Write the bytes to a region, and send a short notification with the write.';
    const text = `a notification of ${byteLength} bytes is over the limit of ${limits.notificationBytes}`;
    throw new FarlaneError('LIMIT_EXCEEDED', text, { hint });
  }
  return Buffer.from(message);
}

function describeNotification({ notify }: NotifyOption): Buffer | undefined {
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
  options: RangeOptions & NotifyOption,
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
  if (!isUint32Array(pages) && !Array.isArray(pages))
    throw invalid(name, 'a Uint32Array or an array of numbers', pages);
  checkRangeCount(pages.length);
  if (isUint32Array(pages)) return pages;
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
  options: WritePagesOptions,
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
  return { handle, isWrite, local, layout, bytes: count * pageSize, lastOffset, lastLength, requests: 1, notification };
}
