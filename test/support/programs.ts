import { type ChildProcessWithoutNullStreams, spawn, spawnSync } from 'node:child_process';
import { setTimeout } from 'node:timers/promises';

const POLL_INTERVAL_MS = 20;
const READY_TIMEOUT_MS = 60_000;

/** Makes the kernel end a program when its parent ends, however that happens. */
export const TIED_TO_PARENT = ['setpriv', '--pdeathsig', 'KILL'];

export interface Output {
  stdout: string;
  stderr: string;
}

/** A running program whose output is kept. */
export class Program implements AsyncDisposable {
  readonly output: Output = { stdout: '', stderr: '' };
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #ended: Promise<void>;
  #ending: string | undefined;

  constructor(command: readonly string[], env: NodeJS.ProcessEnv = {}) {
    const [launcher, ...words] = [...TIED_TO_PARENT, ...command];
    this.#child = spawn(launcher!, words, { env: { ...process.env, ...env } });
    for (const stream of ['stdout', 'stderr'] as const) {
      this.#child[stream].setEncoding('utf8').on('data', (text: string) => (this.output[stream] += text));
    }
    // A program that has ended is reported by whoever waits for it.
    this.#child.stdin.on('error', () => {});
    this.#ended = new Promise<string>((resolve) => {
      this.#child.on('error', (error) => resolve(error.message));
      this.#child.on('close', (status, signal) => resolve(signal ?? `status ${status}`));
    }).then((ending) => void (this.#ending = ending));
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  sendLine(line: string): void {
    this.#child.stdin.write(`${line}\n`);
  }

  /** Asks `probe` until it has an answer. Rejects if the program ends first. */
  async until<Answer>(probe: (output: Output) => Answer | undefined | Promise<Answer | undefined>): Promise<Answer> {
    const deadlineMs = performance.now() + READY_TIMEOUT_MS;
    for (;;) {
      const answer = await probe(this.output);
      if (answer !== undefined) return answer;
      if (this.#ending) throw this.#failure(`ended early with ${this.#ending}`);
      if (performance.now() > deadlineMs) throw this.#failure(`gave no answer in ${READY_TIMEOUT_MS} ms`);
      await setTimeout(POLL_INTERVAL_MS);
    }
  }

  async succeeded(): Promise<Output> {
    await this.#ended;
    if (this.#ending !== 'status 0') throw this.#failure(`ended with ${this.#ending}`);
    return this.output;
  }

  async stop(signal: NodeJS.Signals): Promise<void> {
    this.#child.kill(signal);
    await this.#ended;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop('SIGKILL');
  }

  #failure(what: string): Error {
    const command = this.#child.spawnargs.slice(TIED_TO_PARENT.length).join(' ');
    const lastLines = (this.output.stdout + this.output.stderr).trim().split('\n').slice(-10);
    return new Error([`"${command}" ${what}`, ...lastLines].join('\n'));
  }
}

export function runProgram(command: readonly string[], env?: NodeJS.ProcessEnv): Promise<Output> {
  return new Program(command, env).succeeded();
}

export function isInstalled(name: string): boolean {
  return spawnSync('sh', ['-c', 'command -v "$0"', name]).status === 0;
}
