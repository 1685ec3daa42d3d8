import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import type { Transport } from 'farlane';
import { FaultyProxy } from '../model/proxy.js';
import { withoutHanging } from '../model/timing.js';
import { connectCalls, type Remote } from '../support/remote-calls.js';
import type { Member } from './member.js';
import type { Participant } from './participant.js';

/** Each command has a limit of its own, since a whole cycle can take long on a busy host. */
function watched(participant: Remote<Participant>, id: number): Remote<Participant> {
  const commands = Object.entries(participant) as [string, (...args: unknown[]) => Promise<unknown>][];
  const limited = commands.map(([name, command]) => [
    name,
    (...args: unknown[]) => withoutHanging(`${name} in process ${id}`, command(...args)),
  ]);
  return Object.fromEntries(limited) as Remote<Participant>;
}

/** A place for one participant after another. Its proxies stay, so a restarted process has the same addresses. */
export class Seat {
  member!: Member;
  participant!: Remote<Participant>;
  #child: ChildProcess | undefined;
  #ended: Promise<string> | undefined;

  private constructor(
    readonly proxies: Map<Transport, FaultyProxy>,
    readonly onCrash: (error: Error) => void,
  ) {}

  static async create(transports: Transport[], onCrash: (error: Error) => void): Promise<Seat> {
    const proxies = await Promise.all(transports.map(async (name) => [name, await FaultyProxy.start()] as const));
    return new Seat(new Map(proxies), onCrash);
  }

  async start(id: number, seed: number, headAddress: string, env: NodeJS.ProcessEnv | undefined): Promise<void> {
    const child = fork(new URL('participant-main.js', import.meta.url), {
      execArgv: ['--expose-gc'],
      env: { ...process.env, ...env },
      stdio: ['ignore', 2, 2, 'ipc'],
    });
    this.#child = child;
    this.#ended = once(child, 'exit').then(([status, signal]) => {
      const ending = (signal as string | null) ?? `status ${status}`;
      if (this.#child === child) this.onCrash(new Error(`process ${id} ended with ${ending}`));
      return ending;
    });
    const channel = { incoming: child, send: (message: object) => child.send(message, () => {}) };
    const participant = await withoutHanging(`starting process ${id}`, connectCalls<Participant>(channel, this.#ended));
    this.participant = watched(participant, id);
    this.member = { id, addresses: [...this.proxies].map(([transport, proxy]) => [transport, proxy.address]) };
    for (const [transport, address] of await this.participant.start(this.member, seed, headAddress)) {
      this.proxies.get(transport)!.target = address;
    }
  }

  signal(name: 'SIGSTOP' | 'SIGCONT'): void {
    this.#child?.kill(name);
  }

  async kill(): Promise<void> {
    // Any other program could be given the ports of a dead one.
    for (const proxy of this.proxies.values()) proxy.target = undefined;
    const child = this.#child;
    this.#child = undefined;
    child?.kill('SIGKILL');
    await this.#ended;
  }

  async close(): Promise<void> {
    await this.kill();
    for (const proxy of this.proxies.values()) proxy.close();
  }
}
