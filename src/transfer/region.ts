import {
  checkWaitOptions,
  closeWithin,
  Closing,
  Deadline,
  drainCalls,
  FarlaneError,
  finishAll,
  flagOr,
  ignore,
  invalid,
  oneOf,
  OptionNames,
  text,
  type Memory,
  type WaitOptions,
} from '../core/index.js';
import type { Exposure, Exposures } from './exposures.js';
import { Grant, type GrantOptions } from './grant.js';
import { limits } from './limits.js';
import { accessNames, type Access, type ExposeOptions } from './types.js';

const exposeOptionNames = OptionNames.of<ExposeOptions>()(['name', 'access', 'replace', 'signal', 'timeoutMs']);
const grantOptionNames = OptionNames.of<GrantOptions>()([
  'access',
  'offset',
  'length',
  'to',
  'ownKey',
  'signal',
  'timeoutMs',
]);

/** What `engine.register` takes in a worker or another process, and what any program can open and map. */
export interface SharedRegion {
  path: string;
  offset: number;
  byteLength: number;
}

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
  readonly #grants = new Set<Grant>();
  /** Changes of name happen one after another. */
  #lastChange: Promise<unknown> = Promise.resolve();
  readonly #closing = new Closing();

  /** @internal */
  constructor(memory: Memory, exposures: Exposures, onClosed: () => void) {
    this.#memory = memory;
    this.#exposures = exposures;
    this.#onClosed = onClosed;
    memory.onFailure = (failure) => this.#fail(failure);
  }

  /** @internal */
  static memoryOf(value: unknown): Memory | undefined {
    return typeof value === 'object' && value !== null && #memory in value ? value.#memory : undefined;
  }

  get byteLength(): number {
    return this.#memory.byteLength;
  }

  /** Whether it has been closed, or has begun to close. */
  get isClosed(): boolean {
    return this.#memory.closed;
  }

  /** Whether it is part of a dma-buf, which only RDMA reaches, and which has no views. */
  get isDeviceMemory(): boolean {
    return this.#memory.isDevice;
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

  /** Throws `CLOSED` if it is closed, and `FILE_CHANGED` if its file has shrunk. */
  throwIfUnusable(): void {
    this.#memory.checkOpen();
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

  /** Gives access to the region, or to a part, to peers that have the grant's token. The region need not be exposed. */
  async grant(options: GrantOptions = {}): Promise<Grant> {
    grantOptionNames.check(options);
    checkWaitOptions(options);
    const { to } = options;
    const access = oneOf('access', options.access ?? 'read-only', accessNames);
    const [offset, length] = this.#memory.rangeOf(options.offset, options.length);
    if (length === 0) throw new FarlaneError('INVALID_ARGUMENT', 'a grant must cover at least one byte');
    if (to !== undefined && typeof to?.id !== 'string') throw invalid('to', 'a Peer', to);
    const terms = { whole: this.#memory, offset, peerId: to?.id, hasOwnKey: flagOr(false, 'ownKey', options.ownKey) };
    const grant: Grant = new Grant(this.#exposures.grant(terms, length, access), this.#exposures, () =>
      this.#grants.delete(grant),
    );
    this.#memory.isGranted = true;
    this.#grants.add(grant);
    return Promise.resolve(grant);
  }

  /** Lets other threads and processes of this user map the region, for as long as it is open. */
  share(): SharedRegion {
    return this.#memory.share();
  }

  /**
   * Lets calls in flight finish until the deadline, and closes its grants. Once it resolves, no peer changes the memory
   * as we see it. For memory that others have mapped it can reject with `TIMEOUT`, as `grant.close()` does.
   */
  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, async (deadline) => {
      await this.#closing.run(deadline, () => this.#close(deadline));
      if (this.#memory.isShared) await this.#exposures.awaitLastWrite(this.#memory, undefined, deadline);
    });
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
    // The first peer that maps the memory has it sealed for this access, for good.
    this.#access = access;
    const exposure = await this.#exposures.prepare(name, this.#memory, access, deadline);
    this.#exposure = exposure;
    try {
      checkStillWanted();
    } catch (error) {
      await this.#exposures.withdraw(exposure, deadline);
      throw error;
    }
    await this.#exposures.publish(exposure, deadline);
  }

  async #withdrawAll(deadline: Deadline): Promise<void> {
    const withdraw = async (): Promise<void> => {
      if (this.#exposure) await this.#exposures.withdraw(this.#exposure, deadline);
    };
    await finishAll([
      withdraw(),
      this.#lastChange.then(withdraw),
      ...[...this.#grants].map((grant) => grant.withdraw(deadline)),
    ]);
  }

  #fail(failure: FarlaneError): void {
    process.emitWarning(`Farlane: ${failure.message}`, { code: 'FARLANE_REGION_FAILED', detail: failure.hint });
    // Peers' calls get no time to finish, since their bytes would be wrong.
    const atOnce = new Deadline('failing the region');
    atOnce.expire(failure);
    this.#withdrawAll(atOnce).catch(ignore);
    for (const call of this.#memory.calls) call.expire(failure);
  }

  async #close(deadline: Deadline): Promise<void> {
    this.#memory.closed = true;
    try {
      await finishAll([this.#withdrawAll(deadline), drainCalls(this.#memory.calls, deadline, 'the local region')]);
    } finally {
      await this.#memory.release().finally(this.#onClosed);
    }
  }
}
