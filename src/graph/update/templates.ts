import type { Deadline } from '../../core/index.js';
import type { Outcome } from '../execution/types.js';
import type { MemoryCounter } from '../memory.js';
import { DEFAULT_GRAPH, FIRST_TRANSIENT, indexOf, UNBOUND } from '../model/ids.js';
import { checkStorable, newBlankPrefix } from '../model/terms.js';
import { pace } from '../pace.js';
import { DEFAULT_KEY, type ModifyOperation, type TemplatePart } from '../query/update-plan.js';
import { keyReaderOf } from '../results.js';
import { ChangeBuilder, QUAD_WORDS, type Change } from '../storage/change.js';
import { dictionaryOf, type Dictionary } from '../storage/dictionary.js';
import type { Partition } from '../storage/partition.js';

/** So many quads, or characters of new terms, are made between two looks at the clock. */
const [STEP_QUADS, STEP_CHARACTERS] = [256, 65_536];
/** The change's lists grow by doubling. */
const [QUAD_BYTES, TERM_BYTES] = [2 * 4 * QUAD_WORDS, 32];

/** A key's first character tells its kind. */
const [IRI, LITERAL] = ['<', '"'].map((character) => character.charCodeAt(0));

/** Fills templates with the rows of one outcome. Terms get their ids only for a quad that RDF allows. */
class TemplateFiller {
  readonly builder: ChangeBuilder;
  /** It is for the caller to reset. */
  characterCount = 0;
  readonly #dictionary: Dictionary;
  readonly #keyOf: (id: number) => string;
  readonly #constants = new Map<string, number>();
  /** By a transient id's index. */
  readonly #computed: number[] = [];
  readonly #kinds: number[] = [];
  #row: Uint32Array = new Uint32Array(0);
  #offset = 0;
  #blanks: number[] = [];
  #blankPrefix: string | undefined;
  #blankCount = 0;

  constructor(
    partition: Partition,
    outcome: Outcome,
    private readonly memory: MemoryCounter,
  ) {
    this.builder = new ChangeBuilder(partition);
    this.#dictionary = dictionaryOf(partition);
    this.#keyOf = keyReaderOf(outcome, partition);
  }

  takeRow(ids: Uint32Array, offset: number): void {
    this.#row = ids;
    this.#offset = offset;
    if (this.#blanks.length > 0) this.#blanks = [];
  }

  fill(quad: TemplatePart[], isAdded: boolean): void {
    if (!this.#isAllowed(quad)) return;
    const subject = this.#idOf(quad[0]!, isAdded);
    const predicate = this.#idOf(quad[1]!, isAdded);
    const object = this.#idOf(quad[2]!, isAdded);
    const graph = this.#idOf(quad[3]!, isAdded);
    if (subject === UNBOUND || predicate === UNBOUND || object === UNBOUND || graph === UNBOUND) return;
    this.memory.hold(QUAD_BYTES);
    if (isAdded) this.builder.add(subject, predicate, object, graph);
    else this.builder.delete(subject, predicate, object, graph);
  }

  #isAllowed(quad: TemplatePart[]): boolean {
    for (const part of quad) if (typeof part === 'number' && this.#row[this.#offset + part] === UNBOUND) return false;
    return this.#kindOf(quad[0]!) !== LITERAL && this.#kindOf(quad[1]!) === IRI && this.#kindOf(quad[3]!) !== LITERAL;
  }

  #kindOf(part: TemplatePart): number | undefined {
    if (typeof part !== 'number') return typeof part === 'string' ? part.charCodeAt(0) : undefined;
    const id = this.#row[this.#offset + part]!;
    if (id < FIRST_TRANSIENT) return this.#dictionary.firstByteAt(indexOf(id, 1));
    return (this.#kinds[id - FIRST_TRANSIENT] ??= this.#keyOf(id).charCodeAt(0));
  }

  /** To be deleted, a term that the data lacks is `UNBOUND`. */
  #idOf(part: TemplatePart, isAdded: boolean): number {
    if (typeof part === 'object')
      return (this.#blanks[part.blank] ??= this.#intern(
        `${(this.#blankPrefix ??= newBlankPrefix())}-${this.#blankCount++}`,
      ));
    if (part === DEFAULT_KEY) return DEFAULT_GRAPH;
    if (typeof part === 'string') {
      let id = this.#constants.get(part);
      if (id === undefined || (id === UNBOUND && isAdded))
        this.#constants.set(part, (id = isAdded ? this.#intern(part) : this.builder.idOf(part)));
      return id;
    }
    const id = this.#row[this.#offset + part]!;
    // A query gives a transient id only to a term that the data lacks.
    if (id < FIRST_TRANSIENT || !isAdded) return id < FIRST_TRANSIENT ? id : UNBOUND;
    return (this.#computed[id - FIRST_TRANSIENT] ??= this.#intern(checkStorable(this.#keyOf(id))));
  }

  #intern(key: string): number {
    this.characterCount += key.length;
    this.memory.hold(2 * Buffer.byteLength(key) + TERM_BYTES);
    return this.builder.intern(key);
  }
}

/** The change that the rows of the WHERE part make. Quads that are unbound or ill-formed are left out, as SPARQL has it. */
export async function changeOf(
  { deleted, added }: ModifyOperation,
  outcome: Outcome,
  partition: Partition,
  memory: MemoryCounter,
  deadline: Deadline,
): Promise<Change> {
  const filler = new TemplateFiller(partition, outcome, memory);
  const quads = [...deleted, ...added];
  let quadCount = 0;
  for (const { ids, width, rowCount } of quads.length > 0 ? outcome.tables : []) {
    for (let row = 0; row < rowCount; row++) {
      filler.takeRow(ids, row * width);
      for (let at = 0; at < quads.length; at++) {
        filler.fill(quads[at]!, at >= deleted.length);
        if (++quadCount % STEP_QUADS !== 0 && filler.characterCount < STEP_CHARACTERS) continue;
        filler.characterCount = 0;
        await pace();
        deadline.throwIfExpired();
      }
    }
  }
  return filler.builder.finish();
}
