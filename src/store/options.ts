import {
  checkFunction,
  checkWaitOptions,
  controlLimits,
  FarlaneError,
  flagOr,
  invalid,
  listOf,
  optional,
  OptionNames,
  text,
  wholeNumber,
} from '../core/index.js';
import type { Engine, Peer } from '../transfer/index.js';
import { storeLimits } from './limits.js';
import { VERSION_DIGITS } from './manifest/manifest.js';
import type { Filter } from './swarm/inventory.js';
import type {
  Checkpoint,
  FetchOptions,
  FetchTensorsOptions,
  FindOptions,
  ListTensorsOptions,
  OwnerOptions,
  PartNumber,
  ProgressOptions,
  PublishOptions,
  PullOptions,
  SeedOptions,
  VersionOptions,
  WaitForOptions,
  WaitForReplicasOptions,
} from './types.js';

const waiting = ['signal', 'timeoutMs'] as const;
const choosing = [...waiting, 'from', 'step', 'version', 'allowOlder'] as const;
const fetching = [...choosing, 'onProgress', 'only', 'share', 'countAs', 'owner'] as const;

const optionNames = {
  publish: OptionNames.of<PublishOptions>()([
    ...waiting,
    'onProgress',
    'shardBytes',
    'allowOutsideLinks',
    'asNew',
    'step',
    'part',
    'from',
    'keepSteps',
    'onRelease',
    'owner',
  ]),
  seed: OptionNames.of<SeedOptions>()([...waiting, 'onProgress', 'allowOutsideLinks', 'owner']),
  drop: OptionNames.of<OwnerOptions>()([...waiting, 'owner']),
  find: OptionNames.of<ListTensorsOptions>()([...choosing, 'only', 'wanted']),
  pull: OptionNames.of<PullOptions>()(fetching),
  fetch: OptionNames.of<FetchOptions>()([...fetching, 'into']),
  fetchTensors: OptionNames.of<FetchTensorsOptions>()([...fetching, 'into']),
  list: OptionNames.of<FindOptions>()([...waiting, 'from']),
  waitFor: OptionNames.of<WaitForOptions>()([...waiting, 'from', 'newerThan', 'minStep', 'step']),
  waitForReplicas: OptionNames.of<WaitForReplicasOptions>()([...waiting, 'from', 'step', 'count']),
};
const partNames = OptionNames.of<PartNumber>()(['index', 'count']);

export function checkOptions(method: keyof typeof optionNames, options: ProgressOptions): void {
  optionNames[method].check(options);
  // An abort cuts short only the waiting of a drop.
  if (method !== 'drop') checkWaitOptions(options);
  optional(options.owner, (owner) => text('owner', owner, storeLimits.nameLength));
  const { onProgress } = options;
  if (onProgress !== undefined) checkFunction('onProgress', onProgress);
}

export function checkName(name: unknown): void {
  // Half a character would not survive the catalogue.
  if (/\p{Cs}/u.test(text('the name', name, storeLimits.nameLength)))
    throw invalid('the name', 'whole characters', name);
}

export function readPath(what: string, path: unknown): string {
  if (typeof path === 'string' && path !== '' && !path.includes('\0')) return path;
  throw invalid(what, 'a path', path);
}

/** Of a peer that has closed only the address is used, so it may be any engine's. */
function isPeerOf(engine: Engine, value: unknown): value is Peer {
  const peer = (value ?? {}) as Partial<Peer>;
  return (
    typeof peer.request === 'function' &&
    (peer.isClosed === true || engine.stats().peers.some(({ id }) => id === peer.id))
  );
}

export function readFrom(engine: Engine, { from }: FindOptions): (string | Peer)[] {
  return (Array.isArray(from) ? from : from === undefined ? [] : [from]).map((holder: unknown) => {
    if (typeof holder === 'string') return text('from', holder, controlLimits.nameLength);
    if (isPeerOf(engine, holder)) return holder;
    throw invalid('from', 'an address, a name or a peer of this engine', holder);
  });
}

function readNames(what: string, value: unknown): string[] {
  return [...new Set(listOf(what, value, (item) => text(`each of ${what}`, item, storeLimits.pathBytes)))];
}

export function readChoice({ only, share }: PullOptions): { only: string[] | undefined; isShared: boolean } {
  return { only: optional(only, (value) => readNames('only', value)), isShared: flagOr(true, 'share', share) };
}

export const readStep = (what: string, value: unknown): number | undefined =>
  optional(value, (step) => wholeNumber(what, step));

export function readFilter({ step, version }: VersionOptions): Filter {
  if (
    version !== undefined &&
    !(typeof version === 'string' && new RegExp(`^[0-9a-f]{${VERSION_DIGITS}}$`).test(version))
  )
    throw invalid('version', 'that of a checkpoint, as another call gave it', version);
  return { step: readStep('step', step), version };
}

/** The name under which the call is counted, if it is. A few files may be just a look at the configuration. */
export function readWorker(engine: Engine, { countAs }: PullOptions, isExcerpt: boolean): string | undefined {
  if (countAs === undefined) return isExcerpt ? undefined : (engine.name ?? engine.id);
  return countAs === false ? undefined : text('countAs', countAs, controlLimits.nameLength);
}

function readPart(part: PartNumber, step: number | undefined): PartNumber {
  partNames.check(part, 'part');
  const count = wholeNumber('part.count', part.count, 1, storeLimits.parts);
  const index = wholeNumber('part.index', part.index, 0, count - 1);
  if (step !== undefined) return { index, count };
  throw new FarlaneError(
    'INVALID_ARGUMENT',
    'a part needs a step, which tells the parts of one version from those of the next',
  );
}

export interface PublishSettings {
  step: number | undefined;
  part: PartNumber | undefined;
  keepSteps: number | undefined;
  /** It does something only the first time, and never throws. */
  onRelease: () => void;
  owner: string | undefined;
  shardBytes: number | undefined;
  allowOutsideLinks: boolean;
  asNew: boolean;
}

/** What the user's callback throws is theirs to see, and must not stop the store from closing. */
export function readOnRelease(options: PublishOptions): () => void {
  let { onRelease } = options ?? {};
  if (onRelease !== undefined) checkFunction('onRelease', onRelease);
  return () => {
    if (onRelease) queueMicrotask(onRelease);
    onRelease = undefined;
  };
}

export function readPublishing(options: PublishOptions, onRelease: () => void): PublishSettings {
  const { shardBytes, allowOutsideLinks, asNew, step, part, keepSteps } = options;
  const { minShardBytes, maxShardBytes } = storeLimits;
  return {
    step: readStep('step', step),
    part: optional(part, () => readPart(part!, step)),
    keepSteps: optional(keepSteps, (value) => wholeNumber('keepSteps', value, 1, storeLimits.keptSteps)),
    onRelease,
    owner: options.owner,
    shardBytes: optional(shardBytes, (value) => wholeNumber('shardBytes', value, minShardBytes, maxShardBytes)),
    allowOutsideLinks: flagOr(false, 'allowOutsideLinks', allowOutsideLinks),
    asNew: flagOr(false, 'asNew', asNew),
  };
}

export function checkCheckpoint(what: string, value: Checkpoint | undefined): void {
  if (value === undefined || (typeof value?.version === 'string' && typeof value.publishedAtMs === 'number')) return;
  throw invalid(what, 'a checkpoint, as another call gave it', value);
}
