// Which version each buffer or tensor in a user's memory holds, so that a fetch that fails can say so.
import { FarlaneError, quote } from '../core/index.js';
import type { Region } from '../transfer/index.js';
import { overlapsAny } from './copies/buffers.js';
import type { Holds, Part } from './types.js';

const SHOWN_NAMES = 3;

/** What fetches have left in memory. */
export class HoldsLog {
  /** By offset. */
  readonly #byRegion = new WeakMap<Region, Map<number, { part: Part; holds: Holds }>>();

  note(written: ReadonlyMap<Part, Holds>): void {
    const isOverwritten = overlapsAny([...written.keys()]);
    for (const region of new Set([...written.keys()].map((part) => part.region))) {
      if (!this.#byRegion.has(region)) this.#byRegion.set(region, new Map());
      const entries = this.#byRegion.get(region)!;
      for (const [offset, { part }] of entries) if (isOverwritten(part)) entries.delete(offset);
    }
    for (const [part, holds] of written) {
      if (part.byteLength > 0) this.#byRegion.get(part.region)!.set(part.offset, { part, holds });
    }
  }

  of(parts: ReadonlyMap<string, Part>): Map<string, Holds> {
    const holdsOf = ({ region, offset, byteLength }: Part): Holds | undefined =>
      byteLength > 0 ? this.#byRegion.get(region)?.get(offset)?.holds : undefined;
    return new Map([...parts].map(([name, part]) => [name, { ...(holdsOf(part) ?? { state: 'unknown' }) }]));
  }
}

function describe({ state, version, step }: Holds): string {
  if (state !== 'whole') return state === 'mixed' ? 'partly written' : 'as before';
  return `${step === undefined ? '' : `step ${step}, `}version ${version}`;
}

function summarize(buffers: ReadonlyMap<string, Holds>): string {
  const groups = new Map<string, string[]>();
  for (const [name, holds] of buffers) {
    if (!groups.has(describe(holds))) groups.set(describe(holds), []);
    groups.get(describe(holds))!.push(name);
  }
  const listed = (names: string[]): string =>
    names.slice(0, SHOWN_NAMES).map(quote).join(', ') +
    (names.length > SHOWN_NAMES ? ` and ${names.length - SHOWN_NAMES} more` : '');
  return [...groups].map(([what, names]) => `${listed(names)}: ${what}`).join('; ');
}

/** A fetch into given memory has failed. Its code is that of the cause. */
export class FetchError extends FarlaneError {
  override readonly name: string = 'FetchError';
  /** What each buffer or tensor of `into` holds now. */
  readonly buffers: ReadonlyMap<string, Holds>;

  /** @internal */
  constructor(cause: FarlaneError, buffers: ReadonlyMap<string, Holds>) {
    const hint = [cause.hint ?? [], 'Another fetch into the same memory moves only what is missing.'].flat().join(' ');
    super(cause.code, `${cause.message}. The memory now holds ${summarize(buffers)}`, { hint, cause });
    this.buffers = buffers;
  }
}
