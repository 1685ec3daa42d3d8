import { formatAddress } from '../../core/address.js';
import { Backoff, spreadOut } from '../../core/backoff.js';
import { Deadline } from '../../core/deadline.js';
import { report, type DiagnosticKind } from '../../core/diagnostics.js';
import { FarlaneError, ignore, inContext } from '../../core/errors.js';
import { rpcLimits } from '../limits.js';
import type { RpcTransport } from '../types.js';
import { Breaker } from './breaker.js';
import { ClientConnection, type ConnectionOwner } from './client-connection.js';
import { checkHealth, openPipe } from './dial.js';
import type { ServerEntry } from './naming.js';
import { credentialBytes, type ClientSettings } from './options.js';

const FIRST_CHECK_MS = 100;
const IDLE_POLL_MS = 100;

export interface ServerState {
  address: string;
  weight: number;
  /** `idle` has no connection and no known fault, `down` is being checked, and `isolated` is out by the circuit breaker. */
  state: 'idle' | 'up' | 'down' | 'isolated';
  transport: RpcTransport | undefined;
  /** Why it is down, or why its transport is not RDMA. */
  reason: string | undefined;
  inFlight: number;
  calls: number;
  errors: number;
}

/** One server as a client sees it: its connection, and whether it is fit for calls. */
export class Endpoint implements ConnectionOwner {
  readonly address: string;
  readonly breaker: Breaker | undefined;
  weight: number;
  /** The one that takes new calls. */
  connection: ClientConnection | undefined;
  /** Why it is down. Health checks run until this is cleared. */
  trouble: FarlaneError | undefined;
  inFlightCount = 0;
  callCount = 0;
  errorCount = 0;
  readonly #entry: ServerEntry;
  readonly #settings: ClientSettings;
  /** With those that only finish what they have. */
  readonly #connections = new Set<ClientConnection>();
  #dialing: { deadline: Deadline; done: Promise<ClientConnection> } | undefined;
  #checkTimer: NodeJS.Timeout | undefined;
  readonly #checkBackoff: Backoff;
  #isRetired = false;

  constructor(entry: ServerEntry, settings: ClientSettings) {
    this.#entry = entry;
    this.#settings = settings;
    this.address = formatAddress(entry.address);
    this.weight = entry.weight;
    this.#checkBackoff = new Backoff(FIRST_CHECK_MS, settings.healthCheckMs);
    this.breaker = settings.breaker && new Breaker(settings.breaker);
  }

  get isIsolated(): boolean {
    return this.breaker?.allowsCall === false;
  }

  get isFit(): boolean {
    return !this.trouble && !this.isIsolated;
  }

  /** Callers share one dial. */
  connect(): Promise<ClientConnection> {
    if (this.connection) return Promise.resolve(this.connection);
    if (this.#dialing) return this.#dialing.done;
    const deadline = new Deadline('the handshake', { timeoutMs: rpcLimits.handshakeMs });
    this.#dialing = { deadline, done: this.#dial(deadline) };
    return this.#dialing.done;
  }

  state(): ServerState {
    const { address, weight, trouble, connection } = this;
    return {
      address,
      weight,
      state: trouble ? 'down' : this.breaker?.isTripped ? 'isolated' : connection ? 'up' : 'idle',
      transport: connection?.pipe.transport,
      reason: trouble?.message ?? connection?.pipe.whyNotRdma,
      inFlight: this.inFlightCount,
      calls: this.callCount,
      errors: this.errorCount,
    };
  }

  onGoAway(connection: ClientConnection, reason?: FarlaneError): void {
    if (connection !== this.connection) return;
    this.connection = undefined;
    this.#markDown(reason ?? new FarlaneError('PEER_UNREACHABLE', 'the server is stopping'));
    void this.#closeWhenIdle(connection);
  }

  onConnectionEnd(connection: ClientConnection): void {
    this.#connections.delete(connection);
    this.#report('disconnect', connection.failure!.message, connection);
    if (connection !== this.connection) return;
    this.connection = undefined;
    // brpc closes idle connections, which says nothing against the server.
    if (this.inFlightCount > 0) this.#markDown(connection.failure!);
  }

  /** It has left the list. Its calls and streams go on, and this resolves when they are over. */
  async retire(): Promise<void> {
    this.#stopChecking();
    await this.#dialing?.done.catch(ignore);
    await Promise.all([...this.#connections].map((connection) => this.#closeWhenIdle(connection)));
  }

  async close(reason: FarlaneError, deadline: Deadline): Promise<void> {
    this.#stopChecking();
    this.#dialing?.deadline.expire(reason);
    await this.#dialing?.done.catch(ignore);
    await Promise.all([...this.#connections].map((connection) => connection.close(reason, deadline)));
  }

  #stopChecking(): void {
    this.#isRetired = true;
    clearTimeout(this.#checkTimer);
  }

  async #dial(deadline: Deadline): Promise<ClientConnection> {
    const settings = this.#settings;
    const { credentials: source, healthCheckPath } = settings;
    try {
      const given = await deadline.race((async () => (typeof source === 'function' ? source() : source))());
      const credentials = source === undefined ? undefined : credentialBytes(given);
      if (this.trouble && healthCheckPath) await checkHealth(this.#entry, healthCheckPath, settings, deadline);
      const pipe = await openPipe(this.#entry, settings, deadline);
      const connection = new ClientConnection(pipe, this.address, settings, this, credentials);
      this.#connections.add((this.connection = connection));
      this.#report(this.trouble ? 'recover' : 'connect', pipe.whyNotRdma ?? 'connected', connection);
      this.trouble = undefined;
      pipe.start(connection);
      return connection;
    } catch (error) {
      const failure = error instanceof FarlaneError ? error : inContext('cannot get the credentials', error);
      this.#markDown(failure);
      throw failure;
    } finally {
      deadline[Symbol.dispose]();
      this.#dialing = undefined;
    }
  }

  #markDown(error: FarlaneError): void {
    if (!this.trouble) this.#checkBackoff.reset();
    this.trouble = error;
    if (this.#isRetired || this.#checkTimer) return;
    const check = (): void => {
      this.#checkTimer = undefined;
      if (this.trouble) this.connect().catch(ignore);
    };
    this.#checkTimer = setTimeout(check, spreadOut(this.#checkBackoff.nextMs())).unref();
  }

  async #closeWhenIdle(connection: ClientConnection): Promise<void> {
    do await new Promise((resolve) => setTimeout(resolve, IDLE_POLL_MS).unref());
    while (!connection.failure && !connection.isIdle);
    using deadline = new Deadline('closing', { timeoutMs: rpcLimits.handshakeMs });
    await connection.close(new FarlaneError('CLOSED', 'the server is no longer in use'), deadline);
  }

  #report(kind: DiagnosticKind, reason: string, { pipe }: ClientConnection): void {
    report(kind, { engineId: 'client', peer: this.address, transport: pipe.transport, reason });
  }
}
