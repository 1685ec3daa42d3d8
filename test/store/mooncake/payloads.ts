// The keys of Mooncake's P2P Store, written by hand as its Go source writes them.
import type { EtcdServer } from '../../support/metadata-servers.js';

/** A segment, and the address of each buffer there. */
export type Copy = readonly [segment: string, ...addresses: bigint[]];

export interface PayloadPlan {
  sizes: number[];
  shardBytes: number;
  gold?: Copy;
  replicas?: Copy[];
}

export const keyOf = (name: string) => `mooncake/checkpoint/${name}`;
const base64 = (text: string) => Buffer.from(text).toString('base64');

export function payloadText(name: string, { sizes, shardBytes, gold, replicas = [] }: PayloadPlan): string {
  const shards = sizes.flatMap((size, buffer) =>
    Array.from({ length: Math.ceil(size / shardBytes) }, (_, index) => {
      const offset = index * shardBytes;
      const locate = ([segment, ...addresses]: Copy) =>
        `{"segment_name":"${segment}","offset":${addresses[buffer]! + BigInt(offset)}}`;
      const list = (copies: Copy[]) => (copies.length > 0 ? `[${copies.map(locate).join()}]` : 'null');
      const length = Math.min(shardBytes, size - offset);
      return `{"size":${length},"gold":${list(gold ? [gold] : [])},"replica_list":${list(replicas)}}`;
    }),
  );
  const total = sizes.reduce((sum, size) => sum + size, 0);
  return `{"name":"${name}","size":${total},"size_list":[${sizes.join()}],"max_shard_size":${shardBytes},"shards":[${shards.join()}]}`;
}

export async function put(etcd: EtcdServer, key: string, value: string): Promise<void> {
  await etcd.call('kv/put', { key: base64(key), value: base64(value) });
}

export async function get(etcd: EtcdServer, key: string): Promise<string | undefined> {
  const { kvs } = await etcd.call<{ kvs?: { value: string }[] }>('kv/range', { key: base64(key) });
  return kvs && Buffer.from(kvs[0]!.value, 'base64').toString();
}

export const register = (etcd: EtcdServer, name: string, plan: PayloadPlan) =>
  put(etcd, keyOf(name), payloadText(name, plan));
