// A thread that runs one heavy query, or parses a long one, at a time. It is stopped by being ended, so it checks no deadline.
import { parentPort } from 'node:worker_threads';
import { ignore } from '../../core/errors.js';
import { Budget } from '../execution/budget.js';
import type { Data } from '../execution/context.js';
import { execute } from '../execution/execute.js';
import { planHere } from '../query/plan-cache.js';
import type { Explored, Remote } from '../storage/backend.js';
import { failureOf, type FromWorker, type RemoteCall, type ToWorker } from './messages.js';

const port = parentPort!;
const waiting = new Map<number, (value: unknown) => void>();
let data: Data;
let lastNumber = 0;

const post = (message: FromWorker, transfers?: ArrayBuffer[]): void => port.postMessage(message, transfers);
const postFailure = (error: unknown): void => post({ type: 'failed', failure: failureOf(error) });

function ask<Value>(call: RemoteCall): Promise<Value> {
  post({ type: 'call', callId: ++lastNumber, call });
  return new Promise((resolve) => waiting.set(lastNumber, resolve as (value: unknown) => void));
}

const remote: Remote = {
  idsOf: (keys) => ask({ method: 'idsOf', keys }),
  keysOf: (ids) => ask({ method: 'keysOf', ids }),
  async *explore(steps, input) {
    const cursor = ++lastNumber;
    let next = await ask<Explored | undefined>({ method: 'next', cursor, start: { steps, input } });
    try {
      for (; next; next = await ask<Explored | undefined>({ method: 'next', cursor })) yield next;
    } finally {
      if (next) post({ type: 'call', callId: 0, call: { method: 'leave', cursor } });
    }
  },
};

port.on('message', (message: ToWorker) => {
  if (message.type === 'data') data = { partition: message.partition, statistics: message.statistics };
  else if (message.type === 'answer') {
    waiting.get(message.callId)?.(message.value);
    waiting.delete(message.callId);
  } else if (message.type === 'parse') {
    planHere(message.source)
      .then((plan) => post({ type: 'done', value: plan }))
      .catch(postFailure);
  } else {
    const { prepared, request, hasRemote } = message;
    waiting.clear();
    execute(prepared, hasRemote ? { ...data, remote } : data, request, new Budget(request.memoryBytes, ignore))
      .then((outcome) =>
        post(
          { type: 'done', value: outcome },
          outcome.tables.map(({ ids }) => ids.buffer as ArrayBuffer),
        ),
      )
      .catch(postFailure);
  }
});
