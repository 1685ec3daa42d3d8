// From the caller's buffers and pages to a layout.
import { isInt32Array, isUint32Array, isUint8Array } from 'node:util/types';
import { checkAttached, checkRange, FarlaneError, invalid, Memory, notBytes, wholeNumber } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import { limits } from '../limits.js';
import { indexesBelow, repeated } from '../lists.js';
import { Layout } from '../protocol/layout.js';
import { Numbers } from '../protocol/numbers.js';
import type { PagesOptions, RangesOptions } from '../types.js';

export type Local = Region | Uint8Array;

function numbersOf(name: string, list: unknown): ArrayLike<unknown> {
  if (Array.isArray(list) || isUint32Array(list) || isInt32Array(list) || list instanceof Float64Array) return list;
  throw invalid(name, 'an array of numbers, a Uint32Array, an Int32Array or a Float64Array', list);
}

function wholeAt(name: string, list: ArrayLike<unknown>, index: number): number {
  const value = list[index];
  return Number.isSafeInteger(value) && (value as number) >= 0
    ? (value as number)
    : wholeNumber(`${name}[${index}]`, value);
}

function wholeNumbersOf(name: string, list: unknown): number[] {
  const given = numbersOf(name, list);
  return indexesBelow(given.length).map((index) => wholeAt(name, given, index));
}

function checkCount(name: string, count: number, keyCount: number): void {
  if (count === keyCount) return;
  throw new FarlaneError('INVALID_ARGUMENT', `there are ${keyCount} keys and ${count} ${name}; they must match`);
}

/** A view of a closed region shows zeros, and a detached buffer looks empty. Neither may pass for a value. */
export function checkAlive(engine: Engine, bytes: Uint8Array): void {
  if (Memory.locate(engine, bytes)?.memory.closed) {
    throw new FarlaneError('CLOSED', 'the buffer is a view of a region that is closed');
  }
  checkAttached('the buffer', bytes);
}

/** The values of one call, or the room for them, in the caller's memory. Each may have failed its checks alone. */
export class Values implements Disposable {
  readonly #numbers = new Numbers();
  /** Of the value that is being added. */
  #start = 0;
  readonly layout = new Layout(this.#numbers.items);
  readonly locals: Local[] = [];
  readonly failures = new Map<number, FarlaneError>();
  /** Some piece lies outside regions. */
  hasBuffers = false;
  readonly #engine: Engine;
  readonly #numbersOfRegions = new Map<Region, number>();

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** Each key's value is one buffer or an array of them. `name` is for messages. */
  addBuffers(name: string, buffers: unknown): void {
    this.#add(() => {
      for (const buffer of Array.isArray(buffers) ? (buffers as unknown[]) : [buffers]) {
        const [local, offset, byteLength] = this.#locate(name, buffer);
        this.#addPiece(local, offset, byteLength);
      }
    });
  }

  addPages(keyCount: number, memory: unknown, options: PagesOptions): void {
    const [local, base, byteLength] = this.#locate('local', memory);
    const pageSize = wholeNumber('pageSize', options.pageSize, 1);
    const pages = numbersOf('pages', options.pages);
    const offsets = wholeNumbersOf('offsets', options.offsets ?? [0]);
    if (offsets.length === 0) throw invalid('offsets', 'a list that is not empty', options.offsets);
    const lastOffset = offsets.reduce((highest, offset) => Math.max(highest, offset));
    checkCount('pages', pages.length, keyCount);
    this.#numbers.reserve(keyCount * (2 + 3 * offsets.length));
    const addValue = (index: number): void => {
      const start = wholeAt('pages', pages, index) * pageSize;
      checkRange('the local memory', lastOffset + start, pageSize, byteLength);
      for (let layer = 0; layer < offsets.length; layer++) {
        this.#addPiece(local, base + offsets[layer]! + start, pageSize);
      }
    };
    for (let index = 0; index < keyCount; index++) this.#add(addValue);
  }

  addRanges(keyCount: number, memories: unknown, options: RangesOptions): void {
    const locals = (Array.isArray(memories) ? memories : [memories]).map((memory) => this.#locate('local', memory));
    const ranges = numbersOf('ranges', options.ranges);
    const counts = wholeNumbersOf('counts', options.counts ?? repeated(1, keyCount));
    checkCount('counts', counts.length, keyCount);
    const rangeCount = counts.reduce((total, count) => total + count, 0);
    if (ranges.length !== 3 * rangeCount) {
      throw invalid('ranges', `a list of three numbers for each of the ${rangeCount} ranges`, options.ranges);
    }
    this.#numbers.reserve(2 * keyCount + ranges.length);
    let end = 0;
    const addValue = (index: number): void => {
      const start = end;
      end += 3 * counts[index]!;
      for (let at = start; at < end; at += 3) {
        const place = locals[wholeAt('ranges', ranges, at)];
        if (!place) throw invalid(`ranges[${at}]`, `the index of one of the ${locals.length} memories`, ranges[at]);
        const offset = wholeAt('ranges', ranges, at + 1);
        const length = wholeAt('ranges', ranges, at + 2);
        checkRange('the local memory', offset, length, place[2]);
        this.#addPiece(place[0], place[1] + offset, length);
      }
    };
    for (let index = 0; index < keyCount; index++) this.#add(addValue);
  }

  liesIn(index: number, local: number): boolean {
    const { layout } = this;
    for (let piece = layout.firstPieceOf(index), end = layout.endOf(index); piece < end; piece += 3) {
      if (layout.numbers[piece] === local) return true;
    }
    return false;
  }

  hasDeviceMemory(index: number): boolean {
    return [...this.#numbersOfRegions].some(([region, local]) => region.isDeviceMemory && this.liesIn(index, local));
  }

  /** Gives a value another buffer in place of all that it had. */
  replace(index: number, buffer: Uint8Array): void {
    this.addBuffers('the buffer', buffer);
    this.layout.starts[index] = this.layout.starts.pop()!;
  }

  [Symbol.dispose](): void {
    this.#numbers[Symbol.dispose]();
  }

  numberOf(region: Region): number {
    if (!this.#numbersOfRegions.has(region)) this.#numbersOfRegions.set(region, this.locals.push(region) - 1);
    return this.#numbersOfRegions.get(region)!;
  }

  #add(addPieces: (index: number) => void): void {
    const numbers = this.#numbers;
    const start = (this.#start = numbers.length);
    const index = this.layout.starts.push(start) - 1;
    numbers.addPair(0, 0);
    try {
      addPieces(index);
      const count = (numbers.length - start - 2) / 3;
      if (count > limits.piecesPerValue) {
        const message = `a value of ${count} pieces is over the limit of ${limits.piecesPerValue}`;
        throw new FarlaneError('LIMIT_EXCEEDED', message);
      }
      numbers.items[start + 1] = count;
    } catch (error) {
      if (!(error instanceof FarlaneError)) throw error;
      this.failures.set(index, error);
      numbers.length = start + 2;
      numbers.items[start] = 0;
    }
    this.layout.numbers = numbers.items;
  }

  #addPiece(local: number, offset: number, length: number): void {
    if (length === 0) return;
    const { items } = this.#numbers;
    const last = this.#numbers.length - 3;
    items[this.#start]! += length;
    const goesOn = last > this.#start && items[last] === local && items[last + 1]! + items[last + 2]! === offset;
    if (goesOn) items[last + 2]! += length;
    else this.#numbers.addTriple(local, offset, length);
  }

  #locate(name: string, memory: unknown): [local: number, offset: number, byteLength: number] {
    if (isUint8Array(memory)) {
      const placement = this.#engine.regionOf(memory);
      if (placement) return [this.numberOf(placement.region), placement.offset, memory.byteLength];
      checkAlive(this.#engine, memory);
      this.hasBuffers = true;
      return [this.locals.push(memory) - 1, 0, memory.byteLength];
    }
    const region = memory as Region | undefined;
    if (typeof region?.grant !== 'function') throw notBytes(name, 'a Uint8Array or a region', memory);
    if (!this.#numbersOfRegions.has(region)) region.throwIfUnusable();
    if (!this.#engine.owns(region)) {
      const hint = 'Pass a view of it, which is copied, or allocate the region on the engine of the cache.';
      throw new FarlaneError('INVALID_ARGUMENT', `${name} is a region of another engine`, { hint });
    }
    return [this.numberOf(region), 0, region.byteLength];
  }
}
