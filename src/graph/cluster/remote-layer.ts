import { protocolError, type Deadline } from '../../core/index.js';
import type { Step } from '../storage/explore.js';
import type { Side } from '../storage/partition.js';
import { clusterLimits, decodeWords, encodeWords } from './messages.js';
import { RecentMap } from './recent-map.js';
import type { Gathered, RemotePart } from './remote-part.js';

/** In place of the length of a record that is not sent. */
export const TOO_LARGE = 2 ** 32 - 1;

const wordsIn = (bytes: Uint8Array): Uint32Array => decodeWords(bytes, bytes.length >>> 2);

/** What another node's layer has changed. Only that node can patch a record, so it is asked, and what it says is kept. */
export class RemoteLayer {
  readonly #part: RemotePart;
  readonly #id: string;
  readonly #kept = new RecentMap<string, Uint32Array>((key, words) => key.length + words.byteLength);

  constructor(part: RemotePart, id: string) {
    this.#id = id;
    this.#part = part;
  }

  /** For each vertex its record as far as the steps want it, which may be empty, or nothing if that is too large. */
  async copy(
    side: Side,
    vertices: readonly number[],
    steps: readonly Step[],
    deadline: Deadline,
  ): Promise<(Uint32Array | undefined)[]> {
    const { member, version } = this.#part;
    const wanted = [...new Set(steps.map(({ predicate }) => predicate))];
    const wantsAll = wanted.length > clusterLimits.copiedPredicates || wanted.some((predicate) => predicate < 0);
    const predicates = wantsAll ? undefined : wanted;
    const prefix = `record ${side} ${predicates?.join() ?? ''} `;
    const records = vertices.map((vertex) => this.#kept.get(prefix + vertex));
    const missed = records.flatMap((record, at) => (record ? [] : [at]));
    if (missed.length === 0) return records;
    const bytes = encodeWords(Uint32Array.from(missed, (at) => vertices[at]!));
    const words = wordsIn((await member.ask('copy', { version, side, predicates, bytes }, deadline)).bytes);
    let end = missed.length;
    missed.forEach((at, position) => {
      if (words[position] === TOO_LARGE) return;
      this.#kept.set(prefix + vertices[at]!, (records[at] = words.slice(end, (end += words[position]!))));
    });
    if (end !== words.length) throw protocolError('records that do not fill their reply');
    return records;
  }

  /** Ranges of one whole record, each cut at its end, and that record's length. */
  async read(
    side: Side,
    vertex: number,
    ranges: readonly number[],
    deadline: Deadline,
  ): Promise<Gathered<Uint32Array> & { length: number }> {
    const { member, version } = this.#part;
    const offsets = new Uint32Array(ranges.length / 2);
    const requests: number[][] = [[]];
    let wordCount = 0;
    for (let at = 0; at < offsets.length; at++) {
      offsets[at] = wordCount;
      for (let start = ranges[2 * at]!, end; start < ranges[2 * at + 1]!; start = end) {
        if (wordCount === requests.length * clusterLimits.pieceWords) requests.push([]);
        end = Math.min(ranges[2 * at + 1]!, start + requests.length * clusterLimits.pieceWords - wordCount);
        requests.at(-1)!.push(start, end);
        wordCount += end - start;
      }
    }
    const items = new Uint32Array(wordCount);
    let length = 0;
    for (const [at, request] of requests.entries()) {
      const body = { version, side, vertex, bytes: encodeWords(Uint32Array.from(request)) };
      const reply = await member.ask('read', body, deadline);
      const first = at * clusterLimits.pieceWords;
      items.set(decodeWords(reply.bytes, Math.min(clusterLimits.pieceWords, wordCount - first)), first);
      length = reply.length;
    }
    return { items, offsets, length };
  }

  /** The vertices that may have the predicate, and that the flat arrays do not list under it, in sorted batches. */
  async *newcomers(side: Side, predicate: number, deadline: Deadline): AsyncGenerator<Uint32Array> {
    const { member, version } = this.#part;
    for (let first = 0; ; first += clusterLimits.copiedVertices) {
      const key = `newcomers ${side} ${predicate} ${first}`;
      let vertices = this.#kept.get(key);
      const body = { version, layerId: this.#id, side, predicate, first };
      vertices ??= wordsIn((await member.ask('newcomers', body, deadline)).bytes).sort();
      this.#kept.set(key, vertices);
      if (vertices.length > 0) yield vertices;
      if (vertices.length < clusterLimits.copiedVertices) return;
    }
  }
}
