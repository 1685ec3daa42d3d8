// Waiting for a version, or for its workers. Holders and the catalogue say at once when something has changed.
import {
  allowBriefly,
  Backoff,
  Condition,
  FarlaneError,
  hasCode,
  messageOf,
  quote,
  within,
  type Deadline,
} from '../core/index.js';
import type { Finder, FoundVersion } from './finder.js';
import { isNewer } from './manifest/manifest.js';
import type { Parts } from './parts/parts.js';
import { isOutOfReach } from './peer-timeout.js';
import type { StoreContext } from './store-context.js';
import type { Checkpoint, WaitForOptions } from './types.js';

/** Looking again without news makes up for outages, and for a service that cannot be watched. */
const FIRST_LOOK_MS = 50;
const LONGEST_LOOK_MS = 1000;

/** How far a wait has come, for the message of its timeout. */
interface State {
  text: string;
}

async function explainingTimeout<Result>(state: State, waiting: () => Promise<Result>): Promise<Result> {
  try {
    return await waiting();
  } catch (error) {
    if (!hasCode(error, 'TIMEOUT')) throw error;
    throw new FarlaneError('TIMEOUT', `${error.message}: ${state.text}`, { cause: error });
  }
}

async function lookUntilFound<Found>(
  { inventory }: StoreContext,
  finder: Finder | undefined,
  name: string,
  look: () => Promise<Found | undefined>,
  state: State,
  deadline: Deadline,
): Promise<Found> {
  const news = new Condition();
  return within(deadline, 'following the news', Infinity, async (life) => {
    const followOwn = async (): Promise<void> => {
      while (await life.allow(inventory.changes.next())) news.announce();
    };
    void followOwn();
    try {
      for (let backoff: Backoff | undefined; ;) {
        const changed = news.next();
        const found = await look().catch((error: unknown) => {
          if (!isOutOfReach(error)) throw error;
          if (!deadline.expired) state.text = messageOf(error);
        });
        if (found) return found;
        if (!backoff) finder?.follow(name, () => news.announce(), life);
        await allowBriefly(changed, (backoff ??= new Backoff(FIRST_LOOK_MS, LONGEST_LOOK_MS)).nextMs(), deadline);
        deadline.throwIfExpired();
      }
    } finally {
      life.expire(new FarlaneError('CLOSED', 'the wait is over'));
    }
  });
}

/** A trainer that has resumed from before a step will make it anew, so what is left of the earlier run does not count. */
const hasReached = (latest: Checkpoint | undefined, step: number | undefined): boolean =>
  latest !== undefined && (step === undefined || (latest.step ?? -1) >= step);

function skipped(name: string, latest: Checkpoint, step: number): FarlaneError {
  const message = `${quote(name)} is at step ${latest.step}, and nobody offers step ${step}`;
  return new FarlaneError('CHECKPOINT_NOT_FOUND', message, {
    hint: 'Wait with minStep, or publish with a larger keepSteps.',
  });
}

async function lookFor(
  { history }: StoreContext,
  finder: Finder,
  name: string,
  { step, held }: { step?: number | undefined; held?: Checkpoint | undefined },
  state: State,
  deadline: Deadline,
): Promise<FoundVersion | undefined> {
  const latest = await history.look(finder, name, { held, isPolling: true }, deadline);
  const { step: latestStep, version } = latest?.checkpoint ?? {};
  const which = `version ${version}, with ${latestStep === undefined ? 'no step' : `step ${latestStep}`}`;
  state.text = latest
    ? [`the latest is ${which}`, finder.whatIsPending ?? []].flat().join(', and ')
    : finder.notFound(name).message;
  if (!hasReached(latest?.checkpoint, step)) return undefined;
  if (step === undefined || latest!.checkpoint.step === step) return latest;
  const found = await finder.narrowedTo({ step }).latest(name, deadline);
  if (found) return found;
  throw skipped(name, latest!.checkpoint, step);
}

export async function waitForVersion(
  context: StoreContext,
  finder: Finder,
  name: string,
  { newerThan, minStep, step, held }: WaitForOptions & { held: Checkpoint | undefined },
  describePayload: () => Promise<Checkpoint | undefined> | undefined,
  deadline: Deadline,
): Promise<Checkpoint> {
  const state = { text: 'nobody has answered' };
  const look = async (): Promise<Checkpoint | undefined> => {
    const found = await lookFor(context, finder, name, { step, held }, state, deadline);
    const checkpoint = found?.checkpoint ?? (step === undefined ? await describePayload() : undefined);
    return hasReached(checkpoint, minStep) && (!newerThan || isNewer(checkpoint!, newerThan)) ? checkpoint : undefined;
  };
  return { ...(await explainingTimeout(state, () => lookUntilFound(context, finder, name, look, state, deadline))) };
}

/** Without a finder, it waits for a version that this store makes. */
export async function waitForReplicas(
  context: StoreContext,
  parts: Parts,
  finder: Finder | undefined,
  name: string,
  { step, count }: { step: number | undefined; count: number },
  deadline: Deadline,
): Promise<Checkpoint & { replicaCount: number }> {
  const state = { text: 'it has not been published' };
  /** The last part of ours that it has waited for. */
  let awaited: Checkpoint | undefined;
  const look = async (): Promise<Pick<FoundVersion, 'checkpoint' | 'publisher'> | undefined> => {
    const pending = parts.named(name).findLast(({ listing }) => step === undefined || listing.step === step);
    if (pending?.refusal) throw new FarlaneError('INVALID_ARGUMENT', pending.refusal);
    if (pending) {
      awaited = pending.manifest.checkpoint;
      state.text = pending.whatIsMissing;
      return undefined;
    }
    const ours = context.tallies.published(name);
    const checkpoint = ours.findLast((each) => step === undefined || each.step === step);
    // The workers of an earlier version say nothing of that part's.
    if (awaited && (checkpoint?.publishedAtMs ?? 0) < awaited.publishedAtMs) {
      const message = `our part of step ${awaited.step} of ${quote(name)} was withdrawn or replaced before it made a version`;
      throw new FarlaneError('CHECKPOINT_NOT_FOUND', message);
    }
    if (checkpoint && hasReached(ours.at(-1), step)) return { checkpoint };
    if (!finder && step !== undefined && hasReached(ours.at(-1), step)) throw skipped(name, ours.at(-1)!, step);
    const found = finder && (await lookFor(context, finder, name, { step }, state, deadline));
    return found && { checkpoint: found.checkpoint, publisher: found.publisher ?? found.holders[0] };
  };
  return explainingTimeout(state, async () => {
    const { checkpoint, publisher } = await lookUntilFound(context, finder, name, look, state, deadline);
    const onCount = (counted: number): void => void (state.text = `${counted} of ${count} workers have it`);
    onCount(context.tallies.countOf(checkpoint.version));
    const replicaCount = await context.tallies.waitFor(checkpoint.version, count, publisher, onCount, deadline);
    return { ...checkpoint, replicaCount };
  });
}
