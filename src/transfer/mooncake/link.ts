import { isUtf8 } from 'node:buffer';
import type { Socket } from 'node:net';
import * as v from 'valibot';
import {
  check,
  Deadline,
  dial,
  drainCalls,
  FarlaneError,
  hasCode,
  ignore,
  inContext,
  printable,
  protocolError,
  randomId,
  Semaphore,
  within,
} from '../../core/index.js';
import type { RegionDescriptor } from '../connect/messages.js';
import type { Binding } from '../peer/bindings.js';
import { Link, type LinkHost } from '../peer/link.js';
import { FENCE_WAIT } from '../peer/notifications.js';
import type { Operation } from '../peer/operation.js';
import type { TransportLink } from '../transports/transport.js';
import { CallType, encodeCall, exchange } from './calls.js';
import type { MooncakeContext } from './context.js';
import type { Segment, SegmentBuffer } from './descriptor.js';
import type { LocatedSegment } from './locator.js';
import { PeerSegment, type SegmentHost } from './peer-segment.js';
import type { MooncakeSettings } from './settings.js';

/** Mooncake answers one caller at a time, so another may be ahead of us. */
const EXCHANGE_LIMIT_MS = 10_000;
const TURN_WAIT = 'the notifications before it';

const notifyReply = v.object({ notify_msg: v.optional(v.string(), '') });
const probeReply = v.object({ status: v.literal('success') });

export interface MooncakeLinkHost extends LinkHost, Pick<SegmentHost, 'locator' | 'findByName'> {
  settings: MooncakeSettings;
  ownName(): string;
  /** Throws if we have none of the segment's protocols. */
  attach(context: MooncakeContext, segment: Segment): TransportLink[];
}

/** The link to a Mooncake process. Its protocol has no session, so the link lasts through that process's restarts. */
export class MooncakeLink extends Link implements MooncakeContext {
  readonly peerId = randomId();
  readonly peerName: string;
  readonly peerAddress: string;
  readonly reachesByAddress = true;
  readonly ownName: string;
  readonly known: PeerSegment;
  readonly #host: MooncakeLinkHost;
  readonly #life = new Deadline('the link');
  readonly #notifyTurn = new Semaphore(1);

  /** `target` is the name or the address by which it is found. */
  constructor(host: MooncakeLinkHost, target: string, located?: LocatedSegment) {
    super(host);
    this.#host = host;
    this.ownName = host.ownName();
    this.peerAddress = printable(target);
    this.peerName = located?.segment.name ?? this.peerAddress;
    this.known = new PeerSegment(target, {
      bindings: this.bindings,
      locator: host.locator,
      findByName: host.findByName,
      within: (work) => this.#within(work),
      onLocated: ({ segment }) => this.#attach(segment),
      onReplaced: () => this.#dropLanes(),
    });
    if (located) this.known.adopt(located);
  }

  get segment(): Segment {
    return this.known.located!.segment;
  }

  get host(): string {
    return this.known.located!.address.host;
  }

  revalidate(): Promise<void> {
    return this.known.revalidate();
  }

  invalidate(): void {
    this.known.invalidate();
  }

  noteAbsent(): void {
    this.known.noteAbsent();
  }

  bufferOf(descriptor: RegionDescriptor): SegmentBuffer {
    return this.known.bufferOf(descriptor);
  }

  exchange(request: object): Promise<unknown> {
    return this.#within(async (deadline) =>
      this.#call(await this.#dial(deadline), this.#encode(CallType.connection, request), deadline),
    );
  }

  async lookUp(name: string, operation: Operation): Promise<Binding> {
    for (;;) {
      await this.#refresh(operation);
      const binding = this.known.bind(name);
      if (binding) return binding;
      if (!this.known.names.isExpectedBack(name)) break;
      await operation.waitFor('the buffer to be registered again', this.watchdog.ticked.next());
    }
    const count = this.segment.buffers.length;
    const message = `the Mooncake segment ${this.peerAddress} lists ${count} buffers, and none is ${JSON.stringify(name)}`;
    throw new FarlaneError('REGION_NOT_FOUND', message, {
      hint: "Its buffers go by position ('0', '1', …) or by first address ('0x7f…'). peer.regions() lists them.",
    });
  }

  openGrant(): never {
    throw new FarlaneError('UNSUPPORTED', `${this.peerAddress} is a Mooncake process, whose protocol has no grants`);
  }

  request(): never {
    throw new FarlaneError('UNSUPPORTED', `${this.peerAddress} is a Mooncake process, whose protocol has no requests`);
  }

  async listNames(operation: Operation): Promise<string[]> {
    await this.#refresh(operation);
    return this.known.names.names();
  }

  override checkNotification(message: Buffer): void {
    this.#encodeNotification(message);
  }

  /** Only the dial is tried again: a request that has left may have arrived. */
  async notify(message: Buffer, operation: Operation): Promise<void> {
    operation.waitingFor = TURN_WAIT;
    if (!this.#notifyTurn.tryAcquire()) await this.#notifyTurn.acquire(operation);
    try {
      await operation.waitFor(FENCE_WAIT, this.unfencedLanes.emptied());
      const socket = await this.#persist('its handshake port', operation, () => this.#dial(operation));
      operation.waitingFor = 'the reply of its handshake port';
      const reply = await this.#call(socket, this.#encodeNotification(message), operation).catch((error: unknown) => {
        operation.throwIfExpired();
        throw inContext(`${this.peerAddress} may or may not have the notification`, error);
      });
      for (const waiting of this.watchdog.operations) if (waiting.waitingFor === TURN_WAIT) waiting.noteProgress();
      if (check(notifyReply, reply, 'reply to a notification').notify_msg !== '') return;
      throw new FarlaneError('LIMIT_EXCEEDED', `${this.peerAddress} has refused the notification`);
    } finally {
      this.#notifyTurn.release();
    }
  }

  async ping(operation: Operation): Promise<void> {
    try {
      // It may have moved since we last looked.
      const socket = await this.#dial(operation).catch(() => this.#dial(operation));
      check(probeReply, await this.#call(socket, this.#encode(CallType.probe, {}), operation), 'reply to a probe');
    } catch (error) {
      operation.throwIfExpired();
      throw inContext(`${this.peerAddress} does not answer a probe`, error);
    }
  }

  /** Nothing can make the peer drop what it has received. What we can learn is whether its buffers are still there. */
  async confirmDropped(): Promise<void> {
    const inquiry = {};
    this.refusedLanes.add(inquiry);
    this.invalidate();
    await this.revalidate().catch(ignore);
    this.refusedLanes.delete(inquiry);
  }

  explainLoss(error: FarlaneError): Promise<FarlaneError> {
    return Promise.resolve(error);
  }

  protected async leave(closedError: FarlaneError, deadline: Deadline): Promise<void> {
    await drainCalls(this.watchdog.operations, deadline, 'the peer');
    this.endedInOrder = !this.#life.expired;
    this.#end(closedError);
  }

  #end(error: FarlaneError): void {
    if (this.#life.expired) return;
    this.#life.expire(error);
    void this.tearDown(error);
  }

  #attach(segment: Segment): void {
    const { transports } = this.router;
    const isFarlane = segment.farlaneEngineId !== undefined;
    if (transports.length === 0 && !isFarlane) transports.push(...this.#host.attach(this, segment));
    if (!isFarlane && transports.some(({ name }) => segment.protocols.includes(name))) return;
    // A Farlane engine's regions go by name, so a position would lead to any one of them.
    const how = isFarlane ? 'as a Farlane engine' : `with the protocol ${segment.protocols.join(', ')}`;
    const message = `${this.peerAddress} has restarted ${how}`;
    const error = new FarlaneError('PEER_UNREACHABLE', message, { hint: 'Connect again.' });
    this.#end(error);
    throw error;
  }

  /** Calls that are queued for the old process must not reach the new one. */
  #dropLanes(): void {
    const error = new FarlaneError('PEER_UNREACHABLE', `${this.peerAddress} has stopped or restarted`);
    for (const { lanes } of this.router.transports) for (const lane of lanes.list()) lanes.fail(lane, error);
  }

  #refresh(operation: Operation): Promise<void> {
    this.invalidate();
    return this.#persist('its descriptor', operation, () => operation.race(this.revalidate()));
  }

  /** Tries until the call gives up, since the peer may be on its way back. */
  async #persist<Result>(what: string, operation: Operation, step: () => Promise<Result>): Promise<Result> {
    for (;;) {
      operation.waitingFor = what;
      try {
        return await step();
      } catch (error) {
        operation.throwIfExpired();
        if (!hasCode(error, 'PEER_UNREACHABLE', 'TIMEOUT')) throw error;
        operation.lastFailure = error;
      }
      await operation.race(this.watchdog.ticked.next());
    }
  }

  #within<Result>(work: (deadline: Deadline) => Promise<Result>): Promise<Result> {
    return within(this.#life, `asking ${this.peerAddress}`, EXCHANGE_LIMIT_MS, work);
  }

  async #dial(deadline: Deadline): Promise<Socket> {
    await deadline.race(this.revalidate());
    try {
      return await dial(this.known.located!.address, deadline);
    } catch (error) {
      this.invalidate();
      throw error;
    }
  }

  async #call(socket: Socket, request: Buffer, deadline: Deadline): Promise<unknown> {
    const reply = await exchange(socket, request, this.#host.settings.maxCallBytes, deadline);
    if (!reply) throw protocolError("Farlane's protocol, where a Mooncake process was");
    return reply.body;
  }

  #encode(type: number, body: object): Buffer {
    return encodeCall({ type, body }, this.#host.settings.maxCallBytes);
  }

  #encodeNotification(message: Buffer): Buffer {
    if (isUtf8(message)) return this.#encode(CallType.notify, { name: this.ownName, notify_msg: message.toString() });
    throw new FarlaneError('INVALID_ARGUMENT', 'a notification to a Mooncake peer must be valid UTF-8', {
      hint: 'Its protocol carries text only. Encode other bytes, for example as base64.',
    });
  }
}
