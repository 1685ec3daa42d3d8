import { FarlaneError } from '../../core/index.js';
import type { Prepared } from '../execution/types.js';
import { queryLimits } from '../limits.js';
import { HEAP_SHARE_BYTES, QueryMemory, withWorkingBytes, type MemoryLimits } from '../memory.js';
import type { Statistics } from '../storage/partition.js';
import type { Plan, QuerySource } from './plan.js';

const MAX_ENTRIES = 1000;
const MAX_BYTES = Math.min(64 * 2 ** 20, HEAP_SHARE_BYTES / 4);

export interface CachedPlan {
  readonly plan: Plan;
  /** For each generation of the data, which its statistics stand for. */
  readonly prepared: WeakMap<Statistics, Prepared>;
}

/** Runs the work, and may stop it. */
export type Guard = <Result>(work: () => Result) => Result;

/** On this thread. The parser is loaded for the first one. */
export async function planHere(
  source: QuerySource,
  limits: MemoryLimits,
  guard: Guard = (work) => work(),
): Promise<Plan> {
  const { planOf } = await import('./parse.js');
  using memory = new QueryMemory(withWorkingBytes(limits));
  return guard(() => planOf(source, memory));
}

interface Sized {
  readonly plan: { readonly byteLength: number };
}

const bytesOf = (key: string, { plan }: Sized): number => 2 * key.length + plan.byteLength;

/** Plans by their texts. It never holds results. */
export class PlanCache<Entry extends Sized> {
  /** Oldest first. */
  readonly #entries = new Map<string, Entry>();
  #byteLength = 0;

  get(
    { text, baseIri, dataset }: QuerySource,
    make: () => Promise<Entry>,
    isKept: (entry: Entry) => boolean = () => true,
  ): Entry | Promise<Entry> {
    if (text.length > queryLimits.characters) {
      throw new FarlaneError(
        'LIMIT_EXCEEDED',
        `the query has ${text.length} characters; the limit is ${queryLimits.characters}`,
      );
    }
    // No query begins with a bracket.
    const isPlain = baseIri === undefined && dataset === undefined && text[0] !== '[';
    const key = isPlain ? text : JSON.stringify([text, baseIri, dataset]);
    const keep = (entry: Entry): Entry => (isKept(entry) ? (this.#entries.get(key) ?? this.#add(key, entry)) : entry);
    return this.#entries.get(key) ?? make().then(keep);
  }

  #add(key: string, entry: Entry): Entry {
    this.#entries.set(key, entry);
    this.#byteLength += bytesOf(key, entry);
    for (const [oldest, cached] of this.#entries) {
      if (this.#entries.size <= MAX_ENTRIES && this.#byteLength <= MAX_BYTES) break;
      this.#entries.delete(oldest);
      this.#byteLength -= bytesOf(oldest, cached);
    }
    return entry;
  }
}
