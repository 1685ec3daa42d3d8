import { type ChildProcess, fork } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { CommandError, type Failure } from '../failure.js';
import type { EchoSettings } from '../rpc/echo-server.js';
import type { TargetOptions } from './target.js';

interface EnginesRequest extends TargetOptions {
  /** How many engines to start, each with its own regions. One by default. */
  readonly engineCount?: number;
}

/** A holder of the cache that is also its metadata service. */
interface HolderRequest {
  readonly holder: { readonly lendBytes: number; readonly secret: string };
}

export type StartRequest = EnginesRequest | HolderRequest | { readonly echo: EchoSettings };

export type StartReply = { readonly addresses: string[] } | { readonly failure: Failure };

/** Keeps the host's other users out of a target that only this process is meant to reach. */
export function randomSecret(): string {
  return randomBytes(32).toString('hex');
}

/** A target in a child process. The child watches its channel to us, so it ends even if this process is killed. */
export class SecondProcess implements AsyncDisposable {
  readonly #child: ChildProcess;
  readonly #exited: Promise<unknown>;
  #addresses: readonly string[] = [];

  static async start(request: StartRequest): Promise<SecondProcess> {
    const second = new SecondProcess();
    try {
      const reply = await second.#ask(request);
      if ('failure' in reply) throw new CommandError(reply.failure);
      second.#addresses = reply.addresses;
      return second;
    } catch (error) {
      await second.close();
      throw error;
    }
  }

  private constructor() {
    const script = new URL('./second-process-main.js', import.meta.url);
    // Flags such as --inspect would clash with our own.
    this.#child = fork(script, { execArgv: [], stdio: ['ignore', 'ignore', 'inherit', 'ipc'] });
    this.#exited = new Promise((resolve) => this.#child.on('exit', resolve).on('error', resolve));
  }

  get addresses(): readonly string[] {
    return this.#addresses;
  }

  get address(): string {
    return this.#addresses[0]!;
  }

  #ask(request: StartRequest): Promise<StartReply> {
    return new Promise((resolve, reject) => {
      this.#child.once('message', resolve).once('error', reject);
      this.#child.once('exit', (status, signal) => {
        const message = `the second process ended with ${signal ?? `status ${status}`} before it was ready`;
        reject(new CommandError({ message, hint: signal === 'SIGKILL' ? 'memory may have run out' : undefined }));
      });
      this.#child.send(request);
    });
  }

  /** The child holds nothing but memory, and SIGKILL also ends one that is stopped or stuck. */
  async close(): Promise<void> {
    this.#child.kill('SIGKILL');
    await this.#exited;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
