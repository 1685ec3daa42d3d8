import { FarlaneError, inContext, type ErrorCode } from '../../core/index.js';
import type { Outcome, Prepared, Request } from '../execution/types.js';
import { BusyError } from '../limits.js';
import type { MemoryLimits } from '../memory.js';
import type { Table } from '../model/table.js';
import type { Plan, QuerySource } from '../query/plan.js';
import type { UpdatePlan } from '../query/update-plan.js';
import type { Step } from '../storage/explore.js';
import type { Partition, Statistics } from '../storage/partition.js';

/** An error as it crosses between threads, which would lose its class. */
export interface Failure {
  code: ErrorCode;
  message: string;
  hint: string | undefined;
  isBusy: boolean;
}

/** V8 throws a RangeError where the stack, a string, a Map or an array can grow no further. */
export function queryErrorOf(error: unknown): FarlaneError {
  if (error instanceof FarlaneError) return error;
  return inContext('the request failed', error, error instanceof RangeError ? 'LIMIT_EXCEEDED' : 'SYSTEM_ERROR');
}

export function failureOf(cause: unknown): Failure {
  const error = queryErrorOf(cause);
  return { code: error.code, message: error.message, hint: error.hint, isBusy: error instanceof BusyError };
}

export const errorOf = ({ code, message, hint, isBusy }: Failure): FarlaneError =>
  isBusy ? new BusyError(message) : new FarlaneError(code, message, { hint });

/** Only the main thread has the engine, so it reaches the other nodes for the workers. */
export type RemoteCall =
  | { method: 'idsOf'; keys: readonly string[] }
  | { method: 'keysOf'; ids: Uint32Array; limits: MemoryLimits }
  | { method: 'next'; cursor: number; start?: { steps: readonly Step[]; input: Table } }
  | { method: 'leave'; cursor: number };

export type ToWorker =
  | { type: 'parse'; source: QuerySource; limits: MemoryLimits }
  | { type: 'parse update'; source: QuerySource; limits: MemoryLimits }
  | { type: 'data'; partition: Partition; statistics: Statistics }
  /** The worker keeps a plan in its `slot`, if it has one, and is sent only the slot from then on. */
  | { type: 'query'; prepared: Prepared | undefined; slot: number | undefined; request: Request; hasRemote: boolean }
  | { type: 'answer'; callId: number; value: unknown };

export type FromWorker =
  | { type: 'done'; value: Outcome | Plan | UpdatePlan }
  | { type: 'failed'; failure: Failure }
  | { type: 'call'; callId: number; call: RemoteCall };
