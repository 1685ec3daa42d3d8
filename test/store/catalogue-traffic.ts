// Many nodes in one process, each with the real catalogue, cluster code and connection. A real Redis counts their traffic.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Deadline } from '#src/core/deadline.js';
import { Catalogue } from '#src/store/catalogue.js';
import type { Cluster } from '#src/metadata/cluster.js';
import { openBareCluster } from '../support/clusters.js';
import { readMetadata } from '#src/metadata/options.js';
import type { RedisServer } from '../support/metadata-servers.js';

export interface Traffic {
  /** With those that scripts run inside the server. */
  commands: number;
  /** In both directions. */
  bytes: number;
}

const never = new Deadline('the simulation');
const checkpoint = { name: 'model', version: 'a'.repeat(24), publishedAtMs: 1e12, byteLength: 2 ** 37, fileCount: 30 };

/** One publisher, and replicas of its checkpoint. */
export class Crowd implements AsyncDisposable {
  readonly #redis: RedisServer;
  readonly #leaseMs: number;
  readonly #nodes: { cluster: Cluster; catalogue: Catalogue }[] = [];

  constructor(redis: RedisServer, leaseMs: number) {
    this.#redis = redis;
    this.#leaseMs = leaseMs;
  }

  /** What each node spends on coming in. They come one by one, so each finds as many listings as there can be. */
  async grow(count: number): Promise<Traffic> {
    const { commands, bytes } = await this.#count(async () => {
      for (let added = 0; added < count; added++) await this.#add();
    });
    return { commands: commands / count, bytes: bytes / count };
  }

  /** What each node spends in one lease period, while nothing changes. */
  async idle(periods: number): Promise<Traffic> {
    const startedAtMs = performance.now();
    const { commands, bytes } = await this.#count(() => sleep(periods * this.#leaseMs));
    const shares = (this.#nodes.length * (performance.now() - startedAtMs)) / this.#leaseMs;
    return { commands: commands / shares, bytes: bytes / shares };
  }

  async listedCount(): Promise<number> {
    return (await this.#nodes[0]!.catalogue.list('', never)).length;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const { cluster, catalogue } of this.#nodes) {
      await catalogue.set(checkpoint.name, new Map(), never);
      await cluster.close(never);
    }
  }

  /** The calls that a store makes to publish, or to fetch and become a replica. */
  async #add(): Promise<void> {
    const number = String(this.#nodes.length).padStart(4, '0');
    const holder = { engineId: number.padStart(32, '0'), address: `node-${number}.invalid:7000` };
    const settings = readMetadata({ url: this.#redis.url, leaseMs: this.#leaseMs });
    const cluster = await openBareCluster(settings, holder.engineId);
    const catalogue = new Catalogue(cluster, holder.engineId, this.#leaseMs);
    const isOriginal = this.#nodes.push({ cluster, catalogue }) === 1;
    await cluster.join(
      `node-${number}`,
      { address: holder.address, whoAnswers: () => Promise.resolve('member') },
      never,
    );
    const found = await catalogue.find(checkpoint.name, never);
    assert.equal(found.length === 0, isOriginal);
    if (!isOriginal)
      await catalogue.set(checkpoint.name, new Map([['', { checkpoint, holder, isOriginal, isWhole: false }]]), never);
    await catalogue.set(checkpoint.name, new Map([['', { checkpoint, holder, isOriginal, isWhole: true }]]), never);
  }

  async #count(work: () => Promise<void>): Promise<Traffic> {
    this.#redis.cli('CONFIG', 'RESETSTAT');
    await work();
    const stats = this.#redis.cli('INFO', 'stats');
    const total = (name: string) => Number(new RegExp(`^total_${name}:(\\d+)`, 'm').exec(stats)![1]);
    return { commands: total('commands_processed'), bytes: total('net_input_bytes') + total('net_output_bytes') };
  }
}
