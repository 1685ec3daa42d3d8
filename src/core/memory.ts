import { constants } from 'node:buffer';
import { isSharedArrayBuffer } from 'node:util/types';
import { addon, type Handle } from './addon.js';
import { checkRange, invalid, wholeNumberOr } from './arguments.js';
import { WorkSet } from './async.js';
import type { Deadline } from './deadline.js';
import { STAGING_HINT, type DmabufPart } from './dmabuf.js';
import { FarlaneError } from './errors.js';
import { mapFile, pathToShare, watchFile, type FileSource, type MappedFile } from './shared-file.js';
import { SliceIndex, type Slice } from './slice-index.js';
import { attempt, errnoName, memoryLimitBytes, systemError } from './system-error.js';

/** Where some bytes begin in a memory. */
export interface Placement {
  memory: Memory;
  offset: number;
}

/** The part of a SharedArrayBuffer that a memory has borrowed. */
interface BorrowedSlice extends Slice {
  memory: Memory;
}

/** For the buffers behind views of allocated memory. */
const placementsByBuffer = new WeakMap<ArrayBufferLike, Placement>();
const slicesByBuffer = new WeakMap<ArrayBufferLike, SliceIndex<BorrowedSlice>>();
// Native threads and RDMA devices use a borrowed SharedArrayBuffer by its address, so it is kept alive here.
const unreleased = new Set<Memory>();

export function sharedBytesOf(memory: unknown): Uint8Array<SharedArrayBuffer> {
  const view = isSharedArrayBuffer(memory) ? new Uint8Array(memory) : memory;
  if (!ArrayBuffer.isView(view) || !isSharedArrayBuffer(view.buffer) || view.byteLength === 0) {
    const { message } = invalid(
      'the memory to register',
      'a SharedArrayBuffer, or a view of one, that is not empty',
      memory,
    );
    const hint =
      typeof memory === 'string'
        ? 'An engine registers a file as { path }.'
        : 'Any other buffer can be detached while a peer uses it. Use allocate(), and fill its view().';
    throw new FarlaneError('INVALID_ARGUMENT', message, { hint });
  }
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/**
 * `allocated` is a memfd of our own, `borrowed` part of a SharedArrayBuffer, and `file` part of a file that others may
 * have mapped too, and that may shrink.
 */
export const hostMemoryKinds = ['allocated', 'borrowed', 'file'] as const;
/** `dmabuf` is a device's memory, which the processor never touches. */
export const memoryKinds = [...hostMemoryKinds, 'dmabuf'] as const;
export type MemoryKind = (typeof memoryKinds)[number];

const LARGE_VIEW_BYTES = 64 * 2 ** 10;

const deviceMemoryRefusal = (limit: string): FarlaneError =>
  new FarlaneError('UNSUPPORTED', `the region is device memory, which ${limit}`, { hint: STAGING_HINT });

let lastMemoryId = 0;

/** Bytes that cannot be moved, freed or detached while native code uses them. */
export class Memory {
  /** No other memory of this thread ever gets the same id. */
  readonly id = ++lastMemoryId;
  readonly kind: MemoryKind;
  readonly isDevice: boolean;
  /** Of the device that has it, if that is known. */
  pciAddress: string | undefined;
  readonly handle: Handle<'memory'>;
  readonly byteLength: number;
  /** The engine that it belongs to. */
  readonly owner: object;
  /** The calls that use it as their local side. */
  readonly calls = new WorkSet<Deadline>();
  closed = false;
  /** Its file has shrunk. */
  failure: FarlaneError | undefined;
  onFailure: ((failure: FarlaneError) => void) | undefined;
  /** Processes other than our peers may have it mapped, and would see a late write even after we discard our mapping. */
  isShared = false;
  isGranted = false;
  /** Its file is sealed against new writable mappings. A seal is permanent, so shared and granted memory gets none. */
  isSealedReadOnly = false;
  #borrowed: Uint8Array | undefined;
  #file: MappedFile | undefined;
  #isSlice = false;
  #whole: ArrayBuffer | undefined;
  readonly #cleanups: (() => void | Promise<void>)[] = [];

  private constructor(owner: object, kind: MemoryKind, handle: Handle<'memory'>, byteLength: number) {
    this.owner = owner;
    this.kind = kind;
    this.isDevice = kind === 'dmabuf';
    this.handle = handle;
    this.byteLength = byteLength;
    unreleased.add(this);
  }

  static allocate(owner: object, byteLength: number, { hugetlb = false } = {}): Memory {
    const context = `cannot allocate ${byteLength} bytes`;
    // The kernel allocates pages when they are touched, so too large a size would fail only later, and kill the process.
    const limitBytes = memoryLimitBytes();
    if (byteLength > limitBytes) {
      throw new FarlaneError('LIMIT_EXCEEDED', `${context}: this host or container has ${limitBytes} bytes of memory`);
    }
    try {
      return new Memory(owner, 'allocated', addon.allocateMemory(byteLength, hugetlb), byteLength);
    } catch (error) {
      if (!hugetlb || errnoName(error) !== 'ENOMEM') throw systemError(context, error);
      throw new FarlaneError('LIMIT_EXCEEDED', `${context}: too few of the kernel's reserved huge pages are free`, {
        hint: 'See HugePages_Free in /proc/meminfo. Raise vm.nr_hugepages, or start the engine without `hugetlb`.',
        cause: error,
      });
    }
  }

  static borrow(owner: object, shared: Uint8Array<SharedArrayBuffer>): Memory {
    const memory = new Memory(owner, 'borrowed', addon.borrowMemory(shared), shared.byteLength);
    memory.#borrowed = shared;
    const slices = slicesByBuffer.get(shared.buffer) ?? new SliceIndex();
    const slice = { memory, start: shared.byteOffset, length: shared.byteLength };
    slicesByBuffer.set(shared.buffer, slices);
    slices.add(slice);
    memory.beforeRelease(() => slices.delete(slice));
    return memory;
  }

  static map(owner: object, source: FileSource): Memory {
    const file = mapFile(source);
    const memory = new Memory(owner, 'file', file.handle, file.byteLength);
    memory.#file = file;
    memory.isShared = true;
    memory.beforeRelease(watchFile(file.handle, () => memory.hasFailed()));
    return memory;
  }

  /** The caller's descriptor stays its own, and can be closed at once. */
  static adopt(owner: object, { descriptor, offset, byteLength, pciAddress }: DmabufPart, numaNode: number): Memory {
    const adopt = (): Handle<'memory'> => addon.adoptDmabuf(descriptor, offset, byteLength, numaNode);
    const memory = new Memory(owner, 'dmabuf', attempt('cannot keep the dma-buf', adopt), byteLength);
    memory.pciAddress = pciAddress;
    return memory;
  }

  /** The memory of `owner` that the bytes are a view of, or else a discarded memory that they were a view of. */
  static locate(owner: object, bytes: ArrayBufferView): Placement | undefined {
    return Memory.#search(bytes, (memory) => (memory.closed ? memory.kind !== 'borrowed' : memory.owner === owner));
  }

  /** The open memory that the bytes are a view of, whoever owns it. */
  static find(bytes: Uint8Array): Placement | undefined {
    return Memory.#search(bytes, (memory) => !memory.closed);
  }

  static #search(
    { buffer, byteOffset, byteLength }: ArrayBufferView,
    accepts: (memory: Memory) => boolean,
  ): Placement | undefined {
    const placement = placementsByBuffer.get(buffer);
    if (placement) {
      return accepts(placement.memory)
        ? { memory: placement.memory, offset: placement.offset + byteOffset }
        : undefined;
    }
    const slice = slicesByBuffer.get(buffer)?.find(byteOffset, byteLength, ({ memory }) => accepts(memory));
    return slice && { memory: slice.memory, offset: byteOffset - slice.start };
  }

  /** Where it begins in its file. */
  get fileOffset(): number {
    return this.#file?.offset ?? 0;
  }

  /** A part of it, for native code to enforce. It has no views, and must be released before the whole is. */
  slice(offset: number, byteLength: number): Memory {
    const slice = new Memory(this.owner, this.kind, addon.sliceMemory(this.handle, offset, byteLength), byteLength);
    slice.#isSlice = true;
    slice.pciAddress = this.pciAddress;
    return slice;
  }

  share(): { path: string; offset: number; byteLength: number } {
    this.checkOpen();
    if (this.isDevice) throw deviceMemoryRefusal('no process can map');
    if (this.kind === 'borrowed') {
      const hint = 'Post the SharedArrayBuffer to a worker, or use allocate() for memory that other processes can map.';
      throw new FarlaneError('UNSUPPORTED', 'the region lies in a SharedArrayBuffer, which has no path', { hint });
    }
    if (this.isSealedReadOnly) {
      const message = 'the region has been sealed against writing, since a peer has mapped it as read-only';
      throw new FarlaneError('UNSUPPORTED', message, { hint: 'Call share() before you expose the region.' });
    }
    const path = attempt('cannot share the region', () => pathToShare(this.handle, this.#file?.path));
    this.isShared = true;
    return { path, offset: this.fileOffset, byteLength: this.byteLength };
  }

  /** Checks whether its file has shrunk, if it has one that can. */
  hasFailed(): boolean {
    if (this.#file === undefined || this.failure || addon.memoryIsIntact(this.handle))
      return this.failure !== undefined;
    const message = `the region has failed: ${this.#file.title} has shrunk under it, or its file system is full`;
    this.failure = new FarlaneError('FILE_CHANGED', message, {
      hint: 'Close the region, and register the file again.',
    });
    this.onFailure?.(this.failure);
    return true;
  }

  checkIntact(): void {
    if (this.hasFailed()) throw this.failure!;
  }

  checkOpen(): void {
    if (this.closed) throw new FarlaneError('CLOSED', 'the region is closed');
    this.checkIntact();
  }

  /** Checks a range as a user gave it, and fills in the defaults. */
  rangeOf(offset: unknown, length: unknown): [offset: number, length: number] {
    this.checkOpen();
    const start = wholeNumberOr(0, 'offset', offset);
    const byteLength = wholeNumberOr(Math.max(0, this.byteLength - start), 'length', length);
    checkRange('the region', start, byteLength, this.byteLength);
    return [start, byteLength];
  }

  view(offset: number, length: number): Buffer {
    if (this.isDevice) throw deviceMemoryRefusal('the processor cannot read or write');
    if (length > constants.MAX_LENGTH) {
      const message = `cannot view ${length} bytes: a Buffer holds at most ${constants.MAX_LENGTH} in this Node`;
      throw new FarlaneError('LIMIT_EXCEEDED', message, { hint: 'Take smaller views, or use Node 22 or later.' });
    }
    if (this.#borrowed) return Buffer.from(this.#borrowed.buffer, this.#borrowed.byteOffset + offset, length);
    // Whoever takes a view may be about to fill it.
    if (length >= LARGE_VIEW_BYTES) addon.noteMemoryUse(this.handle);
    if (this.byteLength > constants.MAX_LENGTH) return Buffer.from(this.#window(offset, length));
    // A user can detach it, which leaves it empty.
    if (!this.#whole?.byteLength) this.#whole = this.#window(0, this.byteLength);
    return Buffer.from(this.#whole, offset, length);
  }

  /** For what must be undone before the bytes go, such as a registration. */
  beforeRelease(cleanup: () => void | Promise<void>): void {
    this.#cleanups.push(cleanup);
  }

  /** Call it once no call and no peer uses the memory. Views of mapped memory show zeros from then on. */
  async release(): Promise<void> {
    this.closed = true;
    try {
      this.#file = undefined;
      for (const cleanup of this.#cleanups.splice(0)) await cleanup();
      if (this.kind !== 'borrowed' && !this.#isSlice) await addon.discardMemory(this.handle);
    } catch (error) {
      throw systemError(`cannot release ${this.byteLength} bytes`, error);
    }
    addon.release(this.handle);
    this.#whole = undefined;
    unreleased.delete(this);
  }

  #window(offset: number, length: number): ArrayBuffer {
    const buffer = addon.viewMemory(this.handle, offset, length);
    placementsByBuffer.set(buffer, { memory: this, offset });
    return buffer;
  }
}
