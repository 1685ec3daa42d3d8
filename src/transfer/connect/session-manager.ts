import type { Socket } from 'node:net';
import * as v from 'valibot';
import {
  Acceptor,
  answerGreeting,
  Condition,
  Connection,
  Deadline,
  FarlaneError,
  formatAddress,
  greet,
  ignore,
  inContext,
  messageOf,
  protocolError,
  receiveStep,
  report,
  sendStep,
  SessionLostError,
  SharedWork,
  STALL_LIMIT_MS,
  within,
  type Address,
  type Admission,
  type OtherProtocol,
  type SessionKey,
} from '../../core/index.js';
import { limits } from '../limits.js';
import { SessionLink, type SessionLinkHost } from '../peer/session-link.js';
import { TcpLink } from '../transports/tcp/transport.js';
import { introduction, purpose, type Introduction } from './messages.js';
import { Session, type SessionSetup } from './session.js';

const ENGINE_CHECK_LIMIT_MS = 1000;

/** Without an introduction, the listener's own dial to us has won, and we wait for that one. */
const welcome = v.object({ introduction: v.optional(introduction) });

export interface SessionManagerHost extends Omit<SessionLinkHost, 'findsAnotherEngine'> {
  admission: Admission;
  introduce(): Omit<Introduction, 'dials'>;
}

/** Makes links, by dialing and by accepting, and sees to it that there is only one to each engine. */
export class SessionManager {
  /** From the advertised address to the one that it listens on. Behind NAT, an engine may not reach itself at the first. */
  detour: { from: string; to: Address } | undefined;
  /** Until each has released everything. */
  readonly links = new Set<SessionLink>();
  readonly #host: SessionManagerHost & SessionLinkHost;
  readonly #byEngineId = new Map<string, SessionLink>();
  readonly #byAddress = new Map<string, SessionLink>();
  readonly #acceptedBySessionId = new Map<string, SessionLink>();
  readonly #probes = new WeakMap<SessionLink, Promise<void>>();
  readonly #connects = new SharedWork<string, SessionLink>();
  /** By engine id: dials that have asked to open and have no answer yet. */
  readonly #opening = new Set<string>();
  readonly #changed = new Condition();
  /** Expires when no more links are made. */
  readonly #life = new Deadline('connecting');
  readonly #acceptor = new Acceptor(
    (connection, deadline) => this.#answer(connection, deadline),
    (peer, error) => report('refuse', { engineId: this.#host.engineId, peer, reason: messageOf(error) }),
  );
  #dialCount = 0;

  constructor(host: SessionManagerHost) {
    this.#host = { ...host, findsAnotherEngine: (session) => this.#findsAnotherEngine(session) };
  }

  connect(address: Address): Promise<SessionLink> {
    const shown = formatAddress(address);
    return this.#connects.run(shown, async () => {
      const link = this.linkTo(address) ?? (await this.#dialUntilLinked(address, shown));
      await this.#probes.get(link);
      if (!link.session.hasEnded) this.#byAddress.set(shown, link);
      return link;
    });
  }

  /** The sound link that `connect` has made to this address, if there is one. */
  linkTo(address: Address): SessionLink | undefined {
    const link = this.#byAddress.get(formatAddress(address));
    return link?.isSound ? link : undefined;
  }

  /** The id of the engine that answers at the address, if one does, soon. It makes no link. */
  async engineAt(address: Address): Promise<string | undefined> {
    if (this.#life.expired) return undefined;
    const connection = Connection.dial(address);
    const ask = (deadline: Deadline): Promise<string | undefined> =>
      greet(connection, this.#host.admission, deadline).then(
        ({ engineId }) => engineId,
        () => undefined,
      );
    return within(this.#life, 'the handshake', ENGINE_CHECK_LIMIT_MS, ask).finally(() => connection.destroy());
  }

  accept(socket: Socket, otherProtocol?: OtherProtocol): void {
    this.#acceptor.accept(socket, otherProtocol);
  }

  /** No link is made from now on. Those that exist can still open lanes, until `close`. */
  stop(reason: FarlaneError): void {
    this.#life.expire(reason);
  }

  close(): void {
    this.#acceptor.close();
  }

  #dialUntilLinked(address: Address, shown: string): Promise<SessionLink> {
    return within(this.#life, 'the handshake', STALL_LIMIT_MS, async (deadline) => {
      for (;;) {
        this.#life.throwIfExpired();
        const connection = Connection.dial(shown === this.detour?.from ? this.detour.to : address);
        try {
          const link = await this.#dial(connection, shown, deadline);
          if (link) return link;
        } catch (error) {
          connection.destroy();
          const isStranger = error instanceof FarlaneError && error.code === 'PROTOCOL_ERROR';
          throw inContext(`cannot connect to ${shown}`, error, isStranger ? 'PEER_UNREACHABLE' : undefined);
        }
      }
    });
  }

  /** Resolves with nothing if it is worth dialing again. */
  async #dial(connection: Connection, peerAddress: string, deadline: Deadline): Promise<SessionLink | undefined> {
    const { engineId, isAdmitted, ...key } = await greet(connection, this.#host.admission, deadline);
    while (this.#opening.has(engineId)) await deadline.race(this.#changed.next());
    const existing = this.#byEngineId.get(engineId);
    if (existing) {
      connection.destroy();
      if (!existing.refusal && !existing.session.peerIsKnownGone()) return existing;
      await deadline.race(existing.closed);
      return undefined;
    }
    this.#checkRoom();
    this.#opening.add(engineId);
    try {
      this.#dialCount++;
      sendStep(connection, { purpose: 'open', introduction: this.#introduce() });
      const { introduction: peer } = await receiveStep(connection, welcome, deadline);
      if (!peer) {
        connection.destroy();
        if (!this.#byEngineId.has(engineId)) await deadline.sleep(10);
        return undefined;
      }
      if (peer.engineId !== engineId) throw protocolError('two different ids');
      this.#checkRoom();
      // Further connections go to this very host, even if its name stands for several.
      const dialAddress = { host: connection.remoteHost, port: connection.socket.remotePort ?? 0 };
      const setup = { engineId: this.#host.engineId, key, peer, peerAddress, dialAddress, isAdmitted };
      const link = this.#link(setup, connection);
      this.#probes.set(link, this.#probe(link));
      this.#probes.get(link)!.catch(ignore);
      return link;
    } finally {
      this.#opening.delete(engineId);
      this.#changed.announce();
    }
  }

  async #probe(link: SessionLink): Promise<void> {
    try {
      await link.probe(`connecting to ${link.session.peerAddress}`);
    } catch (error) {
      await link.discard();
      throw error;
    }
  }

  async #answer(connection: Connection, deadline: Deadline): Promise<void> {
    const { engineId, admission } = this.#host;
    const keyOf = (sessionId: string): Buffer | undefined => this.#acceptedBySessionId.get(sessionId)?.session.key.key;
    const { isNew, ...key } = await answerGreeting(connection, { engineId, admission, keyOf }, deadline);
    const request = await receiveStep(connection, purpose, deadline);
    if (request.purpose === 'verbs')
      throw new FarlaneError('UNSUPPORTED', 'it is an engine, not a listener of farlane/verbs');
    if (isNew !== (request.purpose === 'open'))
      throw protocolError(`a request to ${request.purpose} with the wrong proof`);
    if (request.purpose === 'open') return this.#welcome(connection, key, request.introduction, deadline);
    const link = this.#acceptedBySessionId.get(key.sessionId);
    if (!link || link.session.hasEnded) throw new SessionLostError(engineId);
    if (request.purpose === 'resume') return link.session.acceptReturn(connection, request.received);
    const tcp = link.router.transports.find((transport) => transport instanceof TcpLink);
    if (!tcp) throw new FarlaneError('UNSUPPORTED', 'it does not allow tcp');
    return tcp.accept(connection, request.laneId, request.dialerServes);
  }

  async #welcome(connection: Connection, key: SessionKey, peer: Introduction, deadline: Deadline): Promise<void> {
    const { engineId } = this.#host;
    while (peer.engineId !== engineId) {
      const existing = this.#byEngineId.get(peer.engineId);
      // When two engines dial each other at once, the dial of the lower id stands.
      const crossesOurs = existing
        ? existing.session.dialAddress !== undefined && peer.dials <= existing.session.peer.dials
        : this.#opening.has(peer.engineId) && engineId < peer.engineId;
      if (crossesOurs) {
        sendStep(connection, {});
        return connection.destroy();
      }
      if (!existing) break;
      // The peer has given the old link up. Nothing sent on that one may land after what is sent on the new one.
      existing.session.end(new FarlaneError('PEER_UNREACHABLE', `${existing.session.peerAddress} has connected anew`));
      await deadline.race(existing.closed);
    }
    if (this.#life.expired) throw new FarlaneError('PEER_UNREACHABLE', 'it is closing');
    this.#checkRoom();
    this.#checkCommonTransport(peer);
    sendStep(connection, { introduction: this.#introduce() });
    this.#link({ engineId, key, peer, peerAddress: peer.address, isAdmitted: true }, connection);
  }

  #introduce(): Introduction {
    return { ...this.#host.introduce(), dials: this.#dialCount };
  }

  #checkRoom(): void {
    this.#life.throwIfExpired();
    if (this.links.size < limits.peers) return;
    throw new FarlaneError('LIMIT_EXCEEDED', `an engine can have at most ${limits.peers} peers`);
  }

  #checkCommonTransport(peer: Introduction): void {
    const { transports, rdmaProblem } = this.#host.introduce();
    if (transports.some((name) => peer.transports.includes(name))) return;
    const why = rdmaProblem && peer.transports.includes('rdma') ? ` (${rdmaProblem})` : '';
    const message = `no transport is common: it has ${transports.join(', ')}${why}, and the other side ${peer.transports.join(', ')}`;
    throw new FarlaneError('UNSUPPORTED', message, { hint: 'Allow a common one in `transports` on both sides.' });
  }

  #link(setup: SessionSetup, connection: Connection): SessionLink {
    this.#checkCommonTransport(setup.peer);
    const link = new SessionLink(this.#host, new Session(setup));
    const { peer, key, dialAddress } = setup;
    this.links.add(link);
    // An engine that dials itself has both ends, and `connect` gives the one that dialed.
    if (dialAddress || peer.engineId !== setup.engineId) this.#byEngineId.set(peer.engineId, link);
    if (!dialAddress) this.#acceptedBySessionId.set(key.sessionId, link);
    void link.session.ended.then(() => dialAddress ?? this.#acceptedBySessionId.delete(key.sessionId));
    void link.closed.then(() => this.#forget(link));
    link.session.report('connect', `${dialAddress ? 'dialed' : 'accepted'} engine ${peer.engineId}`);
    link.session.stream.attach(connection, 0);
    return link;
  }

  #forget(link: SessionLink): void {
    this.links.delete(link);
    const { engineId } = link.session.peer;
    if (this.#byEngineId.get(engineId) === link) this.#byEngineId.delete(engineId);
    for (const [address, known] of this.#byAddress) if (known === link) this.#byAddress.delete(address);
    this.#host.onLinkEnded(link);
  }

  async #findsAnotherEngine({ dialAddress, peer }: Session): Promise<boolean> {
    const engineId = dialAddress && (await this.engineAt(dialAddress));
    return engineId !== undefined && engineId !== peer.engineId;
  }
}
