import { allowBriefly, Condition, Deadline, deferred, FarlaneError } from '../../core/index.js';
import type { MetadataStatus } from '../../transfer/index.js';
import type { Directory } from './directory.js';
import { Placement, type HolderInfo } from './placement.js';

/** How much later than another a watcher may hear of a change. Redis tells of an expiry up to 1.5 s late. */
export const WATCH_LAG_MS = 2000;
const MAX_ABSENCES = 4096;

/** The count of removals when a holder left the list, and when it came back. */
interface Absence {
  atDrop: number;
  atReturn: number | undefined;
}

/** The holders of a cache as one engine sees them, and which of them were off the list while something was removed. */
export class Roster {
  placement = new Placement([]);
  status: MetadataStatus = 'down';
  /** Of those that this engine has made or been told of. */
  removalCount = 0;
  /** Holders that have said that they are closing. */
  readonly leavers = new Set<string>();
  /** When a holder last went without having said so. */
  droppedAtMs = -Infinity;
  readonly openedAtMs = performance.now();
  readonly directory: Directory;
  readonly changed = new Condition();
  readonly listeners = new Set<() => void>();
  /** These hear of a holder that has been away for so long that nothing can be said of it any more. */
  readonly forgetListeners = new Set<(id: string) => void>();
  readonly #absences = new Map<string, Absence>();
  readonly #life = new Deadline('watching the holders');
  #owners: Placement | undefined;

  constructor(directory: Directory) {
    this.directory = directory;
  }

  /** Those that should have values. One that is dead or stopped keeps its share for as long as it is listed. */
  get owners(): Placement {
    return (this.#owners ??= this.placement.only(({ id }) => !this.leavers.has(id)));
  }

  /** Resolves once it has the first list. */
  open(deadline: Deadline): Promise<void> {
    const listed = deferred();
    const onStatus = (status: MetadataStatus): void => {
      this.status = status;
      this.changed.announce();
      if (status !== 'down') return;
      listed.reject(new FarlaneError('PEER_UNREACHABLE', 'cannot open the cache while the metadata service is down'));
    };
    const follow = async (): Promise<void> => {
      for await (const holders of this.directory.watch(onStatus, this.#life)) {
        this.#update(holders);
        listed.resolve();
      }
      throw new FarlaneError('CLOSED', 'the engine is closed');
    };
    follow().catch(listed.reject);
    return deadline.race(listed.promise);
  }

  /** Gives a holder that another engine has seen already the time to appear here too. */
  async waitFor(id: string, deadline: Deadline, limitMs = WATCH_LAG_MS): Promise<HolderInfo | undefined> {
    for (const untilMs = performance.now() + limitMs; !this.placement.get(id) && performance.now() < untilMs;) {
      await allowBriefly(this.changed.next(), untilMs - performance.now(), deadline);
      deadline.throwIfExpired();
    }
    return this.placement.get(id);
  }

  noteLeaver(id: string): void {
    if (this.leavers.has(id) || !this.placement.get(id)) return;
    this.leavers.add(id);
    this.announce();
  }

  /** For a change in which of the holders can be used. */
  announce(): void {
    this.#owners = undefined;
    for (const listener of this.listeners) listener();
    this.changed.announce();
  }

  /** For a holder that is making up for a lapse. Undefined if it has not been off this list since it last asked. */
  async takeAbsence(id: string): Promise<{ sawRemoval: boolean } | undefined> {
    const isListed = (await this.waitFor(id, this.#life)) && this.placement.get(id);
    const absence = this.#absences.get(id);
    if (isListed) this.#absences.delete(id);
    return absence && { sawRemoval: (absence.atReturn ?? this.removalCount) > absence.atDrop };
  }

  close(): void {
    this.#life.expire(new FarlaneError('CLOSED', 'the cache is closed'));
  }

  #forget(id: string): void {
    this.#absences.delete(id);
    for (const listener of this.forgetListeners) listener(id);
  }

  #update(holders: HolderInfo[]): void {
    const [before, after] = [this.placement, new Placement(holders)];
    if (after.digest === before.digest) return;
    for (const { id } of before.holders) {
      if (after.get(id)) continue;
      if (!this.leavers.delete(id)) this.droppedAtMs = performance.now();
      this.#absences.set(id, { atDrop: this.#absences.get(id)?.atDrop ?? this.removalCount, atReturn: undefined });
    }
    for (const [id, absence] of this.#absences) {
      if (after.get(id)) absence.atReturn ??= this.removalCount;
      else if (this.#absences.size > MAX_ABSENCES) this.#forget(id);
    }
    this.placement = after;
    this.announce();
  }
}
