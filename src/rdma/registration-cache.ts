import { finishAll, Memory } from '../core/index.js';
import type { Device } from './device.js';
import { nearestTo, type PciPlace } from './pci.js';
import { AccessFlag, freshAddressBase, type Place, type Segment } from './registration.js';
import { pieceBytesFor, Registrations } from './registrations.js';

type RemoteAccess = 'read-only' | 'read-write';

export function remoteRights(access: RemoteAccess): number {
  const { localWrite, remoteRead, remoteWrite } = AccessFlag;
  return access === 'read-write' ? localWrite | remoteRead | remoteWrite : remoteRead;
}

const freshPlace = ({ byteLength }: Memory): Place => ({ base: freshAddressBase(byteLength) });
const always = (): boolean => true;

/** A little memory of the context's own. It is allocated and registered when it is first needed. */
export interface Scratch {
  /** All of it, with its registration on that device. */
  on(deviceSlot: number): Promise<Segment>;
}

/**
 * The registrations of one RDMA context. Registering is slow, so each memory is registered once for each use, and stays so
 * until it is released or the context is closed.
 */
export class RegistrationCache {
  readonly #devices: Device[];
  readonly #isUsable: (device: Device) => boolean;
  readonly #ordering: number;
  readonly #entries = new Map<Memory, Map<'local' | RemoteAccess | Device, Registrations>>();
  readonly #scratchMemories: Memory[] = [];

  constructor(devices: Device[], isUsable: (device: Device) => boolean, relaxedOrdering: boolean) {
    this.#devices = devices;
    this.#isUsable = isUsable;
    this.#ordering = relaxedOrdering ? AccessFlag.relaxedOrdering : 0;
  }

  /** The size of the pieces in which an engine's memory of this size is registered. */
  pieceBytesFor(byteLength: number): number {
    return pieceBytesFor(this.#devices, byteLength);
  }

  /** Where a GPU is, if the cards' bus has it. */
  findOnBus(pciAddress: string | undefined): PciPlace | undefined {
    if (pciAddress === undefined) return undefined;
    return this.#devices.map((device) => device.findOnBus(pciAddress)).find(Boolean);
  }

  /** On every usable device, as the local side of an engine's reads and writes. */
  local(memory: Memory): Registrations {
    return this.findLocal(memory) ?? this.#add(memory, 'local', this.#forEngine(memory, AccessFlag.localWrite));
  }

  /** The same, if it has been asked for. */
  findLocal(memory: Memory): Registrations | undefined {
    return this.#entries.get(memory)?.get('local');
  }

  /** On one device, to send from. It gets a made-up address, so that it does not replace the key that lanes use. */
  forSending(memory: Memory, device: Device): Registrations {
    // Without the right to write, the pinned pages could be replaced by copies when the program writes to them.
    return (
      this.#entries.get(memory)?.get(device) ??
      this.#add(
        memory,
        device,
        new Registrations([device], memory, {
          access: AccessFlag.localWrite,
          place: freshPlace(memory),
          isUsable: always,
        }),
      )
    );
  }

  /** On every usable device, for peers. All callers get the same keys, so none of them can revoke them. */
  sharedKeys(memory: Memory, access: RemoteAccess): Registrations {
    return this.#entries.get(memory)?.get(access) ?? this.#add(memory, access, this.ownKeys(memory, access));
  }

  /** Likewise, but not cached: the caller closes them, which revokes the keys. */
  ownKeys(memory: Memory, access: RemoteAccess, place = freshPlace(memory)): Registrations {
    return this.#forEngine(memory, remoteRights(access), place);
  }

  /** It is strictly ordered, and released when the cache is closed. */
  createScratch(byteLength: number, access: number): Scratch {
    let memory: Memory | undefined;
    return {
      on: async (deviceSlot) => {
        if (!memory) {
          this.#scratchMemories.push((memory = Memory.allocate(this, byteLength)));
          this.#add(memory, 'local', new Registrations(this.#devices, memory, { access, isUsable: always }));
        }
        return { memory, registration: await this.local(memory).on(deviceSlot, true), offset: 0, byteLength };
      },
    };
  }

  async close(): Promise<void> {
    // Memory of others can outlive the context. A failure to deregister it is reported when that memory is released.
    const all = [...this.#entries.values()].flatMap((uses) => [...uses.values()]);
    await Promise.allSettled(all.map((registrations) => registrations.close()));
    this.#entries.clear();
    await finishAll(this.#scratchMemories.splice(0).map((memory) => memory.release()));
  }

  /**
   * The ranges of a call have no order, and its end is a read, which passes no write. So the ordering can be relaxed,
   * except for device memory, for which native code drops that flag.
   */
  #forEngine(memory: Memory, rights: number, place?: Place): Registrations {
    const pieceBytes = this.pieceBytesFor(memory.byteLength);
    const gpu = this.findOnBus(memory.pciAddress);
    const preferred = gpu && nearestTo(gpu, this.#devices.filter(this.#isUsable));
    const terms = { access: rights | this.#ordering, place, pieceBytes, preferred, isUsable: this.#isUsable };
    return new Registrations(this.#devices, memory, terms);
  }

  #add(memory: Memory, use: 'local' | RemoteAccess | Device, registrations: Registrations): Registrations {
    const uses = this.#entries.get(memory) ?? new Map<typeof use, Registrations>();
    this.#entries.set(memory, uses.set(use, registrations));
    memory.beforeRelease(async () => {
      await registrations.close();
      uses.delete(use);
      if (uses.size === 0) this.#entries.delete(memory);
    });
    return registrations;
  }
}
