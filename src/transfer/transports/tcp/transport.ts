import * as v from 'valibot';
import {
  addon,
  attempt,
  FarlaneError,
  finishAll,
  inContext,
  hostMemoryKinds,
  protocolError,
  sendStep,
  type Connection,
  type Handle,
} from '../../../core/index.js';
import type { RegionDescriptor } from '../../connect/messages.js';
import type { Session } from '../../connect/session.js';
import type { Exposure } from '../../exposures.js';
import { InboundLanes } from '../inbound-lanes.js';
import { LaneSet, type Lane } from '../lane-set.js';
import { createRoute, type LinkContext, type Route, type TransportDriver, type TransportLink } from '../transport.js';

/** Up to here a lone call is faster on the caller's thread, and keeps it for well under a millisecond at a time. */
export const CALLER_BYTES = 2 ** 20;
const MAX_LANES = 4;

const laneAnswer = v.object({ controlIsDown: v.optional(v.boolean()) });

export class TcpDriver implements TransportDriver {
  readonly name = 'tcp';
  readonly #server = addon.createTcpServer();

  admit({ id, memory, access, grant }: Exposure): void {
    addon.exposeOverTcp(this.#server, id, memory.handle, access === 'read-write', grant !== undefined);
  }

  allow({ id }: Exposure, { serial }: Session): void {
    addon.allowOverTcp(this.#server, id, serial);
  }

  revoke({ id }: Exposure): void {
    addon.revokeOverTcp(this.#server, id);
  }

  attach(context: LinkContext): TcpLink {
    return new TcpLink(context, this.#server);
  }

  close(): void {
    addon.release(this.#server);
  }
}

/** Each data connection carries the requests of one side. Whoever dialed the session dials them all. */
export class TcpLink implements TransportLink {
  readonly name = 'tcp';
  readonly remoteKinds = hostMemoryKinds;
  readonly lanes: LaneSet;
  readonly #context: LinkContext;
  readonly #server: Handle<'tcpServer'>;
  readonly #inbound = new InboundLanes();
  readonly #responders = new Set<Handle<'responder'>>();
  #bytesServedEarlier = 0;
  /** Lanes that we have asked the dialer for. One is used only once the dialer has said that its end is ready. */
  readonly #ordered = new Map<number, Connection | undefined>();

  constructor(context: LinkContext, server: Handle<'tcpServer'>) {
    this.#context = context;
    this.#server = server;
    this.lanes = new LaneSet('tcp', context, {
      open: () => this.#open(),
      explain: (failure, lane) => inContext(`a connection to ${lane.remote} broke`, failure, 'PEER_UNREACHABLE'),
    });
    context.session.requests.handle('tcpDial', async ({ laneId }) => {
      if (!context.session.dialAddress) throw new FarlaneError('UNSUPPORTED', 'it did not dial this session');
      await this.#serve(laneId, (adopt) => this.#dial(laneId, true, adopt));
      return {};
    });
  }

  get bytesServed(): number {
    return [...this.#responders].reduce(
      (total, responder) => total + addon.bytesServed(responder),
      this.#bytesServedEarlier,
    );
  }

  /** The listening side takes a connection that has proved its session. */
  async accept(connection: Connection, laneId: number, dialerServes: boolean): Promise<void> {
    if (!dialerServes) {
      return this.#serve(laneId, (adopt) => {
        sendStep(connection, this.#context.session.stream.isConnected ? {} : { controlIsDown: true });
        adopt(connection);
      });
    }
    if (!this.#ordered.has(laneId) || this.#ordered.get(laneId)) throw protocolError('a lane that we did not ask for');
    this.#ordered.set(laneId, connection);
    sendStep(connection, {});
  }

  openRoute(descriptor: RegionDescriptor): Promise<Route> {
    return Promise.resolve(createRoute(this, descriptor));
  }

  dropInbound(laneId: number): void {
    this.#inbound.drop(laneId);
  }

  fence(): void {
    this.#inbound.fence();
  }

  close(): void {
    this.lanes.close();
  }

  async #open(): Promise<boolean> {
    // Two even with one thread, so that losing a connection does not stop reads until the peer answers again.
    const wanted = Math.max(2, Math.min(MAX_LANES, this.#context.runtime.threadLimit));
    await finishAll(Array.from({ length: wanted - this.lanes.size }, () => this.#openLane(this.lanes.nextId())));
    return false;
  }

  async #openLane(laneId: number): Promise<void> {
    const { session } = this.#context;
    const adopt = (connection: Connection): void => this.lanes.add(this.#makeLane(laneId, connection));
    if (session.dialAddress) return this.#dial(laneId, false, adopt);
    this.#ordered.set(laneId, undefined);
    try {
      await session.requests.ask('tcpDial', { laneId });
      const connection = this.#ordered.get(laneId);
      if (!connection) throw protocolError('word of a lane that never came');
      adopt(connection);
    } finally {
      this.#ordered.get(laneId)?.destroy();
      this.#ordered.delete(laneId);
    }
  }

  #dial(laneId: number, dialerServes: boolean, adopt: (connection: Connection) => void): Promise<void> {
    const { session } = this.#context;
    return session.dial({ purpose: 'lane', laneId, dialerServes }, laneAnswer, (connection, { controlIsDown }) => {
      adopt(connection);
      // After an outage our kernel could take as long again to find that out.
      if (controlIsDown) session.stream.abandon(new FarlaneError('PEER_UNREACHABLE', 'the peer has lost its end'));
    });
  }

  #makeLane(id: number, connection: Connection): Lane {
    const local = connection.socket.localAddress ?? 'unknown';
    const channel = this.lanes.channelWith(CALLER_BYTES);
    const handle = attempt('cannot take over a connection', () =>
      connection.handOver((descriptor) => addon.createTcpLane(channel, descriptor)),
    );
    return { id, handle, local, remote: this.#context.session.peerAddress };
  }

  #serve(laneId: number, connect: (adopt: (connection: Connection) => void) => void | Promise<void>): Promise<void> {
    const { runtime, session } = this.#context;
    return this.#inbound.add(laneId, (keep) =>
      connect((connection) => {
        const responder = attempt('cannot take over a connection', () =>
          connection.handOver((descriptor) =>
            addon.createTcpResponder(runtime.handle, this.#server, descriptor, session.serial),
          ),
        );
        this.#responders.add(responder);
        keep(() => {
          this.#bytesServedEarlier += addon.bytesServed(responder);
          this.#responders.delete(responder);
          runtime.release(responder);
        });
        runtime.listen(responder, () => {
          const { step, message } = addon.sourceFailure(responder);
          if (step !== 'recvmsg' && step !== 'sendmsg') session.report('refuse', message, 'tcp');
          this.#inbound.drop(laneId);
        });
      }),
    );
  }
}
