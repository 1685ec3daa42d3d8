import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { profiles, type Profile } from './simulated-profiles.js';

/** The verbs that are counted and can be slow. `reg_mr` and `query_gid` stand for all their variants. */
export const controlVerbs = [
  'get_device_list',
  'open_device',
  'close_device',
  'query_device',
  'query_port',
  'query_gid',
  'query_gid_table',
  'query_pkey',
  'alloc_pd',
  'dealloc_pd',
  'reg_mr',
  'reg_dmabuf_mr',
  'dereg_mr',
  'create_comp_channel',
  'destroy_comp_channel',
  'create_cq',
  'destroy_cq',
  'create_qp',
  'modify_qp',
  'query_qp',
  'destroy_qp',
] as const;

export type ControlVerb = (typeof controlVerbs)[number];
export type MtuBytes = 256 | 512 | 1024 | 2048 | 4096;

/** A kind of card: its limits, its habits and its speed. */
export interface CardModel {
  /** Default `ethernet`. EFA has no link layer that verbs name, and no reliable connections. */
  linkLayer?: 'ethernet' | 'infiniband' | 'efa';
  mtuBytes?: MtuBytes;
  /** Default 16. */
  gidTableLength?: number;
  /** Default `[0xffff]`. Two ends talk if their low 15 bits agree and one is a full member, which is 0x8000. */
  partitionKeys?: number[];
  /** Default 4. */
  completionVectors?: number;

  /** Default 220. */
  maxInlineBytes?: number;
  /** `max_qp_wr`, default 16384. */
  maxSendDepth?: number;
  /** `max_sge`, default 16. */
  maxSegments?: number;
  /** `max_sge_rd`, by default the same. */
  maxReadSegments?: number;
  /** How many reads a queue pair may have under way, default 16. */
  maxReads?: number;
  /** `max_mr_size`. */
  maxRegionBytes?: number;
  /** What a larger registration gives, default `EINVAL`. */
  oversizeErrno?: keyof typeof constants.errno;
  /** For all of a process's registrations on the device. Past it they give `EIO`. */
  roomBytes?: number;

  /** Refusing a queue pair's sizes leaves `errno` as it was. */
  leavesErrnoUnset?: boolean;
  /** Reads `sg_list[0]` of an empty request as this provider does. Where that does harm it counts as `emptyRequest`. */
  readsFirstSegment?: 'erdma' | 'irdma';
  /** Takes an inline request for a plain one, which needs a local key. */
  ignoresInline?: boolean;

  /** What the port reports, default 100. It limits nothing. */
  speedGbps?: 10 | 25 | 40 | 50 | 100 | 200 | 400 | 800;
  /** What the port carries, in both directions together. In a bond, what each member does. */
  bytesPerSecond?: number;
  queuePairBytesPerSecond?: number;
  roundTripMs?: number;
  /** Up to 4. Each queue pair is tied to one of them, in turn. */
  bondMembers?: number;
  registrationMsPerGiB?: number;
  callDelaysMs?: Partial<Record<ControlVerb, number>>;
}

interface CardOptions extends CardModel {
  /** Gives the fields that are left out. */
  profile?: Profile;
}

export interface DeviceOptions extends CardOptions {
  /** By default `sim0`, `sim1` and so on, on each host. */
  name?: string;
  /** Only devices of one rail reach each other. */
  rail?: number;
  /** On RoCE the third byte of its address, by default the rail. On InfiniBand a router lies between two subnets. */
  subnet?: number;
  numaNode?: number;
  /** Such as `0000:18:00.0`. */
  pciAddress?: string;
  /** With `pciAddress`: the root complex and the bridges above it, such as `['pci0000:3a', '0000:3a:00.0']`. */
  pciRoute?: string[];
}

/** The fields of a card hold for every device that does not have its own. */
export interface NetworkOptions extends CardOptions {
  /** For each host, default 4. */
  deviceCount?: number;
  /** For each host, in place of `deviceCount`. */
  devices?: DeviceOptions[];
  /** How many hosts there are, default 1, or the devices of each. */
  hosts?: number | DeviceOptions[][];
  /**
   * Which devices share a rail: `sim0` and `sim1`, `sim2` and `sim3` and so on, which is the default for one host; the
   * nth of each host, which is the default for several; or all.
   */
  network?: 'pairs' | 'rails' | 'joined';
  /** On RoCE, gives every device a subnet of its own, so that addresses say nothing of rails. */
  subnetPerLink?: boolean;
}

type Device = DeviceOptions & { name: string; host: number; place: number; ipv4Address: number };

/** 198.18.0.0/15 is reserved for test networks. */
const FIRST_ADDRESS = 0xc612_0000;

export function layOutDevices(options: NetworkOptions): Device[] {
  const { deviceCount = 4, devices, hosts = 1, network, subnetPerLink, ...shared } = options;
  const ofEachHost = devices ?? Array.from({ length: deviceCount }, (): DeviceOptions => ({}));
  const byHost = typeof hosts === 'number' ? Array.from({ length: hosts }, () => ofEachHost) : hosts;
  const cabling = network ?? (byHost.length > 1 ? 'rails' : 'pairs');
  const subnetSizes = new Map<number, number>();
  return byHost
    .flatMap((list, host) => list.map((own, place) => ({ ...shared, ...own, host, place })))
    .map((given, index) => {
      const device = { ...(given.profile && profiles[given.profile]), ...given };
      const { place, linkLayer = 'ethernet' } = device;
      const { name = `sim${place}`, rail = { pairs: place >> 1, rails: place, joined: 0 }[cabling] } = device;
      const subnet = device.subnet ?? (linkLayer !== 'ethernet' ? 0 : subnetPerLink ? index : rail);
      subnetSizes.set(subnet, (subnetSizes.get(subnet) ?? 0) + 1);
      return { ...device, name, rail, subnet, ipv4Address: FIRST_ADDRESS + subnet * 256 + subnetSizes.get(subnet)! };
    });
}

/** As the `create` command takes it. */
export function describeDevice(device: Device): Record<string, string | number | undefined> {
  const {
    partitionKeys,
    oversizeErrno,
    leavesErrnoUnset,
    ignoresInline,
    callDelaysMs = {},
    pciRoute,
    ...plain
  } = device;
  return {
    ...plain,
    ...Object.fromEntries(Object.entries(callDelaysMs).map(([verb, delayMs]) => [`${verb}Ms`, delayMs])),
    partitionKeys: partitionKeys?.join(),
    pciRoute: pciRoute?.join(),
    oversizeErrno: oversizeErrno && constants.errno[oversizeErrno],
    leavesErrnoUnset: leavesErrnoUnset ? 1 : undefined,
    ignoresInline: ignoresInline ? 1 : undefined,
  };
}

/** Makes the device's link to its PCI slot, if it has a slot or a NUMA node. */
export function writeSysfs(root: string, { host, name, place, numaNode, pciAddress, pciRoute }: Device): void {
  if (numaNode === undefined && pciAddress === undefined) return;
  const hostFolder = host === 0 ? root : join(root, String(host));
  const address = pciAddress ?? `0000:${(0x10 + place).toString(16)}:00.0`;
  mkdirSync(join(hostFolder, name), { recursive: true });
  symlinkSync(
    writePciDevice(hostFolder, { pciAddress: address, pciRoute, numaNode }),
    join(hostFolder, name, 'device'),
  );
}

export type PciDevice = Pick<DeviceOptions, 'pciRoute' | 'numaNode'> & { pciAddress: string };

/** Gives its folder. */
export function writePciDevice(hostFolder: string, { pciAddress, pciRoute = [], numaNode = -1 }: PciDevice): string {
  const slot = join(hostFolder, 'pci', ...pciRoute, pciAddress);
  const bus = join(hostFolder, 'bus');
  for (const folder of [slot, join(bus, 'devices')]) mkdirSync(folder, { recursive: true });
  writeFileSync(join(slot, 'numa_node'), `${numaNode}\n`);
  if (existsSync(join(slot, 'subsystem'))) return slot;
  symlinkSync(bus, join(slot, 'subsystem'));
  symlinkSync(slot, join(bus, 'devices', pciAddress));
  return slot;
}
