import { finishAll, ignore, randomId } from '../../core/index.js';
import type { Region } from '../../transfer/index.js';
import { collectSoon } from '../storage/collecting.js';
import { flatOf } from '../storage/layer.js';
import { Side, type LayerArrays, type Partition } from '../storage/partition.js';
import type { Layout } from './messages.js';
import type { ClusterSettings } from './options.js';

const dictionaryArrays = ['text', 'starts', 'slots'] as const;
const sideArrays = ['starts', 'records', 'predicates', 'vertexStarts', 'vertices'] as const;
const sideNames = ['out', 'in'] as const;

/** That of the flat arrays, or of the layer. */
export type DictionaryName = 'terms' | 'newTerms';
type SideArray = (typeof sideArrays)[number] | 'marks';

export type ArrayName =
  `${DictionaryName}.${(typeof dictionaryArrays)[number]}` | `${(typeof sideNames)[Side]}.${SideArray}`;

export const sideArray = (side: Side, array: SideArray): ArrayName => `${sideNames[side]}.${array}`;

type Holder = Partition | LayerArrays;
type Getters<Own extends Holder> = Map<ArrayName, (holder: Own) => ArrayBufferView>;

export const flatArrays: Getters<Partition> = new Map();
export const layerArrays: Getters<LayerArrays> = new Map();
for (const array of dictionaryArrays) {
  flatArrays.set(`terms.${array}`, ({ dictionary }) => dictionary[array]);
  layerArrays.set(`newTerms.${array}`, ({ dictionary }) => dictionary[array]);
}
for (const side of [Side.out, Side.in]) {
  for (const array of sideArrays) flatArrays.set(sideArray(side, array), ({ sides }) => sides[side][array]);
  layerArrays.set(sideArray(side, 'marks'), ({ marks }) => marks[side]);
}

export const regionName = (graphName: string, groupId: string, array: ArrayName): string =>
  `graph/${graphName}/${groupId}/${array}`;

/** The regions of some flat arrays, or of a layer. The id is never used again, so a name always means the same memory. */
interface Group {
  readonly id: string;
  readonly regions: Region[];
  registered?: Promise<unknown>;
  userCount: number;
}

/** Keeps a partition's arrays open to the other nodes. */
export interface Lease {
  readonly layout: Layout;
  /** Call it once. It never rejects. */
  close(): Promise<void>;
}

/** Arrays are registered once, however many generations have them. */
export class OwnRegions {
  readonly #settings: ClusterSettings;
  readonly #groups = new Map<Holder, Group>();

  constructor(settings: ClusterSettings) {
    this.#settings = settings;
  }

  async lease(partition: Partition): Promise<Lease> {
    const { layer } = partition;
    const holders: Holder[] = [];
    const use = <Own extends Holder>(holder: Own, getters: Getters<Own>): Promise<string> => {
      holders.push(holder);
      return this.#use(holder, getters);
    };
    const close = async (): Promise<void> => void (await Promise.all(holders.map((holder) => this.#release(holder))));
    try {
      const [flatId, layerId] = await finishAll([
        use(flatOf(partition), flatArrays),
        ...(layer ? [use(layer.arrays, layerArrays)] : []),
      ]);
      return { layout: { flatId: flatId!, layerId, newTermCount: layer?.termCount ?? 0 }, close };
    } catch (error) {
      await close();
      throw error;
    }
  }

  async #use<Own extends Holder>(holder: Own, getters: Getters<Own>): Promise<string> {
    const { engine, name } = this.#settings;
    const group = this.#groups.get(holder) ?? { id: randomId(), regions: [], userCount: 0 };
    this.#groups.set(holder, group);
    group.userCount++;
    await (group.registered ??= finishAll(
      Array.from(getters, async ([array, get]) => {
        // A region cannot be empty, so one word stands in for an array that is.
        const memory = get(holder).byteLength > 0 ? get(holder) : new SharedArrayBuffer(4);
        group.regions.push(await engine.register(memory, { name: regionName(name, group.id, array) }));
      }),
    ));
    return group.id;
  }

  async #release(holder: Holder): Promise<void> {
    const group = this.#groups.get(holder)!;
    if (--group.userCount > 0) return;
    this.#groups.delete(holder);
    await Promise.all(group.regions.map((region) => region.close().catch(ignore)));
    if ('sides' in holder) collectSoon(holder);
  }
}
