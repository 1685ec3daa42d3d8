import { addon } from '../../core/addon.js';
import { FarlaneError, hasCode, ignore } from '../../core/errors.js';
import type { Memory } from '../../core/memory.js';
import type { Device, DeviceEvent } from '../../verbs/device.js';
import { explainFailure, verbsError } from '../../verbs/errors.js';
import { choosePairs, noCommonAddress, rankPortPairs } from '../../verbs/pairing.js';
import type { RegionDescriptor } from '../control/messages.js';
import { LaneSet } from './lane-set.js';
import { RdmaPaths, type PathHost, type RdmaLane } from './rdma-paths.js';
import { reachWith } from './reach.js';
import type { LinkContext, Reach, TransportLink } from './transport.js';

/** What one chain of requests carries. More is better spread over the ports by their threads. */
const CALLER_BYTES = 512 * 2 ** 10;
/** Each round of failures costs up to a second. */
const MAX_ROUNDS = 4;

/** What the links of one engine share. */
export interface RdmaHost extends PathHost {
  links: Set<RdmaLink>;
  opensNoLanes: boolean;
}

/** Each queue pair carries the requests of one side, over one pair of ports. */
export class RdmaLink implements TransportLink {
  readonly name = 'rdma';
  readonly lanes: LaneSet<RdmaLane>;
  readonly paths: RdmaPaths;
  readonly #context: LinkContext;
  readonly #host: RdmaHost;
  #mostLanes = 0;
  #changeIsBeingTold = false;

  constructor(context: LinkContext, host: RdmaHost) {
    this.#context = context;
    this.#host = host;
    this.lanes = new LaneSet('rdma', context, {
      open: () => this.#open().catch((error: unknown) => Promise.reject(asOutage(error))),
      explain: (failure, { local, remote }) => explainFailure(`the path from ${local} to ${remote} broke`, failure),
    });
    this.paths = new RdmaPaths(context, host, this.lanes);
    host.links.add(this);
    const { requests } = context.session;
    requests.handle('rdmaKeys', ({ exposureId }) => host.memory.keysOf(context.exposures.get(exposureId)));
    requests.handle('rdmaChanged', () => {
      this.#lookAgain();
      return {};
    });
  }

  reach(descriptor: RegionDescriptor): Promise<Reach> {
    return this.#context.session.requests.askAndTake('rdmaKeys', { exposureId: descriptor.exposureId }, (reply) =>
      reachWith(descriptor, { address: reply.address, remoteKeys: Uint32Array.from(reply.keys) }),
    );
  }

  isReadyFor(memory: Memory): boolean {
    return this.#host.memory.isRegistered(memory);
  }

  prepareLocal(memory: Memory, insist: boolean): Promise<void> {
    return this.#host.memory.prepareLocal(memory, insist);
  }

  onDeviceEvent(device: Device, event: DeviceEvent): void {
    if (event.kind === 'port-changed') return this.#tellChanged();
    for (const lane of this.lanes.list()) {
      if (lane.pair.local.deviceSlot !== device.slot) continue;
      if (event.kind === 'device-lost') {
        this.lanes.fail(lane, verbsError('PEER_UNREACHABLE', `the device ${device.name} has failed`));
      } else if (event.kind === 'queue-pair-failed') {
        const message = `the card reports that a queue pair of ${lane.local} has failed`;
        if (event.queuePairNumber === lane.queuePairNumber)
          this.lanes.fail(lane, verbsError('PEER_UNREACHABLE', message));
      } else if (event.port === lane.pair.local.port) {
        this.lanes.fail(lane, verbsError('PEER_UNREACHABLE', `${lane.local} went down`, 'port-down'));
      }
    }
  }

  dropInbound(laneId: number): void {
    this.paths.inbound.drop(laneId);
  }

  fence(): void {
    this.paths.inbound.fence();
  }

  close(): void {
    this.#host.links.delete(this);
    this.paths.close();
    this.lanes.close();
  }

  #lookAgain(): void {
    if (this.#mostLanes > 0 || this.lanes.outage) this.lanes.repairSoon();
  }

  #tellChanged(): void {
    this.#lookAgain();
    if (this.#changeIsBeingTold) return;
    this.#changeIsBeingTold = true;
    this.#context.session.requests.ask('rdmaChanged', {}).then(() => (this.#changeIsBeingTold = false), ignore);
  }

  async #open(): Promise<boolean> {
    if (this.#host.opensNoLanes) return false;
    const { localPorts, remotePorts } = await this.paths.ports();
    let candidates = rankPortPairs(localPorts, remotePorts);
    if (candidates.length === 0) throw noCommonAddress(localPorts, remotePorts);
    const isAwaited = this.lanes.size === 0;
    const failures: unknown[] = [];
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const pairs = choosePairs(
        candidates,
        this.lanes.list().map(({ pair }) => pair),
      );
      candidates = candidates.filter((pair) => !pairs.includes(pair));
      const attempts = pairs.map((pair) => this.paths.open(pair, { adopt: (lane) => this.#adopt(lane) }));
      await Promise.all(attempts.map((attempt) => attempt.catch((error: unknown) => failures.push(error))));
      this.#mostLanes = Math.max(this.#mostLanes, this.lanes.size);
      // Calls are waiting, and one path is enough for them. The other ports get their turn in the background.
      if (isAwaited && this.lanes.size > 0) return failures.length > 0 || this.lanes.size < this.#mostLanes;
    }
    if (this.lanes.size === 0) throw (failures[0] ?? this.lanes.lastFailure) as Error;
    return this.lanes.size < this.#mostLanes;
  }

  #adopt(lane: RdmaLane): void {
    try {
      addon.moveLane(lane.handle, this.lanes.channelWith(CALLER_BYTES));
    } catch (error) {
      throw explainFailure(`the path from ${lane.local} to ${lane.remote} broke just after its probe`, error);
    }
    this.lanes.add(lane);
  }
}

/** Ports come back, so only a limit is final. */
function asOutage(error: unknown): unknown {
  if (!hasCode(error, 'UNSUPPORTED')) return error;
  return new FarlaneError('PEER_UNREACHABLE', error.message, { hint: error.hint, cause: error });
}
