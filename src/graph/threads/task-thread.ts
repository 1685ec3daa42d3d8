// A thread that serves one load or one merge, so that all the memory that it needed on the way goes back when it ends.
import { parentPort, Worker } from 'node:worker_threads';
import { attempt, FarlaneError, systemError, type Deadline } from '../../core/index.js';
import { errorOf, failureOf, type Failure } from './messages.js';

type Ending<Result> = { type: 'done'; result: Result } | { type: 'failed'; failure: Failure };

/** `serve` takes the thread's other messages. What it gives, if anything, is posted back. */
export async function runOnThread<Result, Message extends { type: string } = never>(
  main: URL,
  task: unknown,
  deadline: Deadline,
  serve?: (message: Message) => Promise<object> | void,
): Promise<Result> {
  // The process's flags may be ones that a thread refuses, such as --input-type.
  const worker = attempt('cannot start a thread', () => new Worker(main, { workerData: task, execArgv: [] }));
  const outcome = new Promise<Result>((resolve, reject) => {
    const take = async (message: Ending<Result> | { type: 'other' }): Promise<void> => {
      if (message.type === 'done') return resolve(message.result);
      if (message.type === 'failed') throw errorOf(message.failure);
      const answer = serve!(message as Message);
      if (answer) worker.postMessage(await answer);
    };
    worker.on('message', (message: Ending<Result>) => void (deadline.expired || take(message).catch(reject)));
    worker.on('error', (error) => reject(systemError("the graph's thread failed", error)));
    worker.on('exit', () => reject(new FarlaneError('SYSTEM_ERROR', "the graph's thread ended early")));
  });
  try {
    return await deadline.race(outcome);
  } finally {
    // A thread that waits on a silent pipe cannot end yet, and must not hold up an abort.
    await deadline.allow(worker.terminate());
  }
}

/** On the thread: does its work, and posts how that ended. `context` begins the message of an error that is not ours. */
export async function finishThread<Result>(context: string, work: () => Result | Promise<Result>): Promise<void> {
  const post = (ending: Ending<Result>): void => parentPort!.postMessage(ending);
  try {
    post({ type: 'done', result: await work() });
  } catch (error) {
    post({ type: 'failed', failure: failureOf(systemError(context, error)) });
  }
}
