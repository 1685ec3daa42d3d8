import { protocolError, type Deadline } from '../../core/index.js';
import type { Peer, RemoteRegion } from '../../transfer/index.js';
import type { Version } from '../storage/partition.js';
import type { Member } from './member.js';
import type { Layout } from './messages.js';
import { flatArrays, layerArrays, regionName, type ArrayName } from './regions.js';

/** Ranges that lie this close are read as one, since a range costs more than that many bytes. */
const GAP_BYTES = 512;

/** Each range's start and end, one pair after another, counted in the array's items. Ascending ones may be joined. */
export type Ranges = ArrayLike<number>;

export interface Gathered<Items> {
  items: Items;
  /** Where each range begins among them. */
  offsets: Uint32Array;
}

type NamedRegion = [ArrayName, RemoteRegion];

async function gather(region: RemoteRegion, ranges: Ranges, itemBytes: number): Promise<Gathered<ArrayBuffer>> {
  const offsets = new Uint32Array(ranges.length / 2);
  const triples: number[] = [];
  let [bytes, runStart, runEnd] = [0, Infinity, 0];
  for (let index = 0; index < offsets.length; index++) {
    const [start, end] = [itemBytes * ranges[2 * index]!, itemBytes * ranges[2 * index + 1]!];
    if (!(start <= end && end <= region.byteLength)) throw protocolError(`a place outside ${region.name}`);
    if (start === end) continue;
    if (start < runStart || start > runEnd + GAP_BYTES) triples.push(bytes, (runStart = runEnd = start), 0);
    offsets[index] = (triples[triples.length - 3]! + start - runStart) / itemBytes;
    if (end <= runEnd) continue;
    bytes += end - runEnd;
    triples[triples.length - 1] = end - runStart;
    runEnd = end;
  }
  const items = new ArrayBuffer(bytes);
  if (bytes === 0) return { items, offsets };
  await region.readRanges(new Uint8Array(items), { ranges: triples });
  return { items, offsets };
}

/**
 * Another node's arrays for one version, as regions. Reading them needs nothing of its event loop. After a restart it has
 * other arrays for that version, and reading these fails.
 */
export class RemoteArrays {
  constructor(
    readonly part: RemotePart,
    readonly layout: Layout,
    private readonly regions: ReadonlyMap<ArrayName, RemoteRegion>,
  ) {}

  wordCountOf(array: ArrayName): number {
    return (this.regions.get(array)?.byteLength ?? 0) / 4;
  }

  /** Of the flat arrays. */
  get termCount(): number {
    return this.wordCountOf('terms.starts') - 1;
  }

  readBytes(array: ArrayName, ranges: Ranges, deadline: Deadline): Promise<Gathered<ArrayBuffer>> {
    return this.#read(array, ranges, 1, deadline);
  }

  async readWords(array: ArrayName, ranges: Ranges, deadline: Deadline): Promise<Gathered<Uint32Array>> {
    const { items, offsets } = await this.#read(array, ranges, 4, deadline);
    return { items: new Uint32Array(items), offsets };
  }

  /** A read that is given up is left to finish, since it is small and has a buffer of its own. */
  #read(array: ArrayName, ranges: Ranges, itemBytes: number, deadline: Deadline): Promise<Gathered<ArrayBuffer>> {
    return this.part.member.call(deadline, () => gather(this.regions.get(array)!, ranges, itemBytes));
  }
}

/** Another node's partition of one version. */
export class RemotePart {
  readonly member: Member;
  readonly version: Version;
  readonly #graphName: string;
  #opened: { peer: Peer; epoch: string | undefined; opening: Promise<RemoteArrays>; arrays?: RemoteArrays } | undefined;

  constructor(member: Member, graphName: string, version: Version) {
    this.member = member;
    this.version = version;
    this.#graphName = graphName;
  }

  /** Only for a version that counts: until then, the node may build it again. */
  open(deadline: Deadline): RemoteArrays | Promise<RemoteArrays> {
    const { member } = this;
    const known = member.isConnected && this.#isOpenAt(member.peer) ? this.#opened!.arrays : undefined;
    return known ?? member.call(deadline, (peer) => this.#openAt(peer));
  }

  #isOpenAt(peer: Peer): boolean {
    return this.#opened?.peer === peer && this.#opened.epoch === this.member.usage?.epoch;
  }

  async #openAt(peer: Peer): Promise<RemoteArrays> {
    if (!this.#isOpenAt(peer)) this.#opened = { peer, epoch: this.member.usage?.epoch, opening: this.#lookUp(peer) };
    const opened = this.#opened!;
    try {
      return (opened.arrays = await opened.opening);
    } catch (error) {
      if (this.#opened === opened) this.#opened = undefined;
      throw error;
    }
  }

  async #lookUp(peer: Peer): Promise<RemoteArrays> {
    const layout = await this.member.send(peer, 'layout', { version: this.version });
    const lookUp = (groupId: string, arrays: Iterable<ArrayName>): Promise<NamedRegion>[] =>
      Array.from(arrays, async (array): Promise<NamedRegion> => [
        array,
        await peer.region(regionName(this.#graphName, groupId, array)),
      ]);
    const entries = await Promise.all([
      ...lookUp(layout.flatId, flatArrays.keys()),
      ...(layout.layerId === undefined ? [] : lookUp(layout.layerId, layerArrays.keys())),
    ]);
    return new RemoteArrays(this, layout, new Map(entries));
  }
}
