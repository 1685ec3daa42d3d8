import { once } from 'node:events';
import { parentPort, workerData } from 'node:worker_threads';
import { finishThread } from '../threads/task-thread.js';
import { runLoadTask, type LoadHost, type LoadTask, type ThreadMessage } from './task.js';

const REPORT_INTERVAL_MS = 20;

const post = (message: ThreadMessage): void => parentPort!.postMessage(message);

async function ask<Answer>(message: ThreadMessage): Promise<Answer> {
  post(message);
  return (await once(parentPort!, 'message'))[0] as Answer;
}

let reportedAtMs = -Infinity;
const host: LoadHost = {
  report(progress) {
    if (progress.phase === 'reading' && performance.now() - reportedAtMs < REPORT_INTERVAL_MS) return;
    reportedAtMs = performance.now();
    post({ type: 'progress', progress });
  },
  nextBatch: () => ask({ type: 'batch' }),
  resolve: (staged) => ask({ type: 'resolve', staged }),
};

await finishThread('cannot load', () => runLoadTask(workerData as LoadTask, host));
