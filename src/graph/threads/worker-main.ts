// A thread that runs one heavy query, or parses a long one, at a time. It is stopped by being ended, so it checks no deadline.
import { parentPort, workerData } from 'node:worker_threads';
import { ignore } from '../../core/index.js';
import { Budget } from '../execution/budget.js';
import type { Data } from '../execution/context.js';
import { buffersOf, execute } from '../execution/execute.js';
import type { Outcome, Prepared } from '../execution/types.js';
import { useSlabCounts, type SlabCounts } from '../memory.js';
import { planHere } from '../query/plan-cache.js';
import type { UpdatePlan } from '../query/update-plan.js';
import { planUpdateHere } from '../query/update-request.js';
import type { Explored, Remote } from '../storage/backend.js';
import { failureOf, type FromWorker, type RemoteCall, type ToWorker } from './messages.js';

useSlabCounts(workerData as SlabCounts);

const port = parentPort!;
const waiting = new Map<number, (value: unknown) => void>();
const plans: Prepared[] = [];
let data: Data | undefined;
let lastNumber = 0;

const post = (message: FromWorker, transfers?: ArrayBuffer[]): void => port.postMessage(message, transfers);
const postFailure = (error: unknown): void => post({ type: 'failed', failure: failureOf(error) });

function ask<Value>(call: RemoteCall): Promise<Value> {
  post({ type: 'call', callId: ++lastNumber, call });
  return new Promise((resolve) => waiting.set(lastNumber, resolve as (value: unknown) => void));
}

const remote: Remote = {
  idsOf: (keys) => ask({ method: 'idsOf', keys }),
  keysOf: (ids, limits) => ask({ method: 'keysOf', ids, limits }),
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

async function runQuery({ prepared: sent, slot, request, hasRemote }: ToWorker & { type: 'query' }): Promise<Outcome> {
  const prepared = sent ?? plans[slot!]!;
  if (slot !== undefined) plans[slot] = prepared;
  using budget = new Budget(request.limits, ignore);
  return await execute(prepared, hasRemote ? { ...data!, remote } : data!, request, budget);
}

/** What this thread has worked out about a layer belongs to its arrays, of which each message brings another copy. */
function takeData({ partition, statistics }: Data): void {
  const [{ layer }, known] = [partition, data?.partition.layer?.arrays];
  const isKnown = layer && layer.arrays.id === known?.id;
  data = { partition: isKnown ? { ...partition, layer: { ...layer, arrays: known } } : partition, statistics };
}

const buffersOfUpdate = ({ terms, quads }: UpdatePlan): ArrayBuffer[] =>
  [terms.text, terms.starts, quads].map(({ buffer }) => buffer as ArrayBuffer);

port.on('message', (message: ToWorker) => {
  if (message.type === 'data') takeData(message);
  else if (message.type === 'answer') {
    waiting.get(message.callId)?.(message.value);
    waiting.delete(message.callId);
  } else if (message.type === 'parse') {
    planHere(message.source, message.limits)
      .then((plan) => post({ type: 'done', value: plan }))
      .catch(postFailure);
  } else if (message.type === 'parse update') {
    planUpdateHere(message.source, message.limits)
      .then((plan) => post({ type: 'done', value: plan }, buffersOfUpdate(plan)))
      .catch(postFailure);
  } else {
    waiting.clear();
    runQuery(message)
      .then((outcome) => post({ type: 'done', value: outcome }, buffersOf(outcome)))
      .catch(postFailure);
  }
});
