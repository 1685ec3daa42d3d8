// What a node tells the others of its layer. `RemoteLayer` asks.
import { FarlaneError, protocolError, type Body, type Reply } from '../../core/index.js';
import { DEFAULT_GRAPH, isStored, ownerOf, UNBOUND } from '../model/ids.js';
import { pace } from '../pace.js';
import { WordList } from '../storage/arrays.js';
import { BEHIND, candidatesOf } from '../storage/candidates.js';
import { MERGED } from '../storage/explore.js';
import { recordsOf } from '../storage/own-records.js';
import type { Partition } from '../storage/partition.js';
import { entriesEnd } from '../storage/records.js';
import { copyWordsOf, HEAD_WORDS, PIECE_WORDS, wantedLists, writeRecord } from './copies.js';
import type { Generation } from './generation.js';
import { clusterLimits, decodeWords, encodeWords, type ClusterRequests } from './messages.js';
import { TOO_LARGE } from './remote-layer.js';

/** So many records are patched between two looks at the clock. */
const STEP_VERTICES = 64;

function checkOwn(vertex: number, { node, nodeCount }: Partition): number {
  if (isStored(vertex) && ownerOf(vertex, nodeCount) === node) return vertex;
  throw protocolError("another node's vertex");
}

/** The records' lengths, and then the records. */
export async function answerCopy(
  { side, predicates, bytes }: Body<ClusterRequests, 'copy'>,
  partition: Partition,
): Promise<Reply<ClusterRequests, 'copy'>> {
  const vertices = decodeWords(bytes, Math.min(bytes.length >>> 2, clusterLimits.copiedVertices));
  const wanted = (predicates ?? [-1]).map((predicate) => ({ predicate, graph: MERGED }));
  const records = recordsOf(partition, side, UNBOUND);
  const output = new WordList('the changed records', new Uint32Array(vertices.length));
  let extraWords = 0;
  for (const [at, vertex] of vertices.entries()) {
    if (at % STEP_VERTICES === 0) await pace();
    const record = records.startOf(checkOwn(vertex, partition));
    const lists = record < 0 ? [] : wantedLists(records.words, record, record, wanted);
    if (lists.length === 0) continue;
    const length = copyWordsOf(lists);
    const isSent = length <= HEAD_WORDS || extraWords + length <= PIECE_WORDS;
    output.words[at] = isSent ? length : TOO_LARGE;
    if (!isSent) continue;
    if (length > HEAD_WORDS) extraWords += length;
    output.reserve(length);
    const starts = Uint32Array.from(lists, ({ start }) => start);
    output.length = writeRecord(output.words, output.length, lists, records.words, starts);
  }
  return { bytes: encodeWords(output.used) };
}

/** Zeros stand for what lies past the record's end. */
export function answerRead(
  { side, vertex, bytes }: Body<ClusterRequests, 'read'>,
  partition: Partition,
): Reply<ClusterRequests, 'read'> {
  const ranges = decodeWords(bytes, 2 * (bytes.length >>> 3));
  const records = recordsOf(partition, side, UNBOUND);
  const record = records.startOf(checkOwn(vertex, partition));
  const length = record < 0 ? 0 : records.words[entriesEnd(records.words, record) - 1]!;
  const whole = records.words.subarray(record, record + length);
  const wordCount = ranges.reduce((sum, edge, at) => sum + (at & 1 ? Math.abs(edge - ranges[at - 1]!) : 0), 0);
  if (wordCount > clusterLimits.pieceWords) throw protocolError(`${wordCount} words of a record at once`);
  const words = new Uint32Array(wordCount);
  for (let at = 0, end = 0; at < ranges.length; end += Math.abs(ranges[at + 1]! - ranges[at]!), at += 2)
    words.set(whole.subarray(ranges[at], ranges[at + 1]), end);
  return { length, bytes: encodeWords(words) };
}

/** A record is the same in every layout, but these complete the index of one set of flat arrays. */
export async function answerNewcomers(
  { layerId, side, predicate, first }: Body<ClusterRequests, 'newcomers'>,
  { partition, lease }: Generation,
): Promise<Reply<ClusterRequests, 'newcomers'>> {
  if (layerId !== lease.layout.layerId) throw new FarlaneError('PEER_UNREACHABLE', 'it has restarted during the query');
  let listed;
  while ((listed = candidatesOf(partition, side, predicate, DEFAULT_GRAPH)) === BEHIND) await pace();
  const [, newcomers = []] = listed ?? [];
  return { bytes: encodeWords(Uint32Array.from(newcomers.slice(first, first + clusterLimits.copiedVertices))) };
}
