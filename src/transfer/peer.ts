import {
  checkPayload,
  checkWaitOptions,
  closeWithin,
  FarlaneError,
  finishAll,
  flagOr,
  hasCode,
  OptionNames,
  text,
  waitOptionNames,
  type WaitOptions,
} from '../core/index.js';
import { checkRequestSize, describeMessage } from './calls/call.js';
import { RegionHandle } from './calls/region-handle.js';
import { findRoute } from './calls/retry.js';
import { limits } from './limits.js';
import type { Binding } from './peer/bindings.js';
import type { Link } from './peer/link.js';
import type { Operation } from './peer/operation.js';
import { RemoteRegion } from './remote-region.js';
import type { LookupOptions, Transport } from './types.js';

const lookupOptionNames = OptionNames.of<LookupOptions>()(['follow', 'signal', 'timeoutMs']);
const NO_OPTIONS = {};

/** One run of another engine. After that engine restarts, connect again. */
export class Peer implements AsyncDisposable {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  /** The `id` of its engine. */
  get id(): string {
    return this.#link.peerId;
  }

  /** The `name` that its engine was started with. */
  get name(): string | undefined {
    return this.#link.peerName;
  }

  /** The address that we dialed, or else the one that it gave. */
  get address(): string {
    return this.#link.peerAddress;
  }

  /** The best transport that works now. */
  get transport(): Transport {
    return this.#link.router.best;
  }

  /** Resolves when the peer has ended: with the error, unless either side closed it. It never rejects. */
  get closed(): Promise<FarlaneError | undefined> {
    return this.#link.closed;
  }

  /** Whether it has ended or begun to, so that no call can begin. */
  get isClosed(): boolean {
    return this.#link.refusal !== undefined;
  }

  async region(name: string, options: LookupOptions = {}): Promise<RemoteRegion> {
    text('name', name, limits.nameLength);
    lookupOptionNames.check(options);
    const follows = flagOr(true, 'follow', options.follow);
    const subject = `looking up ${JSON.stringify(name)} at ${this.address}`;
    return this.#run(subject, options, (operation) => this.#open(name, follows, operation));
  }

  /** The memory of one of its grants. Offset 0 is the grant's first byte. */
  async open(token: string, options: WaitOptions = {}): Promise<RemoteRegion> {
    // A wrong value may be a token all the same, so it is not shown.
    if (typeof token !== 'string' || token.length === 0 || token.length > limits.nameLength) {
      throw new FarlaneError('INVALID_ARGUMENT', "token must be the string that a grant's `token` gives");
    }
    waitOptionNames.check(options);
    return this.#run(`opening a grant of ${this.address}`, options, async (operation) => {
      const remote = await this.#reach(await this.#link.openGrant(token, operation), false, operation);
      if (!remote)
        throw new FarlaneError('REGION_GONE', `the grant of ${this.address} was closed while it was being opened`);
      return remote;
    });
  }

  /**
   * Has the peer's handler of that name answer the payload. It is run at most once. Without `timeoutMs` the handler has
   * 30 s. An abort or a timeout reaches the handler's `signal`.
   */
  request(name: string, payload: string | Uint8Array = '', options: WaitOptions = NO_OPTIONS): Promise<Buffer> {
    try {
      text('name', name, limits.nameLength);
      checkPayload('payload', payload);
      checkRequestSize('a request', payload);
      waitOptionNames.check(options);
      checkWaitOptions(options);
      this.#link.checkOpen();
      return this.#link.request(name, payload, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** All the regions that it exposes, oldest first. */
  async regions(options: WaitOptions = {}): Promise<RemoteRegion[]> {
    waitOptionNames.check(options);
    return this.#run(`listing the regions of ${this.address}`, options, async (operation) => {
      const names = await this.#link.listNames(operation);
      const open = (name: string): Promise<RemoteRegion[]> =>
        this.#open(name, true, operation).then(
          (region) => [region],
          (error: unknown) => {
            if (!hasCode(error, 'REGION_NOT_FOUND', 'UNSUPPORTED', 'LIMIT_EXCEEDED')) throw error;
            // A region that no transport reaches is listed all the same, and its calls say why.
            const binding = this.#link.bindings.known(name);
            return binding ? [new RemoteRegion(new RegionHandle(this.#link, binding, true), this.transport)] : [];
          },
        );
      return (await finishAll([...names].map(open))).flat();
    });
  }

  /** Resolves once the message is on its way. Messages arrive once each, in the order of the calls. */
  async notify(message: string | Uint8Array, options: WaitOptions = {}): Promise<void> {
    const bytes = describeMessage('the message', message);
    waitOptionNames.check(options);
    this.#link.checkNotification?.(bytes);
    checkWaitOptions(options);
    return this.#link.notifyWithin(bytes, options);
  }

  /** Resolves once the peer has answered. That takes its event loop, which reads and writes do not. */
  async probe(options: WaitOptions = {}): Promise<void> {
    waitOptionNames.check(options);
    return this.#run(`probing ${this.address}`, options, (operation) => this.#link.ping(operation));
  }

  /**
   * Lets our calls finish until the deadline, and ends the connection for both sides. Once it resolves, no write of
   * this peer lands. It rejects with `TIMEOUT` if the peer is stopped in the middle of a write to shared memory.
   */
  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, (deadline) => this.#link.close(deadline, false));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #run<Result>(
    subject: string,
    options: WaitOptions,
    work: (operation: Operation) => Promise<Result>,
  ): Promise<Result> {
    checkWaitOptions(options);
    this.#link.checkOpen();
    return this.#link.watchdog.run(subject, options, work);
  }

  async #open(name: string, follows: boolean, operation: Operation): Promise<RemoteRegion> {
    for (;;) {
      const remote = await this.#reach(await this.#link.lookUp(name, operation), follows, operation);
      if (remote) return remote;
    }
  }

  /** Opens the path too, so that calls need nothing more from the owner's event loop. Undefined if the region has gone. */
  async #reach(binding: Binding, follows: boolean, operation: Operation): Promise<RemoteRegion | undefined> {
    const link = this.#link;
    if (binding.isStale) return undefined;
    binding.users.add(operation);
    try {
      const route = link.router.ready(binding) ?? (await findRoute(link, binding, undefined, operation));
      operation.noteProgress();
      return new RemoteRegion(new RegionHandle(link, binding, follows), route.transport.name);
    } catch (error) {
      if (!hasCode(error, 'REGION_GONE')) throw error;
      void link.bindings.retire(binding);
      return undefined;
    } finally {
      binding.users.delete(operation);
    }
  }
}
