import {
  Backoff,
  Deadline,
  FarlaneError,
  ignore,
  inContext,
  report,
  spreadOut,
  type DiagnosticKind,
} from '../../core/index.js';
import { formatRpcAddress } from '../address.js';
import type { Losses } from '../connection/receipts.js';
import { rpcLimits } from '../limits.js';
import type { RpcTransport } from '../types.js';
import { Breaker } from './breaker.js';
import { ClientConnection, type ConnectionOwner } from './client-connection.js';
import { checkHealth, openPipe } from './dial.js';
import { SILENCE_MS } from './liveness.js';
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

/** What an endpoint needs of its pool. */
export interface EndpointHost {
  readonly endpoints: readonly Endpoint[];
  /** The calls that wait for this server should go elsewhere. */
  onSilence(endpoint: Endpoint): void;
  readonly losses: Losses;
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
  /** All of its connections, also those that only finish their calls. */
  readonly #connections = new Set<ClientConnection>();
  #dialing: { deadline: Deadline; done: Promise<ClientConnection> } | undefined;
  #checkTimer: NodeJS.Timeout | undefined;
  readonly #checkBackoff: Backoff;
  #isRetired = false;
  /** Its last connection fell silent. A frozen server's kernel still accepts new ones, so the next must get an answer. */
  #mustAnswer = false;
  readonly #host: EndpointHost;
  readonly #dialsAside = new Map<Deadline, Promise<unknown>>();

  constructor(entry: ServerEntry, settings: ClientSettings, host: EndpointHost) {
    this.#host = host;
    this.#entry = entry;
    this.#settings = settings;
    this.address = formatRpcAddress(entry.address);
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

  get hasOtherServers(): boolean {
    return this.#host.endpoints.length > 1;
  }

  /** Callers share one dial. */
  connect(): Promise<ClientConnection> {
    if (this.connection) return Promise.resolve(this.connection);
    if (this.#dialing) return this.#dialing.done;
    const deadline = new Deadline('the handshake', { timeoutMs: rpcLimits.handshakeMs });
    this.#dialing = { deadline, done: this.#dial(deadline) };
    return this.#dialing.done;
  }

  /** A connection for one oversized call, since the server may close the connection that carries it. */
  async connectAside(): Promise<ClientConnection> {
    using deadline = new Deadline('the handshake', { timeoutMs: rpcLimits.handshakeMs });
    const opening = this.#open(deadline);
    this.#dialsAside.set(deadline, opening.catch(ignore));
    try {
      const connection = await opening;
      connection.pipe.start(connection);
      void this.#closeWhenIdle(connection);
      return connection;
    } catch (error) {
      this.#markDown(error as FarlaneError);
      throw error;
    } finally {
      this.#dialsAside.delete(deadline);
    }
  }

  onSilence(connection: ClientConnection): void {
    if (connection !== this.connection) return;
    this.#mustAnswer = true;
    this.#noteSilence();
  }

  onAnswer(connection: ClientConnection): void {
    if (connection !== this.connection) return;
    this.#mustAnswer = false;
    this.trouble = undefined;
    this.#report('recover', 'it answers again', connection);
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
    const { loss, streams, closeReason } = connection;
    if (loss) this.#host.losses.add(loss, closeReason ? undefined : streams.unreported);
    if (connection !== this.connection) return;
    this.connection = undefined;
    // brpc closes idle connections, which is no fault of the server.
    if (this.inFlightCount > 0 || this.trouble) this.#markDown(connection.failure!);
  }

  /** It has left the list. Its calls and streams go on, and this resolves when they are over. */
  async retire(): Promise<void> {
    this.#stopChecking();
    await Promise.all([this.#dialing?.done.catch(ignore), ...this.#dialsAside.values()]);
    await Promise.all([...this.#connections].map((connection) => this.#closeWhenIdle(connection)));
  }

  async close(reason: FarlaneError, deadline: Deadline, isHurried: boolean): Promise<void> {
    this.#stopChecking();
    this.#dialing?.deadline.expire(reason);
    for (const dial of this.#dialsAside.keys()) dial.expire(reason);
    await Promise.all([this.#dialing?.done.catch(ignore), ...this.#dialsAside.values()]);
    await Promise.all([...this.#connections].map((connection) => connection.close(reason, deadline, isHurried)));
  }

  #stopChecking(): void {
    this.#isRetired = true;
    clearTimeout(this.#checkTimer);
  }

  async #open(deadline: Deadline): Promise<ClientConnection> {
    const settings = this.#settings;
    const { credentials: source, healthCheckPath } = settings;
    try {
      const given = await deadline.race((async () => (typeof source === 'function' ? source() : source))());
      const credentials = source === undefined ? undefined : credentialBytes(given);
      if (this.trouble && healthCheckPath) await checkHealth(this.#entry, healthCheckPath, settings, deadline);
      const pipe = await openPipe(this.#entry, settings, deadline);
      const connection = new ClientConnection(pipe, this.address, settings, this, credentials);
      this.#connections.add(connection);
      return connection;
    } catch (error) {
      throw error instanceof FarlaneError ? error : inContext('cannot get the credentials', error);
    }
  }

  async #dial(deadline: Deadline): Promise<ClientConnection> {
    const slowness = setInterval(() => this.hasOtherServers && this.#noteSilence(), SILENCE_MS).unref();
    try {
      const connection = (this.connection = await this.#open(deadline));
      const { pipe } = connection;
      const hasRecovered = this.trouble && !this.#mustAnswer;
      this.#report(hasRecovered ? 'recover' : 'connect', pipe.whyNotRdma ?? 'connected', connection);
      connection.isSilent = this.#mustAnswer;
      if (hasRecovered) this.trouble = undefined;
      pipe.start(connection);
      if (connection.isSilent) connection.probe();
      return connection;
    } catch (error) {
      this.#markDown(error as FarlaneError);
      throw error;
    } finally {
      clearInterval(slowness);
      deadline[Symbol.dispose]();
      this.#dialing = undefined;
    }
  }

  /** Its connection stays, since a server that was only busy will still answer the calls that it has. */
  #noteSilence(): void {
    const why = `it has not answered for over ${SILENCE_MS} ms: it is frozen, busy or gone`;
    this.trouble ??= new FarlaneError('PEER_UNREACHABLE', why);
    this.#host.onSilence(this);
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
    // The end of a stream may take as long as it needs. The client's own close still bounds that.
    using deadline = new Deadline('closing', connection.receipts.isOwing ? {} : { timeoutMs: rpcLimits.handshakeMs });
    await connection.close(new FarlaneError('CLOSED', 'the server is no longer in use'), deadline);
  }

  #report(kind: DiagnosticKind, reason: string, { pipe }: ClientConnection): void {
    report(kind, { engineId: 'client', peer: this.address, transport: pipe.transport, reason });
  }
}
