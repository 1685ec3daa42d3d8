import { FarlaneError, printable } from '../../core/index.js';
import { resolveIri } from '../expressions/iri.js';
import { hexOf } from '../formats/term-text.js';
import type { MemoryCounter } from '../memory.js';
import { hasScheme } from '../model/terms.js';
import { replaceEscapes } from './text.js';

// The terminals of SPARQL 1.1, section 19.8.
const LETTERS = String.raw`A-Za-z\xC0-\xD6\xD8-\xF6\xF8-\u02FF\u0370-\u037D\u037F-\u1FFF\u200C-\u200D\u2070-\u218F\u2C00-\u2FEF\u3001-\uD7FF\uF900-\uFDCF\uFDF0-\uFFFD\u{10000}-\u{EFFFF}`;
const INNER = String.raw`\u0300-\u036F${LETTERS}_\-\d\xB7\u203F\u2040`;
const ESCAPE = String.raw`%[\dA-Fa-f]{2}|\\[_~.\-!$&'()*+,;=/?#@%]`;
const PREFIX = `(?:[${LETTERS}](?:[${INNER}.]*[${INNER}])?)?:`;
const LOCAL = String.raw`(?:[${LETTERS}_:\d]|${ESCAPE})(?:(?:[${INNER}.:]|${ESCAPE})*(?:[${INNER}:]|${ESCAPE}))?`;

const PREFIX_NAME = new RegExp(PREFIX, 'uy');
const PREFIXED_NAME = new RegExp(`${PREFIX}(?:${LOCAL})?`, 'uy');
const IRI = /<[^\0- <>"{}|^`\\]*>/y;
const COMMENT = /#[^\n\r]*/y;
export const BLANK_LABEL = new RegExp(String.raw`_:[${LETTERS}_\d](?:[${INNER}.]*[${INNER}])?`, 'uy');

const ESCAPED: Partial<Record<string, string>> = {
  t: '\t',
  b: '\b',
  n: '\n',
  r: '\r',
  f: '\f',
  '"': '"',
  "'": "'",
  '\\': '\\',
};

const PREFIX_BYTES = 128;

/** What the declarations so far have said. They hold for the rest of the request. */
export interface Prologue {
  baseIri: string | undefined;
  readonly prefixes: Record<string, string>;
}

/** Reads an update's text, in time that is in proportion to it. Each call passes over the space before its token. */
export class UpdateTokens {
  at = 0;
  readonly prologue: Prologue;
  #lines = { upTo: 0, count: 1 };

  constructor(
    readonly text: string,
    baseIri: string | undefined,
    private readonly memory: MemoryCounter,
  ) {
    this.prologue = { baseIri, prefixes: Object.create(null) as Record<string, string> };
  }

  get line(): number {
    let { count } = this.#lines;
    for (let at = this.#lines.upTo; at < this.at; at++) if (this.text[at] === '\n') count++;
    this.#lines = { upTo: this.at, count };
    return count;
  }

  /** The next character, or nothing at the end. */
  peek(): string | undefined {
    for (const { text } = this; ;) {
      const character = text[this.at];
      if (character === ' ' || character === '\n' || character === '\t' || character === '\r') this.at++;
      else if (character === '#') this.#takeHere(COMMENT);
      else return character;
    }
  }

  /** The pattern is sticky. */
  take(pattern: RegExp): string | undefined {
    this.peek();
    return this.#takeHere(pattern);
  }

  /** Unless it is the beginning of a prefixed name. */
  takeKeyword(pattern: RegExp): string | undefined {
    const keyword = this.take(pattern);
    if (keyword === undefined) return undefined;
    PREFIX_NAME.lastIndex = this.at - keyword.length;
    if (!PREFIX_NAME.test(this.text)) return keyword;
    this.at -= keyword.length;
    return undefined;
  }

  accept(sign: string): boolean {
    if (this.peek() !== sign) return false;
    this.at++;
    return true;
  }

  expect(sign: string): void {
    if (!this.accept(sign)) throw this.expected(`"${sign}"`);
  }

  readPrologue(): void {
    for (let keyword; (keyword = this.take(/BASE|PREFIX/iy));) {
      const prefix = keyword.length === 4 ? undefined : (this.take(PREFIX_NAME) ?? this.#lack('a prefix and a colon'));
      const iri = this.#fullIri() ?? this.#lack('an IRI in angle brackets');
      this.memory.holdHeap(PREFIX_BYTES + 2 * iri.length);
      if (prefix === undefined) this.prologue.baseIri = iri;
      else this.prologue.prefixes[prefix.slice(0, -1)] = iri;
    }
  }

  /** Written out, if an IRI comes next. */
  iri(): string | undefined {
    if (this.peek() === '<') return this.#fullIri();
    const name = this.take(PREFIXED_NAME);
    if (name === undefined) return undefined;
    const [prefix, local] = [name.slice(0, name.indexOf(':')), name.slice(name.indexOf(':') + 1)];
    const start = this.prologue.prefixes[prefix];
    if (start === undefined) throw this.invalid(`the prefix ${shown(`${prefix}:`)} is not declared`);
    return start + replaceEscapes(local, /\\./g, (escape) => escape[1]!);
  }

  /** Its text, if a string comes next. A pattern would overflow the stack on one with very many escapes. */
  string(): string | undefined {
    const [{ text }, quote] = [this, this.peek()];
    if (quote !== '"' && quote !== "'") return undefined;
    const mark = text.startsWith(quote.repeat(3), this.at) ? quote.repeat(3) : quote;
    const start = this.at + mark.length;
    let end = text.indexOf(mark, start);
    while (end >= 0 && isEscaped(text, end)) end = text.indexOf(mark, end + 1);
    const written = text.slice(start, end);
    if (end < 0 || (mark === quote && /[\n\r]/.test(written))) throw this.invalid('a string is not closed');
    const value = replaceEscapes(written, /\\./gs, (escape) => {
      const character = ESCAPED[escape[1]!];
      if (character === undefined) throw this.invalid(`a string has ${shown(escape)}, which is no escape`);
      return character;
    });
    this.at = end + mark.length;
    return value;
  }

  invalid(reason: string, hint?: string): FarlaneError {
    return new FarlaneError('SYNTAX_ERROR', `the update is not valid SPARQL: on line ${this.line}, ${reason}`, {
      hint,
    });
  }

  expected(what: string, hint?: string): FarlaneError {
    const next = this.peek();
    if (next === undefined) return this.invalid(`it ends where ${what} must come`, hint);
    // Text that is pasted from a page brings spaces that look like any other, or like nothing.
    const found = /[\p{Z}\p{Cf}]/u.test(next) ? `U+${hexOf(next)}` : shown(this.text.slice(this.at));
    return this.invalid(`${what} must come, and not ${found}`, hint);
  }

  #lack(what: string): never {
    throw this.expected(what);
  }

  #takeHere(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.at;
    if (!pattern.test(this.text)) return undefined;
    return this.text.slice(this.at, (this.at = pattern.lastIndex));
  }

  #fullIri(): string | undefined {
    const written = this.take(IRI)?.slice(1, -1);
    if (written === undefined || hasScheme(written)) return written;
    const iri = resolveIri(written, this.prologue.baseIri);
    if (iri !== undefined) return iri;
    throw this.invalid(`the relative IRI <${shown(written)}> cannot be resolved`, 'Write it in full, or give a BASE.');
  }
}

const shown = (text: string): string =>
  printable(
    text
      .slice(0, 40)
      .split(/[\n\r]/)[0]!
      .trimEnd(),
  );

function isEscaped(text: string, at: number): boolean {
  let start = at;
  while (text[start - 1] === '\\') start--;
  return (at - start) % 2 === 1;
}
