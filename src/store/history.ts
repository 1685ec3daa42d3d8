import { FarlaneError, quote, type Deadline } from '../core/index.js';
import { latestOf, type Answer, type Finder, type FoundVersion, type Survey } from './finder.js';
import { isNewer, newerOf } from './manifest/manifest.js';
import type { Checkpoint } from './types.js';

/** Past this, the name that was used longest ago is forgotten. */
const MAX_NAMES = 100_000;
/** Clocks that differ by less are not wrong, and versions that are dated closer than this count as made at once. */
export const CLOCK_TOLERANCE_MS = 1000;

/** Versions are dated at least this far apart, which leaves the dates beside each to the folders that were pulled from it. */
export const DATE_STEP_MS = 2;
/** It leaves room for later versions, below the most that a Date holds. */
const LATEST_HEARD_DATE_MS = 8e15;

export const OLDER_HINT = 'To take that version all the same, pass allowOlder or --allow-older.';

export const nameVersion = ({ version, publishedAtMs }: Checkpoint): string =>
  `version ${version}, dated ${new Date(publishedAtMs).toJSON()}`;

interface Mark {
  checkpoint: Checkpoint;
  /** The earliest `performance.now()` at which we know that it existed. */
  existedAtMs: number;
}

interface Past {
  /** The newest that a holder has told us of. */
  seen?: Mark;
  /** The newest that has been fetched or pulled. */
  taken?: Mark;
  /** The newest that this store has made. */
  published?: Checkpoint;
  /** The newest that a reader knew of when it asked us for the name. */
  heard?: Checkpoint;
}

export interface Look extends Pick<Survey, 'onNewest' | 'mayGoBack'> {
  /** The version that the caller has. */
  held: Checkpoint | undefined;
  allowOlder?: boolean;
  /** It will look again soon, so it need not wait for a holder that is slow. */
  isPolling?: boolean;
}

/**
 * What a store remembers of each name, after its copies have gone too. Versions are ordered by dates from publishers'
 * clocks. Their ages, which no clock's setting affects, show where that order is wrong.
 */
export class History {
  readonly #byName = new Map<string, Past>();

  /** The newest that this store has fetched, pulled or made. */
  had(name: string): Checkpoint | undefined {
    const { taken, published } = this.#byName.get(name) ?? {};
    return newerOf(taken?.checkpoint, published);
  }

  newest(name: string, { includesHeard }: { includesHeard: boolean }): Checkpoint | undefined {
    const { seen, taken, published, heard } = this.#byName.get(name) ?? {};
    return [seen?.checkpoint, taken?.checkpoint, published, includesHeard ? heard : undefined].reduce(newerOf);
  }

  notePublished(checkpoint: Checkpoint): void {
    this.#pastOf(checkpoint.name).published = checkpoint;
  }

  noteHeard(checkpoint: Checkpoint): void {
    const past = this.#pastOf(checkpoint.name);
    const publishedAtMs = Math.min(checkpoint.publishedAtMs, LATEST_HEARD_DATE_MS);
    past.heard = newerOf(past.heard, { ...checkpoint, publishedAtMs });
  }

  noteTaken(checkpoint: Checkpoint): void {
    const past = this.#pastOf(checkpoint.name);
    if (past.taken && !isNewer(checkpoint, past.taken.checkpoint)) return;
    const isSeen = past.seen?.checkpoint.version === checkpoint.version;
    past.taken = isSeen ? past.seen : { checkpoint, existedAtMs: performance.now() };
  }

  /** The caller goes back to this version on purpose. */
  forgetAfter(checkpoint: Checkpoint): void {
    const past = this.#pastOf(checkpoint.name);
    if (past.seen && isNewer(past.seen.checkpoint, checkpoint)) past.seen = undefined;
    if (past.taken && isNewer(past.taken.checkpoint, checkpoint)) past.taken = undefined;
    if (past.published && isNewer(past.published, checkpoint)) past.published = undefined;
    if (past.heard && isNewer(past.heard, checkpoint)) past.heard = undefined;
  }

  /** The latest version on offer, which may be older than the one held. It rejects if a wrong clock hides a later one. */
  async look(finder: Finder, name: string, look: Look, deadline: Deadline): Promise<FoundVersion | undefined> {
    const { held, allowOlder, ...survey } = look;
    const known = newerOf(held, this.#byName.get(name)?.seen?.checkpoint);
    const answers = await finder.survey(name, { ...survey, known, awaitsKnown: !allowOlder }, deadline);
    const latest = latestOf(answers);
    if (!latest) return undefined;
    for (const answer of answers) this.#noteSeen(answer);
    const newest = newerOf(held, latest.checkpoint)!;
    const hidden = answers.filter((answer) => this.#isHiddenBy(newest, answer, answers, held));
    const later = latestOf(hidden);
    if (!later) return latest;
    if (allowOlder) return later;
    const what = `the publisher of ${quote(name)} at ${later.holders[0]!.address} offers ${nameVersion(later.checkpoint)}`;
    const message = `${what}, but an earlier publication counts as newer: ${nameVersion(newest)}. A clock is wrong, or was`;
    throw new FarlaneError('CHECKPOINT_NOT_FOUND', message, {
      hint: `The publisher has been told, and dates its next version after both. ${OLDER_HINT}`,
    });
  }

  /** Whether the answer is of a version that was published after `newest`, and dated before it. */
  #isHiddenBy(newest: Checkpoint, answer: Answer, answers: Answer[], held: Checkpoint | undefined): boolean {
    const { checkpoint, publication } = answer;
    if (!publication || !isNewer(newest, checkpoint)) return false;
    const { seen, taken } = this.#pastOf(newest.name);
    const marks = [seen, taken, ...answers].filter((mark) => mark?.checkpoint.version === newest.version);
    // With nothing else to go by, it is enough that even a version published now would count as older.
    if (marks.length === 0) return checkpoint.publishedAtMs + publication.ageMs < newest.publishedAtMs;
    const isRace =
      newest.version !== held?.version && newest.publishedAtMs - checkpoint.publishedAtMs < CLOCK_TOLERANCE_MS;
    return !isRace && marks.some((mark) => mark!.existedAtMs < publication.notBeforeMs);
  }

  #noteSeen({ checkpoint, existedAtMs }: Answer): void {
    const past = this.#pastOf(checkpoint.name);
    if (!past.seen || isNewer(checkpoint, past.seen.checkpoint)) past.seen = { checkpoint, existedAtMs };
    else if (past.seen.checkpoint.version === checkpoint.version)
      past.seen.existedAtMs = Math.min(past.seen.existedAtMs, existedAtMs);
  }

  #pastOf(name: string): Past {
    const past = this.#byName.get(name) ?? {};
    this.#byName.delete(name);
    this.#byName.set(name, past);
    if (this.#byName.size > MAX_NAMES) this.#byName.delete(this.#byName.keys().next().value!);
    return past;
  }
}
