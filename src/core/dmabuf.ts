// Memory of a device, such as a GPU, that its driver has exported as a dma-buf.
import { fstatSync } from 'node:fs';
import { invalid, optional, OptionNames, wholeNumber, wholeNumberOr } from './arguments.js';
import { FarlaneError, messageOf } from './errors.js';

/** Part of a dma-buf. Only RDMA reaches it. */
export interface DmabufSource {
  dmabufFd: number;
  offset?: number;
  /** By default the rest of the dma-buf. */
  byteLength?: number;
  /** Of the GPU, such as `0000:3b:00.0`. With it the nearest cards are used, and without it all. */
  pciAddress?: string;
}

export interface DmabufPart {
  descriptor: number;
  offset: number;
  byteLength: number;
  /** As sysfs spells it. */
  pciAddress: string | undefined;
}

const sourceNames = OptionNames.of<DmabufSource>()(['dmabufFd', 'offset', 'byteLength', 'pciAddress']);

export const STAGING_HINT = 'Copy the bytes through host memory, which every transport reaches.';

export const isDmabufSource = (value: unknown): value is DmabufSource =>
  typeof value === 'object' && value !== null && 'dmabufFd' in value;

/** CUDA writes capitals, and nvidia-smi a domain of eight digits. */
function readPciAddress(value: unknown): string {
  const match = typeof value === 'string' && /^0{0,4}([\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.[0-7])$/i.exec(value);
  if (!match) throw invalid('pciAddress', 'a PCI address such as 0000:3b:00.0', value);
  return match[1]!.toLowerCase();
}

function sizeOf(descriptor: number): number {
  try {
    return fstatSync(descriptor).size;
  } catch (error) {
    const message = `cannot use descriptor ${descriptor} as a dma-buf: ${messageOf(error)}`;
    throw new FarlaneError('INVALID_ARGUMENT', message, { hint: 'Give a descriptor that is open.', cause: error });
  }
}

export function readDmabufSource(source: DmabufSource): DmabufPart {
  sourceNames.check(source, 'the dma-buf to register');
  const descriptor = wholeNumber('dmabufFd', source.dmabufFd, 0, 2 ** 31 - 1);
  const offset = wholeNumberOr(0, 'offset', source.offset);
  const pciAddress = optional(source.pciAddress, readPciAddress);
  const size = sizeOf(descriptor);
  const byteLength = optional(source.byteLength, (value) => wholeNumber('byteLength', value, 1)) ?? size - offset;
  if (byteLength > 0 && offset + byteLength <= size) return { descriptor, offset, byteLength, pciAddress };
  const wanted =
    byteLength > 0 ? `bytes ${offset} to ${offset + byteLength} lie outside it` : `nothing lies after byte ${offset}`;
  throw new FarlaneError('OUT_OF_RANGE', `the dma-buf of descriptor ${descriptor} has ${size} bytes, so ${wanted}`, {
    hint: 'The offset counts from the first byte that was exported.',
  });
}
