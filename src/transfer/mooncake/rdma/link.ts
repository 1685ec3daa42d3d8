import { FarlaneError, hostMemoryKinds, type NativeFailure } from '../../../core/index.js';
import { MTU_SIZES, type PortPair, type RdmaContext, type Scratch } from '../../../rdma/index.js';
import type { RegionDescriptor } from '../../connect/messages.js';
import { RdmaLanes, type ProbeTarget } from '../../transports/rdma/lanes.js';
import { RdmaRoute } from '../../transports/rdma/route.js';
import type { Route, TransportLink } from '../../transports/transport.js';
import type { MooncakeContext } from '../context.js';
import { devicesOf, Dialer } from './dialer.js';
import { MtuMismatch, probeBuffer, probeMtu } from './mtu-probe.js';
import { mooncakePorts, PeerDevices } from './peer-devices.js';
import type { MooncakeRdmaSettings } from './settings.js';

/** The status with which a card refuses a packet of the wrong size. */
const INVALID_REQUEST = 9;

/** What the Mooncake links of one engine share. */
interface MooncakeRdmaHost {
  rdma: RdmaContext;
  settings: MooncakeRdmaSettings;
  /** `PROBE_BYTES` that no peer can reach, since parts of peers' buffers land there. */
  sink: Scratch;
}

const mtuHint = (ownBytes: number): string =>
  `Mooncake does not exchange its MTU. Start the peer with MC_MTU=${ownBytes}, or raise MC_MTU or the port's MTU here.`;

/** Our queue pairs to one Mooncake peer. Those that it opens to us belong to no link, since it never says who it is. */
export class MooncakeRdmaLink implements TransportLink {
  readonly name = 'rdma';
  readonly remoteKinds = hostMemoryKinds;
  readonly lanes: RdmaLanes;
  readonly #context: MooncakeContext;
  readonly #host: MooncakeRdmaHost;
  readonly #dialer: Dialer;
  readonly #peerDevices = new PeerDevices();
  readonly #provenMtus = new Map<string, number>();
  readonly #onClose: () => void;

  constructor(context: MooncakeContext, host: MooncakeRdmaHost, pathName: string, onClose: () => void) {
    this.#context = context;
    this.#host = host;
    this.#onClose = onClose;
    this.lanes = new RdmaLanes(context, host.rdma, {
      candidates: async () => {
        await context.revalidate();
        try {
          return this.#peerDevices.pairs(context.segment, mooncakePorts(host.rdma), host.settings);
        } catch (error) {
          // Nothing tells us when the peer's devices change, so the next try needs a fresh descriptor.
          void Promise.allSettled([this.lanes.tellDropped(this.lanes.nextId())]);
          throw error;
        }
      },
      open: (pair, place) => host.rdma.hold(() => this.#open(pair, place)),
      queuePairsPerPath: host.settings.engine.queuePairsPerPath,
      explain: (error, failure, { pair }) => this.#explain(error, failure, pair),
    });
    this.#dialer = new Dialer(context, host.rdma, pathName, host.settings.queuePairCount);
  }

  async openRoute(descriptor: RegionDescriptor): Promise<Route> {
    await this.#context.revalidate();
    const { segment } = this.#context;
    const buffer = this.#context.bufferOf(descriptor);
    if (buffer.remoteKeys.length === 0) {
      throw new FarlaneError('UNSUPPORTED', `${segment.name} gives no RDMA key for its buffer at ${buffer.address}`);
    }
    const remoteKeys = this.#peerDevices.keysOf(segment, buffer);
    this.lanes.widen();
    const parts = { transport: this, rdma: this.#host.rdma, context: this.#context };
    return new RdmaRoute(parts, descriptor, { address: buffer.address, remoteKeys });
  }

  dropInbound(): void {}

  fence(): void {}

  close(): void {
    this.#onClose();
    this.lanes.close();
  }

  /** A path that was proved on a small buffer can still have unequal MTUs. Its next probe starts afresh. */
  #explain(error: FarlaneError, { completionStatus }: NativeFailure, pair: PortPair): FarlaneError {
    const mtuBytes = this.#provenMtus.get(devicesOf(pair));
    if (completionStatus !== INVALID_REQUEST || mtuBytes === undefined) return error;
    this.#provenMtus.delete(devicesOf(pair));
    const message = `${error.message}; most likely the peer's MTU is above ${mtuBytes}, which is ours`;
    return new FarlaneError(error.code, message, { hint: mtuHint(mtuBytes), cause: error });
  }

  /** Mooncake does not tell its MTU, so this tries one after another. */
  async #open(pair: PortPair, place: number): Promise<void> {
    this.lanes.checkOpen();
    const { local } = pair;
    const portMtuBytes = this.#host.rdma.devices[local.deviceSlot]!.port(local.port).activeMtuBytes;
    const limitBytes = Math.min(portMtuBytes, this.#host.settings.mtuBytes);
    const key = devicesOf(pair);
    const proven = this.#provenMtus.get(key);
    const sizes = MTU_SIZES.filter((size) => size <= limitBytes).reverse();
    let failure: MtuMismatch | undefined;
    for (const mtuBytes of sizes.toSorted((left, right) => Number(right === proven) - Number(left === proven))) {
      try {
        await this.#connect(pair, place, mtuBytes);
        this.#provenMtus.set(key, mtuBytes);
        return;
      } catch (error) {
        if (!(error instanceof MtuMismatch)) throw error;
        failure ??= error;
        this.#context.report('retry', error.message, 'rdma');
        if ((error.peerMtuBytes ?? 0) > limitBytes) break;
      }
    }
    const dropped = failure!.peerMtuBytes === undefined ? ', or the network drops its packets' : '';
    const message = `the peer's MTU is above ${limitBytes}, the most that is allowed here${dropped}: ${failure!.message}`;
    throw new FarlaneError('PEER_UNREACHABLE', message, { hint: mtuHint(limitBytes), cause: failure });
  }

  /** A failure invalidates the peer's descriptor, since it may have restarted or changed its keys. */
  async #connect(pair: PortPair, place: number, mtuBytes: number): Promise<void> {
    this.lanes.checkOpen();
    await this.#context.revalidate();
    await this.lanes.connect(pair, {
      place,
      scratch: this.#host.sink,
      dial: async () => ({ path: await this.#dialer.dial(pair, mtuBytes, place), target: this.#probeTarget() }),
      probe: probeMtu,
    });
  }

  /** With no buffer there is nothing to prove a path for. */
  #probeTarget(): ProbeTarget | undefined {
    const { segment } = this.#context;
    const buffer = probeBuffer(segment.buffers);
    if (!buffer) return undefined;
    const { address, byteLength } = buffer;
    return { address, byteLength, writable: false, remoteKeys: this.#peerDevices.keysOf(segment, buffer) };
  }
}
