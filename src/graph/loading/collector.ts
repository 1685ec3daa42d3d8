import { createHash, type Hash } from 'node:crypto';
import { FarlaneError, printable } from '../../core/index.js';
import type { Addition } from '../indexing/rebuild.js';
import { DEFAULT_GRAPH, FIRST_TRANSIENT, idOf, isStored } from '../model/ids.js';
import { TYPE_KEY } from '../model/terms.js';
import type { Staged } from '../storage/backend.js';
import { checkTermId } from '../storage/change.js';
import { dictionaryOf, hashOf, nodeOfHash, type Dictionary } from '../storage/dictionary.js';
import type { Partition } from '../storage/partition.js';
import { WordList } from '../storage/arrays.js';
import { KeyTable } from '../storage/key-table.js';

const DIGEST_BATCH_WORDS = 1024;

/** Where the key of one term of the next quad lies. An empty one is the default graph. */
export class Place {
  bytes: Uint8Array = Buffer.alloc(0);
  start = 0;
  end = 0;
  hash = 0;
  #scratch = Buffer.alloc(0);

  point(bytes: Uint8Array, start: number, end: number): void {
    this.bytes = bytes;
    this.start = start;
    this.end = end;
  }

  write(key: string): void {
    this.#reserve(3 * key.length);
    this.point(this.#scratch, 0, this.#scratch.write(key));
  }

  join(prefix: Uint8Array, bytes: Uint8Array, start: number, end: number): void {
    this.#reserve(prefix.length + end - start);
    const scratch = this.#scratch;
    let length = 0;
    for (; length < prefix.length; length++) scratch[length] = prefix[length]!;
    for (let at = start; at < end; at++) scratch[length++] = bytes[at]!;
    this.point(scratch, 0, length);
  }

  #reserve(byteLength: number): void {
    if (byteLength > this.#scratch.length) this.#scratch = Buffer.allocUnsafe(byteLength + 256);
  }
}

/** Takes every quad of the input and keeps this node's part. Until `finish`, other nodes' terms have transient ids. */
export class Collector {
  readonly subject = new Place();
  readonly predicate = new Place();
  readonly object = new Place();
  readonly graph = new Place();
  readCount = 0;
  readonly #base: Partition;
  readonly #defaultGraph: Buffer;
  readonly #known: Dictionary;
  readonly #own = new KeyTable('the terms');
  readonly #foreign = new KeyTable('the terms that one load needs of other nodes');
  readonly #labels = new KeyTable('the pairs of predicate and graph');
  readonly #label = new Uint32Array(2);
  readonly #labelBytes = new Uint8Array(this.#label.buffer);
  #lastLabel = -1;
  readonly #quads = new WordList('the quads of one load');
  readonly #digest: Hash;
  readonly #hashes = new Uint32Array(DIGEST_BATCH_WORDS);
  #hashCount = 0;
  readonly #isOneGraph: boolean;
  /** The first that is not allowed. It is refused only at the end, so that no reader takes it for a bad line. */
  #otherGraph: string | undefined;

  constructor(base: Partition, graphIri: string | undefined, isOneGraph = false) {
    this.#isOneGraph = isOneGraph;
    this.#base = base;
    this.#defaultGraph = Buffer.from(graphIri === undefined ? '' : `<${graphIri}>`);
    this.#known = dictionaryOf(base);
    this.#digest = createHash('sha256').update(base.generation);
  }

  addKeys(subject: string, predicate: string, object: string, graph: string): void {
    this.subject.write(subject);
    this.predicate.write(predicate);
    this.object.write(object);
    this.graph.write(graph);
    this.add();
  }

  /** Adds the quad that the four places show. */
  add(): void {
    const { graph } = this;
    if (graph.start === graph.end) graph.point(this.#defaultGraph, 0, this.#defaultGraph.length);
    else if (this.#isOneGraph && this.#defaultGraph.compare(graph.bytes, graph.start, graph.end) !== 0)
      this.#otherGraph ??= Buffer.from(graph.bytes.subarray(graph.start, graph.end)).toString();
    const subjectId = this.#meet(this.subject);
    const predicateId = this.#meet(this.predicate);
    const objectId = this.#meet(this.object);
    const graphId = this.#meet(graph);
    this.readCount++;
    if (subjectId === 0 && objectId === 0) return;
    this.#quads.push(subjectId || this.#borrow(this.subject));
    this.#quads.push(this.#labelOf(predicateId || this.#borrow(this.predicate), graphId || this.#borrow(graph)));
    this.#quads.push(objectId || this.#borrow(this.object));
  }

  stage(): Staged {
    if (this.#otherGraph !== undefined) {
      const [other, own] = [
        printable(this.#otherGraph.slice(0, 200)),
        this.#defaultGraph.toString() || 'the default graph',
      ];
      throw new FarlaneError(
        'INVALID_ARGUMENT',
        `the data has quads in the graph ${other}, and may change only ${own}`,
      );
    }
    const generation = this.#digest.update(this.#hashes.subarray(0, this.#hashCount)).digest('hex').slice(0, 32);
    const { text, starts } = this.#foreign.share();
    return { generation, terms: this.#own.share(), foreign: { text, starts } };
  }

  finish(foreignIds: Uint32Array): Omit<Addition, 'terms'> {
    const knownCount = foreignIds.reduce((count, id) => count + Number(isStored(id)), 0);
    if (knownCount !== foreignIds.length || knownCount !== this.#foreign.size) {
      const message = `other nodes gave ${knownCount} ids for ${this.#foreign.size} terms`;
      throw new FarlaneError('PROTOCOL_ERROR', message);
    }
    const quads = this.#quads.used;
    const labels = new Uint32Array(this.#labels.text.buffer, 0, 2 * this.#labels.size);
    for (const words of foreignIds.length > 0 ? [quads, labels] : []) {
      for (let at = 0; at < words.length; at++) {
        if (words[at]! >= FIRST_TRANSIENT) words[at] = foreignIds[words[at]! - FIRST_TRANSIENT]!;
      }
    }
    const type = Buffer.from(TYPE_KEY);
    return { quads, labels, typeId: foreignIds[this.#foreign.indexOf(type, 0, type.length)] };
  }

  /** The term's id, or 0 if it is another node's. */
  #meet(place: Place): number {
    const { bytes, start, end } = place;
    const hash = hashOf(bytes, start, end);
    place.hash = hash | 0;
    this.#hashes[this.#hashCount++] = hash;
    if (this.#hashCount === DIGEST_BATCH_WORDS) {
      this.#digest.update(this.#hashes);
      this.#hashCount = 0;
    }
    if (start === end) return DEFAULT_GRAPH;
    const { node, nodeCount } = this.#base;
    if (nodeCount > 1 && nodeOfHash(hash, nodeCount) !== node) return 0;
    const known = this.#known;
    const index = known.size === 0 ? -1 : known.indexOfBytes(bytes, start, end, hash | 0);
    if (index >= 0) return idOf(index, node, nodeCount);
    return checkTermId(idOf(known.size + this.#own.intern(bytes, start, end, hash | 0), node, nodeCount));
  }

  #borrow({ bytes, start, end, hash }: Place): number {
    return FIRST_TRANSIENT + this.#foreign.intern(bytes, start, end, hash);
  }

  #labelOf(predicate: number, graph: number): number {
    const label = this.#label;
    if (label[0] === predicate && label[1] === graph) return this.#lastLabel;
    label[0] = predicate;
    label[1] = graph;
    return (this.#lastLabel = this.#labels.intern(this.#labelBytes, 0, 8));
  }
}
