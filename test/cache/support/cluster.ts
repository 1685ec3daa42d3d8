import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Engine, type EngineOptions } from 'farlane';
import type { CacheOptions } from 'farlane/cache';
import { FaultyProxy } from '../../model/proxy.js';
import { MiB } from '../../support/bytes.js';
import { HostProcess } from '../../support/host-process.js';
import { startMetadataServer, type listingKinds, type MetadataServer } from '../../support/metadata-servers.js';
import type { Remote } from '../../support/remote-calls.js';
import { waitUntil } from '../../support/waiting.js';
import type { Member } from './member.js';

/** For tests in which nobody should leave the list. */
const LONG_LEASE_MS = 60_000;
export const SHORT_LEASE_MS = 2000;

export interface ClusterOptions {
  /** By default the embedded one, in this process. */
  service?: (typeof listingKinds)[number];
  leaseMs?: number;
  replicas?: number;
  engine?: EngineOptions;
}

export interface MemberOptions extends Pick<CacheOptions, 'lendBytes' | 'timeoutMs'> {
  /** It has a process of its own, which can be stopped, killed and trapped. The others share one. */
  isAlone?: boolean;
  host?: string;
  /** Through which it reaches the metadata service. */
  relay?: Relay;
}

export type ClusterMember = Remote<Member> & { readonly process: HostProcess };

export interface Relay {
  readonly address: string;
  cut(): void;
  mend(): void;
}

export function awaitStop({ process }: ClusterMember): Promise<void> {
  const folder = `/proc/${process.pid}/task`;
  return waitUntil('every thread has stopped', () =>
    readdirSync(folder).every((thread) => readFileSync(`${folder}/${thread}/stat`, 'utf8').includes(') T ')),
  );
}

export function stop(member: ClusterMember): Promise<void> {
  member.process.signal('SIGSTOP');
  return awaitStop(member);
}

export const resume = (member: ClusterMember): void => member.process.signal('SIGCONT');

/** A metadata service, and the processes of one cache. */
export class Cluster implements AsyncDisposable {
  readonly #options: ClusterOptions;
  readonly #service: MetadataServer | Engine;
  readonly #processes: HostProcess[] = [];
  readonly #proxies: FaultyProxy[] = [];
  #shared: HostProcess | undefined;

  private constructor(options: ClusterOptions, service: MetadataServer | Engine) {
    this.#options = options;
    this.#service = service;
  }

  static async start(options: ClusterOptions = {}): Promise<Cluster> {
    const head: EngineOptions = { transports: ['tcp'], ...options.engine, metadata: 'embedded', listen: '127.0.0.1:0' };
    return new Cluster(options, await (options.service ? startMetadataServer(options.service) : Engine.start(head)));
  }

  get server(): MetadataServer {
    assert.ok(!(this.#service instanceof Engine));
    return this.#service;
  }

  get url(): string {
    return this.#service instanceof Engine ? `farlane://${this.#service.address}` : this.#service.url;
  }

  /** Its cache is not open yet. */
  async startEngine({ isAlone, host, relay }: MemberOptions = {}): Promise<ClusterMember> {
    const process = isAlone ? this.#startProcess() : (this.#shared ??= this.#startProcess());
    const { leaseMs = LONG_LEASE_MS, engine = { transports: ['tcp'] } } = this.#options;
    const url = relay ? this.url.replace(new URL(this.url).host, relay.address) : this.url;
    const options = {
      ...engine,
      listen: '127.0.0.1:0',
      metadata: { url, leaseMs },
      labels: host ? { host } : undefined,
    };
    return { ...(await process.startDriver<Member>(new URL('member.js', import.meta.url), options)), process };
  }

  async client(options: MemberOptions = {}): Promise<ClusterMember> {
    const member = await this.startEngine(options);
    await member.open({ lendBytes: options.lendBytes, timeoutMs: options.timeoutMs, replicas: this.#options.replicas });
    return member;
  }

  holder(options: MemberOptions = {}): Promise<ClusterMember> {
    return this.client({ lendBytes: 16 * MiB, ...options });
  }

  async relay(): Promise<Relay> {
    const target = new URL(this.url).host;
    const proxy = await FaultyProxy.start(target);
    this.#proxies.push(proxy);
    const cut = (): void => {
      proxy.target = undefined;
      proxy.reset();
    };
    return { address: proxy.address, cut, mend: () => void (proxy.target = target) };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const endings = await Promise.all(this.#processes.map((process) => process.kill().then(() => process.ended)));
    for (const proxy of this.#proxies) proxy.close();
    await this.#service[Symbol.asyncDispose]();
    for (const ending of endings) assert.equal(ending, 'SIGKILL', 'a process has crashed');
  }

  #startProcess(): HostProcess {
    this.#processes.push(new HostProcess());
    return this.#processes.at(-1)!;
  }
}

/** Until the observer lists just that many holders, all serving, and if `keyCount` is given, with at least that many copies in all. */
export async function settle(observer: ClusterMember, holderCount: number, keyCount?: number): Promise<void> {
  let seen = '';
  const isSettled = async (): Promise<boolean> => {
    const holders = await observer.holders();
    seen = holders.map(({ state, keys }) => `${state} with ${keys}`).join(', ');
    const total = holders.reduce((sum, { keys }) => sum + keys, 0);
    await sleep(20);
    return (
      holders.length === holderCount && holders.every(({ state }) => state === 'serving') && total >= (keyCount ?? 0)
    );
  };
  await waitUntil(`${holderCount} holders serve ${keyCount ?? 'their'} keys`, isSettled).catch((error: Error) =>
    assert.fail(`${error.message}: they are ${seen}`),
  );
}

export async function keyCountOf(observer: ClusterMember, holder: ClusterMember): Promise<number> {
  return (await observer.holders()).find(({ address }) => address === holder.address)!.keys;
}
