// What the engine, RPC, `farlane/verbs` and the doctor use of RDMA. Start at `RdmaContext`.
export { MAX_DEVICES, RdmaContext, type RdmaContextOptions } from './context.js';
export { acceptPath, Path, SCRATCH_BYTES, type ProbeStep } from './path.js';
export type { Endpoint, QueuePair, QueuePairSettings } from './queue-pair.js';
export type { Scratch } from './registration-cache.js';
export { MAX_PIECES, type Registrations } from './registrations.js';
export { AccessFlag, freshAddressBase, Registration, type Segment } from './registration.js';
export { Routes } from './routes.js';
export { Opcode, type Receive, type WorkQueue, type WorkRequest } from './work-queue.js';
export { explainFailure, isRefusal, noManagerOnInfiniBand, rdmaError } from './errors.js';

// Ports and their addresses.
export { MTU_SIZES, type PortAddress } from './address.js';
export {
  compareKeys,
  foreignGid,
  formatGid,
  gidClass,
  gidsAgree,
  hexOfAddress,
  isIpv4,
  isLinkLocal,
  rankGids,
  type Gid,
  type GidTable,
} from './gid.js';
export { nearestPort, type SocketAddresses } from './nearest-port.js';
export {
  choosePairs,
  markBrokenRails,
  noCommonAddress,
  portName,
  rankPortPairs,
  type PortOffer,
  type PortPair,
} from './pairing.js';
export { endpoint, gid, key, portOffer } from './schemas.js';

// What this host has.
export { Device, portStateOf, type DeviceEvent, type PortState } from './device.js';
export { deviceListings, hostHasRdma, loadLibrary, mayHaveRdma } from './library.js';
export { nearestTo, pciPlaceOf, sharedSteps, type PciPlace } from './pci.js';
export { listDevices, type DeviceInfo, type GidInfo, type PortInfo } from './list-devices.js';
