// Whether cards can reach the memory of this host's NVIDIA GPUs. It reads sysfs, and never calls CUDA.
import { nearestTo, pciPlaceOf, sharedSteps, type PciPlace } from '../../rdma/index.js';
import type { Folder } from './folder.js';
import { finding, type Finding } from './report.js';
import type { HostPort } from './sysfs.js';

/** What only the running host can tell, and a copy of its sysfs cannot. */
export interface DmabufSupport {
  kernelRelease: string;
  libraryHasDmabufs: boolean;
  /** By name, the devices that have turned down a trial. */
  refusingDevices: string[];
}

interface Card {
  name: string;
  /** Of its PCI device. */
  folder: Folder;
  pciPlace: PciPlace | undefined;
}

interface Gpu {
  address: string;
  near: Card[];
  bar1Bytes: number | undefined;
  /** Sysfs shows where it and its nearest cards are. */
  isPlaced: boolean;
  isFar: boolean;
  /** Those on which ACS matters. */
  bridges: string[];
}

const NVIDIA = '0x10de';
/** VGA and 3D controllers. NVIDIA's switches and audio functions have other classes. */
const GPU_CLASS = /^0x030[02]/;
const MiB = 2 ** 20;
/** Without Resizable BAR a GPU has 256 MiB. */
const SMALL_BAR1_BYTES = 1024 * MiB;
/** The root complex, one of its ports, and a switch's upstream port. */
const STEPS_TO_SWITCH = 3;

const FIRST_EXTENDED_CAPABILITY = 0x100;
const ACS_CAPABILITY = 0x000d;
const ACS_CONTROL_OFFSET = 6;
/** P2P Request Redirect and P2P Completion Redirect. */
const ACS_REDIRECTS = 0b1100;

const pciDevices = (root: Folder): Folder => root.at('bus/pci/devices');
const missing = (message: string, fix: string): Finding =>
  finding('warning', 'gpudirect-not-enabled', `GPUDirect cannot work: ${message}`, fix);

/** Their PCI addresses. */
export function listGpus(root: Folder): string[] {
  const pci = pciDevices(root);
  return pci
    .names()
    .filter((name) => pci.text(`${name}/vendor`) === NVIDIA && GPU_CLASS.test(pci.text(`${name}/class`) ?? ''));
}

function checkModule(root: Folder): Finding[] {
  const fix = "Install NVIDIA's open kernel modules: apt install nvidia-open, or dnf install nvidia-open";
  if (!root.at('module').exists) return [];
  if (!root.at('module/nvidia').exists) return [missing("NVIDIA's kernel module is not loaded", fix)];
  // The kernel marks a module that has no free licence with P.
  const isProprietary = root.text('module/nvidia/taint')?.includes('P');
  return isProprietary ? [missing("NVIDIA's proprietary kernel module is loaded, which exports no dma-bufs", fix)] : [];
}

function checkSupport({ kernelRelease, libraryHasDmabufs }: DmabufSupport, cards: Card[], able: Card[]): Finding[] {
  if (!libraryHasDmabufs) return [missing('libibverbs has no ibv_reg_dmabuf_mr', 'Install rdma-core 34 or later')];
  // Distributions bring the feature to older kernels, so the release counts only as the reason for a refusal.
  if (able.length > 0) return [];
  const [major = 0, minor = 0] = kernelRelease.split('.').map((part) => parseInt(part));
  if (major < 5 || (major === 5 && minor < 12)) {
    return [missing(`Linux ${kernelRelease} cannot register dma-bufs`, 'Run Linux 5.12 or later')];
  }
  const message = `the driver of ${cards.map(({ name }) => name).join(', ')} takes no dma-bufs`;
  return [missing(message, 'Use a card whose driver does, such as mlx5, or a newer kernel and rdma-core')];
}

/** Undefined where its extended configuration cannot be read, which takes root. */
function redirectsPeerTraffic(bridge: Folder): boolean | undefined {
  const config = bridge.bytes('config');
  if (!config || config.length <= FIRST_EXTENDED_CAPABILITY) return undefined;
  const seen = new Set<number>();
  for (let at = FIRST_EXTENDED_CAPABILITY; at !== 0 && at + 8 <= config.length && !seen.has(at);) {
    if (config.readUInt16LE(at) === ACS_CAPABILITY) {
      return (config.readUInt16LE(at + ACS_CONTROL_OFFSET) & ACS_REDIRECTS) !== 0;
    }
    seen.add(at);
    at = (config.readUInt32LE(at) >>> 20) & ~3;
  }
  return false;
}

/** The ports between two devices under one switch. Other traffic passes the root whatever ACS says. */
function bridgesBetween(one: PciPlace, other: PciPlace): string[] {
  const shared = sharedSteps(one, other);
  return shared < STEPS_TO_SWITCH ? [] : [one, other].flatMap(({ route }) => route.slice(shared, -1));
}

function bar1BytesOf(gpu: Folder): number | undefined {
  // Each line has the first address, the last and some flags.
  const match = /^(0x[\da-f]+) (0x[\da-f]+)/.exec(gpu.text('resource')?.split('\n')[1] ?? '');
  const bytes = match ? Number(BigInt(match[2]!) - BigInt(match[1]!)) + 1 : 0;
  return bytes > 1 ? bytes : undefined;
}

function describeGpu(root: Folder, address: string, cards: Card[]): Gpu {
  const folder = pciDevices(root).at(address);
  const place = pciPlaceOf(folder.path);
  const near = place ? nearestTo(place, cards) : cards;
  const places = place ? near.flatMap(({ pciPlace }) => pciPlace ?? []) : [];
  return {
    address,
    near,
    bar1Bytes: bar1BytesOf(folder),
    isPlaced: places.length > 0,
    isFar: places.length > 0 && places.every((each) => sharedSteps(place!, each) === 0),
    bridges: places.flatMap((each) => bridgesBetween(place!, each)),
  };
}

function checkPaths(root: Folder, gpus: Gpu[]): Finding[] {
  const warn = (cause: Finding['cause'], names: string[], say: (list: string) => string, fix: string): Finding[] =>
    names.length > 0 ? [finding('warning', cause, say([...new Set(names)].join(', ')), fix)] : [];
  const translated = gpus
    .flatMap(({ near }) => near)
    .filter(({ folder }) => folder.text('iommu_group/type')?.startsWith('DMA'));
  return [
    ...warn(
      'pcie-p2p-blocked',
      gpus.filter(({ isFar }) => isFar).map(({ address }) => address),
      (list) => `no card shares a PCIe root with the GPU at ${list}, so GPUDirect may be slow or fail`,
      'See nvidia-smi topo -m, and use a GPU and a card under one root',
    ),
    ...warn(
      'pcie-p2p-blocked',
      translated.map(({ name }) => name),
      (list) => `an IOMMU translates the addresses of ${list}, which can drop what it writes to a GPU`,
      'Add iommu=pt to the command line of the kernel',
    ),
    ...warn(
      'pcie-p2p-blocked',
      gpus.flatMap(({ bridges }) => bridges).filter((bridge) => redirectsPeerTraffic(pciDevices(root).at(bridge))),
      (list) => `ACS on the PCIe ports ${list} sends the traffic between a card and a GPU up to the root`,
      'On bare metal turn ACS off in the firmware, or for each port: setpci -s PORT ECAP_ACS+0x6.w=0000',
    ),
    ...warn(
      'gpu-window-full',
      gpus.flatMap(({ address, bar1Bytes = Infinity }) =>
        bar1Bytes < SMALL_BAR1_BYTES ? `${address} (${bar1Bytes / MiB} MiB)` : [],
      ),
      (list) => `cards can reach only as much GPU memory at once as BAR1 has, which is small at ${list}`,
      "Turn on Resizable BAR and Above 4G Decoding in the host's firmware",
    ),
  ];
}

/** Says nothing on a host with no GPU. `support` is undefined for a copy of sysfs. */
export function checkGpuDirect(root: Folder, usable: HostPort[], support: DmabufSupport | undefined): Finding[] {
  const addresses = listGpus(root);
  if (addresses.length === 0) return [];
  if (usable.length === 0) {
    const message = 'GPUDirect needs a usable RDMA port. GPU memory will be copied through host memory';
    return [finding('info', null, message, 'None is needed')];
  }
  const cards = [...new Map(usable.map((port) => [port.device, port.folder.at('../../device')]))].map(
    ([name, folder]): Card => ({ name, folder, pciPlace: pciPlaceOf(folder.path) }),
  );
  const able = cards.filter(({ name }) => !support?.refusingDevices.includes(name));
  const lacks = [...checkModule(root), ...(support ? checkSupport(support, cards, able) : [])];
  if (lacks.length > 0) return lacks;

  const gpus = addresses.map((address) => describeGpu(root, address, able));
  const problems = checkPaths(root, gpus);
  const hidesAcs = (bridge: string): boolean => redirectsPeerTraffic(pciDevices(root).at(bridge)) === undefined;
  const unchecked = [
    !root.at('module').exists && "NVIDIA's kernel module",
    !support && "the kernel, libibverbs and the cards' drivers",
    gpus.some(({ isPlaced }) => !isPlaced) && 'the PCIe tree',
    gpus.some(({ bridges }) => bridges.some(hidesAcs)) && 'ACS, which only root can read',
  ].filter(Boolean);
  const pairs = gpus.map(({ address, near, bar1Bytes }) => {
    const window = bar1Bytes ? ` (BAR1 ${bar1Bytes / MiB} MiB)` : '';
    return `${address}${window} through ${near.map(({ name }) => name).join(', ')}`;
  });
  const verdict = `GPUDirect ${problems.length > 0 ? 'may' : 'can'} work: ${pairs.join('; ')}`;
  const message = unchecked.length > 0 ? `${verdict}. Not checked: ${unchecked.join('; ')}` : verdict;
  return [
    ...problems,
    finding('info', null, message, 'None is needed: Python tries it with real bytes before using it'),
  ];
}
