import { FarlaneError } from '../../core/errors.js';
import type { Prepared } from '../execution/types.js';
import { queryLimits } from '../limits.js';
import type { Statistics } from '../storage/partition.js';
import type { Dataset } from './compile.js';
import type { Plan } from './plan.js';

const MAX_ENTRIES = 1000;
const MAX_CHARACTERS = 4 * 2 ** 20;

export interface CachedPlan {
  readonly plan: Plan;
  /** For each generation of the data, which its statistics stand for. */
  readonly prepared: WeakMap<Statistics, Prepared>;
}

/** All that a plan depends on. */
export interface QuerySource {
  readonly text: string;
  readonly baseIri: string | undefined;
  readonly dataset: Dataset | undefined;
}

/** On this thread. The parser is loaded for the first one. */
export async function planHere({ text, baseIri, dataset }: QuerySource): Promise<Plan> {
  const { planOf } = await import('./parse.js');
  return planOf(text, baseIri, dataset);
}

/** Plans by the text of their queries. It never holds results. */
export class PlanCache {
  /** Oldest first. */
  readonly #entries = new Map<string, CachedPlan>();
  #characterCount = 0;

  get({ text, baseIri, dataset }: QuerySource, parse: () => Promise<Plan>): CachedPlan | Promise<CachedPlan> {
    if (text.length > queryLimits.characters) {
      throw new FarlaneError(
        'LIMIT_EXCEEDED',
        `the query has ${text.length} characters; the limit is ${queryLimits.characters}`,
      );
    }
    // No query begins with a bracket.
    const isPlain = baseIri === undefined && dataset === undefined && text[0] !== '[';
    const key = isPlain ? text : JSON.stringify([text, baseIri, dataset]);
    return this.#entries.get(key) ?? parse().then((plan) => this.#entries.get(key) ?? this.#add(key, plan));
  }

  #add(key: string, plan: Plan): CachedPlan {
    const entry = { plan, prepared: new WeakMap<Statistics, Prepared>() };
    this.#entries.set(key, entry);
    this.#characterCount += key.length;
    for (const oldest of this.#entries.keys()) {
      if (this.#entries.size <= MAX_ENTRIES && this.#characterCount <= MAX_CHARACTERS) break;
      this.#entries.delete(oldest);
      this.#characterCount -= oldest.length;
    }
    return entry;
  }
}
