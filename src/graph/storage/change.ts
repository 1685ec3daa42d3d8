import { FarlaneError } from '../../core/index.js';
import { FIRST_TRANSIENT, idOf, UNBOUND } from '../model/ids.js';
import { WordList } from './arrays.js';
import { dictionaryOf, type Dictionary } from './dictionary.js';
import { KeyTable } from './key-table.js';
import type { DictionaryArrays, Partition } from './partition.js';

/** A quad is the ids of its subject, predicate, object and graph. */
export const QUAD_WORDS = 4;

/** What leads from one partition to the next. The deletions come first. */
export interface Change {
  /** The new terms, which get the node's next indexes. */
  readonly terms: Pick<DictionaryArrays, 'text' | 'starts'>;
  readonly deleted: Uint32Array;
  readonly added: Uint32Array;
  /** The partition's, after the change. */
  readonly loadCount: number;
  readonly generation: string;
}

export function checkTermId(id: number): number {
  if (id < FIRST_TRANSIENT) return id;
  throw new FarlaneError('LIMIT_EXCEEDED', 'a graph has ids for 2^31 terms, and no more');
}

function pushQuad(list: WordList, subject: number, predicate: number, object: number, graph: number): void {
  list.push(subject);
  list.push(predicate);
  list.push(object);
  list.push(graph);
}

/** Gathers a change to a graph of one node. Repeats, and quads that make no difference, do no harm. */
export class ChangeBuilder {
  readonly #partition: Partition;
  readonly #dictionary: Dictionary;
  readonly #terms = new KeyTable('the new terms of one change');
  readonly #deleted = new WordList('the quads that one change deletes');
  readonly #added = new WordList('the quads that one change adds');

  constructor(partition: Partition) {
    this.#partition = partition;
    this.#dictionary = dictionaryOf(partition);
  }

  /** `UNBOUND` if neither the partition nor this change has the term. */
  idOf(key: string | Uint8Array): number {
    return this.#find(key, 'indexOf');
  }

  intern(key: string | Uint8Array): number {
    return this.#find(key, 'intern');
  }

  delete(subject: number, predicate: number, object: number, graph: number): void {
    pushQuad(this.#deleted, subject, predicate, object, graph);
  }

  add(subject: number, predicate: number, object: number, graph: number): void {
    pushQuad(this.#added, subject, predicate, object, graph);
  }

  finish(): Change {
    const { loadCount, generation } = this.#partition;
    return { terms: this.#terms.used, deleted: this.#deleted.used, added: this.#added.used, loadCount, generation };
  }

  #find(key: string | Uint8Array, amongNew: 'indexOf' | 'intern'): number {
    const bytes = typeof key === 'string' ? Buffer.from(key) : key;
    const index = this.#dictionary.indexOfBytes(bytes, 0, bytes.length);
    if (index >= 0) return idOf(index, 0, 1);
    const newIndex = this.#terms[amongNew](bytes, 0, bytes.length);
    return newIndex < 0 ? UNBOUND : checkTermId(idOf(this.#dictionary.size + newIndex, 0, 1));
  }
}
