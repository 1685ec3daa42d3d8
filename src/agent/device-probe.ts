// A card can take a GPU's memory and still not reach it, as behind a translating IOMMU. Only real bytes tell.
import { FarlaneError, type WaitOptions } from '../core/index.js';
import type { Engine, Region } from '../transfer/index.js';

const MAX_PROBE_BYTES = 2 ** 20;

/**
 * Has a card read the region, and write its bytes back inverted. Gives what was read. Only the region's owner can see
 * its memory, so it is the one to compare.
 */
export async function probeDeviceMemory(engine: Engine, region: Region, wait: WaitOptions): Promise<Buffer> {
  if (!region.isDeviceMemory || region.byteLength > MAX_PROBE_BYTES) {
    throw new FarlaneError('INVALID_ARGUMENT', `a probe takes a dma-buf of at most ${MAX_PROBE_BYTES} bytes`);
  }
  // It stays open, since a cache that lends on this engine uses the same peer.
  const self = await engine.connect(engine.address, wait);
  await using grant = await region.grant({ access: 'read-write', to: self });
  const remote = await self.open(grant.token, wait);
  const bytes = Buffer.alloc(region.byteLength);
  await remote.read(bytes, wait);
  const inverted = bytes.map((byte) => ~byte);
  await remote.write(inverted, wait);
  return bytes;
}
