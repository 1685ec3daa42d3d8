import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readlinkSync } from 'node:fs';
import { promisify } from 'node:util';
import { HostProcess } from '../../../support/host-process.js';
import type { Remote } from '../../../support/remote-calls.js';
import { needs } from '../../../support/requirements.js';
import type { Actor } from '../process/support/actor.js';
import { startActor } from '../process/support/processes.js';

export const needsNamespaces = needs('root', 'iproute2', 'nftables');

const PATH = `${process.env.PATH}:/usr/sbin:/sbin`;
const BRING_UP = 'ip link set lo mtu 1500 up && exec "$@"';

async function sideOf(actor: Remote<Actor>, caller: Awaited<ReturnType<Remote<Actor>['call']>>) {
  return { caller, engine: await actor.engine() };
}

export type Side = Awaited<ReturnType<typeof sideOf>>;

/** Two connected processes in a network namespace of their own, which goes when they do. Faults strike both ways. */
export class Network {
  readonly #hosts = [new HostProcess({ env: { PATH }, wrapper: ['unshare', '--net', 'sh', '-c', BRING_UP, 'sh'] })];

  async connect(): Promise<{ dialer: Side; listener: Side }> {
    const listener = await startActor(this.#hosts[0]!, { transports: ['tcp'] });
    this.#hosts.push(new HostProcess({ wrapper: ['nsenter', `--net=${this.#namespace}`] }));
    const dialer = await startActor(this.#hosts[1]!, { transports: ['tcp'] });
    await this.#run('nft', 'add table inet faults; add chain inet faults in { type filter hook input priority 0; }');
    return {
      dialer: await sideOf(dialer, await dialer.call(listener.address)),
      listener: await sideOf(listener, await listener.answer()),
    };
  }

  partition(): Promise<void> {
    return this.#addRule('counter drop');
  }

  lose(percent: number): Promise<void> {
    return this.#addRule(`numgen random mod 100 < ${percent} counter drop`);
  }

  /**
   * Whoever sends on a connection gets a reset. The other end hears nothing until it sends too. New connections are
   * spared, so that it does not matter how soon a test heals the network.
   */
  async reset(): Promise<void> {
    const portsOf = async (state: string) =>
      (await this.#run('ss', '--tcp', '--no-header', '--numeric', 'state', state)).match(/(?<=:)\d+/g) ?? [];
    const listening = new Set(await portsOf('listening'));
    const ports = [...new Set(await portsOf('established'))].filter((port) => !listening.has(port)).join(', ');
    const rules = ['sport', 'dport'].map(
      (end) => `add rule inet faults in tcp ${end} { ${ports} } tcp flags & rst == 0 counter reject with tcp reset`,
    );
    await this.#run('nft', rules.join('; '));
  }

  async throttle(kilobitsPerSecond: number): Promise<void> {
    await this.#run('tc', ...`qdisc add dev lo root tbf rate ${kilobitsPerSecond}kbit burst 4k limit 1m`.split(' '));
  }

  /** Since the network was last healed. */
  async struckPackets(): Promise<number> {
    const counts = (await this.#run('nft', 'list chain inet faults in')).match(/(?<=packets )\d+/g) ?? [];
    return [...counts].reduce((total, count) => total + Number(count), 0);
  }

  async isQuiet(): Promise<boolean> {
    const sockets = await this.#run('ss', '--tcp', '--no-header', '--numeric', 'state', 'established');
    return sockets
      .trim()
      .split('\n')
      .every((socket) => /^0 +0 /.test(socket));
  }

  async heal(): Promise<void> {
    await this.#run('nft', 'flush chain inet faults in');
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#hosts.map((host) => host.close()));
  }

  get #namespace(): string {
    const path = `/proc/${this.#hosts[0]!.pid}/ns/net`;
    assert.notEqual(readlinkSync(path), readlinkSync('/proc/self/ns/net'), "faults must not reach the host's network");
    return path;
  }

  async #addRule(rule: string): Promise<void> {
    await this.#run('nft', `add rule inet faults in ${rule}`);
  }

  async #run(...command: string[]): Promise<string> {
    const options = { env: { ...process.env, PATH } };
    return (await promisify(execFile)('nsenter', [`--net=${this.#namespace}`, ...command], options)).stdout;
  }
}
