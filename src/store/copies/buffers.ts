import { FarlaneError, invalid, Memory, quote } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import type { Part } from '../types.js';

/** Enough for any typed array, and for a cache line. */
const ALIGNMENT = 64;

export interface Arrangement {
  parts: Part[];
  /** It holds all the parts that were not given. */
  allocated: Region | undefined;
}

export function partAt(region: Region, offset: number, byteLength: number): Part {
  return { region, offset, byteLength, view: () => region.view(offset, byteLength) };
}

function isRegion(value: unknown): value is Region {
  const { view, grant } = (value ?? {}) as Partial<Region>;
  return typeof view === 'function' && typeof grant === 'function';
}

export function entriesOf(what: string, value: unknown): [string, unknown][] {
  const isPlain =
    typeof value === 'object' && value && [null, Object.prototype].includes(Object.getPrototypeOf(value) as object);
  if (!isPlain && !(value instanceof Map)) throw invalid(what, 'an object or a Map of buffers by name', value);
  const entries: [unknown, unknown][] = value instanceof Map ? [...value] : Object.entries(value);
  return entries.map(([name, item]) => {
    if (typeof name !== 'string') throw invalid(`each name in ${what}`, 'a string', name);
    return [name, item];
  });
}

/** Undefined for what is neither a region nor bytes. */
export function asBuffer(item: unknown): Region | Uint8Array | undefined {
  if (isRegion(item)) return item;
  return ArrayBuffer.isView(item) ? new Uint8Array(item.buffer, item.byteOffset, item.byteLength) : undefined;
}

/** Undefined for bytes that lie in no region of the engine. */
export function locate(engine: Engine, name: string, item: Region | Uint8Array): Part | undefined {
  const closedError = (): FarlaneError => new FarlaneError('CLOSED', `the region of ${quote(name)} is closed`);
  if (isRegion(item)) {
    if (item.isClosed) throw closedError();
    if (engine.regionOf(item.view(0, 1))?.region === item) return partAt(item, 0, item.byteLength);
  }
  // Several regions may cover the same part of a SharedArrayBuffer, and any of them will do.
  const bytes = isRegion(item) ? item.view() : item;
  const found = engine.regionOf(bytes);
  if (found) return partAt(found.region, found.offset, bytes.length);
  if (isRegion(item))
    throw new FarlaneError('INVALID_ARGUMENT', `the region of ${quote(name)} belongs to another engine`);
  // A view of a closed region shows zeros, which must not be published in its place.
  if (Memory.locate(engine, bytes)) throw closedError();
  return undefined;
}

/** Checks the memory that a user gave to fetch into. */
export function readInto(engine: Engine, value: unknown): Map<string, Part> {
  const parts = new Map<string, Part>();
  for (const [name, given] of entriesOf('into', value ?? {})) {
    const item = asBuffer(given);
    if (!item) throw invalid(`${quote(name)} in into`, 'a region or a Uint8Array', given);
    const part = locate(engine, name, item);
    if (!part) {
      throw new FarlaneError('INVALID_ARGUMENT', `${quote(name)} in into must be a region or a view of one`, {
        hint: 'Use engine.allocate(), or leave it out to get new memory.',
      });
    }
    parts.set(name, part);
  }
  return parts;
}

/** Makes a test of whether a part has a byte in common with one of these. */
export function overlapsAny(parts: readonly Part[]): (part: Part) => boolean {
  /** By offset, each with the furthest end so far. */
  const byRegion = new Map<Region, { offset: number; end: number }[]>();
  for (const { region, offset, byteLength } of parts.toSorted((one, other) => one.offset - other.offset)) {
    if (!byRegion.has(region)) byRegion.set(region, []);
    const ranges = byRegion.get(region)!;
    if (byteLength > 0) ranges.push({ offset, end: Math.max(offset + byteLength, ranges.at(-1)?.end ?? 0) });
  }
  return ({ region, offset, byteLength }) => {
    const ranges = byRegion.get(region) ?? [];
    let [low, high] = [0, ranges.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (ranges[middle]!.offset < offset + byteLength) low = middle + 1;
      else high = middle;
    }
    return low > 0 && ranges[low - 1]!.end > offset;
  };
}

function checkApart(named: [string, Part][]): void {
  const lastByRegion = new Map<Region, { name: string; end: number }>();
  for (const [name, { region, offset, byteLength }] of named.sort(([, one], [, other]) => one.offset - other.offset)) {
    if (byteLength === 0) continue;
    const last = lastByRegion.get(region);
    if (last && last.end > offset) {
      throw new FarlaneError('INVALID_ARGUMENT', `${quote(last.name)} and ${quote(name)} overlap in into`);
    }
    lastByRegion.set(region, { name, end: offset + byteLength });
  }
}

/** The start of each given part, cut to the size that is wanted. */
export function fitInto(
  wanted: readonly { path: string; byteLength: number }[],
  given: ReadonlyMap<string, Part>,
): (Part | undefined)[] {
  const sizes = new Map(wanted.map(({ path, byteLength }) => [path, byteLength]));
  const fitted = [...given].map(([name, { region, offset, byteLength }]): [string, Part] => {
    const size = sizes.get(name);
    if (size === undefined)
      throw new FarlaneError('INVALID_ARGUMENT', `into names ${quote(name)}, which is not being fetched`);
    if (size > byteLength) {
      throw new FarlaneError('OUT_OF_RANGE', `${quote(name)} has ${size} bytes, and into gives it only ${byteLength}`);
    }
    return [name, partAt(region, offset, size)];
  });
  checkApart(fitted);
  const byName = new Map(fitted);
  return wanted.map(({ path }) => byName.get(path));
}

/** Gives memory to those that have none, all in one new region. */
export async function arrange(
  engine: Engine,
  wanted: readonly { byteLength: number }[],
  given: readonly (Part | undefined)[],
): Promise<Arrangement> {
  let end = 0;
  const offsets = wanted.map(({ byteLength }, index) => {
    const offset = end;
    if (!given[index]) end += Math.ceil(byteLength / ALIGNMENT) * ALIGNMENT;
    return offset;
  });
  const allocated = given.includes(undefined) ? await engine.allocate(Math.max(1, end)) : undefined;
  const parts = wanted.map(({ byteLength }, index) => given[index] ?? partAt(allocated!, offsets[index]!, byteLength));
  return { parts, allocated };
}

/** Copies a few small buffers into one new region. */
export async function regionWith(engine: Engine, buffers: readonly Buffer[]): Promise<Arrangement> {
  const arrangement = await arrange(
    engine,
    buffers,
    Array.from(buffers, () => undefined),
  );
  arrangement.parts.forEach((part, index) => part.view().set(buffers[index]!));
  return arrangement;
}
