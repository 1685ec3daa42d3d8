// The memory that a client shares with the agent, and the way from the client's addresses to regions.
import { FarlaneError, finishAll } from '../core/index.js';
import type { Region } from '../transfer/index.js';
import { decodePieces } from './pieces.js';

interface Mapping {
  /** Of its first byte, in the client. */
  readonly address: number;
  readonly region: Region;
}

/** The regions of one client, by the numbers that it has given them. */
export class SharedMemory {
  /** Lets the store stop offering what lies in a region. */
  beforeFree: ((region: Region) => Promise<unknown>) | undefined;
  readonly #byId = new Map<number, Mapping>();
  /** The oldest first. */
  #mappings: Mapping[] = [];

  /** Two threads of a client may both share one memory, and the first may be in use by then. */
  async add(id: number, address: number, region: Region): Promise<void> {
    if (this.#byId.has(id)) return region.close();
    this.#byId.set(id, { address, region });
    this.#mappings = [...this.#byId.values()];
  }

  regionOf(id: number): Region {
    const mapping = this.#byId.get(id);
    if (!mapping) throw new FarlaneError('INVALID_ARGUMENT', `no memory has been shared as ${id}`);
    return mapping.region;
  }

  async free(id: number): Promise<void> {
    const mapping = this.#byId.get(id);
    this.#byId.delete(id);
    this.#mappings = [...this.#byId.values()];
    if (mapping) await finishAll([this.beforeFree?.(mapping.region), mapping.region.close()]);
  }

  /** Gives the regions that the pieces lie in, and for each piece the index of its region, its offset and its length. */
  locate(binary: Buffer): { regions: Region[]; ranges: Float64Array } {
    const { addresses, lengths } = decodePieces(binary);
    const count = addresses.length;
    const ranges = new Float64Array(3 * count);
    const indexes = new Map<Region, number>();
    let [start, end, regionIndex] = [0, -1, 0];
    for (let piece = 0; piece < count; piece++) {
      const address = addresses[piece]!;
      const length = lengths[piece]!;
      if (address < start || address + length > end) {
        const mapping = this.find(address, length);
        [start, end] = [mapping.address, mapping.address + mapping.region.byteLength];
        regionIndex = indexes.get(mapping.region) ?? indexes.size;
        indexes.set(mapping.region, regionIndex);
      }
      ranges[3 * piece] = regionIndex;
      ranges[3 * piece + 1] = address - start;
      ranges[3 * piece + 2] = length;
    }
    return { regions: [...indexes.keys()], ranges };
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#byId.keys()].map((id) => this.free(id)));
  }

  find(address: number, length: number): Mapping {
    // A mapping whose `free` is still on its way may overlap a newer one, which then comes later.
    const mapping = this.#mappings.findLast(
      (each) => address >= each.address && address + length <= each.address + each.region.byteLength,
    );
    if (mapping) return mapping;
    const message = `the ${length} bytes at 0x${address.toString(16)} do not lie in memory that the agent has`;
    throw new FarlaneError('OUT_OF_RANGE', message);
  }
}
