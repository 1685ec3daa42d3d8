import { ignore } from '../../core/index.js';
import type { Region } from '../../transfer/index.js';
import { keepGood, keepLikely } from '../manifest/digests.js';
import type { Manifest } from '../manifest/manifest.js';
import type { Wanted } from '../retrieval.js';
import type { CallContext } from '../store-context.js';
import { bytesOfPart } from '../tensors/contents.js';
import { readTensors } from '../tensors/safetensors.js';
import type { Holds, Part } from '../types.js';
import { partAt } from './buffers.js';
import type { Target } from './copy.js';
import { MemoryCopy, type TensorPart } from './memory-copy.js';
import { keyOfTensor } from './relocation.js';
import { batchesOf, scan } from './scan.js';

interface Given {
  /** The memory that is new. All other may hold an earlier version. */
  allocated: Region | undefined;
  /** For a fetch of buffers: all of each one that was given, which may be a safetensors file. */
  oldFiles?: ReadonlyMap<string, Part>;
}

/** Memory that one version is fetched into. What was given is checked first, so only the shards that differ are moved. */
export class MemoryTarget implements Target {
  /** By shard. */
  readonly #isGood: Uint8Array;
  readonly #written = new Set<Part>();

  constructor(
    private readonly context: CallContext,
    private readonly manifest: Manifest,
    readonly copy: MemoryCopy,
    private readonly wanted: Wanted,
    private readonly given: Given,
  ) {
    this.#isGood = new Uint8Array(wanted.layout.shardCount);
  }

  mayHold(shard: number): boolean {
    return this.copy.partOf(shard).region !== this.given.allocated;
  }

  noteWriting(shards: readonly number[]): void {
    for (const shard of shards) this.#written.add(this.copy.partOf(shard));
  }

  noteGood(shards: readonly number[]): void {
    for (const shard of shards) this.#isGood[shard] = 1;
  }

  /** Shards that a slice cuts are compared later, once a holder has given their digests. */
  async reuse(): Promise<number[]> {
    const { copy, manifest } = this;
    const { layout, shards } = this.wanted;
    const { slots, meter, deadline } = this.context;
    const ranges = shards
      .filter((shard) => this.mayHold(shard) && !layout.isCut(shard))
      .map((shard) => copy.rangeOf(shard));
    if (ranges.length === 0) return [];
    const inPlace = await keepLikely(
      manifest,
      ranges.filter(({ steps }) => !steps),
    );
    const likely = [...inPlace, ...ranges.filter(({ steps }) => steps)].map(({ shard }) => shard);
    meter.begin('checking', layout.bytesOf(likely));
    await scan(copy, likely, { layout, slots, deadline }, async (places) => {
      this.noteGood((await keepGood(manifest, places)).map(({ shard }) => shard));
      meter.advance(layout.bytesOf(places.map(({ shard }) => shard)));
    });
    await this.#relocate();
    return shards.filter((shard) => this.#isGood[shard]);
  }

  /** What the parts hold that this fetch has written to, or found right. */
  holds(): Map<Part, Holds> {
    const { version, step } = this.manifest.checkpoint;
    const whole: Holds = { state: 'whole', version, ...(step !== undefined && { step }) };
    const holds = new Map<Part, Holds>();
    for (const shard of this.wanted.shards) holds.set(this.copy.partOf(shard), whole);
    for (const shard of this.wanted.shards) {
      const part = this.copy.partOf(shard);
      if (this.#isGood[shard]) continue;
      if (this.#written.has(part)) holds.set(part, { state: 'mixed' });
      else holds.delete(part);
    }
    return holds;
  }

  /** Moves the tensors of files in memory to where the new headers put them. */
  async #relocate(): Promise<void> {
    const { copy, manifest } = this;
    const { layout } = this.wanted;
    const { slots, deadline } = this.context;
    if (!this.given.oldFiles) return;
    const missing = this.wanted.shards.filter((shard) => !this.#isGood[shard] && layout.tensorOf(shard) !== undefined);
    if (missing.length === 0) return;
    const source = new MemoryCopy(layout, { tensors: await this.#findOldTensors() });
    const shiftOf = (shard: number): number => copy.rangeOf(shard).offset - source.rangeOf(shard).offset;
    const movable = missing.filter((shard) => source.tensors.has(layout.tensorOf(shard)!));
    const isElsewhere = (shard: number): boolean => source.partOf(shard).region !== copy.partOf(shard).region;
    // In this order a shard that shifts does not land on one that has yet to.
    const order = [
      ...movable.filter((shard) => shiftOf(shard) < 0 || (shiftOf(shard) === 0 && isElsewhere(shard))),
      ...movable.filter((shard) => shiftOf(shard) > 0).reverse(),
    ];
    for (const batch of batchesOf(layout, order)) {
      using window = await slots.window(layout, batch, deadline);
      await source.load(window.places);
      const good = await keepGood(manifest, window.places);
      this.noteWriting(good.map(({ shard }) => shard));
      await copy.save(good);
      this.noteGood(good.map(({ shard }) => shard));
    }
  }

  async #findOldTensors(): Promise<Map<number, TensorPart>> {
    const { layout } = this.wanted;
    const byKey = new Map<string, { path: string; part: Part }[]>();
    for (const [path, part] of this.given.oldFiles ?? []) {
      for (const tensor of (await readTensors({ path, ...part }, bytesOfPart(part)).catch(ignore)) ?? []) {
        const old = { path, part: partAt(part.region, part.offset + tensor.offset, tensor.byteLength) };
        byKey.set(keyOfTensor(tensor), [...(byKey.get(keyOfTensor(tensor)) ?? []), old]);
      }
    }
    const found = new Map<number, TensorPart>();
    if (byKey.size === 0) return found;
    layout.tensors.forEach((tensor, number) => {
      const copies = byKey.get(keyOfTensor(tensor));
      if (copies) found.set(number, copies.find(({ path }) => path === layout.files[tensor.file]!.path) ?? copies[0]!);
    });
    return found;
  }
}
