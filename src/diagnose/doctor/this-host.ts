import { release } from 'node:os';
import { addon, messageOf, type DeviceListing } from '../../core/index.js';
import { Device, deviceListings, loadLibrary } from '../../rdma/index.js';
import { checkDeviceNode, checkManagerNode, explainUnlisted, INSTALL_LIBRARY, systemFolders } from './access.js';
import { takesDmabufs } from './dmabuf-trial.js';
import { Folder } from './folder.js';
import { listGpus } from './gpus.js';
import { explainNoDevice, type Host } from './host.js';
import { checkLockedMemory } from './locked-memory.js';
import { finding, findingFrom, type Finding } from './report.js';
import { readPort, readPorts, type HostPort } from './sysfs.js';

const root = systemFolders.sysfs;
const kernelDevices = root.at('class/infiniband');

function checkLibrary(): Finding | undefined {
  if (!addon.hasRdma) {
    const fix = 'apt install libibverbs-dev, or dnf install rdma-core-devel; then npm run build';
    return finding('error', 'userspace-driver-missing', 'the addon was built without RDMA', fix);
  }
  try {
    loadLibrary();
    return undefined;
  } catch (error) {
    return finding('error', 'userspace-driver-missing', messageOf(error), INSTALL_LIBRARY);
  }
}

function listOrNone(): DeviceListing[] {
  try {
    return deviceListings();
  } catch {
    // Each device of the kernel's that is not listed gets its own, more exact, finding.
    return [];
  }
}

/** What the library says comes before sysfs, since that is what the engine goes by. */
function queryPorts(device: Device, folder: Folder): HostPort[] {
  return Array.from({ length: device.limits.portCount }, (_, index): HostPort => {
    const { number, state, isEthernet, gids, activeMtuBytes } = device.port(index + 1);
    const known = readPort(root, folder, device.name, number, gids);
    const byLink = isEthernet ? 'RoCE' : 'InfiniBand';
    return {
      ...known,
      linkType: known.linkType === 'other' ? 'other' : device.isIwarp ? 'iWARP' : byLink,
      state,
      mtuBytes: activeMtuBytes,
      isEthernet,
      obstacle: device.isIwarp ? checkManagerNode(systemFolders) : undefined,
    };
  });
}

export async function readThisHost(): Promise<Host> {
  const libraryProblem = checkLibrary();
  const listings = libraryProblem ? [] : listOrNone();
  const unlisted = kernelDevices.names().filter((name) => !listings.some((listing) => listing.name === name));
  const host: Host = { root, ports: [], findings: [] };
  if (listings.length === 0 && unlisted.length === 0) {
    host.findings.push(...explainNoDevice(root));
    if (libraryProblem) host.findings.push({ ...libraryProblem, severity: 'info' });
    return host;
  }
  const addBlocked = (name: string, obstacle: Finding): void => {
    const ports = readPorts(root, kernelDevices, name);
    const shown = ports.length > 0 ? ports : [readPort(root, kernelDevices.at(name), name, 1)];
    host.ports.push(...shown.map((port) => ({ ...port, obstacle })));
  };
  if (listings.length > 0 && listGpus(root).length > 0) {
    const libraryHasDmabufs = addon.libraryHasDmabufs(loadLibrary());
    host.dmabufSupport = { kernelRelease: release(), libraryHasDmabufs, refusingDevices: [] };
  }
  let lockedMemory: Finding[] | undefined;
  for (const listing of listings) {
    let device: Device | undefined;
    try {
      device = await Device.open(listing, 0);
      host.ports.push(...queryPorts(device, new Folder(listing.sysfsPath)));
      lockedMemory ??= await checkLockedMemory(device);
      if (host.dmabufSupport && !(await takesDmabufs(device))) host.dmabufSupport.refusingDevices.push(device.name);
    } catch (error) {
      const nodeProblem = kernelDevices.at(listing.name).exists && checkDeviceNode(systemFolders, listing.name);
      addBlocked(listing.name, nodeProblem || findingFrom('error', error, `ibv_devinfo -d ${listing.name}`));
    } finally {
      device?.close();
    }
  }
  for (const name of unlisted) addBlocked(name, libraryProblem ?? explainUnlisted(systemFolders, name));
  host.findings.push(...(lockedMemory ?? []));
  return host;
}
