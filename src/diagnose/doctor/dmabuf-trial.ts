import { addon, causeIdOf, Memory } from '../../core/index.js';
import { AccessFlag, Registration, type Device } from '../../rdma/index.js';

const TRIAL_BYTES = 4096;

/**
 * A real dma-buf would take a CUDA context, so this offers the card a memfd. A driver that takes dma-bufs gets as far as
 * finding that it is none, and any other says that it lacks the call.
 */
export async function takesDmabufs(device: Device): Promise<boolean> {
  const file = Memory.allocate(device, TRIAL_BYTES);
  const part = {
    descriptor: addon.shareMemory(file.handle),
    offset: 0,
    byteLength: TRIAL_BYTES,
    pciAddress: undefined,
  };
  const memory = Memory.adopt(device, part, -1);
  try {
    await (await Registration.create(device, memory, AccessFlag.localWrite)).close();
    return true;
  } catch (error) {
    return causeIdOf(error) !== 'gpudirect-not-enabled';
  } finally {
    await Promise.all([memory.release(), file.release()]);
  }
}
