// InfiniBand's partitions. A key's low 15 bits name the partition, and its top bit marks a full member.
import type { FarlaneError } from '../core/index.js';
import { rdmaError } from './errors.js';

const FULL_MEMBER = 0x8000;
export const DEFAULT_PARTITION_KEY = 0xffff;

export interface PartitionChoice {
  /** Its top bit is ignored: the port's table tells the membership. */
  partitionKey?: number;
  /** A place in the port's table, as Mooncake's settings give it. `partitionKey` comes first. */
  partitionKeyIndex?: number;
}

const partitionOf = (key: number): number => key & ~FULL_MEMBER;

const isFullMember = (key: number): boolean => key >= FULL_MEMBER;

/** Two limited members cannot talk. */
export const keysAgree = (left: number, right: number): boolean =>
  partitionOf(left) === partitionOf(right) && isFullMember(left | right);

const formatKey = (key: number): string => `0x${key.toString(16).padStart(4, '0')}`;

export const describeKey = (key: number): string =>
  `a ${isFullMember(key) ? 'full' : 'limited'} member of partition ${formatKey(key)}`;

/** The keys that a port may use, best first: full memberships before limited ones, as in UCX. Throws if there is none. */
export function usableKeys(portName: string, table: number[], choice: PartitionChoice): number[] {
  const { partitionKey, partitionKeyIndex } = choice;
  const all = table.filter((key) => partitionOf(key) !== 0);
  let [keys, wanted] = [all, 'any partition'];
  if (partitionKey !== undefined) {
    keys = all.filter((key) => partitionOf(key) === partitionOf(partitionKey));
    wanted = `partition ${formatKey(partitionKey)}`;
  } else if (partitionKeyIndex !== undefined) {
    keys = all.filter((key) => key === table[partitionKeyIndex]);
    wanted = `a partition at index ${partitionKeyIndex}`;
  }
  if (keys.length > 0) return keys.toSorted((left, right) => Number(isFullMember(right)) - Number(isFullMember(left)));
  const others = all.length > 0 ? `; its keys are ${all.map(formatKey).join(', ')}` : '';
  throw rdmaError('UNSUPPORTED', `${portName} is not in ${wanted}${others}`, 'partition-mismatch');
}

/** Our best key that reaches one of the peer's, or else our best. */
export const chooseKey = (ours: number[], theirs: number[] = []): number =>
  ours.find((own) => theirs.some((key) => keysAgree(own, key))) ?? ours[0]!;

export function partitionMismatch(portName: string, own: number, peers: number): FarlaneError {
  const message = `${portName} is ${describeKey(own)}, which cannot reach ${describeKey(peers)}`;
  return rdmaError('PEER_UNREACHABLE', message, 'partition-mismatch');
}
