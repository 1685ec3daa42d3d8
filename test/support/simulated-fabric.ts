import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import {
  controlVerbs,
  describeDevice,
  layOutDevices,
  writePciDevice,
  writeSysfs,
  type ControlVerb,
  type MtuBytes,
  type NetworkOptions,
  type PciDevice,
} from './simulated-devices.js';

const libraryPath = fileURLToPath(new URL('../../simulation/libibverbs-simulated.so', import.meta.url));
const commandPath = fileURLToPath(new URL('../../simulation/fabric', import.meta.url));

/** The verbs that can be made to fail. */
export const verbs = [
  ...controlVerbs,
  'fork_init',
  'get_cq_event',
  'get_async_event',
  'post_send',
  'post_recv',
  'poll_cq',
  'req_notify_cq',
] as const;

export type Verb = (typeof verbs)[number];
export type { DeviceOptions, MtuBytes } from './simulated-devices.js';

export interface FabricOptions extends NetworkOptions {
  /** For faults with a `share` and no seed of their own. Default 1. */
  seed?: number;
}

/** Which occurrences a fault strikes, counted from when it is set. By default only the next one. */
export interface Trigger {
  /** The first occurrence that can be struck, from 1. */
  nth?: number;
  /** How often it strikes at most; may be Infinity. Default 1, or Infinity with `share`. */
  times?: number;
  /** The chance for each occurrence, from 0 to 1. */
  share?: number;
  seed?: number;
  /** Counts only what happens on this device, such as `sim0`. */
  device?: string;
  /** Counts only what this process does. */
  pid?: number;
}

export interface CallFault extends Trigger {
  /** Default `EIO`. */
  errno?: keyof typeof constants.errno | number;
  /** For `post_send`: how many requests of the chain are accepted first. Calls with no request there do not count. */
  position?: number;
}

export interface RequestFault extends Trigger {
  /** The completion's status, default 12. */
  status?: number;
  only?: 'read' | 'write';
  /** What becomes of the bytes, default `none`. A `late` write lands afterwards if the target's queue pair lives. */
  lands?: 'none' | 'part' | 'whole' | 'late';
  /** Default 50. With Infinity a late write waits for `landHeldWrites()`. */
  lateByMs?: number;
}

export interface ObjectCounts {
  contexts: number;
  protectionDomains: number;
  memoryRegions: number;
  completionChannels: number;
  completionQueues: number;
  queuePairs: number;
  lockedBytes: number;
  /** Late and unplaced writes that have neither landed nor been dropped yet. */
  heldWrites: number;
}

/** What a device did as the initiator. Bytes count only for requests that succeeded. */
export interface DeviceCounters {
  postCalls: number;
  workRequests: number;
  bytesWritten: number;
  bytesRead: number;
  /** Including flushed ones. */
  failedRequests: number;
}

export interface CallCounters {
  /** Including those that were refused. */
  calls: Record<ControlVerb, number>;
  /** Those of `calls` that a process's first thread made, which in Node runs the event loop. */
  mainThreadCalls: Record<ControlVerb, number>;
  /** Slow calls that have not returned yet. */
  callsUnderWay: Record<ControlVerb, number>;
  relaxedRegistrations: number;
}

/** How a device has been used, apart from its traffic. */
export interface CardCounters extends CallCounters {
  host: number;
  /** Those that succeeded. */
  registrations: number;
  largestRegistrationBytes: number;
  completionQueuesByVector: number[];
  /** What each member of a bond carried, at either end. Empty for other devices. */
  bytesByMember: number[];
  /** Of the queue pair that last reached RTS. */
  lastConnection: {
    partitionKey: number;
    trafficClass: number;
    serviceLevel: number;
    maxReads: number;
    isGlobal: boolean;
  };
}

/** The object counts at the top level are sums over the processes that are alive. */
export interface FabricCounters extends ObjectCounts, CallCounters {
  /** Misuses of the verbs. A correct program leaves this at 0, whatever faults it meets. */
  violations: number;
  violationsByKind: Record<string, number>;
  /** How often `failCall` and `failRequest` have struck. */
  faultsInjected: number;
  devices: Record<string, DeviceCounters>;
  cards: Record<string, CardCounters>;
  /** By process id. */
  processes: Record<number, ObjectCounts>;
}

type Arguments = Record<string, string | number | undefined>;

/**
 * A network of simulated RDMA cards, shared by every process that has `env`. A command holds once it returns.
 * A device of the first host goes by its name, and one of another host by such as `1/sim0`.
 */
export class SimulatedFabric implements Disposable {
  /** Set these on `process.env` before starting an engine, or pass them to a child. */
  readonly env: { FARLANE_VERBS_LIBRARY: string; FARLANE_SIMULATED_FABRIC: string };
  readonly #folder = mkdtempSync(join(tmpdir(), 'farlane-fabric-'));

  private constructor() {
    this.env = { FARLANE_VERBS_LIBRARY: libraryPath, FARLANE_SIMULATED_FABRIC: join(this.#folder, 'fabric') };
  }

  /** False where the build found no `infiniband/verbs.h`. */
  static get isBuilt(): boolean {
    return existsSync(libraryPath) && existsSync(commandPath);
  }

  static create(options: FabricOptions = {}): SimulatedFabric {
    const fabric = new SimulatedFabric();
    try {
      const devices = layOutDevices(options);
      const values = devices.flatMap((device, index) =>
        Object.entries(describeDevice(device)).map(([name, value]) => [`${index}.${name}`, value] as const),
      );
      fabric.#run('create', { seed: options.seed, deviceCount: devices.length, ...Object.fromEntries(values) });
      for (const device of devices) writeSysfs(`${fabric.env.FARLANE_SIMULATED_FABRIC}-sysfs`, device);
    } catch (error) {
      fabric.dispose();
      throw error;
    }
    return fabric;
  }

  /** Puts a GPU on the bus of the first host's cards. */
  addGpu(gpu: PciDevice): void {
    writePciDevice(`${this.env.FARLANE_SIMULATED_FABRIC}-sysfs`, gpu);
  }

  /** Like `env`, for a process that is to see the devices of this host. */
  envOf(host: number): Record<string, string> {
    return { ...this.env, FARLANE_SIMULATED_HOST: String(host) };
  }

  /** Heals every fault, restores every setting and zeroes the counters of what has happened. Objects stay. */
  reset(): void {
    this.#run('reset');
  }

  /** Heals every fault and restores every setting, but keeps the counters. */
  heal(): void {
    this.#run('heal');
  }

  /** The call has no effect, so an object whose destruction is refused stays alive, apart from a device. */
  failCall(verb: Verb, { errno = 'EIO', ...rest }: CallFault = {}): void {
    this.#run('fail-call', { verb, errno: typeof errno === 'number' ? errno : constants.errno[errno], ...rest });
  }

  /** The calling thread blocks for that long. Infinity holds the calls until the delay is set to 0, or healed. */
  slowCall(verb: ControlVerb, delayMs: number, { device }: { device?: string } = {}): void {
    this.#run('slow-call', { verb, delayMs, device });
  }

  /** Ends a work request with an error, which breaks its queue pair. */
  failRequest(fault: RequestFault = {}): void {
    this.#run('fail-request', { ...fault });
  }

  /** Requests from this port are flushed with status 5, and those to it get status 12. */
  portDown(device: string): void {
    this.#run('port-down', { device });
  }

  portUp(device: string): void {
    this.#run('port-up', { device });
  }

  /** Takes down every port of the device's rail, as pulling a cable between two cards does. */
  linkDown(device: string): void {
    this.#run('link-down', { device });
  }

  linkUp(device: string): void {
    this.#run('link-up', { device });
  }

  /** Breaks the connected queue pairs that match, by default all, with `QP_FATAL`. Returns how many. */
  queuePairFatal(filter: { device?: string; pid?: number; queuePairNumber?: number } = {}): number {
    return Number(this.#run('queue-pair-fatal', filter));
  }

  /** Raises `DEVICE_FATAL` and breaks its queue pairs. Until healed, creating anything on it gives `EIO`. */
  deviceFatal(device: string): void {
    this.#run('device-fatal', { device });
  }

  /** Requests from or to the device wait, with no event, until they are flushed or the hole is closed. */
  blackHole(device: string, enabled = true): void {
    this.#run('black-hole', { device, enabled: Number(enabled) });
  }

  /** A request with a larger packet, from or to the device, gets status 12. Infinity heals. */
  dropAbove(device: string, payloadBytes: number): void {
    this.#run('drop-above', { device, payloadBytes });
  }

  /** Limits the traffic from and to the device. Infinity heals. */
  slowPort(device: string, bytesPerSecond: number): void {
    this.#run('slow-port', { device, bytesPerSecond });
  }

  /** Delays each request from or to the device. 0 heals. */
  delay(device: string, delayMs: number): void {
    this.#run('delay', { device, delayMs });
  }

  setMtu(device: string, mtuBytes: MtuBytes): void {
    this.#run('mtu', { device, mtuBytes });
  }

  /** Writes complete at once but land only at a later read on their queue pair, or after the delay. 0 heals. */
  deferPlacement(delayMs: number): void {
    this.#run('defer-placement', { delayMs });
  }

  /** Makes late and unplaced writes due now. `counters().heldWrites` falls to 0 once they are done. */
  landHeldWrites(): void {
    this.#run('land-held-writes');
  }

  /** For each process. Past it `reg_mr` gives `ENOMEM`, or `EPERM` if it is 0. Infinity heals. */
  limitLockedMemory(limitBytes: number): void {
    this.#run('locked-memory', { limitBytes });
  }

  /** For each process. Past it `reg_mr` on the device gives `EIO`. Infinity heals. */
  limitRoom(device: string, roomBytes: number): void {
    this.#run('room', { device, roomBytes });
  }

  /**
   * How the cards treat dma-bufs; what is left out is healed. `windowBytes` is BAR1, for each process, past which
   * `reg_dmabuf_mr` gives `ENOMEM`. With `dropsWrites` whatever should land in one is lost, and completes all the same.
   */
  dmabuf({ isSupported = true, windowBytes = Infinity, dropsWrites = false } = {}): void {
    this.#run('dmabuf', { isSupported: Number(isSupported), windowBytes, dropsWrites: Number(dropsWrites) });
  }

  /** What a remote key that does not cover the request gives: 10 by default, or 21 like eRDMA. */
  setStaleKeyStatus(status: 10 | 21): void {
    this.#run('stale-key-status', { status });
  }

  /** How long an unreachable target takes to give status 12. Default 0; a card takes about 500. */
  setRetryTimeout(timeoutMs: number): void {
    this.#run('retry-timeout', { timeoutMs });
  }

  /** Requests are checked and completed, but copy nothing. Turn it on after connecting, as probes compare bytes. */
  moveNothing(enabled = true): void {
    this.#run('move-nothing', { enabled: Number(enabled) });
  }

  /** With a host, the `CallCounters` at the top level are those of its devices alone. */
  counters(host?: number): FabricCounters {
    const counters = JSON.parse(this.#run('counters')) as Omit<FabricCounters, keyof CallCounters>;
    const cards = Object.values(counters.cards).filter((card) => host === undefined || card.host === host);
    const sum = (countOf: (card: CardCounters) => number): number =>
      cards.reduce((total, card) => total + countOf(card), 0);
    const byVerb = (kind: 'calls' | 'mainThreadCalls' | 'callsUnderWay'): CallCounters['calls'] =>
      Object.fromEntries(controlVerbs.map((verb) => [verb, sum((card) => card[kind][verb])])) as CallCounters['calls'];
    return {
      ...counters,
      calls: byVerb('calls'),
      mainThreadCalls: byVerb('mainThreadCalls'),
      callsUnderWay: byVerb('callsUnderWay'),
      relaxedRegistrations: sum((card) => card.relaxedRegistrations),
    };
  }

  dispose(): void {
    rmSync(this.#folder, { recursive: true, force: true });
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #run(command: string, values: Arguments = {}): string {
    const pairs = Object.entries(values).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
    const options = { env: this.env, encoding: 'utf8', stdio: 'pipe', maxBuffer: Infinity } as const;
    return execFileSync(commandPath, [command, ...pairs], options);
  }
}
