// Copies between packed places and ranges that may lie in runs, off the event loop.
import { addon, finishAll, Memory, type Placement } from '../../core/index.js';
import type { Region } from '../../transfer/index.js';
import { endOf, type Range } from '../manifest/boxes.js';
import type { Span } from './grants.js';

export interface RegionRange extends Range {
  readonly region: Region;
}

const placementOf = (range: RegionRange): Placement =>
  Memory.find(range.region.view(range.offset, endOf(range) - range.offset))!;

function numbersOf(packedOffset: number, { offset, length, steps = [] }: Range): number[] {
  return [packedOffset, offset, length, steps.length / 2, ...steps];
}

/** The packed places lie in one slot. */
export async function copyRanges(pairs: readonly [Span, RegionRange][], direction: 'pack' | 'unpack'): Promise<void> {
  if (pairs.length === 0) return;
  const slot = placementOf(pairs[0]![0]).memory;
  const numbersByMemory = new Map<Memory, number[]>();
  for (const [packed, range] of pairs) {
    const { memory, offset } = placementOf(range);
    if (!numbersByMemory.has(memory)) numbersByMemory.set(memory, []);
    numbersByMemory.get(memory)!.push(...numbersOf(packed.offset, { ...range, offset }));
  }
  await finishAll(
    [...numbersByMemory].map(([{ handle }, numbers]) =>
      addon.copyRanges(slot.handle, handle, Float64Array.from(numbers), direction === 'pack'),
    ),
  );
  // A region that has closed or failed meanwhile shows zeros. Asking it for a view throws the reason.
  for (const region of new Set(pairs.map(([, range]) => range.region))) region.view(0, 0);
}

/** It rejects with `ENODATA` where the file ends too soon. */
export function copyFileRange(packed: Span, fd: number, range: Range, direction: 'pack' | 'unpack'): Promise<void> {
  const { memory, offset } = placementOf(packed);
  return addon.copyFileRanges(memory.handle, fd, Float64Array.from(numbersOf(offset, range)), direction === 'pack');
}
