// The requests by which a client shares its memory.
import { closeSync } from 'node:fs';
import * as v from 'valibot';
import { whole } from '../core/index.js';
import { probeDeviceMemory } from './device-probe.js';
import { operation, type Operation } from './operation.js';

export const memoryOperations: Record<string, Operation> = {
  'memory.share': operation(
    {
      memory: whole(),
      tag: whole(),
      address: whole(),
      offset: v.optional(whole()),
      byteLength: whole(),
      dmabuf: v.optional(v.boolean()),
      pciAddress: v.nullish(v.string()),
    },
    async ({ memory, tag, address, offset, byteLength, dmabuf, pciAddress }, { session, wait }) => {
      const fd = session.receiveDescriptor(tag);
      const source = dmabuf ? { dmabufFd: fd, pciAddress: pciAddress ?? undefined } : { fd };
      const region = await session.engine.register({ ...source, offset, byteLength }).finally(() => closeSync(fd));
      // A client that has given up may have sent its `free` already.
      if (wait.signal.aborted) await region.close();
      else await session.memory.add(memory, address, region);
      return {};
    },
  ),
  'memory.probe': operation({ memory: whole() }, async ({ memory }, { session, wait }) => ({
    binary: await probeDeviceMemory(session.engine, session.memory.regionOf(memory), wait),
  })),
  'memory.free': operation({ memory: whole() }, async ({ memory }, { session }) => {
    await session.memory.free(memory);
    return {};
  }),
};
