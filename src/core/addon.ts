import type { RdmaFunctions } from './addon-rdma.js';
import { loadAddon } from './load-addon.js';
import type { Handle, SourceHandle } from './handle.js';

export type { Handle };

/** How a job ended. The same numbers are in native/runtime/job.h. */
export const Outcome = {
  done: 0,
  pathFailed: 1,
  regionGone: 2,
  peerGone: 3,
  cancelled: 4,
  regionGoneMidway: 5,
} as const;
export type Outcome = (typeof Outcome)[keyof typeof Outcome];

/** The same numbers are `Progress` in native/runtime/source.h. */
export const PumpProgress = { idle: 0, waiting: 1, worked: 2 } as const;
export type PumpProgress = (typeof PumpProgress)[keyof typeof PumpProgress];

/** Bits of a plan's `flags`. A plan with none is a read. */
export const PlanFlag = { write: 1, background: 2 } as const;

/** What the addon throws. */
export interface NativeFailure extends Error {
  step: string;
  errno: number;
  completionStatus: number;
  vendorError: number;
}

export interface TargetFields {
  exposureId: number;
  byteLength: number;
  writable: boolean;
  /** The read that follows writes then goes to the region itself. */
  isDevice?: boolean;
  mapping?: Handle<'memory'>;
  boardSlot?: number;
  /** Where the region begins, for a transport that goes by address. A Mooncake peer's may lie above 2^53. */
  address?: number | bigint;
  /** By the peer's device slot, for a region that is one piece. */
  remoteKeys?: Uint32Array;
}

export interface LaneState {
  bytesInFlight: number;
  bytesDone: number;
  slicesDone: number;
  /** Grows whenever the oldest slice gets further. */
  advance: number;
  slicesLost: number;
  queuedMs: number;
  /** Writes of abandoned jobs that are still on their way. */
  orphanWrites: number;
  /** It closed with a write unacknowledged, which may still land. */
  lostWrites: boolean;
}

interface MemoryFunctions {
  /** The soft limits of the process, each a number or `unlimited`. */
  resourceLimits(): Record<'openFiles' | 'lockedBytes' | 'addressSpaceBytes' | 'threads' | 'fileBytes', string>;
  /** How many regions the process may have mapped, its own and its peers'. */
  mappingLimit(): number;
  allocateMemory(byteLength: number, hugetlb: boolean): Handle<'memory'>;
  /** Has a thread give huge pages to the parts of it that fill up in the next moments. */
  noteMemoryUse(memory: Handle<'memory'>): void;
  /** The bytes must be of a SharedArrayBuffer that the caller keeps alive. */
  borrowMemory(bytes: Uint8Array): Handle<'memory'>;
  /** It keeps a copy of the descriptor. */
  mapFilePart(descriptor: number, offset: number, byteLength: number): Handle<'memory'>;
  /** It keeps a copy of the descriptor, and never maps it. `numaNode` is -1 where it is not known. */
  adoptDmabuf(descriptor: number, offset: number, byteLength: number, numaNode: number): Handle<'memory'>;
  sliceMemory(whole: Handle<'memory'>, offset: number, byteLength: number): Handle<'memory'>;
  /** False for good once its file has shrunk. */
  memoryIsIntact(memory: Handle<'memory'>): boolean;
  /** A descriptor of its file, which lasts until it is discarded. */
  shareMemory(memory: Handle<'memory'>): number;
  sealMemory(memory: Handle<'memory'>, peersMayWrite: boolean): void;
  discardMemory(memory: Handle<'memory'>): Promise<unknown>;
  viewMemory(memory: Handle<'memory'>, offset: number, length: number): ArrayBuffer;
}

interface RuntimeFunctions {
  createRuntime(threadLimit: number, onEvents: () => void): Handle<'runtime'>;
  pumpBorrowed(runtime: Handle<'runtime'>): PumpProgress;
  /** Writes pairs of handle and value, and returns how many. */
  drainEvents(runtime: Handle<'runtime'>, into: Float64Array): number;
  sleep(runtime: Handle<'runtime'>): boolean;
  createChannel(runtime: Handle<'runtime'>, callerBytes: number): Handle<'channel'>;
  moveLane(lane: Handle<'lane'>, channel: Handle<'channel'>): void;
  laneState(lane: Handle<'lane'>): LaneState;
  closeSource(source: SourceHandle): void;
  sourceFailure(source: SourceHandle): NativeFailure;
}

interface JobFunctions {
  createTarget(fields: TargetFields): Handle<'target'>;
  /** One device's keys, of which each covers a piece. The region begins at `firstOffset` in the first. */
  addRemoteKeys(
    target: Handle<'target'>,
    slot: number,
    keys: Uint32Array,
    pieceBytes: number,
    firstOffset: number,
  ): void;
  planRange(
    memory: Handle<'memory'>,
    flags: number,
    localOffset: number,
    remoteOffset: number,
    length: number,
  ): Handle<'job'>;
  /** `triples` holds local offset, remote offset and length, range after range. */
  planRanges(memory: Handle<'memory'>, flags: number, localBase: number, triples: Float64Array): Handle<'job'>;
  planPages(
    memory: Handle<'memory'>,
    flags: number,
    pageSize: number,
    localOffset: number,
    localStride: number,
    localPages: Uint32Array,
    remoteOffset: number,
    remoteStride: number,
    remotePages: Uint32Array,
  ): Handle<'job'>;
  /** Returns whether the caller must now pump a borrowed lane. The outcome comes as the job's event. */
  startJob(channel: Handle<'channel'>, job: Handle<'job'>, target: Handle<'target'>, callerMayPump: boolean): boolean;
  cancelJob(channel: Handle<'channel'>, job: Handle<'job'>): void;
  /** Sends no more of the jobs with this target, which then end as gone. */
  stopJobsAimedAt(channel: Handle<'channel'>, target: Handle<'target'>): void;
  abandonJob(channel: Handle<'channel'>, job: Handle<'job'>): void;
  /** Whether some of it has reached its target, or may have. */
  jobTouchedTarget(job: Handle<'job'>): boolean;
  jobBytesMoved(job: Handle<'job'>): number;
}

type CopyFunction<Local> = (
  channel: Handle<'channel'>,
  target: Handle<'target'>,
  isWrite: boolean,
  local: Local,
  localOffset: number,
  remoteOffset: number,
  length: number,
) => Outcome;

interface ShmFunctions {
  createLifeSign(board: Handle<'memory'>): Handle<'lifeSign'>;
  listenLocal(name: string): Handle<'localSocket'>;
  connectLocal(name: string, token: string): Handle<'localSocket'>;
  acceptLocal(listener: Handle<'localSocket'>, token: string): Handle<'localSocket'>;
  localHungUp(socket: Handle<'localSocket'>): boolean;
  /** Makes a connected pair, and sends the other end over a Unix stream socket that has nothing left to send. */
  pairLocal(stream: number): Handle<'localSocket'>;
  /** The caller closes it. */
  receiveDescriptor(socket: Handle<'localSocket'>, tag: number): number;
  /** These two take a Unix socket of Node's. */
  socketHasSameUser(socket: number): boolean;
  socketHungUp(socket: number): boolean;
  sendMemory(socket: Handle<'localSocket'>, memory: Handle<'memory'>, tag: number): void;
  receiveMemory(socket: Handle<'localSocket'>, tag: number, byteLength: number, writable: boolean): Handle<'memory'>;
  receiveFilePart(
    socket: Handle<'localSocket'>,
    tag: number,
    offset: number,
    byteLength: number,
    writable: boolean,
  ): Handle<'memory'>;
  createShmChannel(runtime: Handle<'runtime'>, board: Handle<'memory'>, gate: Handle<'memory'>): Handle<'channel'>;
  createShmLane(channel: Handle<'channel'>): Handle<'lane'>;
  shmOwnerIsThere(channel: Handle<'channel'>): boolean;
  /** It copies nothing, and gives -1, if many pages would have to be faulted in. */
  copyJob(channel: Handle<'channel'>, job: Handle<'job'>, target: Handle<'target'>): Outcome | -1;
  copyRange: CopyFunction<Handle<'memory'>>;
  copyBytes: CopyFunction<Uint8Array>;
}

interface TcpFunctions {
  createTcpServer(): Handle<'tcpServer'>;
  exposeOverTcp(
    server: Handle<'tcpServer'>,
    exposureId: number,
    memory: Handle<'memory'>,
    writable: boolean,
    isGrant: boolean,
  ): void;
  /** A grant is served only on connections whose `peerKey` is allowed. */
  allowOverTcp(server: Handle<'tcpServer'>, exposureId: number, peerKey: number): void;
  revokeOverTcp(server: Handle<'tcpServer'>, exposureId: number): void;
  createTcpResponder(
    runtime: Handle<'runtime'>,
    server: Handle<'tcpServer'>,
    socket: number,
    peerKey: number,
  ): Handle<'responder'>;
  bytesServed(responder: Handle<'responder'>): number;
  createTcpLane(channel: Handle<'channel'>, socket: number): Handle<'lane'>;
}

/** A request that the data port did not serve. */
export interface MooncakeRefusal {
  /** In hexadecimal. */
  address: string;
  length: number;
  isWrite: boolean;
  isReadOnly: boolean;
  /** How many there were since the last that was taken. */
  count: number;
}

interface MooncakeFunctions {
  /** Accepts on its own copy of a listening socket. Its event is 0 when it fails, and 1 when there is a refusal. */
  createMooncakeServer(runtime: Handle<'runtime'>, listener: number, connectionLimit: number): Handle<'mooncakeServer'>;
  /** Takes the address from whatever memory had it. */
  exposeToMooncake(
    server: Handle<'mooncakeServer'>,
    address: number,
    memory: Handle<'memory'>,
    writable: boolean,
  ): void;
  revokeFromMooncake(server: Handle<'mooncakeServer'>, memory: Handle<'memory'>): void;
  takeMooncakeRefusal(server: Handle<'mooncakeServer'>): MooncakeRefusal;
  bytesServedToMooncake(server: Handle<'mooncakeServer'>): number;
  createMooncakeLane(channel: Handle<'channel'>, socket: number, hasStatuses: boolean): Handle<'lane'>;
}

interface StoreFunctions {
  /** `pairs` holds offset and length, range after range. It hashes in the background. */
  digestRanges(memory: Handle<'memory'>, pairs: Float64Array): Promise<Handle<'digests'>>;
  copyDigests(digests: Handle<'digests'>, into: Uint8Array): void;
  /** `numbers` are as native/memory/strided.h reads them. With `packs` the packed memory is written, and else the other. */
  copyRanges(packed: Handle<'memory'>, other: Handle<'memory'>, numbers: Float64Array, packs: boolean): Promise<void>;
  /** The same with a file, which must stay open until it settles. */
  copyFileRanges(packed: Handle<'memory'>, descriptor: number, numbers: Float64Array, packs: boolean): Promise<void>;
  /** False if another open file holds the lock. */
  tryLockFile(descriptor: number): boolean;
}

interface SocketFunctions {
  /** Neither of these two waits or keeps the memory. Each returns how many bytes it moved, which is none after a failure. */
  sendSome(socket: number, pieces: Uint8Array[]): number;
  receiveSome(socket: number, into: Uint8Array): number;
  /** Takes the pacing off a TCP socket whose other end is on this host. */
  tuneIfLocal(socket: number): void;
  /** How long the peer's kernel has not answered, while ours tries again. It is -1 if all that was sent is acknowledged. */
  socketSilenceMs(socket: number): number;
  /** How long ago our kernel last received data for it, read or not. It counts in ticks of up to 10 ms. */
  sinceLastDataMs(socket: number): number;
  /** Detaches it, which frees its memory without waiting for the collector. Returns whether that worked. */
  discardBuffer(buffer: ArrayBufferLike): boolean;
}

export interface Addon
  extends
    MemoryFunctions,
    RuntimeFunctions,
    JobFunctions,
    ShmFunctions,
    TcpFunctions,
    MooncakeFunctions,
    StoreFunctions,
    SocketFunctions,
    RdmaFunctions {
  /** Without it the RDMA functions are missing. */
  readonly hasRdma: boolean;
  release(handle: Handle): void;
  /** Ends the handle without closing the resource, which another one holds. */
  forget(handle: Handle): void;
  handleCount(): number;
}

const loaded = loadAddon<Addon>();

/** Undefined where the addon has loaded. */
export const addonFailure = loaded instanceof Error ? loaded : undefined;

/** An entry point that is of no use without the addon calls this, so that importing it says what is wrong. */
export function requireAddon(): Addon {
  if (loaded instanceof Error) throw loaded;
  return loaded;
}

/** Where it could not be loaded, each use throws the reason. */
export const addon: Addon = loaded instanceof Error ? new Proxy({} as Addon, { get: requireAddon }) : loaded;
