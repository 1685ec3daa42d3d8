import { availableParallelism } from 'node:os';
import { addon, FarlaneError, type Handle, type Memory } from '../core/index.js';
import type { Device } from './device.js';
import { explainFailure } from './errors.js';

/** From `ibv_access_flags`. */
export const AccessFlag = {
  localWrite: 1,
  remoteWrite: 2,
  remoteRead: 4,
  remoteAtomic: 8,
  relaxedOrdering: 1 << 20,
} as const;

/** The size of a piece that no memory exceeds. */
export const WHOLE_BYTES = 2 ** 52;
/** A further thread touches pages for each this many bytes. */
const BYTES_PER_TOUCHING_THREAD = 64 * 2 ** 20;
const MAX_TOUCHING_THREADS = 16;

// Above every real address of a process, and within what a number holds exactly.
const FIRST_ADDRESS = 2 ** 48;
const LAST_ADDRESS = 2 ** 53 - 2 ** 46;
const ADDRESS_STEP = 2 * 2 ** 20;
let nextAddress = FIRST_ADDRESS;

/**
 * An address range that no earlier registration had. Cards recycle keys and mmap recycles addresses, so without this a
 * peer's stale key could reach a new region. The ranges repeat only after 8 PB of registrations.
 */
export function freshAddressBase(byteLength: number): number {
  if (nextAddress > LAST_ADDRESS) nextAddress = FIRST_ADDRESS;
  const base = nextAddress;
  nextAddress += (Math.ceil(byteLength / ADDRESS_STEP) + 1) * ADDRESS_STEP;
  return base;
}

/** A made-up address for memory. It lies above `base` by the memory's offset in a huge page, which cards map faster. */
export interface Place {
  base: number;
  /** Adds only the offset in a small page, which the kernel demands, so that the address is the same in every run. */
  isStable?: boolean;
}

/** A buffer that carries its registration, so that no key can be paired with the wrong memory. */
export interface Segment {
  memory: Memory;
  registration: Registration;
  offset: number;
  byteLength: number;
}

const touched = new WeakMap<Memory, Promise<unknown>>();

/** Pinning faults pages in one by one, on one thread. This does it beforehand on several, once for all devices. */
async function touchPages(memory: Memory): Promise<void> {
  const wanted = Math.floor(memory.byteLength / BYTES_PER_TOUCHING_THREAD);
  if (wanted < 2 || memory.isDevice) return;
  if (!touched.has(memory)) {
    const length = Math.min(wanted, MAX_TOUCHING_THREADS, availableParallelism());
    touched.set(
      memory,
      Promise.all(Array.from({ length }, (_, share) => addon.touchShare(memory.handle, share, length))),
    );
  }
  await touched.get(memory);
}

/** Memory that one device may touch. */
export class Registration {
  readonly handle: Handle<'registration'>;
  readonly address: number;
  /** One for each piece. */
  readonly remoteKeys: number[];
  /** Whether a read can land in it. */
  readonly takesReads: boolean;
  readonly #device: Device;

  private constructor(device: Device, handle: Handle<'registration'>, rights: number) {
    this.takesReads = (rights & (device.isIwarp ? AccessFlag.remoteWrite : AccessFlag.localWrite)) !== 0;
    this.#device = device;
    this.handle = handle;
    ({ address: this.address, remoteKeys: this.remoteKeys } = addon.describeRegistration(handle));
  }

  /** For a registration that is one piece. */
  get remoteKey(): number {
    return this.remoteKeys[0]!;
  }

  /** Without a `place` the memory keeps its own address, and lanes can use it as their local side. */
  static async create(
    device: Device,
    memory: Memory,
    access: number,
    place?: Place,
    pieceBytes = WHOLE_BYTES,
  ): Promise<Registration> {
    const context = `cannot register ${memory.byteLength} bytes${memory.isDevice ? ' of device memory' : ''} with ${device.name}`;
    const { maxRegionBytes } = device.limits;
    if (maxRegionBytes > 0 && Math.min(memory.byteLength, pieceBytes) > maxRegionBytes) {
      throw new FarlaneError('LIMIT_EXCEEDED', `${context}: its largest registration is ${maxRegionBytes} bytes`, {
        hint: 'Use several smaller regions.',
      });
    }
    // On iWARP the answer to a read arrives as a write, so memory that reads land in needs that right too.
    const rights = device.isIwarp && !place ? access | AccessFlag.remoteWrite : access;
    const terms = { access: rights, addressBase: place?.base ?? 0, isStable: place?.isStable ?? false, pieceBytes };
    try {
      await touchPages(memory);
      return new Registration(device, await addon.registerMemory(device.handle, memory.handle, terms), rights);
    } catch (error) {
      throw explainFailure(context, error);
    }
  }

  /** Once this resolves, its keys reach nothing. */
  async close(): Promise<void> {
    try {
      await addon.revokeRegistration(this.handle);
    } catch (error) {
      if (!this.#device.lost) throw explainFailure(`cannot deregister memory from ${this.#device.name}`, error);
    } finally {
      addon.release(this.handle);
    }
  }
}
