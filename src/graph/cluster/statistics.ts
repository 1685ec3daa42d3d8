// The statistics of the whole graph are the sums of those of its parts. After a small load, only what it added is sent.
import { protocolError, type Body, type Deadline, type Reply } from '../../core/index.js';
import { DEFAULT_GRAPH } from '../model/ids.js';
import { QUAD_WORDS, type Change } from '../storage/change.js';
import { Edit } from '../storage/layer.js';
import type { PredicateCounts, Statistics } from '../storage/partition.js';
import { holds, lowerBound } from '../storage/records.js';
import { encodeStatistics, sumStatistics } from '../storage/statistics-encoding.js';
import type { Generation } from './generation.js';
import { clusterLimits, type ClusterRequests } from './messages.js';
import type { RemotePart } from './remote-part.js';

const PIECE_BYTES = 4 * clusterLimits.pieceWords;
const NO_COUNTS: PredicateCounts = { quads: 0, subjects: 0, objects: 0 };

const encodings = new WeakMap<Statistics, Float64Array>();

/** Its graphs are all those of the change. */
export function growthOf(before: Statistics, after: Statistics, { added }: Change): Statistics {
  // A layer that is written anew may guess a little lower than it did.
  const gain = (from: number, to: number): number => Math.max(0, to - from);
  const predicates = new Map<number, PredicateCounts>();
  for (const [predicate, counts] of after.predicates === before.predicates ? [] : after.predicates) {
    const old = before.predicates.get(predicate) ?? NO_COUNTS;
    if (counts === old) continue;
    const [subjects, objects] = [gain(old.subjects, counts.subjects), gain(old.objects, counts.objects)];
    predicates.set(predicate, { quads: gain(old.quads, counts.quads), subjects, objects });
  }
  const graphs = new Set<number>();
  for (let at = Edit.graph; at < added.length; at += QUAD_WORDS) graphs.add(added[at]!);
  graphs.delete(DEFAULT_GRAPH);
  return {
    quadCount: after.quadCount - before.quadCount,
    subjectCount: gain(before.subjectCount, after.subjectCount),
    objectCount: gain(before.objectCount, after.objectCount),
    predicates,
    popularObjects: new Map(),
    graphs: Uint32Array.from(graphs),
  };
}

function withGraphs(old: Uint32Array, more: Uint32Array): Uint32Array {
  const fresh = more.filter((graph) => !holds(old, 0, old.length, graph));
  if (fresh.length === 0) return old;
  const graphs = new Uint32Array(old.length + fresh.length);
  let from = 0;
  fresh.forEach((graph, shift) => {
    const upTo = lowerBound(old, from, old.length, graph);
    graphs.set(old.subarray(from, upTo), from + shift);
    graphs[(from = upTo) + shift] = graph;
  });
  graphs.set(old.subarray(from), from + fresh.length);
  return graphs;
}

function withGrowth(before: Statistics, growth: Statistics): Statistics {
  const predicates = growth.predicates.size > 0 ? new Map(before.predicates) : undefined;
  for (const [predicate, { quads, subjects, objects }] of growth.predicates) {
    const old = before.predicates.get(predicate) ?? NO_COUNTS;
    const counts = { quads: old.quads + quads, subjects: old.subjects + subjects, objects: old.objects + objects };
    predicates!.set(predicate, counts);
  }
  return {
    quadCount: before.quadCount + growth.quadCount,
    subjectCount: before.subjectCount + growth.subjectCount,
    objectCount: before.objectCount + growth.objectCount,
    predicates: predicates ?? before.predicates,
    popularObjects: before.popularObjects,
    graphs: withGraphs(before.graphs, growth.graphs),
  };
}

function encoded(statistics: Statistics): Float64Array {
  if (!encodings.has(statistics)) encodings.set(statistics, encodeStatistics(statistics));
  return encodings.get(statistics)!;
}

export function answerStatistics(
  { isGrowth, offset }: Body<ClusterRequests, 'statistics'>,
  { growth, partition }: Generation,
): Reply<ClusterRequests, 'statistics'> {
  const statistics = isGrowth ? growth : partition.statistics;
  const bytes = statistics ? new Uint8Array(encoded(statistics).buffer) : new Uint8Array(0);
  return { byteLength: bytes.length, bytes: bytes.subarray(offset, offset + PIECE_BYTES) };
}

/** It is empty if the node does not know its growth. */
async function fetchPart(
  { member, version }: RemotePart,
  isGrowth: boolean,
  deadline: Deadline,
): Promise<Float64Array> {
  let whole: Uint8Array | undefined;
  for (let offset = 0; !whole || offset < whole.length; offset += PIECE_BYTES) {
    const { byteLength, bytes } = await member.ask('statistics', { version, isGrowth, offset }, deadline);
    whole ??= new Uint8Array(byteLength);
    if (byteLength !== whole.length || bytes.length !== Math.min(PIECE_BYTES, byteLength - offset))
      throw protocolError(`statistics of the wrong length, from ${member.title}`);
    whole.set(bytes, offset);
  }
  return new Float64Array(whole.buffer, 0, whole.length >>> 3);
}

/** All nodes must have the generation. `before` is the one that it follows. */
export async function sumUp(generation: Generation, before: Generation | undefined, deadline: Deadline): Promise<void> {
  const { parts, partition, growth } = generation;
  const sum = async (own: Statistics): Promise<Statistics | undefined> => {
    const all = await Promise.all(parts.map((part) => fetchPart(part, own === growth, deadline)));
    all.splice(partition.node, 0, encoded(own));
    return own === growth && all.some(({ length }) => length === 0) ? undefined : sumStatistics(all);
  };
  const grown = growth && before?.isSummed ? await sum(growth) : undefined;
  generation.statistics = grown ? withGrowth(before!.statistics, grown) : (await sum(partition.statistics))!;
  generation.isSummed = true;
}
