// Which version a fetch or a pull takes: the latest on offer, but never one that is older than what it may have had.
import { FarlaneError, quote } from '../core/index.js';
import { latestOf, type FoundVersion } from './finder.js';
import { CLOCK_TOLERANCE_MS, DATE_STEP_MS, nameVersion, OLDER_HINT } from './history.js';
import { isNewer, newerOf, type Manifest } from './manifest/manifest.js';
import { isOutOfReach } from './peer-timeout.js';
import type { Choice, FetchContext } from './retrieval.js';
import { passes } from './swarm/inventory.js';
import type { Checkpoint } from './types.js';

/** What the folder of a pull holds. */
export interface Destination {
  /** They are of no version that its record names. */
  hasUnknownFiles?: boolean;
  inFolder?: Manifest;
}

export function goesBack(offered: Checkpoint, had: Checkpoint): FarlaneError {
  const what = offered.isUnchecked ? "a payload of Mooncake's, which may be older" : nameVersion(offered);
  const message = `${quote(had.name)} would go back from ${nameVersion(had)}: the latest on offer is ${what}`;
  return new FarlaneError('CHECKPOINT_NOT_FOUND', message, {
    hint: `Wait for a holder of the newer one, or publish again. ${OLDER_HINT}`,
  });
}

/** Takes a version from what this node has of it. `failure` is the error if that is not enough. */
export function keep({ engine, inventory, finder }: FetchContext, manifest: Manifest, failure: unknown): Choice {
  const { checkpoint } = manifest;
  const { selection } = finder.filter;
  const held = inventory.withVersion(checkpoint.version, selection);
  const isServed = held && (held.isWhole || held.partHolders.length > 0 || (selection && held.selection === selection));
  return {
    checkpoint,
    holders: isServed ? [{ engineId: engine.id, address: engine.address }] : [],
    kept: { manifest, failure },
  };
}

/** Forgets the newer versions, so that the next call accepts this one and readers are not sent after bytes that may be gone. */
async function goBackTo({ history, inventory, deadline }: FetchContext, checkpoint: Checkpoint): Promise<void> {
  history.forgetAfter(checkpoint);
  const replicas = inventory.named(checkpoint.name, 'replica').filter(({ isFilling }) => !isFilling);
  await inventory.drop(
    replicas.filter(({ manifest }) => isNewer(manifest.checkpoint, checkpoint)),
    deadline,
  );
}

function insteadOf(
  context: FetchContext,
  older: FoundVersion,
  had: Checkpoint,
  inFolder: Manifest | undefined,
): Choice {
  const failure = goesBack(older.checkpoint, had);
  const manifest = [inFolder, context.inventory.withVersion(had.version)?.manifest].find(
    (each) => each?.checkpoint.version === had.version,
  );
  // Then the other version may really be the later one, and staying in silence would strand the caller.
  const isInDoubt = older.isFromPublisher || had.publishedAtMs > Date.now() + CLOCK_TOLERANCE_MS;
  if (!manifest || isInDoubt) throw failure;
  return keep(context, manifest, failure);
}

/** A store that has had no version may have restarted, so it takes none that is known to have been replaced. */
async function chooseFirst(context: FetchContext, name: string): Promise<Choice | undefined> {
  const { history, finder, deadline } = context;
  let newest = history.newest(name, { includesHeard: false });
  const onNewest = (known: Checkpoint): void => void (newest = newerOf(newest, known));
  // A version may be published between one holder's answer and another's, so it looks twice before it refuses.
  for (let isLastLook = false; ; isLastLook = true) {
    const latest = await history.look(finder, name, { held: undefined, onNewest, mayGoBack: () => true }, deadline);
    if (!latest || !newest || newest.publishedAtMs - latest.checkpoint.publishedAtMs < DATE_STEP_MS) return latest;
    if (isLastLook) throw goesBack(latest.checkpoint, newest);
  }
}

/** Only within the step that the caller has named does it not go back. */
async function chooseExact(context: FetchContext, name: string, inFolder: Manifest | undefined): Promise<Choice> {
  const { finder, inventory, allowOlder, deadline } = context;
  const own = [inFolder, inventory.listed(name, finder.filter)?.manifest]
    .filter((manifest) => manifest && passes(manifest.checkpoint, finder.filter))
    .reduce((best, next) => (!best || isNewer(next!.checkpoint, best.checkpoint) ? next : best), undefined);
  let failure: unknown;
  const answers = await finder.survey(name, {}, deadline).catch((error: unknown) => {
    if (!own || deadline.expired || !isOutOfReach(error)) throw error;
    failure = error;
    return [];
  });
  const found = latestOf(answers);
  if (found && (!own || allowOlder || !isNewer(own.checkpoint, found.checkpoint))) return found;
  failure ??= found ? goesBack(found.checkpoint, own!.checkpoint) : finder.notFound(name);
  if (!own) throw failure;
  return keep(context, own, failure);
}

/** Undefined if no Farlane store has the name. */
export async function choose(
  context: FetchContext,
  name: string,
  { hasUnknownFiles = false, inFolder }: Destination = {},
): Promise<Choice | undefined> {
  const { history, finder, allowOlder, deadline } = context;
  if (finder.isExact) return chooseExact(context, name, inFolder);
  const had = newerOf(history.had(name), inFolder?.checkpoint);
  if (!had && !allowOlder) return chooseFirst(context, name);
  // What is no older than the version that we had is safe to take, whoever is silent. What is older is refused below.
  const mayGoBack = (offered: Checkpoint): boolean => hasUnknownFiles && !allowOlder && !isNewer(had!, offered);
  const latest = await history.look(finder, name, { held: had, allowOlder, mayGoBack }, deadline);
  const offered = latest?.checkpoint ?? (had && (await context.describePayload(name)));
  if (!offered) return undefined;
  if (allowOlder) await goBackTo(context, offered);
  if (allowOlder || !had || !isNewer(had, offered)) return latest;
  if (!latest) throw goesBack(offered, had);
  return insteadOf(context, latest, had, inFolder);
}
