import {
  allowBriefly,
  drainCalls,
  FarlaneError,
  FrameKind,
  ignore,
  notSameUser,
  SharedWork,
  type Deadline,
  type WaitOptions,
} from '../../core/index.js';
import { NAMES_PER_PAGE, requestsOfAnyPeer } from '../connect/messages.js';
import type { Session } from '../connect/session.js';
import type { Exposures } from '../exposures.js';
import { limits, PEER_GRACE_MS } from '../limits.js';
import type { LinkContext, TransportDriver } from '../transports/transport.js';
import type { Transport } from '../types.js';
import type { Binding } from './bindings.js';
import { Link, type LinkHost, type ServeRequest } from './link.js';
import { Notifications } from './notifications.js';
import type { Operation } from './operation.js';
import { ProgramRequests } from './requests.js';

/** Any peer may be about to write. This is enough for a healthy one to read our goodbye, and little to lose on a stopped one. */
const GOODBYE_MS = 100;

export interface SessionLinkHost extends LinkHost {
  exposures: Exposures;
  drivers: readonly TransportDriver[];
  /** Whether an engine other than the session's peer answers at its address now. */
  findsAnotherEngine(session: Session): Promise<boolean>;
}

const refuse: ServeRequest = (_payload, _request, _reply, fail) => fail(notSameUser());

/** The link to another Farlane engine, from the handshake until either side closes or dies. */
export class SessionLink extends Link implements LinkContext {
  readonly peerId: string;
  readonly peerName: string | undefined;
  readonly peerAddress: string;
  readonly reachesByAddress = false;
  readonly session: Session;
  readonly exposures: Exposures;

  readonly #host: SessionLinkHost;
  readonly #notifications: Notifications;
  readonly #programRequests: ProgramRequests;
  readonly #lookups = new SharedWork<string, Binding>();
  readonly #restartChecks = new SharedWork<void, boolean>();

  constructor(host: SessionLinkHost, session: Session) {
    super(host);
    this.#host = host;
    this.exposures = host.exposures;
    this.session = session;
    ({ engineId: this.peerId, name: this.peerName } = session.peer);
    this.peerAddress = session.peerAddress;
    this.#notifications = new Notifications(session, this.unfencedLanes, (message) =>
      host.onNotification(this, message),
    );
    this.#programRequests = new ProgramRequests(this, session, (name) =>
      session.isAdmitted ? host.findHandler(this, name) : refuse,
    );
    const drivers = host.drivers.filter(({ name }) => session.peer.transports.includes(name));
    this.router.transports.push(...drivers.map((driver) => driver.attach(this)));
    session.onEnd = (error) => {
      this.exposures.forget(session);
      this.#programRequests.end(error);
      void this.tearDown(error);
    };
    this.#serveRequests();
    if (!session.isAdmitted) session.requests.refuseAllBut(requestsOfAnyPeer, notSameUser);
  }

  /** As far as can be told without asking. */
  get isSound(): boolean {
    return !this.refusal && this.isConnected;
  }

  /** Unlike `isSound`, it stays true while the link is closing. */
  get isConnected(): boolean {
    return !this.session.hasEnded && this.session.stream.isConnected && !this.session.peerIsKnownGone();
  }

  /** The dialer finds the best transport that works, and tells the other side. */
  async probe(subject: string): Promise<void> {
    const transport = await this.watchdog.run(subject, {}, (operation) => this.router.open(operation));
    this.session.requests.ask('chose', { transport }).catch(ignore);
  }

  async lookUp(name: string, operation: Operation): Promise<Binding> {
    for (;;) {
      const known = this.bindings.known(name);
      if (known) return known;
      const ask = (): Promise<Binding> =>
        this.session.requests.askAndTake('lookup', { name }, (descriptor) => this.bindings.add(name, descriptor));
      await operation.waitFor("the peer's event loop to look up the region", this.#lookups.run(name, ask));
    }
  }

  openGrant(token: string, operation: Operation): Promise<Binding> {
    const opened = this.session.requests.askAndTake(
      'open',
      { token },
      (descriptor) => this.bindings.addGrant(descriptor),
      operation,
    );
    return operation.waitFor("the peer's event loop to open the grant", opened);
  }

  request(name: string, payload: string | Uint8Array, options: WaitOptions): Promise<Buffer> {
    return this.#programRequests.send(name, payload, options);
  }

  async listNames(operation: Operation): Promise<Set<string>> {
    const names = new Set<string>();
    for (let after = 0, pages = 0; pages * NAMES_PER_PAGE <= limits.exposedRegions; pages++) {
      const page = await operation.waitFor(
        "the peer's event loop",
        this.session.requests.ask('list', { after }, operation),
      );
      for (const name of page.names) names.add(name);
      if (page.names.length < NAMES_PER_PAGE) break;
      after = page.last;
    }
    return names;
  }

  notify(message: Buffer, operation: Operation): Promise<void> {
    return this.#notifications.send(message, operation);
  }

  override noteTaken(message: Buffer): void {
    this.#notifications.noteTaken(message);
  }

  async ping(operation: Operation): Promise<void> {
    await operation.waitFor("the peer's event loop", this.session.requests.ask('ping', {}, operation));
  }

  confirmDropped(transport: Transport, laneId: number): Promise<unknown> {
    return this.session.requests.ask('dropLane', { transport, laneId });
  }

  /** A restart is told apart from a death. */
  async explainLoss(error: FarlaneError, regionName: string, deadline: Deadline): Promise<FarlaneError> {
    const { session } = this;
    if (error.code !== 'PEER_UNREACHABLE' || !session.hasEnded) return error;
    if (!session.peerRestarted && !deadline.expired) {
      session.peerRestarted ||= await deadline.race(
        this.#restartChecks.run(undefined, () => this.#host.findsAnotherEngine(session)),
      );
    }
    if (!session.peerRestarted) return error;
    const message = `${JSON.stringify(regionName)} is gone: its owner at ${session.peerAddress} has restarted`;
    return new FarlaneError('REGION_GONE', message, {
      hint: 'Connect again, and look the region up again.',
      cause: error,
    });
  }

  protected async leave(closedError: FarlaneError, deadline: Deadline, lingers: boolean): Promise<void> {
    const { session } = this;
    const peerDrained =
      lingers && session.stream.isConnected && (this.#programRequests.isServing || this.exposures.isHeldBy(session))
        ? allowBriefly(session.requests.ask('leaving', {}), PEER_GRACE_MS, deadline)
        : undefined;
    const [, hasAnswered] = await Promise.all([
      drainCalls(this.watchdog.operations, deadline, 'the peer'),
      peerDrained,
    ]);
    if (session.hasEnded) return;
    this.endedInOrder = true;
    // Lanes are made in the background. A peer that writes to a closed socket loses our goodbye with it.
    const usesRdma = this.router.best === 'rdma' || this.router.transports.some(({ mayGetLanes }) => mayGetLanes);
    const mayMakeLanes = usesRdma && this.exposures.isHeldBy(session);
    const mayStillWrite = hasAnswered ?? (session.stream.isConnected && (mayMakeLanes || session.requests.isBusy));
    const owesNotification = session.stream.holdsUnacknowledged(FrameKind.notification);
    // A peer answers `leaving` only once its calls have had their replies.
    const owesReply = !hasAnswered && session.stream.holdsUnacknowledged(FrameKind.programReply);
    session.sayGoodbye({ owesNothing: !owesNotification && !owesReply });
    this.fence();
    // Closing a socket can drop what the peer has not read.
    if (owesNotification) await deadline.allow(session.ended);
    else if (mayStillWrite || owesReply) await allowBriefly(session.ended, PEER_GRACE_MS, deadline);
    else if (session.stream.isConnected) await allowBriefly(session.ended, GOODBYE_MS, deadline);
    session.end(closedError);
  }

  #serveRequests(): void {
    const { requests, peerAddress } = this.session;
    const hasClosed = (): FarlaneError =>
      new FarlaneError('PEER_UNREACHABLE', `${peerAddress} has closed the connection`);
    requests.handle('ping', () => ({}));
    requests.handle('lookup', ({ name }) => this.exposures.lookUp(name, this.session));
    requests.handle('list', ({ after }) => this.exposures.page(after));
    requests.handle('open', ({ token }) => this.exposures.open(token, this.session));
    requests.handle('revoke', async ({ exposureId }) => {
      const binding = this.bindings.withId(exposureId);
      binding?.revoke();
      if (binding) await this.bindings.retire(binding);
      // A write under the grant may be among those that were given up on their way.
      await this.unfencedLanes.emptied();
      return {};
    });
    requests.handle('retire', async ({ exposureId }) => {
      const binding = this.bindings.withId(exposureId);
      if (binding) await this.bindings.retire(binding);
      return {};
    });
    requests.handle('chose', ({ transport }) => this.#adoptChoice(transport));
    requests.handle('dropLane', async ({ transport, laneId }) => {
      await this.router.transports.find(({ name }) => name === transport)?.dropInbound(laneId);
      return {};
    });
    requests.handle('leaving', async () => {
      this.refusal ??= hasClosed();
      await this.watchdog.operations.emptied();
      return {};
    });
    requests.handle('goodbye', () => {
      this.endedInOrder = true;
      this.session.end(hasClosed());
      return {};
    });
  }

  #adoptChoice(chosen: Transport): object {
    for (const { name, lanes } of this.router.transports) {
      if (name === chosen) break;
      lanes.assumeOutage(
        new FarlaneError(name === 'shm' ? 'UNSUPPORTED' : 'PEER_UNREACHABLE', `the peer found no ${name} path`),
      );
    }
    return {};
  }
}
