import * as v from 'valibot';
import { listUpTo, protocolError, shownText, whole, wireError } from '../../core/index.js';
import { CHUNK_ROWS } from '../model/table.js';

export const clusterLimits = {
  members: 1024,
  nameLength: 64,
  /** Of the rows in one request or reply. */
  pieceWords: 2 ** 16,
  /** A run with more steps, or with more graphs in all, would not fit a request, so it is read. */
  shippedSteps: 1024,
  shippedGraphs: 2 ** 15,
  cursorsPerMember: 4096,
  copiedVertices: 2048,
  copiedPredicates: 64,
  resolvedKeys: 2048,
  resolvedBytes: 2 ** 17,
} as const;

const word = whole(2 ** 32 - 1);
const identity = shownText(512);
const operand = v.pipe(v.number(), v.integer(), v.minValue(-clusterLimits.pieceWords), v.maxValue(2 ** 32 - 1));
/** Ids, as 32-bit words, or text. */
const bytes = v.instance(Uint8Array<ArrayBufferLike>);
const nothing = v.object({});

/** The state of the data after so many loads. */
const version = v.object({ loadCount: word, generation: v.pipe(v.string(), v.maxLength(128)) });

/** New queries of a node take the data of its `loadCount`, and older ones still use those in `pinned`. */
const usage = v.object({
  loadCount: word,
  pinned: listUpTo(2 ** 16, word),
  /** Random. It changes when the node drops arrays that it had offered, and so may come to have others for that version. */
  epoch: shownText(64),
});
export type Usage = v.InferOutput<typeof usage>;

/** Where a node has one version: the ids in the names of its regions, and how many of its layer's terms count. */
const layout = v.object({ flatId: shownText(64), layerId: v.optional(shownText(64)), newTermCount: word });
export type Layout = v.InferOutput<typeof layout>;

const hello = v.object({
  identity,
  /** Random, and different each time that the graph is opened. */
  run: shownText(64),
  memberCount: word,
  /** In the order of their numbers, once it has found them all. */
  members: v.optional(listUpTo(clusterLimits.members, identity)),
  usage,
  /** Its latest load, or in an answer the latest that both have. */
  version,
});
export type Hello = v.InferOutput<typeof hello>;

export const phases = ['idle', 'reading', 'staged', 'built', 'ready', 'committed'] as const;
export type Phase = (typeof phases)[number];

/** How far a node is with one load. */
const progress = v.object({
  /** Grows with each change. */
  stamp: whole(),
  phase: v.picklist(phases),
  /** It is replaying an earlier load. */
  isCatchingUp: v.boolean(),
  /** How often it has begun this load. */
  round: word,
  generation: v.optional(version.entries.generation),
  /** Why its last round failed. */
  failure: v.optional(wireError),
  /** Once it is committed: the quads of all nodes, and whether later loads have followed. */
  quadCount: v.optional(whole()),
  isPast: v.optional(v.boolean()),
});
export type Progress = v.InferOutput<typeof progress>;

const side = v.picklist([0, 1]);

const step = v.object({
  side,
  from: operand,
  predicate: operand,
  to: operand,
  graph: operand,
  graphs: v.optional(v.pipe(listUpTo(clusterLimits.shippedGraphs, word), v.readonly())),
  scans: v.boolean(),
});

const piece = v.object({
  rowCount: whole(clusterLimits.pieceWords),
  bytes,
  counts: listUpTo(clusterLimits.shippedSteps, whole()),
  /** There is more. */
  cursor: v.optional(whole()),
});
export type Piece = v.InferOutput<typeof piece>;

const cursor = v.object({ cursor: whole() });

export const clusterRequests = {
  hello: [hello, hello],
  use: [usage, nothing],
  watch: [v.object({ loadCount: word, stamp: v.optional(whole()) }), progress],
  /** Without a failure, it is about a load that the sender has kept from an earlier try. */
  withdraw: [v.object({ version, failure: v.optional(wireError) }), v.object({ isCommitted: v.boolean() })],
  /** Where each key ends, and then the keys. The reply has their ids. */
  resolve: [v.object({ version, keyCount: whole(clusterLimits.resolvedKeys), bytes }), v.object({ bytes })],
  resolveLong: [v.object({ version, hash: word, byteLength: word, digest: v.string() }), v.object({ id: word })],
  /** Of its part, or of what the load added to that. `byteLength` is 0 if it does not know the latter. */
  statistics: [
    v.object({ version, isGrowth: v.boolean(), offset: whole() }),
    v.object({ byteLength: whole(2 ** 32), bytes }),
  ],
  layout: [v.object({ version }), layout],
  /** The vertices. Without predicates, all are wanted. */
  copy: [
    v.object({ version, side, predicates: v.optional(listUpTo(clusterLimits.copiedPredicates, word)), bytes }),
    v.object({ bytes }),
  ],
  /** The start and the end of each range. */
  read: [v.object({ version, side, vertex: word, bytes }), v.object({ length: word, bytes })],
  newcomers: [v.object({ version, layerId: shownText(64), side, predicate: word, first: word }), v.object({ bytes })],
  explore: [
    v.object({
      version,
      steps: v.pipe(listUpTo(clusterLimits.shippedSteps, step), v.readonly()),
      width: whole(clusterLimits.pieceWords),
      rowCount: whole(CHUNK_ROWS),
      bytes,
    }),
    piece,
  ],
  digest: [v.object({ version, first: word }), v.object({ sums: v.tuple([word, word]), isLast: v.boolean() })],
  more: [cursor, piece],
  keep: [cursor, nothing],
  drop: [cursor, nothing],
} as const;
export type ClusterRequests = typeof clusterRequests;

export const encodeWords = (words: Uint32Array, count = words.length): Uint8Array =>
  new Uint8Array(words.buffer, words.byteOffset, 4 * count);

/** It copies them, since they lie at any offset in a request. */
export function decodeWords(encoded: Uint8Array, count: number): Uint32Array {
  if (encoded.length !== 4 * count) throw protocolError(`${encoded.length} bytes for ${count} ids`);
  return new Uint32Array(new Uint8Array(encoded).buffer);
}
