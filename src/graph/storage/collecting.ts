import { byteLengthOf } from './layer.js';
import type { Partition } from './partition.js';

/** V8 begins a full collection once the memory outside its heap has grown by 64 MiB. */
const BALLAST_BYTES = 128 * 2 ** 20;
/** Less than this is not worth a collection. */
const MIN_GARBAGE_BYTES = 16 * 2 ** 20;
/** By then most queries have let go of the old arrays. */
const DELAY_MS = 250;

let garbageBytes = 0;
let timer: NodeJS.Timeout | undefined;

function askForCollection(): void {
  [garbageBytes, timer] = [0, undefined];
  try {
    new ArrayBuffer(BALLAST_BYTES);
  } catch {
    // V8 has collected all that it can before it refuses.
  }
}

/**
 * V8 does not count shared memory, so arrays that a merge or a load has replaced would stay until something else fills the heap.
 * An ordinary buffer does count, and takes no memory while it is not touched.
 */
export function collectSoon(replaced: Partition): void {
  garbageBytes += byteLengthOf(replaced);
  if (garbageBytes >= MIN_GARBAGE_BYTES) timer ??= setTimeout(askForCollection, DELAY_MS).unref();
}
