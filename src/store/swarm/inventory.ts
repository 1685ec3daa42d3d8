import { Condition, Deadline, finishAll, ignore } from '../../core/index.js';
import { isNewer } from '../manifest/manifest.js';
import type { Checkpoint } from '../types.js';
import type { Holding, Role } from './holding.js';

/** Versions of one name that have been replaced, and are still being read. */
const MAX_RETIRED = 2;

/** How many steps stay on offer by default. Files cost nothing to keep. */
const [STEPS_IN_FILES, STEPS_IN_MEMORY] = [8, 2];

/** Which versions a reader would take, and which tensors of them. */
export interface Filter {
  step?: number | undefined;
  version?: string | undefined;
  selection?: string | undefined;
}

export const passes = (checkpoint: Checkpoint, { step, version }: Filter): boolean =>
  (step === undefined || checkpoint.step === step) && (version === undefined || checkpoint.version === version);

/** In the catalogue a name has places for each step, for each selection, and under the empty topic for its latest version. */
export function topicsOf({ step, selection }: Filter): string[] {
  return [
    '',
    ...(step === undefined ? [] : [`step-${step}`]),
    ...(selection === undefined ? [] : [`tensors-${selection}`]),
  ];
}

const versionOf = ({ manifest }: Holding): string => manifest.checkpoint.version;

/** The holdings that stay on offer beside one with another step. */
function otherSteps(holding: Holding, others: Holding[], keepSteps: number): Holding[] {
  const { step } = holding.manifest.checkpoint;
  const stepOf = ({ manifest }: Holding): number | undefined => manifest.checkpoint.step;
  const stepped = others.filter((other) => ![undefined, step].includes(stepOf(other)) && holding.isApartFrom(other));
  const versions = [...new Set(stepped.map(versionOf))].reverse().slice(0, keepSteps - 1);
  return step === undefined ? [] : stepped.filter((other) => versions.includes(versionOf(other)));
}

function makesNeedless(holding: Holding, other: Holding): boolean {
  const [ours, theirs] = [holding.manifest.checkpoint, other.manifest.checkpoint];
  if (theirs.version === ours.version) {
    // Both copies stay, so that the version is still served after the user closes one of them.
    if (holding.partHolders.length > 0 || (holding.copy.isApartFrom?.(other.copy) ?? other.selection)) return false;
  } else if (holding.role === 'replica' && !holding.isExcerpt && !holding.isApartFrom(other)) return true;
  // A pulled folder keeps its date however often it is published, and the last time counts.
  const hasSameDate = holding.role === 'original' && theirs.publishedAtMs === ours.publishedAtMs;
  return holding.isExcerpt ? other.isExcerpt : hasSameDate || !isNewer(theirs, ours);
}

function isBetter(one: Holding, other: Holding): boolean {
  const [ours, theirs] = [one.manifest.checkpoint, other.manifest.checkpoint];
  if (ours.version !== theirs.version) return isNewer(ours, theirs);
  const rankOf = ({ role, isWhole, isDamaged }: Holding): number =>
    (isDamaged ? 0 : 4) + (isWhole ? 2 : 0) + (role === 'original' ? 1 : 0);
  return rankOf(one) >= rankOf(other);
}

function bestOf(holdings: Holding[]): Holding | undefined {
  return holdings.length === 0 ? undefined : holdings.reduce((best, next) => (isBetter(next, best) ? next : best));
}

/** All that a store holds. */
export class Inventory {
  /** Something that readers or waiting calls could be told of has changed. */
  readonly changes = new Condition();
  readonly #byName = new Map<string, Holding[]>();
  readonly #onChange: (name: string, deadline: Deadline) => Promise<void>;

  /** `onChange` tells the catalogue. */
  constructor(onChange: (name: string, deadline: Deadline) => Promise<void>) {
    this.#onChange = onChange;
  }

  all(): Holding[] {
    return [...this.#byName.values()].flat();
  }

  names(): string[] {
    return [...this.#byName.keys()];
  }

  named(name: string, role?: Role): Holding[] {
    return (this.#byName.get(name) ?? []).filter((holding) => role === undefined || holding.role === role);
  }

  /** What others are told of. A version that has been replaced still shows to one who asks for it. */
  listed(name: string, filter: Filter = {}): Holding | undefined {
    const isListed = ({ manifest, isRetired, isHidden, isExcerpt, selection }: Holding): boolean =>
      passes(manifest.checkpoint, filter) &&
      !isHidden &&
      (!isRetired || filter.version !== undefined) &&
      (!isExcerpt || (selection !== undefined && filter.selection !== undefined));
    return bestOf(this.named(name).filter(isListed));
  }

  /** What the catalogue is told of. */
  byTopic(name: string): Map<string, Holding> {
    const best = new Map<string, Holding>();
    for (const holding of this.named(name).filter(({ isRetired, isHidden }) => !isRetired && !isHidden)) {
      const { selection, isExcerpt, manifest } = holding;
      for (const topic of isExcerpt ? topicsOf({ selection }).slice(1) : topicsOf({ step: manifest.checkpoint.step }))
        if (!best.has(topic) || isBetter(holding, best.get(topic)!)) best.set(topic, holding);
    }
    return best;
  }

  copiesOf(version: string): Holding[] {
    return this.all().filter((holding) => versionOf(holding) === version);
  }

  /** The best for a reader with that selection. */
  withVersion(version: string, selection?: string): Holding | undefined {
    const copies = this.copiesOf(version);
    const isSame = (holding: Holding): boolean =>
      holding.selection === selection && !holding.isFilling && !holding.isDamaged;
    const best = bestOf(copies);
    return best?.isWhole || selection === undefined ? best : (copies.findLast(isSame) ?? best);
  }

  /** It is served at once. It closes its copy when it is dropped. */
  add(holding: Holding): void {
    this.#byName.set(holding.name, [...this.named(holding.name), holding]);
  }

  announce(name: string, deadline: Deadline): Promise<void> {
    this.changes.announce();
    return this.#onChange(name, deadline);
  }

  /** A holding that has all its shards takes the place of those that it makes needless. */
  retireOthers(holding: Holding, keepSteps = holding.path === undefined ? STEPS_IN_MEMORY : STEPS_IN_FILES): void {
    const others = this.named(holding.name, holding.role).filter(
      (other) => other !== holding && !other.isFilling && !other.isRetired && !other.isHidden,
    );
    const kept = new Set(otherSteps(holding, others, keepSteps));
    for (const other of others) {
      if (kept.has(other) || !makesNeedless(holding, other)) continue;
      other.isRetired = true;
      void other.uploads.emptied().then(() => this.#dropSoon(other));
    }
    const retired = this.named(holding.name).filter(({ isRetired }) => isRetired);
    const spared = [...new Set(retired.map(versionOf))].slice(-MAX_RETIRED);
    for (const old of retired) if (!spared.includes(versionOf(old))) void this.#dropSoon(old);
  }

  /** Peers in the middle of them are cut off, and go on from other holders. */
  async drop(holdings: readonly Holding[], deadline: Deadline): Promise<void> {
    const dropped = holdings.filter((holding) => this.named(holding.name).includes(holding));
    for (const holding of dropped) {
      const rest = this.named(holding.name).filter((other) => other !== holding);
      if (rest.length > 0) this.#byName.set(holding.name, rest);
      else this.#byName.delete(holding.name);
      for (const upload of [...holding.uploads]) upload.cutOff();
    }
    const names = new Set(dropped.map(({ name }) => name));
    await finishAll([
      ...[...names].map((name) => this.announce(name, deadline).catch(ignore)),
      ...dropped.map(({ copy, onClosed }) => copy.close(deadline).finally(() => onClosed?.(deadline))),
    ]);
  }

  async #dropSoon(holding: Holding): Promise<void> {
    using deadline = new Deadline('dropping an old version', { timeoutMs: 5000 });
    await this.drop([holding], deadline).catch(ignore);
  }
}
