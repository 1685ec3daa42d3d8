// The entry of a `ChangingOwner`.
import { once } from 'node:events';
import { parentPort, workerData } from 'node:worker_threads';
import { Engine } from 'farlane';
import type { Change, OwnerData } from './changing-owner.js';

const { options, first, second, bystander, hasChanged } = workerData as OwnerData;
const port = parentPort!;
const exposure = { name: 'data', access: 'read-write' } as const;

const engine = await Engine.start(options);
const region = await engine.register(first, exposure);
port.postMessage(engine.address);

const [change] = (await once(port, 'message')) as [Change | 'end'];
if (change !== 'end') {
  const ended = once(port, 'message');
  if (change === 'the name moves') await engine.register(second, { ...exposure, replace: true });
  else await region.close();
  // The card gives the key that was just freed to this region.
  await engine.register(bystander, { ...exposure, name: 'bystander' });
  if (change === 'the memory is registered again') await engine.register(first, exposure);
  Atomics.store(hasChanged, 0, 1);
  Atomics.notify(hasChanged, 0);
  await ended;
}
await engine.close();
