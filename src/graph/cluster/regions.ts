import type { Partition, Side } from '../storage/partition.js';
import type { Version } from './messages.js';
import { encodeStatistics } from '../storage/statistics-encoding.js';

const dictionaryArrays = ['text', 'starts', 'slots'] as const;
const sideArrays = ['starts', 'records', 'predicates', 'vertexStarts', 'vertices'] as const;
const sideNames = ['out', 'in'] as const;

export type ArrayName =
  | 'statistics'
  | `terms.${(typeof dictionaryArrays)[number]}`
  | `${(typeof sideNames)[Side]}.${(typeof sideArrays)[number]}`;

export const sideArray = (side: Side, array: (typeof sideArrays)[number]): ArrayName => `${sideNames[side]}.${array}`;

const getters = new Map<ArrayName, (partition: Partition) => ArrayBufferView>([
  ['statistics', ({ statistics }) => encodeStatistics(statistics)],
]);
for (const array of dictionaryArrays) getters.set(`terms.${array}`, ({ dictionary }) => dictionary[array]);
for (const side of [0, 1] as const) {
  for (const array of sideArrays) getters.set(sideArray(side, array), ({ sides }) => sides[side][array]);
}

export const arrayNames = [...getters.keys()];

/** A region cannot be empty, so one word stands in for an array that is. */
export function arrayOf(partition: Partition, name: ArrayName): ArrayBufferView | SharedArrayBuffer {
  const array = getters.get(name)!(partition);
  return array.byteLength > 0 ? array : new SharedArrayBuffer(4);
}

export const regionName = (graphName: string, { loadCount, generation }: Version, array: ArrayName): string =>
  `graph/${graphName}/${loadCount}/${generation}/${array}`;
