import { workerData } from 'node:worker_threads';
import type { Partition } from '../storage/partition.js';
import { finishThread } from '../threads/task-thread.js';
import { rebuild, withinMemory } from './rebuild.js';

await finishThread('cannot merge', () => withinMemory(() => rebuild(workerData as Partition)));
