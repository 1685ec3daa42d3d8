import type { Transport } from 'farlane';
import { KiB, MiB } from '../support/bytes.js';
import { KEY_COUNT, MAX_VALUE_BYTES, PAGED } from './cache-model.js';
import type { CallPlan } from './call-plan.js';
import { planFault, type Fault } from './faults.js';
import { Random } from './random.js';

export const MAX_BATCH_KEYS = 8;
export const USER_COUNT = 5;
/** Beside the one holder that stays. */
const MAX_GUEST_HOLDERS = 4;

/** A crowded cache evicts all the time, and its paths fail. A roomy one has only planned changes, and may not miss. */
export type Phase = 'crowded' | 'roomy';
export type CacheOperation = 'put' | 'get' | 'sizes' | 'prefixLength' | 'remove' | 'clear';

export interface CacheCallPlan {
  op: CacheOperation;
  shape: 'single' | 'many' | 'pages' | 'ranges';
  memory: 'region' | 'buffer';
  keys: number[];
  /** Where a value is cut into its two pieces. */
  cutBytes: number;
  cancel?: CallPlan['cancel'];
}

export interface HolderPlan {
  lendBytes: number;
  host: string;
}

export type CacheChange = { afterMs: number } & (
  ({ kind: 'join' } & HolderPlan) | { kind: 'closeCache' | 'closeEngine'; guest: number }
);

/** Each user makes its calls in order, and all else happens at once. */
export interface CacheRound {
  callsByUser: CacheCallPlan[][];
  changes: CacheChange[];
  fault?: Fault & { afterMs: number; node: number };
}

export function planTraffic(random: Random): CacheCallPlan {
  const op = random.chance(0.15) ? random.pick(['sizes', 'prefixLength']) : random.pick(['put', 'get']);
  const call = planCall(random, op);
  if (!random.chance(0.15)) return call;
  const by = random.pick(['abort', 'timeout']);
  return { ...call, cancel: { by, afterMs: random.between(by === 'abort' ? 0 : 1, 4) } };
}

export const planRemoval = (random: Random): CacheCallPlan => planCall(random, random.chance(0.1) ? 'clear' : 'remove');

function planCall(random: Random, op: CacheOperation): CacheCallPlan {
  const shape = random.pick(['single', 'many', 'pages', 'ranges']);
  const count = shape === 'single' ? 1 : random.between(1, MAX_BATCH_KEYS);
  return {
    op,
    shape,
    memory: random.chance(0.7) ? 'region' : 'buffer',
    // A batch may name a key twice.
    keys: Array.from({ length: count }, () => random.between(0, (shape === 'pages' ? PAGED.keyCount : KEY_COUNT) - 1)),
    cutBytes: random.magnitude(MAX_VALUE_BYTES) - 1,
  };
}

/** Some crowded holders are too small for the largest values. A roomy one could hold all keys twice. */
export function planHolder(random: Random, phase: Phase): HolderPlan {
  const lendBytes = phase === 'crowded' ? random.between(32, 256) * KiB : random.between(12, 36) * MiB;
  return { lendBytes, host: `host ${random.between(0, 2)}` };
}

/** It depends on nothing that happens in the run, so a seed always gives the same rounds. */
export function planCacheRounds(seed: number, transport: Transport, phase: Phase, roundCount: number): CacheRound[] {
  const random = new Random(seed);
  let guestCount = 0;
  const planChanges = (count: number): CacheChange[] => {
    let joinCount = 0;
    const changes = Array.from({ length: count }, (): CacheChange => {
      const afterMs = random.between(0, 5);
      if (guestCount > 0 && random.chance((guestCount + joinCount - 1) / (MAX_GUEST_HOLDERS - 1))) {
        return { kind: random.pick(['closeCache', 'closeEngine']), afterMs, guest: random.between(0, --guestCount) };
      }
      joinCount++;
      return { kind: 'join', afterMs, ...planHolder(random, phase) };
    });
    guestCount += joinCount;
    return changes;
  };
  const planUsersCall = () => (random.chance(0.05) ? planRemoval(random) : planTraffic(random));
  return Array.from({ length: roundCount }, (_, index) => ({
    callsByUser: Array.from({ length: USER_COUNT }, () => Array.from({ length: random.between(1, 5) }, planUsersCall)),
    changes: planChanges(index === 0 ? 2 : random.chance(0.25) ? random.pick([1, 1, 2]) : 0),
    fault:
      phase === 'crowded' && random.chance(0.3)
        ? { ...planFault(random, transport === 'rdma'), afterMs: random.between(0, 4), node: random.between(0, 99) }
        : undefined,
  }));
}
