import { FarlaneError, finishAll, ignore, type Deadline } from '../../core/index.js';
import type { Region } from '../../transfer/index.js';
import { MEMORY_BATCH_BYTES } from '../limits.js';
import type { Layout } from '../manifest/layout.js';
import type { Part } from '../types.js';
import type { Copy } from './copy.js';
import type { Grants, Span } from './grants.js';
import type { Arrangement } from './parts.js';
import type { GrantedPlace, Lease, Place, Slots, Window } from './slots.js';

/** Opening a grant costs more than copying a span that is smaller than this, so only a copy's largest few get one. */
const SMALL_SPAN_BYTES = 256 * 1024;
const MAX_SMALL_GRANTS = 16;

/** The span that each file lies in. Parts that touch or overlap share one, and no span has a byte between two parts. */
function findSpans(parts: ReadonlyMap<number, Part>, allocated: Region | undefined): Map<number, Span> {
  const spans = new Map<number, Span>();
  const lastByRegion = new Map<Region, { region: Region; offset: number; length: number }>();
  // What the store has allocated holds only parts and their padding.
  if (allocated) lastByRegion.set(allocated, { region: allocated, offset: 0, length: allocated.byteLength });
  for (const [file, { region, offset, byteLength }] of [...parts].sort(([, a], [, b]) => a.offset - b.offset)) {
    if (byteLength === 0) continue;
    const last = lastByRegion.get(region);
    const span = last && offset <= last.offset + last.length ? last : { region, offset, length: 0 };
    span.length = Math.max(span.length, offset + byteLength - span.offset);
    lastByRegion.set(region, span);
    spans.set(file, span);
  }
  return spans;
}

/** Why the region cannot be read, if so. */
function failureOf(region: Region): unknown {
  if (region.isClosed) return new FarlaneError('CLOSED', 'its region is closed');
  try {
    return void region.view(0, 0);
  } catch (error) {
    return error;
  }
}

/**
 * Shards that lie in regions. They are fetched in place, and served in place through grants that cover only them. Those
 * that have no grant are served through slots.
 */
export class MemoryCopy implements Copy {
  readonly windowBytes = MEMORY_BATCH_BYTES;
  /** By the index of their file. Files that were not asked for have none. */
  readonly parts: ReadonlyMap<number, Part>;
  readonly #layout: Layout;
  readonly #spansByFile: ReadonlyMap<number, Span>;
  readonly #owned: Region | undefined;
  /** The spans for which a grant has been acquired. One that got none has no token. */
  readonly #tokens = new Map<Span, string | undefined>();
  /** From the time that it is shared until it is closed. */
  #grants: Grants | undefined;

  /** `files` are the indexes of the parts' files. With `ownsAllocated`, closing it closes that region. */
  constructor(layout: Layout, files: readonly number[], { parts, allocated }: Arrangement, ownsAllocated = false) {
    this.#layout = layout;
    this.parts = new Map(files.map((file, index) => [file, parts[index]!]));
    this.#spansByFile = findSpans(this.parts, allocated);
    this.#owned = ownsAllocated ? allocated : undefined;
  }

  placeOf(shard: number): Place {
    const { region, offset } = this.parts.get(this.#layout.fileOf(shard))!;
    return { shard, region, offset: offset + this.#layout.rangeOf(shard).offset, length: this.#layout.lengthOf(shard) };
  }

  window(shards: readonly number[]): Promise<Window> {
    return Promise.resolve({ places: shards.map((shard) => this.placeOf(shard)), [Symbol.dispose]: ignore });
  }

  load(places: readonly Place[]): Promise<Map<number, unknown>> {
    return Promise.resolve(this.#failuresAmong(places.map(({ shard }) => shard)));
  }

  save(): Promise<void> {
    return Promise.resolve();
  }

  isApartFrom(other: Copy): boolean {
    const theirSpans = other instanceof MemoryCopy ? [...other.#spansByFile.values()] : [];
    const theirs = new Set(theirSpans.map(({ region }) => region));
    return ![...this.#spansByFile.values()].some(({ region }) => theirs.has(region));
  }

  async share(grants: Grants): Promise<void> {
    this.#grants = grants;
    const bySize = [...new Set(this.#spansByFile.values())].sort((one, other) => other.length - one.length);
    await this.#acquire(bySize.filter(({ length }, rank) => length >= SMALL_SPAN_BYTES || rank < MAX_SMALL_GRANTS));
  }

  /** For readers that cannot ask for a lease: where each file begins, if it has a byte. Undefined if grants run out. */
  async grantFiles(): Promise<Map<number, Omit<GrantedPlace, 'shard'>> | undefined> {
    await this.#acquire([...new Set(this.#spansByFile.values())]);
    const places = new Map([...this.#spansByFile.keys()].map((file) => [file, this.#grantedAt(file, 0)!]));
    return [...places.values()].every(Boolean) ? places : undefined;
  }

  async lease(shards: readonly number[], slots: Slots, deadline: Deadline): Promise<Lease> {
    const layout = this.#layout;
    const failures = this.#failuresAmong(shards);
    const [places, ungranted]: [GrantedPlace[], number[]] = [[], []];
    for (const shard of shards) {
      if (failures.has(shard)) continue;
      const granted = this.#grantedAt(layout.fileOf(shard), layout.rangeOf(shard).offset);
      if (granted) places.push({ shard, ...granted });
      else ungranted.push(shard);
    }
    if (ungranted.length === 0) return { places, failures, [Symbol.dispose]: ignore };
    const staged = await slots.lease(layout, layout.firstBatch(ungranted), (slot) => this.#copyTo(slot), deadline);
    return { ...staged, places: [...places, ...staged.places], failures: new Map([...failures, ...staged.failures]) };
  }

  async close(deadline: Deadline): Promise<void> {
    const released = [...this.#tokens.keys()].map((span) => this.#grants!.release(span, deadline));
    this.#tokens.clear();
    this.#grants = undefined;
    await finishAll(released).finally(() => this.#owned?.close());
  }

  async #acquire(spans: readonly Span[]): Promise<void> {
    const acquire = async (span: Span): Promise<void> => {
      if (!this.#grants || this.#tokens.has(span)) return;
      this.#tokens.set(span, undefined);
      const token = await this.#grants.acquire(span);
      if (this.#grants) this.#tokens.set(span, token);
    };
    await finishAll(spans.map(acquire));
  }

  #grantedAt(file: number, offsetInFile: number): Omit<GrantedPlace, 'shard'> | undefined {
    const span = this.#spansByFile.get(file)!;
    const token = this.#tokens.get(span);
    if (token === undefined) return undefined;
    return { token, offset: this.parts.get(file)!.offset - span.offset + offsetInFile };
  }

  #failuresAmong(shards: readonly number[]): Map<number, unknown> {
    const [byRegion, byShard] = [new Map<Region, unknown>(), new Map<number, unknown>()];
    for (const shard of shards) {
      const { region } = this.parts.get(this.#layout.fileOf(shard))!;
      if (!byRegion.has(region)) byRegion.set(region, failureOf(region));
      if (byRegion.get(region)) byShard.set(shard, byRegion.get(region));
    }
    return byShard;
  }

  #copyTo(slot: readonly Place[]): Promise<Map<number, unknown>> {
    const failures = this.#failuresAmong(slot.map(({ shard }) => shard));
    for (const { shard, region, offset, length } of slot) {
      const source = this.placeOf(shard);
      if (!failures.has(shard)) region.view(offset, length).set(source.region.view(source.offset, length));
    }
    return Promise.resolve(failures);
  }
}
