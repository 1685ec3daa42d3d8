import { FarlaneError, inContext, messageOf, type Deadline } from '../../core/index.js';
import { formatRpcAddress } from '../address.js';
import { Losses } from '../connection/receipts.js';
import { RpcError, Status } from '../errors.js';
import { rpcLimits } from '../limits.js';
import { balancerOf, type Balancer } from './balancers.js';
import { Endpoint, type EndpointHost } from './endpoint.js';
import { warnOfList, type Naming, type ServerEntry } from './naming.js';
import type { ClientSettings } from './options.js';

const DIALS_AT_START = 8;

const isFit = (endpoint: Endpoint): boolean => endpoint.isFit;

/** A client's servers, kept equal to what its naming says. */
export class Pool implements EndpointHost {
  endpoints: readonly Endpoint[] = [];
  /** Writes that may not have arrived, which the client's close reports. */
  readonly losses = new Losses();
  readonly #naming: Naming;
  readonly #settings: ClientSettings;
  /** Those that have left the list, and still have calls or streams. */
  readonly #leaving = new Set<Endpoint>();
  #balancer: Balancer<Endpoint> = () => undefined;
  #timer: NodeJS.Timeout | undefined;
  #lastComplaint: string | undefined;
  #isClosed = false;

  constructor(
    naming: Naming,
    settings: ClientSettings,
    readonly onSilence: (endpoint: Endpoint) => void,
  ) {
    this.#naming = naming;
    this.#settings = settings;
  }

  /** Resolves once one server is connected, unless the client is lazy. */
  async open(deadline: Deadline): Promise<void> {
    const { isLazy } = this.#settings;
    const { title } = this.#naming;
    await deadline.race(this.#refresh()).catch((error: unknown) => {
      if (!isLazy || deadline.expired) throw error;
      this.#complain(error);
    });
    this.#refreshLater();
    for (let start = 0; !isLazy; start += DIALS_AT_START) {
      const some = this.endpoints.slice(start, start + DIALS_AT_START);
      if (this.endpoints.length === 0) throw new FarlaneError('PEER_UNREACHABLE', `${title} lists no server`);
      if (some.length === 0) throw inContext(`cannot connect to ${title}`, this.endpoints[0]!.trouble);
      if (await deadline.allow(Promise.any(some.map((endpoint) => endpoint.connect())))) return;
      deadline.throwIfExpired();
    }
  }

  /** A fit server that has not been tried, if there is one. With `isLastResort`, one that is down will do: it may be back. */
  pick(
    key: string | number | undefined,
    tried: readonly Endpoint[] | undefined,
    isLastResort: boolean,
  ): Endpoint | undefined {
    const balancer = this.#balancer;
    if (!tried) return balancer(isFit, key) ?? balancer(({ isIsolated }) => !isIsolated, key);
    const fresh = balancer((endpoint) => endpoint.isFit && !tried.includes(endpoint), key);
    if (fresh || !isLastResort) return fresh;
    return (
      balancer(isFit, key) ??
      balancer((endpoint) => !endpoint.isIsolated && !tried.includes(endpoint), key) ??
      balancer(({ isIsolated }) => !isIsolated, key)
    );
  }

  /** Why `pick` gives none. */
  noServer(): RpcError {
    const why =
      this.endpoints.length > 0 ? 'the circuit breaker has taken all out' : (this.#lastComplaint ?? 'it lists none');
    return new RpcError(Status.serverDown, `no server of ${this.#naming.title} can be used: ${why}`);
  }

  async close(reason: FarlaneError, deadline: Deadline, isHurried: boolean): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#naming.close?.();
    await Promise.all(
      [...this.endpoints, ...this.#leaving].map((endpoint) => endpoint.close(reason, deadline, isHurried)),
    );
  }

  async #refresh(): Promise<void> {
    const entries = await this.#naming.read();
    const { title, mayBeEmpty } = this.#naming;
    if (entries.length === 0 && !mayBeEmpty) throw new FarlaneError('INVALID_ARGUMENT', `${title} lists no server`);
    if (entries.length > rpcLimits.servers) {
      throw new FarlaneError(
        'LIMIT_EXCEEDED',
        `${title} lists ${entries.length} servers; the limit is ${rpcLimits.servers}`,
      );
    }
    this.#lastComplaint = undefined;
    if (!this.#isClosed) this.#adopt(new Map(entries.map((entry) => [formatRpcAddress(entry.address), entry])));
  }

  async #refreshAgain(): Promise<void> {
    await this.#refresh().catch((error: unknown) => this.#complain(error));
    this.#refreshLater();
  }

  #refreshLater(): void {
    const { periodMs } = this.#naming;
    if (periodMs !== undefined && !this.#isClosed)
      this.#timer = setTimeout(() => void this.#refreshAgain(), periodMs).unref();
  }

  /** A list that cannot be read, or is empty, may only be in the middle of being written. */
  #complain(error: unknown): void {
    if (messageOf(error) === this.#lastComplaint || this.#isClosed) return;
    this.#lastComplaint = messageOf(error);
    warnOfList(this.#lastComplaint, 'The client goes on with the servers that it had.');
  }

  #adopt(entries: Map<string, ServerEntry>): void {
    const known = new Map(this.endpoints.map((endpoint) => [endpoint.address, endpoint]));
    const isSame =
      known.size === entries.size &&
      [...entries].every(([address, { weight }]) => known.get(address)?.weight === weight);
    if (isSame) return;
    this.endpoints = [...entries].map(([address, entry]) =>
      Object.assign(known.get(address) ?? new Endpoint(entry, this.#settings, this), { weight: entry.weight }),
    );
    this.#balancer = entries.size > 0 ? balancerOf(this.#settings.balancing, this.endpoints) : () => undefined;
    for (const [address, endpoint] of known) {
      if (entries.has(address)) continue;
      this.#leaving.add(endpoint);
      void endpoint.retire().then(() => this.#leaving.delete(endpoint));
    }
  }
}
