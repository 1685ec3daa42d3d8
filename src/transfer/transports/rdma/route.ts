import { addon, FarlaneError, ignore, type Handle, type Memory, type TargetFields } from '../../../core/index.js';
import type { RdmaContext } from '../../../rdma/index.js';
import type { RegionDescriptor, ReplyOf } from '../../connect/messages.js';
import type { LaneContext } from '../lane-set.js';
import { createRoute, type Route, type TransportLink } from '../transport.js';
import type { RdmaLanes } from './lanes.js';

/** How often the owner is asked again for a device that it has left out. */
const ASKING_PAUSE_MS = 5000;

type OwnerKeys = ReplyOf<'rdmaKeys'>;

export interface RouteParts {
  transport: { lanes: RdmaLanes } & TransportLink;
  rdma: RdmaContext;
  context: Pick<LaneContext, 'report'>;
  /** For an owner that gives its keys device by device. Without it, `remoteKeys` has them all. */
  askForKeys?: (insist: boolean) => Promise<OwnerKeys>;
}

/**
 * A peer's region over RDMA. A job uses only the lanes on whose two devices its two memories are registered. A device
 * that gets a lane later, or that refused, is added in the background.
 */
export class RdmaRoute implements Route {
  readonly transport: RouteParts['transport'];
  readonly target: Handle<'target'>;
  readonly #parts: RouteParts;
  /** A bit for each of the peer's device slots for which we have keys. */
  #remoteSlots: number;
  /** These two hold as of that count of the lanes' changes. The bits are our devices with a lane to such a slot. */
  #localSlots = 0;
  #lacksKeys = false;
  #changesSeen = -1;
  #askAtMs = 0;
  #asking: Promise<void> | undefined;
  #refusal: FarlaneError | undefined;
  #isReleased = false;

  constructor(parts: RouteParts, descriptor: RegionDescriptor, fields: Partial<TargetFields>) {
    this.#parts = parts;
    this.transport = parts.transport;
    this.target = createRoute(parts.transport, descriptor, fields).target;
    this.#remoteSlots = parts.askForKeys ? 0 : ~0;
  }

  addKeys({ keys, pieceBytes, firstOffset, refusal }: OwnerKeys): void {
    for (const [slot, pieces] of keys.entries()) {
      if (pieces.length === 0 || this.#remoteSlots & (1 << slot)) continue;
      try {
        addon.addRemoteKeys(this.target, slot, Uint32Array.from(pieces), pieceBytes, firstOffset);
      } catch (error) {
        throw new FarlaneError('PROTOCOL_ERROR', "the peer's RDMA keys do not cover its region", { cause: error });
      }
      this.#remoteSlots |= 1 << slot;
    }
    const message = refusal && `the peer has left out a device: ${refusal.message}`;
    if (message && !this.#refusal) this.#parts.context.report('failover', message, 'rdma');
    this.#refusal = refusal && new FarlaneError(refusal.code, message!);
    this.#lookAtLanes();
    this.#askAtMs = performance.now() + ASKING_PAUSE_MS;
  }

  isReadyFor(memory: Memory | undefined): boolean {
    if (this.#changesSeen !== this.transport.lanes.changes) this.#lookAtLanes();
    if (this.#lacksKeys && performance.now() >= this.#askAtMs) this.#ask(false).catch(ignore);
    if (!memory) return this.#localSlots !== 0;
    const local = this.#parts.rdma.registrations.findLocal(memory);
    if (!local) return false;
    local.extendTo(this.#localSlots);
    return (local.slots & this.#localSlots) !== 0;
  }

  async prepare(memory: Memory | undefined, insist: boolean): Promise<void> {
    if (!this.isReadyFor(undefined) && this.#lacksKeys) await (insist ? this.#ask(true) : this.#asking);
    const local = memory && this.isReadyFor(undefined) ? this.#parts.rdma.registrations.local(memory) : undefined;
    await local?.ensure(insist);
    if (local && !this.isReadyFor(memory) && this.transport.lanes.size > 0 && local.widen()) await local.ensure(insist);
    // With no lane at all the job fails at once, and its next try waits for one.
    if (!this.isReadyFor(memory) && this.transport.lanes.size > 0) {
      throw local?.refusal ?? this.#refusal ?? new FarlaneError('PEER_UNREACHABLE', 'no RDMA path reaches the region');
    }
    if (local?.refusal)
      this.#parts.context.report('failover', `a device is left out: ${local.refusal.message}`, 'rdma');
  }

  release(): void {
    this.#isReleased = true;
    addon.release(this.target);
  }

  #lookAtLanes(): void {
    const { lanes } = this.transport;
    this.#changesSeen = lanes.changes;
    this.#localSlots = 0;
    this.#lacksKeys = false;
    for (const { pair } of lanes.list()) {
      if (this.#remoteSlots & (1 << pair.remote.deviceSlot)) this.#localSlots |= 1 << pair.local.deviceSlot;
      else this.#lacksKeys = true;
    }
    // The new lane may lead to a port that was down when the owner registered.
    this.#askAtMs = 0;
  }

  #ask(insist: boolean): Promise<void> {
    this.#askAtMs = performance.now() + ASKING_PAUSE_MS;
    return (this.#asking ??= this.#parts.askForKeys!(insist)
      .then((keys) => (this.#isReleased ? undefined : this.addKeys(keys)))
      .finally(() => (this.#asking = undefined)));
  }
}
