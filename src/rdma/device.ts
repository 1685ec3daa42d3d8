import { readdirSync, readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { addon, type DeviceLimits, type DeviceListing, type Handle, type Runtime } from '../core/index.js';
import { explainFailure } from './errors.js';
import { hexOfAddress, type Gid, type GidTable, type GidType } from './gid.js';
import { loadLibrary } from './library.js';
import { pciPlaceOf, type PciPlace } from './pci.js';

export type PortState = 'down' | 'initializing' | 'armed' | 'active';

/** By `ibv_port_state`. */
const PORT_STATES: Record<number, PortState> = { 2: 'initializing', 3: 'armed', 4: 'active' };

export const portStateOf = (code: number): PortState => PORT_STATES[code] ?? 'down';

export interface Port extends GidTable {
  number: number;
  state: PortState;
  activeMtuBytes: number;
  lid: number;
  requiresGlobalRoute: boolean;
  /** 0 where it is not known. */
  speedGbps: number;
  /** How many links it is made of. */
  bondMembers: number;
  /** By index, with 0 for an empty slot. Only InfiniBand has any. */
  partitionKeys: number[];
}

export type DeviceEvent = { device: Device } & (
  | { kind: 'port-down' | 'port-changed'; port: number }
  | { kind: 'queue-pair-failed'; queuePairNumber: number }
  | { kind: 'device-lost' }
);

const GID_TYPE_ROCE_V2 = 2;
/** Not every driver tells when a port comes up. */
const INACTIVE_PORT_KEPT_MS = 5000;

/** From `ibv_event_type`. */
function eventOf(device: Device, type: number, subject: number): DeviceEvent | undefined {
  if (type >= 1 && type <= 3) return { device, kind: 'queue-pair-failed', queuePairNumber: subject };
  if (type === 8) return { device, kind: 'device-lost' };
  if (type === 10) return { device, kind: 'port-down', port: subject };
  return [9, 11, 12, 18].includes(type) ? { device, kind: 'port-changed', port: subject } : undefined;
}

/** An iWARP port's GID is its MAC address. It is reached by the IP addresses of its interface. */
function addressesAsGids(interfaceName: string | undefined): Gid[] {
  const addresses = networkInterfaces()[interfaceName ?? ''] ?? [];
  return addresses.map(({ address }, index) => ({ index, hex: hexOfAddress(address), type: 'v2', interfaceName }));
}

/** A container may not see the bond's interface, but drivers name such a device `mlx5_bond_0` or the like. */
function countBondMembers(deviceName: string, interfaceName: string | undefined): number {
  const members = interfaceName && readText(`/sys/class/net/${interfaceName}/bonding/slaves`);
  if (members) return members.split(' ').length;
  return deviceName.includes('bond') ? 2 : 1;
}

function readText(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8').trim();
  } catch {
    return undefined;
  }
}

export class Device {
  readonly name: string;
  readonly isIwarp: boolean;
  readonly hasConnections: boolean;
  readonly handle: Handle<'device'>;
  /** Its place in tables of keys. */
  readonly slot: number;
  readonly limits: DeviceLimits;
  /** -1 where it is not known. */
  readonly numaNode: number;
  /** On a bond: how many queue pairs have been given a member, once those that are getting one have. */
  bondTurns = Promise.resolve(0);
  lost = false;
  readonly #sysfsPath: string;
  readonly #ports = new Map<number, { port: Port; changes: number; keptUntilMs: number }>();
  #watcher: Handle<'watcher'> | undefined;
  #unwatch: (() => void) | undefined;

  private constructor(listing: DeviceListing, handle: Handle<'device'>, slot: number) {
    this.name = listing.name;
    this.isIwarp = listing.isIwarp;
    this.hasConnections = listing.hasConnections;
    this.handle = handle;
    this.slot = slot;
    this.#sysfsPath = listing.sysfsPath;
    this.limits = addon.queryDevice(handle);
    this.numaNode = Number(this.#readSysfs('device/numa_node') ?? -1);
  }

  static async open(listing: DeviceListing, slot: number): Promise<Device> {
    let handle: Handle<'device'> | undefined;
    try {
      handle = await addon.openDevice(loadLibrary(), listing.name, slot);
      return new Device(listing, handle, slot);
    } catch (error) {
      if (handle) addon.release(handle);
      throw explainFailure(`cannot open ${listing.name}`, error);
    }
  }

  /**
   * Asking the device is slow, so one that is watched is asked again only after an event. None tells of a new MTU on
   * Ethernet, which is found when the next queue pair is made.
   */
  port(number: number): Port {
    const changes = this.#watcher === undefined ? NaN : addon.countPortChanges(this.#watcher);
    const kept = this.#ports.get(number);
    const port =
      kept?.changes === changes && performance.now() < kept.keptUntilMs ? kept.port : this.#queryPort(number);
    if (port !== kept?.port) {
      const keptUntilMs = port.state === 'active' ? Infinity : performance.now() + INACTIVE_PORT_KEPT_MS;
      this.#ports.set(number, { port, changes, keptUntilMs });
    }
    if (!this.isIwarp) return port;
    const interfaceName = port.gids[0]?.interfaceName ?? this.#readSysfs(`ports/${number}/gid_attrs/ndevs/0`);
    return { ...port, gids: addressesAsGids(interfaceName) };
  }

  get pciPlace(): PciPlace | undefined {
    return pciPlaceOf(`${this.#sysfsPath}/device`);
  }

  /** Where another device of this card's bus is. */
  findOnBus(pciAddress: string): PciPlace | undefined {
    return pciPlaceOf(`${this.#sysfsPath}/device/subsystem/devices/${pciAddress}`);
  }

  /** Has the next `port` ask the device. */
  forgetPort(number: number): void {
    this.#ports.delete(number);
  }

  /** The port's counters under their names in sysfs, the standard ones and the vendor's. */
  counters(port: number): Record<string, number> {
    const entries = ['counters', 'hw_counters'].flatMap((kind) => {
      const folder = `ports/${port}/${kind}`;
      try {
        return readdirSync(`${this.#sysfsPath}/${folder}`).map(
          (name) => [name, Number(this.#readSysfs(`${folder}/${name}`))] as const,
        );
      } catch {
        return [];
      }
    });
    return Object.fromEntries(entries.filter(([name, count]) => name !== 'lifespan' && !Number.isNaN(count)));
  }

  watch(runtime: Runtime, listener: (event: DeviceEvent) => void): void {
    const watcher = (this.#watcher = addon.watchDevice(runtime.handle, this.handle));
    this.#unwatch = () => runtime.release(watcher);
    runtime.listen(watcher, () => {
      for (const { type, subject } of addon.takeDeviceEvents(watcher)) {
        const event = eventOf(this, type, subject);
        if (event?.kind === 'device-lost') this.lost = true;
        if (event) listener(event);
      }
    });
  }

  /** The device stays open until its queue pairs and registrations are gone too. */
  close(): void {
    this.#unwatch?.();
    this.#watcher = undefined;
    addon.release(this.handle);
  }

  #queryPort(number: number): Port {
    try {
      const { state, activeMtu, gids, ...rest } = addon.queryPort(this.handle, number);
      const typeOf = (index: number, type?: number): GidType => {
        if (type !== undefined) return type === GID_TYPE_ROCE_V2 ? 'v2' : 'v1';
        return this.#readSysfs(`ports/${number}/gid_attrs/types/${index}`) === 'RoCE v2' ? 'v2' : 'v1';
      };
      return {
        ...rest,
        number,
        state: portStateOf(state),
        activeMtuBytes: activeMtu,
        bondMembers: countBondMembers(this.name, gids[0]?.interfaceName),
        gids: gids.map((gid): Gid => ({ ...gid, type: typeOf(gid.index, gid.type) })),
      };
    } catch (error) {
      throw explainFailure(`cannot query ${this.name}:${number}`, error);
    }
  }

  #readSysfs(path: string): string | undefined {
    return readText(`${this.#sysfsPath}/${path}`);
  }
}
