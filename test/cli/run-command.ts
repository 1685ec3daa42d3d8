import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { projectRoot } from '../support/requirements.js';
import { waitUntil } from '../support/waiting.js';

export interface Outcome {
  /** The exit status, or the signal that ended it. */
  readonly status: number | string;
  readonly stdout: string;
  readonly stderr: string;
}

export interface RunOptions {
  readonly env?: NodeJS.ProcessEnv;
  /** From the project's root. */
  readonly script?: string;
  /** For standard input. */
  readonly input?: string | Buffer;
}

/** A running `farlane` command. */
export class RunningCommand implements AsyncDisposable {
  readonly child: ChildProcess;
  readonly outcome: Promise<Outcome>;
  readonly #output = { stdout: '', stderr: '' };

  constructor(words: string | string[], { env, input, script = 'dist/cli/main.js' }: RunOptions = {}) {
    const list = typeof words === 'string' ? words.split(' ').filter(Boolean) : words;
    this.child = spawn(process.execPath, [join(projectRoot, script), ...list], {
      env: { ...process.env, FARLANE_SECRET: '', FARLANE_METADATA: '', FARLANE_TRANSPORT: '', ...env },
      stdio: [input === undefined ? 'ignore' : 'pipe', 'pipe', 'pipe'],
    });
    this.child.stdin?.on('error', () => {}).end(input);
    for (const stream of ['stdout', 'stderr'] as const) {
      this.child[stream]?.setEncoding('utf8').on('data', (text: string) => (this.#output[stream] += text));
    }
    this.outcome = once(this.child, 'close').then(() => ({
      status: this.child.exitCode ?? this.child.signalCode!,
      ...this.#output,
    }));
  }

  /** Waits until a server is ready. */
  async address(): Promise<string> {
    const find = () => /^listening on (\S+)\n/m.exec(this.#output.stdout + this.#output.stderr)?.[1];
    await waitUntil('the server listens', () => {
      if (this.child.exitCode !== null) throw new Error(`the server ended: ${this.#output.stderr}`);
      return find() !== undefined;
    });
    return find()!;
  }

  stop(signal: NodeJS.Signals): Promise<Outcome> {
    this.child.kill(signal);
    return this.outcome;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop('SIGKILL');
  }
}

export function farlane(words: string | string[], options?: RunOptions): Promise<Outcome> {
  return new RunningCommand(words, options).outcome;
}
