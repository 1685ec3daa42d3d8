// The requests of the cache that are JSON. docs/wire-format.md describes them.
import * as v from 'valibot';
import { hex, shownText, whole, type Reply } from '../../core/index.js';

const id = hex(32);
const nothing = v.object({});
const ofCaller = v.object({ id });

/** The part of a `HolderInfo` that is in its label. */
export const holderLabel = v.object({ id, lendBytes: v.pipe(whole(), v.minValue(1)), host: v.string() });

const holderInfo = v.object({
  ...holderLabel.entries,
  engineId: v.string(),
  name: v.optional(shownText(1000)),
  address: shownText(1000),
});

/** What a holder answers. */
export const holderRequests = {
  hello: [ofCaller, nothing],
  view: [nothing, v.object({ holders: v.array(holderInfo) })],
  stats: [
    nothing,
    v.object({
      state: v.picklist(['serving', 'filling', 'leaving', 'checking']),
      keys: whole(),
      usedBytes: whole(),
      indexBytes: whole(),
      hits: whole(),
      misses: whole(),
      puts: whole(),
      evictions: whole(),
    }),
  ],
  /** Without `bytes`, which are a packet of keys, it removes all. */
  remove: [
    v.object({ removalId: id, bytes: v.optional(v.instance(Buffer)) }),
    v.object({ digest: whole(), waitMs: whole(), count: whole(), found: v.array(whole()) }),
  ],
  endRemoval: [v.object({ removalId: id }), v.object({ wasOpen: v.boolean() })],
  greet: [ofCaller, nothing],
  collect: [ofCaller, v.object({ hasLeftovers: v.boolean() })],
  leaving: [ofCaller, nothing],
} as const;

/** What holders and clients alike answer, to a holder that has been off the list. */
export const witnessRequests = {
  testify: [
    ofCaller,
    v.object({
      /** The witness is a client, or a holder whose greeting the caller has answered. */
      knowsCaller: v.boolean(),
      /** It is a holder that has missed no removal itself. */
      hasStayed: v.boolean(),
      hasDroppedCaller: v.boolean(),
      sawRemovalWithoutCaller: v.boolean(),
    }),
  ],
} as const;

export type HolderFigures = Reply<typeof holderRequests, 'stats'>;
export type Testimony = Reply<typeof witnessRequests, 'testify'>;

/** Stands for a missing handler, which means that the cache behind it has closed. */
export const NO_SUCH_HOLDER = { code: 'REGION_GONE', what: 'such holder any more' } as const;
