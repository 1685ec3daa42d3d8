import { FarlaneError, finishAll, ignore, type Deadline } from '../../core/index.js';
import type { Region } from '../../transfer/index.js';
import { BATCH_BYTES, MEMORY_BATCH_BYTES } from '../limits.js';
import { boxOf, rangeIn, type Box, type Range } from '../manifest/boxes.js';
import type { Layout } from '../manifest/layout.js';
import type { TensorEntry } from '../manifest/shards.js';
import type { Part, Slice } from '../types.js';
import { overlapsAny } from './buffers.js';
import type { Copy } from './copy.js';
import type { Grants, Span } from './grants.js';
import type { GrantedPlace, Place, Slots, Window } from './slots.js';
import { copyRanges, type RegionRange } from './strided.js';

/** Opening a grant costs more than copying a span that is smaller than this, so only a copy's largest few get one. */
const SMALL_SPAN_BYTES = 256 * 1024;
const MAX_SMALL_GRANTS = 16;

/** Memory that has a tensor, or a slice of it, to itself. */
export interface TensorPart {
  part: Part;
  slice?: Slice | undefined;
}

export interface Contents {
  /** By the index of their file. Where that file's tensors lie by themselves, it is only the header. */
  files?: ReadonlyMap<number, Part>;
  /** By the number of their tensor. */
  tensors?: ReadonlyMap<number, TensorPart>;
  /** What the store has allocated holds only parts and their padding. */
  allocated?: readonly (Region | undefined)[];
  /** They are closed with the copy. */
  owned?: readonly (Region | undefined)[];
}

/** The span that each part lies in. Parts that touch or overlap share one, and no span has a byte between two parts. */
function findSpans(parts: readonly Part[], allocated: Contents['allocated'] = []): Map<Part, Span> {
  const spans = new Map<Part, Span>();
  const lastByRegion = new Map<Region, { region: Region; offset: number; length: number }>();
  for (const region of allocated)
    if (region) lastByRegion.set(region, { region, offset: 0, length: region.byteLength });
  for (const part of parts.toSorted((one, other) => one.offset - other.offset)) {
    const { region, offset, byteLength } = part;
    if (byteLength === 0) continue;
    const last = lastByRegion.get(region);
    const span = last && offset <= last.offset + last.length ? last : { region, offset, length: 0 };
    span.length = Math.max(span.length, offset + byteLength - span.offset);
    lastByRegion.set(region, span);
    spans.set(part, span);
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

/** Whether some shard of the tensor may lie in runs in memory that holds this slice of it. */
function mayBeStrided({ split }: TensorEntry, slice: Slice | undefined): boolean {
  const [dim = 0, ...bounds] = split ?? [];
  return dim > 0 && (slice?.dim !== dim || bounds.some((bound) => slice.start < bound && bound < slice.end));
}

/**
 * Shards that lie in regions. They are fetched in place, and served in place through grants that cover only them. Those
 * that lie in runs, or have no grant, pass through slots.
 */
export class MemoryCopy implements Copy {
  readonly windowBytes: number;
  readonly files: ReadonlyMap<number, Part>;
  readonly tensors: ReadonlyMap<number, TensorPart>;
  readonly #layout: Layout;
  readonly #boxes = new Map<number, Box>();
  readonly #spans: ReadonlyMap<Part, Span>;
  readonly #owned: readonly Region[];
  /** The spans for which a grant has been acquired. One that got none has no token. */
  readonly #tokens = new Map<Span, string | undefined>();
  /** From the time that it is shared until it is closed. */
  #grants: Grants | undefined;

  constructor(layout: Layout, { files = new Map(), tensors = new Map(), allocated, owned = [] }: Contents) {
    this.#layout = layout;
    this.files = files;
    this.tensors = tensors;
    this.#spans = findSpans([...files.values(), ...[...tensors.values()].map(({ part }) => part)], allocated);
    this.#owned = owned.filter((region) => region !== undefined);
    const isStrided = (entry: TensorEntry, tensor: number): boolean =>
      tensors.has(tensor)
        ? mayBeStrided(entry, tensors.get(tensor)!.slice)
        : tensors.size === 0 && mayBeStrided(entry, undefined);
    this.windowBytes = layout.tensors.some(isStrided) ? BATCH_BYTES : MEMORY_BATCH_BYTES;
  }

  partOf(shard: number): Part {
    return this.tensors.get(this.#layout.tensorOf(shard)!)?.part ?? this.files.get(this.#layout.fileOf(shard))!;
  }

  rangeOf(shard: number): RegionRange & Place {
    const { region, offset } = this.partOf(shard);
    const range = this.#rangeInPart(shard);
    return { shard, region, offset: offset + range.offset, length: range.length, steps: range.steps };
  }

  async window(shards: readonly number[], slots: Slots, deadline: Deadline): Promise<Window> {
    const ranges = shards.map((shard) => this.rangeOf(shard));
    const strided = ranges.filter(({ steps }) => steps).map(({ shard }) => shard);
    if (strided.length === 0) return { places: ranges, [Symbol.dispose]: ignore };
    const slot = await slots.window(this.#layout, strided, deadline);
    return { ...slot, places: [...ranges.filter(({ steps }) => !steps), ...slot.places] };
  }

  async load(places: readonly Place[]): Promise<Map<number, unknown>> {
    const shards = places.map(({ shard }) => shard);
    const failures = this.#failuresAmong(shards);
    const readable = places.filter(({ shard }) => !failures.has(shard));
    try {
      await copyRanges(this.#inSlot(readable), 'pack');
      return failures;
    } catch (error) {
      return new Map(shards.map((shard) => [shard, error]));
    }
  }

  async save(places: readonly Place[]): Promise<void> {
    await copyRanges(this.#inSlot(places), 'unpack');
  }

  isApartFrom(other: Copy): boolean {
    return !(other instanceof MemoryCopy && [...this.#spans.keys()].some(overlapsAny([...other.#spans.keys()])));
  }

  async share(grants: Grants): Promise<void> {
    this.#grants = grants;
    const bySize = [...new Set(this.#spans.values())].sort((one, other) => other.length - one.length);
    await this.#acquire(bySize.filter(({ length }, rank) => length >= SMALL_SPAN_BYTES || rank < MAX_SMALL_GRANTS));
  }

  /** For readers that cannot ask for a lease: where each file begins, if it has a byte. Undefined if grants run out. */
  async grantFiles(): Promise<Map<number, Omit<GrantedPlace, 'shard'>> | undefined> {
    await this.#acquire([...new Set(this.#spans.values())]);
    const filled = [...this.files].filter(([, part]) => this.#spans.has(part));
    const places = new Map(filled.map(([file, part]) => [file, this.#grantedAt(part, 0)!]));
    return [...places.values()].every(Boolean) ? places : undefined;
  }

  grantedAmong(shards: readonly number[]): GrantedPlace[] {
    const failures = this.#failuresAmong(shards);
    return shards.flatMap((shard) => {
      const { offset, steps } = this.#rangeInPart(shard);
      const granted = steps || failures.has(shard) ? undefined : this.#grantedAt(this.partOf(shard), offset);
      return granted ? { shard, ...granted } : [];
    });
  }

  async close(deadline: Deadline): Promise<void> {
    const released = [...this.#tokens.keys()].map((span) => this.#grants!.release(span, deadline));
    this.#tokens.clear();
    this.#grants = undefined;
    await finishAll(released).finally(() => finishAll(this.#owned.map((region) => region.close())));
  }

  #rangeInPart(shard: number): Range {
    const layout = this.#layout;
    const tensor = layout.tensorOf(shard)!;
    const own = this.tensors.get(tensor);
    if (!own) return layout.rangeOf(shard);
    if (!this.#boxes.has(tensor)) this.#boxes.set(tensor, boxOf(layout.tensors[tensor]!, own.slice));
    return rangeIn(this.#boxes.get(tensor)!, 0, layout.boxOf(shard));
  }

  /** The places that are not their shards' own memory, each with that. */
  #inSlot(places: readonly Place[]): [Place, RegionRange][] {
    const inSlot = places.filter(({ shard, region }) => region !== this.partOf(shard).region);
    return inSlot.map((place) => [place, this.rangeOf(place.shard)]);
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

  #grantedAt(part: Part, offsetInPart: number): Omit<GrantedPlace, 'shard'> | undefined {
    const span = this.#spans.get(part)!;
    const token = this.#tokens.get(span);
    return token === undefined ? undefined : { token, offset: part.offset - span.offset + offsetInPart };
  }

  #failuresAmong(shards: readonly number[]): Map<number, unknown> {
    const [byRegion, byShard] = [new Map<Region, unknown>(), new Map<number, unknown>()];
    for (const shard of shards) {
      const { region } = this.partOf(shard);
      if (!byRegion.has(region)) byRegion.set(region, failureOf(region));
      if (byRegion.get(region)) byShard.set(shard, byRegion.get(region));
    }
    return byShard;
  }
}
