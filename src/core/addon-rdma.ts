import type { Handle } from './handle.js';

export interface DeviceListing {
  name: string;
  sysfsPath: string;
  isIwarp: boolean;
  /** False for EFA and usNIC, which have only datagrams. */
  hasConnections: boolean;
}

export interface DeviceLimits {
  portCount: number;
  maxQueueDepth: number;
  maxCompletions: number;
  maxReadsAsInitiator: number;
  maxReadsAsTarget: number;
  maxSegments: number;
  maxReadSegments: number;
  maxQueuePairs: number;
  maxRegions: number;
  maxRegionBytes: number;
  hasAtomics: boolean;
}

export interface PortAttributes {
  state: number;
  isEthernet: boolean;
  activeMtu: number;
  /** 0 where it is not known. */
  speedGbps: number;
  /** By index, with 0 for an empty slot. Only InfiniBand has any. */
  partitionKeys: number[];
  lid: number;
  requiresGlobalRoute: boolean;
  /** `type` is an `ibv_gid_type`, which old libraries do not tell. */
  gids: { index: number; hex: string; type?: number; interfaceName?: string }[];
}

/** The fields of `ibv_ah_attr`. */
export interface RouteAttributes {
  remoteLid?: number;
  remoteGid?: Uint8Array;
  addressPort?: number;
  serviceLevel?: number;
  isGlobal?: number;
  gidIndex?: number;
  hopLimit?: number;
  trafficClass?: number;
}

/** The fields of `ibv_qp_attr`. The mask follows from which are given. */
export interface QueuePairAttributes extends RouteAttributes {
  state: number;
  partitionKeyIndex?: number;
  port?: number;
  access?: number;
  mtuCode?: number;
  remoteNumber?: number;
  receiveSequence?: number;
  sendSequence?: number;
  readsAsTarget?: number;
  readsAsInitiator?: number;
  notReadyTimerCode?: number;
  notReadyRetries?: number;
  timeoutCode?: number;
  retries?: number;
  queueKey?: number;
  /** With this the kernel's attributes for the state are used, and those given here only take their place. */
  manager?: Handle<'manager'>;
}

export interface RdmaPathFields {
  remoteDeviceSlot: number;
  /** With the two slots, it tells which lanes share a pair of ports. */
  portNumbers: number;
  numaNode: number;
  /** 0 where it is not known. */
  speedGbps: number;
  localScratch: Handle<'registration'>;
  /** Without these, the read that follows writes takes the last byte written. */
  remoteScratchAddress?: number;
  remoteScratchKey?: number;
}

export interface QueuePairShape {
  sendDepth: number;
  receiveDepth: number;
  segments: number;
  isDatagram: boolean;
}

export interface ManagedParameters {
  queuePairNumber: number;
  token: string;
  readsAsTarget: number;
  readsAsInitiator: number;
  retries: number;
  notReadyRetries: number;
}

/** Addresses are the 16 bytes of a GID. */
interface ManagerFunctions {
  /** Missing, like the rest, if the addon was built without librdmacm's header. */
  loadManager?(path: string): Handle<'managerLibrary'>;
  createManager(
    runtime: Handle<'runtime'>,
    library: Handle<'managerLibrary'>,
    queuePair: Handle<'queuePair'>,
  ): Handle<'manager'>;
  managerListen(manager: Handle<'manager'>, local: Uint8Array, token: string, trafficClass: number): number;
  managerResolveAddress(
    manager: Handle<'manager'>,
    local: Uint8Array,
    remote: Uint8Array,
    port: number,
    trafficClass: number,
    timeoutMs: number,
  ): void;
  managerResolveRoute(manager: Handle<'manager'>, timeoutMs: number): void;
  managerConnect(manager: Handle<'manager'>, parameters: ManagedParameters): void;
  managerAccept(manager: Handle<'manager'>, parameters: ManagedParameters): void;
  managerEstablish(manager: Handle<'manager'>): void;
  takeManagerEvents(manager: Handle<'manager'>): { type: number; status: number }[];
}

interface WorkQueueFunctions {
  /** The queue pair must be closed after the work queue, and not before. Its event is 1 for completions and 0 for a failure. */
  createWorkQueue(
    runtime: Handle<'runtime'>,
    queuePair: Handle<'queuePair'>,
    slots: Handle<'registration'>,
    slotBytes: number,
  ): Handle<'workQueue'>;
  /** The caller must then poll. */
  postChain(runtime: Handle<'runtime'>, queue: Handle<'workQueue'>, encoded: Float64Array): void;
  postReceives(queue: Handle<'workQueue'>, slots: Uint32Array): void;
  /**
   * Writes six numbers for each, and returns how many: the receive's slot plus 1, or 0 for a chain; whether it was a
   * write; its bytes; its immediate or -1; the sender's queue pair; and its LID, or -1 - LID if a route header came too.
   */
  takeCompletions(queue: Handle<'workQueue'>, into: Float64Array): number;
  createAddressHandle(device: Handle<'device'>, route: RouteAttributes): Promise<Handle<'addressHandle'>>;
}

export interface RdmaFunctions extends ManagerFunctions, WorkQueueFunctions {
  loadVerbs(path: string): Handle<'library'>;
  libraryHasDmabufs(library: Handle<'library'>): boolean;
  listDevices(library: Handle<'library'>): DeviceListing[];
  openDevice(library: Handle<'library'>, name: string, slot: number): Promise<Handle<'device'>>;
  queryDevice(device: Handle<'device'>): DeviceLimits;
  queryPort(device: Handle<'device'>, port: number): PortAttributes;
  watchDevice(runtime: Handle<'runtime'>, device: Handle<'device'>): Handle<'watcher'>;
  /** Grows whenever a port may have changed, even before the event has been taken. */
  countPortChanges(watcher: Handle<'watcher'>): number;
  takeDeviceEvents(watcher: Handle<'watcher'>): { type: number; subject: number }[];
  /** Faults in one of `shareCount` shares of the memory, unless that is too large to be locked. */
  touchShare(memory: Handle<'memory'>, share: number, shareCount: number): Promise<unknown>;
  /** With an `addressBase` of 0 the memory keeps its own address, and jobs can use it as their local side. */
  registerMemory(
    device: Handle<'device'>,
    memory: Handle<'memory'>,
    terms: { access: number; addressBase: number; isStable: boolean; pieceBytes: number },
  ): Promise<Handle<'registration'>>;
  describeRegistration(registration: Handle<'registration'>): { address: number; remoteKeys: number[] };
  revokeRegistration(registration: Handle<'registration'>): Promise<unknown>;
  createQueuePair(device: Handle<'device'>, shape: QueuePairShape & { port: number }): Promise<Handle<'queuePair'>>;
  queryQueuePair(
    queuePair: Handle<'queuePair'>,
  ): Required<Omit<QueuePairAttributes, 'manager' | 'remoteGid'>> &
    Omit<QueuePairShape, 'isDatagram'> & { inlineBytes: number };
  describeQueuePair(queuePair: Handle<'queuePair'>): { number: number; portMtuBytes: number };
  /** Its handle must still be released. */
  destroyQueuePair(queuePair: Handle<'queuePair'>): Promise<unknown>;
  modifyQueuePair(queuePair: Handle<'queuePair'>, attributes: QueuePairAttributes): Promise<unknown>;
  /** The queue pair must be closed after the lane, and not before. */
  createRdmaLane(channel: Handle<'channel'>, queuePair: Handle<'queuePair'>, path: RdmaPathFields): Handle<'lane'>;
  rdmaLaneSendSequence(lane: Handle<'lane'>): number;
}
