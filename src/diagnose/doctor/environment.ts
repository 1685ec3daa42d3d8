// Settings of NCCL, UCX, Mooncake and NVSHMEM that contradict the ports. Farlane reads none of them, so they are warnings.
import { formatGid, isIpv4, isLinkLocal, portName, type Gid } from '../../rdma/index.js';
import { finding, type Finding } from './report.js';
import { reachClass, type UsablePort } from './selection.js';
import type { HostPort } from './sysfs.js';

interface Library {
  gidVariable: string;
  deviceVariable?: string;
  mtuVariable?: string;
}

const libraries: Library[] = [
  { gidVariable: 'NCCL_IB_GID_INDEX', deviceVariable: 'NCCL_IB_HCA' },
  { gidVariable: 'UCX_IB_GID_INDEX', deviceVariable: 'UCX_NET_DEVICES', mtuVariable: 'UCX_IB_PATH_MTU' },
  { gidVariable: 'MC_GID_INDEX', mtuVariable: 'MC_MTU' },
  { gidVariable: 'NVSHMEM_IB_GID_INDEX', deviceVariable: 'NVSHMEM_HCA_LIST' },
];

export function checkEnvironment(environment: NodeJS.ProcessEnv, ports: HostPort[], usable: UsablePort[]): Finding[] {
  if (usable.length === 0) return [];
  const valueOf = (variable: string): string => environment[variable]?.trim() ?? '';
  return libraries.flatMap(({ gidVariable, deviceVariable = '', mtuVariable = '' }) => {
    const list = new DeviceList(deviceVariable, valueOf(deviceVariable));
    const used = usable.filter((port) => list.allows(port));
    return [
      ...checkDevices(list, ports, usable),
      ...checkGidIndex(gidVariable, valueOf(gidVariable), used),
      ...checkMtu(mtuVariable, valueOf(mtuVariable), used),
      ...(gidVariable.startsWith('NCCL') ? checkNccl(valueOf, used) : []),
    ];
  });
}

/** `^` turns a list round. NCCL and NVSHMEM take each name as a prefix, unless the list starts with `=`. */
class DeviceList {
  readonly variable: string;
  readonly value: string;
  readonly entries: string[];
  readonly excludes: boolean;
  readonly #isExact: boolean;

  constructor(variable: string, value: string) {
    this.variable = variable;
    this.value = value;
    this.excludes = value.startsWith('^');
    this.#isExact = variable.startsWith('UCX') || /^\^?=/.test(value);
    this.entries = value === 'all' ? [] : (value.replace(/^\^?=?/, '').match(/[^,\s]+/g) ?? []);
  }

  matches(entry: string, { device, port }: HostPort): boolean {
    const [name = '', number] = entry.split(':');
    return (this.#isExact ? device === name : device.startsWith(name)) && (!number || Number(number) === port);
  }

  allows(port: HostPort): boolean {
    return this.entries.length === 0 || this.entries.some((entry) => this.matches(entry, port)) !== this.excludes;
  }
}

function checkDevices(list: DeviceList, ports: HostPort[], usable: UsablePort[]): Finding[] {
  const { variable, value } = list;
  const fix = `export ${variable}=${variable === 'NCCL_IB_HCA' ? '=' : ''}${usable.map(portName).join(',')}`;
  if (!usable.some((port) => list.allows(port))) {
    return [finding('warning', 'wrong-device', `${variable}=${value} leaves no RDMA port that is usable`, fix)];
  }
  if (list.excludes) return [];
  return list.entries.flatMap((entry) => {
    // For UCX a name with no port is an interface for TCP.
    if (variable.startsWith('UCX') && !entry.includes(':')) return [];
    if (usable.some((port) => list.matches(entry, port))) return [];
    const problem = ports.some((port) => list.matches(entry, port)) ? 'is not usable' : 'this host does not have';
    return [finding('warning', 'wrong-device', `${variable}=${value} names ${entry}, which ${problem}`, fix)];
  });
}

function describeGid(gid: Gid): string {
  return `${isLinkLocal(gid) ? 'link-local ' : ''}RoCE ${gid.type} ${formatGid(gid)} on ${gid.interfaceName ?? 'no interface'}`;
}

function checkGidIndex(variable: string, value: string, used: UsablePort[]): Finding[] {
  if (!/^\d+$/.test(value)) return [];
  // Without a global route header, which is rare on InfiniBand, the index has no effect.
  const ports = used.filter(({ linkType }) => linkType === 'RoCE');
  const best = new Set(ports.map(({ gid }) => gid.index));
  const fix =
    best.size === 1 ? `export ${variable}=${[...best][0]}` : `unset ${variable}, since no one index suits every port`;
  return ports.flatMap((port) => {
    const gid = port.gids.find(({ index }) => index === Number(value));
    const subject = `${variable}=${value} names`;
    if (!gid) return [finding('warning', 'gid-index-empty', `${subject} an empty slot of ${portName(port)}`, fix)];
    const isOverlay = gid.hex === port.gid.hex && gid.interfaceName !== port.gid.interfaceName;
    if (reachClass(port, gid) <= Math.max(1, reachClass(port, port.gid)) && !isOverlay) return [];
    const message = `${subject} ${describeGid(gid)}, but the best GID of ${portName(port)} is ${port.gid.index}: ${describeGid(port.gid)}`;
    return [finding('warning', 'gid-mismatch', message, fix)];
  });
}

function checkMtu(variable: string, value: string, used: UsablePort[]): Finding[] {
  const port = used.find(({ mtuBytes }) => mtuBytes !== undefined && mtuBytes < Number(value));
  if (!port) return [];
  const message = `${variable}=${value} is above the MTU of ${portName(port)}, which is ${port.mtuBytes}`;
  return [finding('warning', 'mtu-mismatch', message, `unset ${variable}`)];
}

function checkNccl(valueOf: (variable: string) => string, used: UsablePort[]): Finding[] {
  if (valueOf('NCCL_IB_DISABLE') === '1') {
    return [finding('warning', null, 'NCCL_IB_DISABLE=1 keeps NCCL from using RDMA', 'unset NCCL_IB_DISABLE')];
  }
  const filters: Record<string, (value: string, gid: Gid) => boolean> = {
    NCCL_IB_ADDR_FAMILY: (value, gid) => isIpv4(gid) === (value !== 'AF_INET6') && !isLinkLocal(gid),
    NCCL_IB_ROCE_VERSION_NUM: (value, gid) => gid.type === `v${value}`,
  };
  return Object.entries(filters).flatMap(([variable, accepts]) => {
    const value = valueOf(variable);
    const port = used.find(({ linkType, gids }) => linkType === 'RoCE' && !gids.some((gid) => accepts(value, gid)));
    if (!value || !port) return [];
    const message = `${variable}=${value} fits no GID of ${portName(port)}, whose best is ${describeGid(port.gid)}`;
    return [finding('warning', 'gid-mismatch', message, `export NCCL_IB_GID_INDEX=${port.gid.index}`)];
  });
}
