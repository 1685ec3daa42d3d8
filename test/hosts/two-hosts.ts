import assert from 'node:assert/strict';
import { mkdtempSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Program, runProgram } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';

const ADDRESSES = { head: '10.0.0.1', worker: '10.0.0.2' };
export type Host = keyof typeof ADDRESSES;

/** Two hosts with a cable between them and no other way out. Each has its own network, name and /dev/shm. */
export class TwoHosts implements AsyncDisposable {
  readonly folder = mkdtempSync(join(tmpdir(), 'farlane-hosts-'));
  readonly #keepers = new Map<Host, Program>();
  readonly #programs: Program[] = [];
  readonly #path = `${this.folder}:${process.env.PATH}:/usr/sbin:/sbin`;

  async connect(): Promise<void> {
    symlinkSync(join(projectRoot, 'dist/cli/main.js'), join(this.folder, 'farlane'));
    const names = Object.entries({ localhost: '127.0.0.1', ...ADDRESSES });
    writeFileSync(join(this.folder, 'hosts'), names.map(([name, address]) => `${address} ${name}\n`).join(''));
    writeFileSync(join(this.folder, 'nsswitch.conf'), 'hosts: files\n');
    const [, worker] = await Promise.all([this.#boot('head'), this.#boot('worker')]);
    await this.#shell('head', `ip link add eth0 type veth peer name eth0 netns ${worker.pid}`);
    for (const host of ['head', 'worker'] as const) {
      await this.#shell(host, `ip address add ${ADDRESSES[host]}/24 dev eth0; ip link set eth0 up`);
    }
    for (const host of ['head', 'worker'] as const) {
      await this.#shell(host, 'until ip link show eth0 | grep -q "state UP"; do sleep 0.05; done');
    }
  }

  /** With `farlane` on the path and the Python package at hand. It ends with the hosts, at the latest. */
  start(host: Host, command: string[], env: NodeJS.ProcessEnv = {}): Program {
    const unset = Object.keys(process.env).filter((name) => /^FARLANE_(SECRET|AGENT|METADATA|TRANSPORT)$/.test(name));
    const program = new Program([...this.#enter(host), ...command], {
      ...Object.fromEntries(unset.map((name) => [name, undefined])),
      ...{ PATH: this.#path, PYTHONPATH: join(projectRoot, 'python'), XDG_RUNTIME_DIR: this.folder },
      ...env,
    });
    this.#programs.push(program);
    return program;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#programs, ...this.#keepers.values()].map((program) => program.stop('SIGKILL')));
    rmSync(this.folder, { recursive: true, force: true });
  }

  async #boot(host: Host): Promise<Program> {
    const steps = [
      ...['hosts', 'nsswitch.conf'].map((name) => `mount --bind "$0/${name}" /etc/${name}`),
      ...['mount -t tmpfs none /dev/shm', `hostname ${host}`, 'ip link set lo up', 'echo up', 'exec cat'],
    ];
    const command = ['unshare', '--net', '--mount', '--uts', 'sh', '-ec', steps.join('\n'), this.folder];
    const keeper = new Program(command, { PATH: this.#path });
    this.#keepers.set(host, keeper);
    await keeper.until(({ stdout }) => stdout || undefined);
    return keeper;
  }

  #enter(host: Host): string[] {
    const { pid } = this.#keepers.get(host)!;
    assert.notEqual(readlinkSync(`/proc/${pid}/ns/net`), readlinkSync('/proc/self/ns/net'));
    return ['nsenter', `--target=${pid}`, '--net', '--mount', '--uts'];
  }

  async #shell(host: Host, script: string): Promise<void> {
    await runProgram([...this.#enter(host), 'timeout', '30', 'sh', '-ec', script], { PATH: this.#path });
  }
}
