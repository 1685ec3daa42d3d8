import {
  addon,
  attempt,
  Deadline,
  descriptorOf,
  dial,
  FarlaneError,
  finishAll,
  formatAddress,
  ignore,
  inContext,
  isRefusedDial,
  hostMemoryKinds,
  type NativeFailure,
} from '../../core/index.js';
import type { RegionDescriptor } from '../connect/messages.js';
import { DIAL_LIMIT_MS } from '../limits.js';
import { LaneSet, type Lane } from '../transports/lane-set.js';
import { CALLER_BYTES } from '../transports/tcp/transport.js';
import { createRoute, type Route, type TransportLink } from '../transports/transport.js';
import type { MooncakeContext } from './context.js';

/** One thread serves all of a target's connections. The second is there for when the first breaks. */
const LANES = 2;

function explain(failure: NativeFailure, { remote }: Lane): FarlaneError {
  if (failure.step !== 'a refused address') {
    return inContext(`a connection to ${remote} broke`, failure, 'PEER_UNREACHABLE');
  }
  return new FarlaneError('PEER_UNREACHABLE', `${remote} refused an address that its descriptor lists`, {
    hint: 'Check that the buffer is still registered there, and that it may be written.',
  });
}

/** Our connections to the data port of a Mooncake peer. They are kept, and requests on them are pipelined. */
export class MooncakeTcpLink implements TransportLink {
  readonly name = 'tcp';
  readonly remoteKinds = hostMemoryKinds;
  readonly lanes: LaneSet;
  /** The peer's own connections come to our data port, where nothing tells whose they are. */
  readonly dropInbound = ignore;
  readonly fence = ignore;
  readonly #context: MooncakeContext;
  readonly #forcesFirstFraming: boolean;
  readonly #dials = new Set<Deadline>();

  constructor(context: MooncakeContext, forcesFirstFraming: boolean) {
    this.#context = context;
    this.#forcesFirstFraming = forcesFirstFraming;
    this.lanes = new LaneSet('tcp', context, { open: () => this.#open(), explain });
  }

  openRoute(descriptor: RegionDescriptor): Promise<Route> {
    return new Promise((resolve) =>
      resolve(createRoute(this, descriptor, { address: this.#context.bufferOf(descriptor).address })),
    );
  }

  close(): void {
    this.lanes.close();
    for (const deadline of this.#dials) deadline.expire(new FarlaneError('CLOSED', 'the peer is closed'));
  }

  async #open(): Promise<boolean> {
    await this.#context.revalidate();
    this.lanes.checkOpen();
    await finishAll(Array.from({ length: LANES - this.lanes.size }, () => this.#openLane()));
    return false;
  }

  async #openLane(): Promise<void> {
    const { host, segment } = this.#context;
    const address = { host, port: segment.dataPort };
    const remote = formatAddress(address);
    using deadline = new Deadline(`connecting to the data port ${remote}`, { timeoutMs: DIAL_LIMIT_MS });
    this.#dials.add(deadline);
    let socket;
    try {
      socket = await dial(address, deadline);
      const channel = this.lanes.channelWith(CALLER_BYTES);
      const hasStatuses = segment.tcpVersion >= 2 && !this.#forcesFirstFraming;
      const local = socket.localAddress ?? 'unknown';
      const connected = socket;
      const handle = attempt('cannot take over a connection', () =>
        addon.createMooncakeLane(channel, descriptorOf(connected), hasStatuses),
      );
      this.lanes.add({ id: this.lanes.nextId(), handle, local, remote });
    } catch (error) {
      if (isRefusedDial(error)) this.#context.noteAbsent();
      else this.#context.invalidate();
      throw error;
    } finally {
      socket?.destroy();
      this.#dials.delete(deadline);
    }
  }
}
