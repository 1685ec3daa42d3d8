import { flagOr, oneOf, OptionNames, text } from '../core/arguments.js';
import { finishAll } from '../core/async.js';
import { closeWithin, Closing, drainCalls } from '../core/closing.js';
import { checkWaitOptions, Deadline, type WaitOptions } from '../core/deadline.js';
import { FarlaneError, ignore } from '../core/errors.js';
import type { Memory } from '../core/memory.js';
import type { Exposure, Exposures } from './exposures.js';
import { limits } from './limits.js';
import { accessNames, type Access, type ExposeOptions } from './types.js';

const exposeOptionNames = new OptionNames('name', 'access', 'replace', 'signal', 'timeoutMs');

/** @internal */
export function checkExposeOptions(options: ExposeOptions): void {
  exposeOptionNames.check(options);
  text('name', options.name, limits.nameLength);
  if (options.access !== undefined) oneOf('access', options.access, accessNames);
  flagOr(false, 'replace', options.replace);
  checkWaitOptions(options);
}

/** Memory of this process that transfers can use with no copy. It is private until it is exposed. */
export class Region implements AsyncDisposable {
  readonly #memory: Memory;
  readonly #exposures: Exposures;
  readonly #onClosed: () => void;
  #exposure: Exposure | undefined;
  #access: Access | undefined;
  /** Changes of name happen one after another. */
  #lastChange: Promise<unknown> = Promise.resolve();
  readonly #closing = new Closing();

  /** @internal */
  constructor(memory: Memory, exposures: Exposures, onClosed: () => void) {
    this.#memory = memory;
    this.#exposures = exposures;
    this.#onClosed = onClosed;
  }

  /** @internal */
  static memoryOf(value: unknown): Memory | undefined {
    return typeof value === 'object' && value !== null && #memory in value ? value.#memory : undefined;
  }

  get byteLength(): number {
    return this.#memory.byteLength;
  }

  /** The name under which peers find it now. */
  get name(): string | undefined {
    return this.#exposure?.withdrawn || this.#memory.closed ? undefined : this.#exposure?.name;
  }

  /** What peers may do with it, from the first time that it is exposed. */
  get access(): Access | undefined {
    return this.#access;
  }

  /** The address of its first byte for Mooncake peers, while it is exposed by an engine with `mooncake: true`. */
  get mooncakeAddress(): bigint | undefined {
    const address = this.name === undefined ? undefined : this.#exposures.addressOf(this.#exposure!);
    return address === undefined ? undefined : BigInt(address);
  }

  /** A Buffer over the region itself. Once an allocated region is closed, its views show zeros. */
  view(offset?: number, length?: number): Buffer {
    return this.#memory.view(...this.#memory.rangeOf(offset, length));
  }

  /** Lets peers find the region. With `replace`, it resolves once no new call can reach the name's earlier region. */
  async expose(options: ExposeOptions): Promise<void> {
    checkExposeOptions(options);
    this.#memory.checkOpen();
    const deadline = new Deadline(`exposing ${JSON.stringify(options.name)}`, options);
    const settings = { ...options };
    const change = this.#lastChange.then(() => this.#expose(settings, deadline));
    this.#lastChange = change.catch(ignore);
    await change.finally(() => deadline[Symbol.dispose]());
  }

  /** @internal Gives up the name, if the region still has it. */
  async conceal(name: string, deadline: Deadline): Promise<void> {
    const change = this.#lastChange.then(async () => {
      if (this.name === name) await this.#exposures.withdraw(this.#exposure!, deadline);
    });
    this.#lastChange = change.catch(ignore);
    await change;
  }

  /** Lets calls in flight finish until the deadline. Once it resolves, no peer changes the memory as we see it. */
  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, (deadline) => this.#closing.run(deadline, () => this.#close(deadline)));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #expose(
    { name, access = this.#access ?? 'read-only', replace }: ExposeOptions,
    deadline: Deadline,
  ): Promise<void> {
    if (this.#access !== undefined && access !== this.#access) {
      throw new FarlaneError(
        'INVALID_ARGUMENT',
        `the region has been exposed as ${this.#access}, and that cannot change`,
      );
    }
    if (this.name === name) return;
    if (this.name !== undefined) {
      throw new FarlaneError('INVALID_ARGUMENT', `the region is exposed as ${JSON.stringify(this.name)} already`);
    }
    const checkStillWanted = (): void => {
      this.#memory.checkOpen();
      deadline.throwIfExpired();
      if (!replace) this.#exposures.checkFree(name);
    };
    await this.#exposure?.withdrawn;
    checkStillWanted();
    // Preparing seals the memory, for good.
    this.#access = access;
    const exposure = await this.#exposures.prepare(name, this.#memory, access);
    this.#exposure = exposure;
    try {
      checkStillWanted();
    } catch (error) {
      await this.#exposures.withdraw(exposure, deadline);
      throw error;
    }
    await this.#exposures.publish(exposure, deadline);
  }

  async #close(deadline: Deadline): Promise<void> {
    this.#memory.closed = true;
    const withdraw = async (): Promise<void> => {
      if (this.#exposure) await this.#exposures.withdraw(this.#exposure, deadline);
    };
    try {
      await finishAll([
        withdraw(),
        this.#lastChange.then(withdraw),
        drainCalls(this.#memory.calls, deadline, 'the local region'),
      ]);
    } finally {
      await this.#memory.release().finally(this.#onClosed);
    }
  }
}
