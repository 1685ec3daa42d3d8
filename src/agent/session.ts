import type { CloseOptions } from '../cache/index.js';
import { addon, attempt, FarlaneError, randomId, type Handle, type WaitOptions } from '../core/index.js';
import type { Engine } from '../transfer/index.js';
import type { Lenders } from './lenders.js';
import { SharedMemory } from './shared-memory.js';

export interface Resource {
  close(options?: WaitOptions): Promise<unknown>;
}

/** All that the agent holds for one client. It ends with the client's first connection. */
export class Session {
  /** Lets the client's further connections join it. */
  readonly token = randomId();
  readonly memory = new SharedMemory();
  /** By the numbers that the client knows them by. */
  readonly #resources = new Map<number, Resource>();
  readonly #descriptors: Handle<'localSocket'>;
  #lastId = 0;
  #closed: Promise<void> | undefined;

  /** An agent of the client's own has no `lenders`: what it lends ends with the client. */
  constructor(
    readonly engine: Engine,
    readonly lenders: Lenders | undefined,
    descriptors: Handle<'localSocket'>,
  ) {
    this.#descriptors = descriptors;
  }

  get isClosed(): boolean {
    return this.#closed !== undefined;
  }

  /** The client sends it before the request that names its tag. The caller closes it. */
  receiveDescriptor(tag: number): number {
    return attempt('cannot receive the descriptor', () => addon.receiveDescriptor(this.#descriptors, tag));
  }

  /** Gives the resource its number, unless the client has given up on it meanwhile. */
  async keep(resource: Resource, signal: AbortSignal): Promise<number> {
    if (signal.aborted || this.isClosed) {
      await resource.close();
      throw new FarlaneError('CLOSED', 'the client has given up the request');
    }
    return this.add(resource);
  }

  add(resource: Resource): number {
    this.#resources.set(++this.#lastId, resource);
    return this.#lastId;
  }

  /** `what` is its name in the error, for one that the client has released. */
  resource<Kind extends Resource>(id: number, kind: { prototype: Kind }, what: string): Kind {
    const resource = this.#resources.get(id);
    if (resource && Object.getPrototypeOf(resource) === kind.prototype) return resource as Kind;
    throw new FarlaneError('CLOSED', `${what} is closed`);
  }

  async release(id: number, options: CloseOptions): Promise<void> {
    await this.#resources.get(id)?.close(options);
    this.#resources.delete(id);
  }

  close(options: WaitOptions = {}): Promise<void> {
    return (this.#closed ??= this.#close(options));
  }

  async #close(options: WaitOptions): Promise<void> {
    await Promise.allSettled([...this.#resources.keys()].map((id) => this.release(id, options)));
    await this.memory.close();
    addon.release(this.#descriptors);
  }
}
