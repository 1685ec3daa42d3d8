import * as v from 'valibot';
import {
  Condition,
  Connection,
  Deadline,
  deferred,
  encodeFrame,
  errnoName,
  FarlaneError,
  FrameKind,
  greet,
  hasCode,
  ignore,
  inContext,
  isRefusedDial,
  protocolError,
  receiveStep,
  report,
  Requests,
  sendStep,
  SessionLostError,
  STALL_LIMIT_MS,
  whole,
  within,
  type Address,
  type DiagnosticKind,
  type Frame,
  type SessionKey,
} from '../../core/index.js';
import { DIAL_LIMIT_MS } from '../limits.js';
import type { Transport } from '../types.js';
import { requestSchemas, type Introduction, type Purpose } from './messages.js';
import { ReliableStream } from './reliable-stream.js';

const REDIAL_PAUSE_MS = 100;
/** A port that refuses for this long has no engine behind it. A filter or a proxy may refuse for a moment. */
const REFUSED_LIMIT_MS = 2000;
/** How long the listening side waits for the dialer to return, after a connection that was closed or reset. */
const RETURN_LIMIT_MS = 5000;
/** And after one that went silent. The dialer may notice later than we did, and then tries for its own limit. */
const SILENT_RETURN_LIMIT_MS = 3 * STALL_LIMIT_MS;

let lastSerial = 0;

export interface SessionSetup {
  engineId: string;
  key: SessionKey;
  peer: Introduction;
  /** For people. */
  peerAddress: string;
  /** Only for the side that dialed. That side makes every further connection too, as it alone is known to get through. */
  dialAddress?: Address;
  /** False for a peer that we dialed and would not have let in. */
  isAdmitted: boolean;
}

/** The control channel between two engines. It outlives its connections, and ends when either engine does. */
export class Session {
  /** Stands for the session in native code. */
  readonly serial = ++lastSerial;
  readonly key: SessionKey;
  readonly peer: Introduction;
  readonly peerAddress: string;
  readonly dialAddress: Address | undefined;
  readonly isAdmitted: boolean;
  readonly requests: Requests<typeof requestSchemas>;
  readonly stream: ReliableStream;
  readonly reconnected = new Condition();
  /** Another engine was seen at the peer's address. */
  peerRestarted = false;
  /** By the kind of frame. These and the next two are set by the session's link, before the first connection is attached. */
  readonly frameHandlers = new Map<number, (frame: Frame) => void>();
  onEnd: (error: FarlaneError) => void = ignore;
  /** Where shared memory tells for sure, there is no need to wait for a return. */
  peerIsKnownGone: () => boolean = () => false;

  readonly #engineId: string;
  readonly #lifetime = new Deadline('a session');
  readonly #ended = deferred();
  #returnTimer: NodeJS.Timeout | undefined;
  #saidGoodbye = false;
  #owesNothing = false;

  constructor({ engineId, key, peer, peerAddress, dialAddress, isAdmitted }: SessionSetup) {
    this.#engineId = engineId;
    this.key = key;
    this.peer = peer;
    this.peerAddress = peerAddress;
    this.dialAddress = dialAddress;
    this.isAdmitted = isAdmitted;
    this.stream = new ReliableStream({
      onFrame: (frame) => this.#receive(frame),
      onEnd: (error) => this.#connectionEnded(error),
    });
    this.requests = new Requests(requestSchemas, peerAddress, (kind, body) =>
      this.stream.sendSoon(encodeFrame(kind, body)),
    );
    this.frameHandlers.set(FrameKind.request, ({ body }) => this.requests.receiveRequest(body));
    this.frameHandlers.set(FrameKind.reply, ({ body }) => this.requests.receiveReply(body));
  }

  get hasEnded(): boolean {
    return this.#lifetime.expired;
  }

  get ended(): Promise<void> {
    return this.#ended.promise;
  }

  report(kind: DiagnosticKind, reason: string, transport?: Transport): void {
    report(kind, { engineId: this.#engineId, peer: this.peerAddress, transport, reason });
  }

  /** The listening side takes the dialer back. */
  acceptReturn(connection: Connection, peerReceived: number): void {
    clearTimeout(this.#returnTimer);
    // What the old connection still holds must not be counted after we have told our count.
    this.stream.detach();
    this.#awaitReturn(new FarlaneError('PEER_UNREACHABLE', 'the peer did not finish reconnecting'));
    sendStep(connection, { received: this.stream.received });
    this.#resume(connection, peerReceived);
  }

  /** Opens a further connection, and calls `use` with the listener's answer before anything more is read from it. */
  dial<Answer, Result>(
    purpose: Purpose,
    answer: v.GenericSchema<unknown, Answer>,
    use: (connection: Connection, answer: Answer) => Result,
  ): Promise<Result> {
    return within(this.#lifetime, `connecting to ${this.peerAddress}`, DIAL_LIMIT_MS, async (deadline) => {
      const connection = Connection.dial(this.dialAddress!);
      try {
        await greet(connection, this.key, deadline);
        sendStep(connection, purpose);
        const step = await receiveStep(connection, answer, deadline);
        deadline.throwIfExpired();
        return use(connection, step);
      } catch (error) {
        connection.destroy();
        if (error instanceof SessionLostError) this.peerRestarted = error.engineId !== this.peer.engineId;
        // While the control connection stands, it may still hold the peer's last words.
        if (error instanceof SessionLostError && (this.peerRestarted || !this.stream.isConnected)) this.#lose(error);
        throw error;
      }
    });
  }

  /**
   * Tells the peer that we close. It answers by closing the connection, once it has read all before. That arrives as a
   * reset if frames cross, as when both close at once, and only what we still owe is worth waiting for its return.
   */
  sayGoodbye({ owesNothing = false } = {}): void {
    this.#saidGoodbye = true;
    this.#owesNothing = owesNothing;
    this.requests.ask('goodbye', {}).catch(ignore);
  }

  end(error: FarlaneError): void {
    if (this.hasEnded) return;
    this.#lifetime.expire(error);
    clearTimeout(this.#returnTimer);
    this.stream.close();
    this.requests.end(error);
    this.#ended.resolve();
    this.onEnd(error);
  }

  #receive(frame: Frame): void {
    const handle = this.frameHandlers.get(frame.kind);
    if (!handle) throw protocolError(`a frame of unknown kind ${frame.kind}`);
    handle(frame);
  }

  #lose(error: unknown): void {
    if (this.peerRestarted) this.end(new FarlaneError('PEER_UNREACHABLE', `${this.peerAddress} has restarted`));
    else
      this.end(
        inContext(`lost ${this.peerAddress}`, error, hasCode(error, 'PROTOCOL_ERROR') ? undefined : 'PEER_UNREACHABLE'),
      );
  }

  #connectionEnded(error: FarlaneError): void {
    // A write that follows the peer's orderly close gets EPIPE, before we have read that close. A reset gives ECONNRESET.
    const wasClosed = error.cause === undefined || errnoName(error.cause) === 'EPIPE';
    if (error.code !== 'PEER_UNREACHABLE') return this.#lose(error);
    if (this.#saidGoodbye && (wasClosed || this.#owesNothing))
      return this.#lose(
        new FarlaneError('PEER_UNREACHABLE', 'the connection closed after our goodbye', { cause: error }),
      );
    if (this.peerIsKnownGone()) return this.#lose(error);
    this.report('retry', `the control connection broke: ${error.message}`);
    if (this.dialAddress) this.#redial().catch((failure: unknown) => this.#lose(failure));
    else this.#awaitReturn(error);
  }

  #awaitReturn(error: FarlaneError): void {
    const wasHungUp = error.cause === undefined || ['ECONNRESET', 'EPIPE'].includes(errnoName(error.cause) ?? '');
    this.#returnTimer = setTimeout(() => this.#lose(error), wasHungUp ? RETURN_LIMIT_MS : SILENT_RETURN_LIMIT_MS);
  }

  async #redial(): Promise<void> {
    const startedAtMs = performance.now();
    let refusedSinceMs = Infinity;
    for (;;) {
      try {
        const purpose = { purpose: 'resume', received: this.stream.received } as const;
        return await this.dial(purpose, v.object({ received: whole() }), (connection, { received }) =>
          this.#resume(connection, received),
        );
      } catch (error) {
        const nowMs = performance.now();
        refusedSinceMs = isRefusedDial(error) ? Math.min(refusedSinceMs, nowMs) : Infinity;
        const overdue = nowMs - refusedSinceMs > REFUSED_LIMIT_MS || nowMs - startedAtMs > STALL_LIMIT_MS;
        if (overdue || this.peerIsKnownGone() || hasCode(error, 'PROTOCOL_ERROR')) throw error;
      }
      await this.#lifetime.sleep(REDIAL_PAUSE_MS);
    }
  }

  #resume(connection: Connection, peerReceived: number): void {
    const returnTimer = this.#returnTimer;
    this.stream.attach(connection, peerReceived);
    clearTimeout(returnTimer);
    this.report('recover', 'the control connection is back');
    this.reconnected.announce();
  }
}
