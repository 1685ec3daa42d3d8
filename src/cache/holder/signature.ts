import { Backoff, ignore, type Deadline } from '../../core/index.js';
import type { Membership } from '../cluster/directory.js';
import type { Roster } from '../cluster/roster.js';

/**
 * Makes the metadata service the witness of a holder that is alone. Every holder signs there each time that it has been
 * listed, and no removal ends before it has. So if the latest signature is still one that a holder made while it was
 * alone, no other holder has taken a removal in its place.
 */
export class Signature {
  /** From when this holder may have been listed anew until it has signed. */
  isDue = true;
  readonly #id: string;
  readonly #roster: Roster;
  readonly #life: Deadline;
  #membership: Membership | undefined;
  /** This was the only holder just after its latest signature. */
  #wasAlone = false;
  #lapseCount = 0;

  constructor(id: string, roster: Roster, life: Deadline) {
    this.#id = id;
    this.#roster = roster;
    this.#life = life;
  }

  /** It signs now, and again when it is left alone, and after a lapse once that `isJudged`. */
  async keep(membership: Membership, isJudged: () => boolean, deadline: Deadline): Promise<void> {
    this.#membership = membership;
    if (isJudged()) await deadline.allow(this.#sign(deadline));
    this.#renew(isJudged).catch(ignore);
    deadline.throwIfExpired();
  }

  noteLapse(): void {
    this.isDue = true;
    this.#lapseCount++;
  }

  /** For a holder that is listed again. */
  async showsNoOtherHolder(): Promise<boolean> {
    return this.#wasAlone && this.#membership!.isLastSigner(this.#life).catch(() => false);
  }

  async #renew(isJudged: () => boolean): Promise<never> {
    const roster = this.#roster;
    for (const backoff = new Backoff(20, 1000); ;) {
      const isAlone = this.#isOnly(roster.placement.holders);
      if (roster.placement.holders.some(({ id }) => id !== this.#id)) this.#wasAlone = false;
      if (isJudged() && (this.isDue || (isAlone && !this.#wasAlone))) {
        await this.#life.allow(this.#sign(this.#life));
        if (this.isDue || (isAlone && !this.#wasAlone)) await this.#life.sleep(backoff.nextMs());
      } else {
        backoff.reset();
        await this.#life.race(roster.changed.next());
      }
    }
  }

  async #sign(deadline: Deadline): Promise<void> {
    const lapseCount = this.#lapseCount;
    this.#wasAlone = false;
    await this.#membership!.sign(deadline);
    if (lapseCount === this.#lapseCount) this.isDue = false;
    if (this.#roster.placement.holders.length > 1) return;
    // A holder that signed before us is on this list, unless it has gone.
    const listed = await this.#roster.directory.list(deadline);
    this.#wasAlone = this.#isOnly(listed) && lapseCount === this.#lapseCount;
  }

  #isOnly(holders: readonly { id: string }[]): boolean {
    return holders.length === 1 && holders[0]!.id === this.#id;
  }
}
