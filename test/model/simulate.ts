import { inspect } from 'node:util';
import type { Transport } from 'farlane';
import type { SimulatedFabric } from '../support/simulated-fabric.js';
import { assertNoMisuse } from '../support/simulation.js';
import { planCacheRounds, type CacheRound, type Phase } from './cache-plan.js';
import { CacheWorld } from './cache-world.js';
import { planRounds, type Round } from './schedule.js';
import { withoutHanging } from './timing.js';
import { World } from './world.js';

export interface SimulationOptions {
  seed: number;
  transport: Transport;
  fabric?: SimulatedFabric;
  /** A longer run of a seed begins with the same rounds as a shorter one. */
  roundCount?: number;
  /** Lets a test break something, to see it caught. */
  beforeRound?: (world: World, index: number) => void;
}

function describeRound({ calls, ...rest }: Round): string {
  const brief = calls.map(({ moves, ...call }) => ({ ...call, moves: moves.length, op: moves[0]!.op }));
  return inspect({ calls: brief, ...rest }, { depth: 4, breakLength: 160 });
}

/** Plays the rounds of one seed. The seed fixes what is done and when it is begun, but not how threads interleave. */
export async function simulate({ seed, transport, fabric, roundCount = 200, beforeRound }: SimulationOptions) {
  const totals = { resolved: 0, rejected: 0, retries: 0, notifications: 0 };
  let stage = 'the start';
  try {
    await using world = await World.start(transport, fabric);
    await world.prepare();
    for (const [index, round] of planRounds(seed, transport, roundCount).entries()) {
      stage = `round ${index}: ${describeRound(round)}`;
      beforeRound?.(world, index);
      const results = await withoutHanging('the round', world.play(round));
      for (const { resolved } of results) totals[resolved ? 'resolved' : 'rejected']++;
    }
    stage = 'the end';
    await world.finish();
    if (fabric) assertNoMisuse(fabric);
    return {
      ...totals,
      grants: world.grantCount,
      retries: world.initiator.stats().retries,
      notifications: world.ledger.arrivalCount,
    };
  } catch (error) {
    throw failureOf(error, stage, seed, `--transport ${transport} --subject engine`);
  }
}

function describeCacheRound({ callsByUser, ...rest }: CacheRound): string {
  const users = callsByUser.map((calls) =>
    calls.map(({ op, keys, cancel }) => `${op} ${keys.join()}${cancel ? ` (${cancel.by})` : ''}`).join('; '),
  );
  return inspect({ ...rest, users }, { depth: 4, breakLength: 200 });
}

export interface CacheSimulationOptions extends Omit<SimulationOptions, 'beforeRound'> {
  phase: Phase;
  beforeRound?: (world: CacheWorld, index: number) => Promise<void>;
}

/** The same for a cache. The ids of its holders, and so where each key lies, differ from run to run. */
export async function simulateCache(options: CacheSimulationOptions) {
  const { seed, transport, phase, fabric, roundCount = 100, beforeRound } = options;
  let stage = 'the start';
  try {
    await using world = await CacheWorld.start(transport, phase, fabric);
    await withoutHanging('the start', world.prepare());
    for (const [index, round] of planCacheRounds(seed, transport, phase, roundCount).entries()) {
      stage = `round ${index} of the ${phase} cache: ${describeCacheRound(round)}`;
      await beforeRound?.(world, index);
      await withoutHanging('the round', world.play(round));
    }
    stage = `the end of the ${phase} cache`;
    await withoutHanging('the end', world.finish());
    if (fabric) assertNoMisuse(fabric);
    return world.counts;
  } catch (error) {
    throw failureOf(error, stage, seed, `--transport ${transport} --subject cache`);
  }
}

function failureOf(error: unknown, stage: string, seed: number, flags: string): Error {
  const replay = `FARLANE_SEED=${seed} npm run simulate -- ${flags}`;
  return new Error(`${inspect(error)}\nin ${stage}\nReplay: ${replay}`, { cause: error });
}
