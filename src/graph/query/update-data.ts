// The quads of INSERT DATA and DELETE DATA. They have a reader of their own, since clients send hundreds of thousands at once,
// for which the parser of queries would need a kilobyte a word.
import { checkNesting } from '../limits.js';
import type { MemoryCounter } from '../memory.js';
import { checkStorable, newBlankPrefix, RDF_NAMESPACE, TYPE_KEY, XSD } from '../model/terms.js';
import { WordList } from '../storage/arrays.js';
import { QUAD_WORDS } from '../storage/change.js';
import { KeyTable } from '../storage/key-table.js';
import { DEFAULT_KEY, type DataOperation } from './update-plan.js';
import { BLANK_LABEL, type UpdateTokens } from './update-tokens.js';

const DOUBLE = /[+-]?(?:\d+\.\d*|\.?\d+)e[+-]?\d+/iy;
const NUMBERS = Object.entries({ double: DOUBLE, decimal: /[+-]?\d*\.\d+/y, integer: /[+-]?\d+/y });
const LANGUAGE = /@[a-z]+(?:-[a-z\d]+)*/iy;
const GRAPH = /GRAPH/iy;

const [FIRST, REST, NIL] = ['first', 'rest', 'nil'].map((name) => `<${RDF_NAMESPACE}${name}>`) as [
  string,
  string,
  string,
];

/** What a term takes of the table besides its text. The table and the list of quads grow by doubling. */
const TERM_BYTES = 24;

/** Gathers the data of one request. A term is its index in `terms`. */
export class DataReader {
  readonly terms = new KeyTable("the terms of an update's data");
  readonly quads = new WordList("the quads of an update's data");
  #isDeletion = false;
  #graph = 0;
  #depth = 0;
  /** Terms from here on have first come in the operation at hand. */
  #firstOwnTerm = 0;
  #blankPrefix: string | undefined;
  #blankCount = 0;

  /** `spend` is told the length of each term, and throws to end the reading. */
  constructor(
    private readonly tokens: UpdateTokens,
    private readonly memory: MemoryCounter,
    private readonly spend: (characterCount: number) => void,
  ) {}

  /** From its opening brace on. */
  read(type: DataOperation['type']): DataOperation {
    const [{ tokens }, start] = [this, this.quads.length];
    this.#isDeletion = type === 'delete data';
    this.#firstOwnTerm = this.terms.size;
    tokens.expect('{');
    for (this.#triples(DEFAULT_KEY); tokens.takeKeyword(GRAPH); this.#triples(DEFAULT_KEY)) {
      const graph = this.#iriKey('the IRI of a graph');
      tokens.expect('{');
      this.#triples(graph);
      tokens.expect('}');
      tokens.accept('.');
    }
    tokens.expect('}');
    return { type, start, end: this.quads.length };
  }

  /** Whether a closing brace or GRAPH comes next. */
  #isAtEndOfTriples(): boolean {
    const { tokens } = this;
    if (tokens.peek() === '}') return true;
    const keyword = tokens.takeKeyword(GRAPH);
    tokens.at -= keyword?.length ?? 0;
    return keyword !== undefined;
  }

  #triples(graph: string): void {
    const { tokens } = this;
    this.#graph = this.#intern(graph);
    while (!this.#isAtEndOfTriples()) {
      const wordCount = this.quads.length;
      const subject = this.#resource() ?? this.#lack('an IRI or a blank node, as a subject,');
      // A list, or a blank node with properties, may stand alone.
      if (this.quads.length === wordCount || !this.#isAtEndOfProperties()) this.#properties(subject);
      if (!tokens.accept('.')) return;
    }
  }

  #isAtEndOfProperties(): boolean {
    const next = this.tokens.peek();
    return next === '.' || next === ']' || this.#isAtEndOfTriples();
  }

  #properties(subject: number): void {
    const { tokens } = this;
    do {
      const predicate = this.#intern(tokens.takeKeyword(/a/y) ? TYPE_KEY : this.#iriKey('an IRI, as a predicate,'));
      do this.#add(subject, predicate, this.#object());
      while (tokens.accept(','));
      if (tokens.peek() !== ';') return;
      while (tokens.accept(';'));
    } while (!this.#isAtEndOfProperties());
  }

  #object(): number {
    return this.#resource() ?? this.#intern(this.#literalKey());
  }

  #resource(): number | undefined {
    const { tokens } = this;
    const iri = tokens.iri();
    if (iri !== undefined) return this.#intern(`<${iri}>`);
    if (tokens.accept('[')) return this.#nested(']', () => this.#anonymous());
    if (tokens.accept('(')) return this.#nested(')', () => this.#list());
    const label = tokens.take(BLANK_LABEL);
    if (label === undefined) return undefined;
    const blank = this.#blank(`_${label.slice(2)}`);
    if (blank >= this.#firstOwnTerm) return blank;
    throw tokens.invalid('the label of a blank node comes again in another operation', 'Put both in one INSERT DATA.');
  }

  #nested(closing: string, read: () => number): number {
    checkNesting(++this.#depth);
    const term = read();
    this.tokens.expect(closing);
    this.#depth--;
    return term;
  }

  #anonymous(): number {
    const blank = this.#blank();
    if (this.tokens.peek() !== ']') this.#properties(blank);
    return blank;
  }

  #list(): number {
    const nextCell = (): number => (this.tokens.peek() === ')' ? this.#intern(NIL) : this.#blank());
    const head = nextCell();
    for (let cell = head; this.tokens.peek() !== ')';) {
      this.#add(cell, this.#intern(FIRST), this.#object());
      this.#add(cell, this.#intern(REST), (cell = nextCell()));
    }
    return head;
  }

  #blank(suffix = `-${this.#blankCount++}`): number {
    if (this.#isDeletion)
      throw this.tokens.invalid('DELETE DATA has a blank node', 'Match it with a variable, in DELETE WHERE.');
    return this.#intern((this.#blankPrefix ??= newBlankPrefix()) + suffix);
  }

  #iriKey(what: string): string {
    return `<${this.tokens.iri() ?? this.#lack(what)}>`;
  }

  #literalKey(): string {
    const { tokens } = this;
    const text = tokens.string();
    if (text !== undefined) {
      if (!tokens.take(/\^\^/y)) return `"${text}"${tokens.take(LANGUAGE)?.toLowerCase() ?? ''}`;
      const datatype = this.#iriKey('the IRI of a datatype');
      return datatype === `<${XSD}string>` ? `"${text}"` : `"${text}"^^${datatype}`;
    }
    for (const [type, pattern] of NUMBERS) {
      const number = tokens.take(pattern);
      if (number !== undefined) return `"${number}"^^<${XSD}${type}>`;
    }
    return `"${(tokens.take(/true|false/iy) ?? this.#lack('an object')).toLowerCase()}"^^<${XSD}boolean>`;
  }

  #lack(what: string): never {
    const isVariable = this.tokens.peek() === '?' || this.tokens.peek() === '$';
    const hint = isVariable ? 'Variables need a WHERE part, and no DATA.' : undefined;
    throw this.tokens.expected(what, hint);
  }

  #intern(key: string): number {
    this.spend(key.length);
    if (!this.#isDeletion) checkStorable(key);
    const [bytes, countBefore] = [Buffer.from(key), this.terms.size];
    const index = this.terms.intern(bytes, 0, bytes.length);
    if (index === countBefore) this.memory.hold(2 * bytes.length + TERM_BYTES);
    return index;
  }

  #add(subject: number, predicate: number, object: number): void {
    const { quads } = this;
    this.memory.hold(2 * 4 * QUAD_WORDS);
    quads.push(subject);
    quads.push(predicate);
    quads.push(object);
    quads.push(this.#graph);
  }
}
