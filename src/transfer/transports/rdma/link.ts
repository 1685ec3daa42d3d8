import { allowBriefly, ignore, memoryKinds, type Deadline } from '../../../core/index.js';
import {
  acceptPath,
  AccessFlag,
  markBrokenRails,
  noCommonAddress,
  Path,
  portName,
  rankPortPairs,
  SCRATCH_BYTES,
  type PortOffer,
  type PortPair,
  type ProbeStep,
  type QueuePair,
  type RdmaContext,
} from '../../../rdma/index.js';
import type { BodyOf, RegionDescriptor, ReplyOf } from '../../connect/messages.js';
import type { GrantTerms } from '../../exposures.js';
import type { LinkContext, Route, TransportLink } from '../transport.js';
import { InboundLanes } from '../inbound-lanes.js';
import { RdmaLanes, SEND_DEPTH } from './lanes.js';
import type { RemoteKeys } from './memory.js';
import { measureSpeed, moveOnLane } from './probe.js';
import { RdmaRoute, type RouteParts } from './route.js';

/** A peer that takes longer to confirm the end of a grant is stopped or busy. */
const CONFIRMATION_LIMIT_MS = 250;

/** What the links of one engine share. */
export interface RdmaHost {
  rdma: RdmaContext;
  keys: RemoteKeys;
  opensNoLanes: boolean;
  queuePairsPerPath: number | undefined;
  /** By the id of a peer, the queue pairs on which it reached us and that are being destroyed. */
  closing: Map<string, Set<QueuePair>>;
  /** By the id of a grant, the peers that have asked for its keys. */
  keyHolders: Map<number, Set<RdmaLink>>;
}

/** For the doctor, which tries a path and closes it again. */
export interface PathTrial {
  /** Called as each step begins. */
  onStep: (step: 'queue-pair' | 'connect' | ProbeStep) => void;
  /** Called once the probe has crossed. `measure` gives the path's bytes a second. */
  onOpen: (mtuBytes: number, measure: () => Promise<number>) => Promise<void>;
}

/** RDMA to one Farlane peer. Each queue pair carries the requests of one side, over one pair of ports. */
export class RdmaLink implements TransportLink {
  readonly name = 'rdma';
  readonly remoteKinds = memoryKinds;
  readonly reachesDevices = true;
  readonly lanes: RdmaLanes;
  readonly #inbound = new InboundLanes();
  readonly #stopListening: () => void;
  readonly #context: LinkContext;
  readonly #host: RdmaHost;
  #changeIsBeingTold = false;

  constructor(context: LinkContext, host: RdmaHost) {
    this.#context = context;
    this.#host = host;
    const { rdma } = host;
    // Nothing that the peer sent in its last session may land after a write of this one.
    for (const queuePair of host.closing.get(context.session.peer.engineId) ?? []) queuePair.close();
    this.lanes = new RdmaLanes(context, rdma, {
      candidates: () => this.#candidates(),
      open: (pair, place) => this.openPath(pair, undefined, place),
      queuePairsPerPath: host.queuePairsPerPath,
    });
    this.#stopListening = rdma.listen(({ kind }) => kind === 'port-changed' && this.#tellChanged());
    const { requests } = context.session;
    requests.handle('rdmaPorts', () => {
      const ports = rdma.offers();
      return { ports, portsDown: rdma.portsMissingFrom(ports) };
    });
    requests.handle('rdmaConnect', (request) => {
      this.lanes.checkOpen();
      return rdma.hold(() => this.#accept(request));
    });
    requests.handle('rdmaKeys', ({ exposureId, insist }) => {
      const exposure = context.exposures.get(exposureId, context.session);
      if (exposure.grant)
        host.keyHolders.set(exposureId, (host.keyHolders.get(exposureId) ?? new Set<RdmaLink>()).add(this));
      return host.keys.keysOf(exposure, insist);
    });
    requests.handle('rdmaChanged', () => {
      this.lanes.lookAgain();
      return {};
    });
  }

  get mayGetLanes(): boolean {
    return this.#inbound.size > 0;
  }

  openRoute(descriptor: RegionDescriptor, insist: boolean): Promise<Route> {
    const { exposureId } = descriptor;
    const { requests } = this.#context.session;
    const parts: RouteParts = {
      transport: this,
      rdma: this.#host.rdma,
      context: this.#context,
      askForKeys: (insistNow) => requests.ask('rdmaKeys', { exposureId, insist: insistNow }),
    };
    // Insisting would bring in cards that are far from a GPU, before we know that the near ones have no path.
    const request = { exposureId, insist: insist && descriptor.memoryKind !== 'dmabuf' };
    return requests.askAndTake('rdmaKeys', request, (keys) => {
      const route = new RdmaRoute(parts, descriptor, { address: keys.address });
      try {
        route.addKeys(keys);
      } catch (error) {
        route.release();
        throw error;
      }
      this.lanes.widen();
      return route;
    });
  }

  /** Those that are usable now. Rejects if either side has none. */
  async ports(): Promise<{ localPorts: PortOffer[]; remotePorts: PortOffer[]; remotesDown: string[] }> {
    const localPorts = this.#host.rdma.offers();
    const { ports: remotePorts, portsDown: remotesDown } = await this.#context.session.requests.ask('rdmaPorts', {});
    return { localPorts, remotePorts, remotesDown };
  }

  /** One request makes both ends of the path, and binds them to each other only. */
  openPath(pair: PortPair, trial?: PathTrial, place = 0): Promise<void> {
    const { rdma } = this.#host;
    const { local, localGid, remote, remoteGid } = pair;
    const { deviceSlot, port } = remote;
    const bondPlace = this.lanes.firstBondPlace + place;
    trial?.onStep('queue-pair');
    return this.lanes.connect(pair, {
      place,
      scratch: rdma.scratch,
      isTrial: trial !== undefined,
      dial: async (laneId) => {
        const settings = {
          sendDepth: SEND_DEPTH,
          access: 0,
          usesManager: local.wantsManager || remote.wantsManager,
          peerPartitionKeys: remote.partitionKeys,
          bondPlace,
        };
        const queuePair = await rdma.createQueuePair({ ...local, gid: localGid }, settings);
        trial?.onStep('connect');
        const path = await Path.dial(queuePair, portName(remote), (endpoint) =>
          this.#context.session.requests.ask('rdmaConnect', {
            laneId,
            deviceSlot,
            port,
            gid: remoteGid,
            endpoint,
            bondPlace,
          }),
        );
        const { scratchAddress: address, scratchKey } = path.answer;
        const remoteKeys = new Uint32Array(deviceSlot + 1).fill(scratchKey);
        return { path, target: { address, remoteKeys, byteLength: SCRATCH_BYTES, writable: true } };
      },
      probe: async (probe) => {
        await probe.path.probe({ move: (...request) => moveOnLane(probe, ...request) }, trial?.onStep);
        await trial?.onOpen(probe.path.mtuBytes, () => measureSpeed(probe));
      },
    });
  }

  /**
   * A shared key stays good, so the grant ends only by the peer's word, or else with its queue pairs. The peer hears of
   * the grant's end before the reply that gives it a new one.
   */
  async endGrant({ confirmations, hasOwnKey }: GrantTerms, deadline: Deadline): Promise<void> {
    const confirmation = confirmations.get(this.#context.session);
    const isConfirmed = !confirmation || (await allowBriefly(confirmation, CONFIRMATION_LIMIT_MS, deadline));
    if (!isConfirmed && !hasOwnKey) this.#inbound.dropAll();
    await this.awaitLastWrite();
  }

  dropInbound(laneId: number): Promise<void> {
    this.#inbound.drop(laneId);
    return this.awaitLastWrite();
  }

  /** It waits only for our own card, so it needs no deadline. */
  async awaitLastWrite(): Promise<void> {
    const closing = this.#host.closing.get(this.#context.session.peer.engineId) ?? [];
    await Promise.all([...closing].map((queuePair) => queuePair.destroy()));
  }

  fence(): void {
    this.#inbound.fence();
  }

  close(): void {
    this.#stopListening();
    for (const holders of this.#host.keyHolders.values()) holders.delete(this);
    this.lanes.close();
  }

  #accept({ laneId, endpoint, bondPlace, ...local }: BodyOf<'rdmaConnect'>): Promise<ReplyOf<'rdmaConnect'>> {
    const { rdma } = this.#host;
    return this.#inbound.add(laneId, async (keep) => {
      const scratch = await rdma.scratch.on(local.deviceSlot);
      const queuePair = await rdma.createQueuePair(local, {
        sendDepth: 0,
        access: AccessFlag.remoteRead | AccessFlag.remoteWrite,
        usesManager: endpoint.managerPort !== undefined,
        peerPartitionKeys: [endpoint.partitionKey ?? 0],
        bondPlace,
      });
      // Closing waits for a move that is under way, which can take a second, so the move comes first. The peer cannot
      // use the queue pair before it has our reply.
      const answer = await acceptPath(queuePair, endpoint, scratch);
      keep(() => void this.#destroy(queuePair));
      return answer;
    });
  }

  async #destroy(queuePair: QueuePair): Promise<void> {
    const { rdma, closing } = this.#host;
    const { engineId } = this.#context.session.peer;
    const own = closing.get(engineId) ?? new Set();
    closing.set(engineId, own.add(queuePair));
    await rdma.destroyQueuePair(queuePair);
    if (own.delete(queuePair) && own.size === 0) closing.delete(engineId);
  }

  #tellChanged(): void {
    if (this.#changeIsBeingTold) return;
    this.#changeIsBeingTold = true;
    this.#context.session.requests.ask('rdmaChanged', {}).then(() => (this.#changeIsBeingTold = false), ignore);
  }

  async #candidates(): Promise<PortPair[][]> {
    if (this.#host.opensNoLanes) return [];
    const { localPorts, remotePorts, remotesDown } = await this.ports();
    const candidates = rankPortPairs(localPorts, remotePorts);
    if (candidates.length === 0) throw noCommonAddress(localPorts, remotePorts);
    return [markBrokenRails(candidates, this.#host.rdma.portsMissingFrom(localPorts), remotesDown)];
  }
}
