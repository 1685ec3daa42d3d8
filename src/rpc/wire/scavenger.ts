import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

const MiB = 2 ** 20;
/** Measured: from 8 to 16 MiB, a process with a small heap has no full collections, and scavenges take little time. */
const INTERVAL_BYTES = 12 * MiB;
/** Once glibc has freed a block of this size, it keeps twice as much free memory before it gives any to the kernel. */
const TRIM_BLOCK_BYTES = 16 * MiB;

type Collect = (options: { type: 'minor' }) => void;

/** V8 gives `gc` to the contexts that are made while its flag is set. */
function findCollect(): Collect | undefined {
  const find = (): Collect | undefined => runInNewContext('globalThis.gc') as Collect | undefined;
  const exposed = find();
  if (exposed) return exposed;
  setFlagsFromString('--expose-gc');
  try {
    return find();
  } finally {
    setFlagsFromString('--no-expose-gc');
  }
}

/**
 * Received bytes are the program's for good, so only the collector can tell when their memory is free. V8 by itself
 * looks after 32 MiB, by when it has begun a full collection, and glibc then gives the pages to the kernel, from which
 * they come back by faults. Together that takes longer than receiving. So the young generation is collected sooner.
 */
class Scavenger {
  #leftBytes = INTERVAL_BYTES;
  #collect: Collect | undefined;
  #hasBegun = false;

  allocate(byteLength: number): Buffer {
    this.noteAllocation(byteLength);
    return Buffer.allocUnsafe(byteLength);
  }

  noteAllocation(byteLength: number): void {
    if ((this.#leftBytes -= byteLength) > 0) return;
    if (!this.#hasBegun) {
      this.#hasBegun = true;
      this.#collect = findCollect();
      // It is never touched, and the scavenge frees it.
      Buffer.allocUnsafeSlow(TRIM_BLOCK_BYTES);
    }
    this.#leftBytes = INTERVAL_BYTES;
    this.#collect?.({ type: 'minor' });
  }
}

export const scavenger = new Scavenger();
