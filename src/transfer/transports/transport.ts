import {
  addon,
  type Deadline,
  type Handle,
  type Memory,
  type MemoryKind,
  type TargetFields,
} from '../../core/index.js';
import type { RegionDescriptor } from '../connect/messages.js';
import type { Session } from '../connect/session.js';
import type { ExposureHooks, Exposures } from '../exposures.js';
import type { Transport } from '../types.js';
import type { LaneContext, LaneSet } from './lane-set.js';

/** What a transport needs of the link to another Farlane engine. */
export interface LinkContext extends LaneContext {
  session: Session;
  exposures: Exposures;
}

/** A peer's region, made reachable by one transport. */
export interface Route {
  readonly transport: TransportLink;
  readonly target: Handle<'target'>;
  /** Only for a transport on which a lane can use only memory that is registered for it. `memory` is the local side. */
  isReadyFor?(memory: Memory | undefined): boolean;
  /** Without `insist`, a recent failure is simply repeated. */
  prepare?(memory: Memory | undefined, insist: boolean): Promise<void>;
  release(): void | Promise<void>;
}

/** One transport to one peer: our lanes to its regions, and its lanes to ours. */
export interface TransportLink {
  readonly name: Transport;
  /** The kinds of the peer's memory that it can move. */
  readonly remoteKinds: readonly MemoryKind[];
  /** Whether our side of a call can be device memory. */
  readonly reachesDevices?: boolean;
  readonly lanes: LaneSet;
  /** The peer uses it, and may be making more lanes in the background. */
  readonly mayGetLanes?: boolean;
  /** Only where the owner sees the peer's calls. */
  readonly bytesServed?: number;

  /** Call it only while there is a lane. With `insist` the peer tries again what has failed before. */
  openRoute(descriptor: RegionDescriptor, insist: boolean): Promise<Route>;

  /** The peer has given up a lane. Once this resolves, nothing that it sent there lands. */
  dropInbound(laneId: number): void | Promise<void>;
  /** Shuts the peer out: no write of it begins, and unless there is `awaitLastWrite`, none goes on. */
  fence(): void;
  /** Rejects with `TIMEOUT` if a write that had begun does not end. It can be called again, also after `close`. */
  awaitLastWrite?(deadline: Deadline): Promise<void>;
  /** After the fence, and after our own jobs have ended. */
  close(): void;
}

/** One transport of an engine. */
export interface TransportDriver extends ExposureHooks {
  readonly name: Transport;
  attach(context: LinkContext): TransportLink;
  close(): void | Promise<void>;
}

export function createRoute(
  transport: TransportLink,
  descriptor: RegionDescriptor,
  more: Partial<TargetFields> = {},
): Route {
  const { exposureId, byteLength, access, memoryKind } = descriptor;
  const [writable, isDevice] = [access === 'read-write', memoryKind === 'dmabuf'];
  const target = addon.createTarget({ exposureId, byteLength, writable, isDevice, ...more });
  return { transport, target, release: () => addon.release(target) };
}
