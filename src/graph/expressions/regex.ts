import { classOfEscape, classOfProperty, escapeCodePoint } from './character-classes.js';

const CONTROL_ESCAPES = new Map([
  ['n', '\n'],
  ['r', '\r'],
  ['t', '\t'],
]);

const literal = (character: string): string =>
  /\w/.test(character) ? character : escapeCodePoint(character.codePointAt(0)!);

/** Turns an XPath regular expression into the source of a JavaScript one with the flag `u`. */
class Translator {
  readonly #characters: string[];
  readonly #flags: string;
  #position = 0;
  #groupCount = 0;

  constructor(pattern: string, flags: string) {
    this.#characters = Array.from(pattern);
    this.#flags = flags;
  }

  translate(): string {
    if (this.#flags.includes('q')) return this.#characters.map(literal).join('');
    let source = '';
    while (this.#peek() !== '') source += this.#token();
    return source;
  }

  #peek(ahead = 0): string {
    return this.#characters[this.#position + ahead] ?? '';
  }

  #next(): string {
    return this.#characters[this.#position++] ?? invalid();
  }

  #skip(character: string): boolean {
    if (this.#peek() !== character) return false;
    this.#position++;
    return true;
  }

  #token(): string {
    const character = this.#next();
    if (this.#flags.includes('x') && ' \t\n\r'.includes(character)) return '';
    switch (character) {
      case '.':
        return this.#flags.includes('s') ? '[^]' : '[^\\n\\r]';
      // JavaScript's own flag `m` would also take \r, U+2028 and U+2029 for ends of lines.
      case '^':
        return this.#flags.includes('m') ? '(?:^|(?<=\\n)(?!$))' : '(?:^)';
      case '$':
        return this.#flags.includes('m') ? '(?:(?=\\n)|(?<!\\n)$)' : '(?:$)';
      case '[':
        return this.#characterClass();
      case '(':
        if (this.#skip('?')) return this.#skip(':') ? '(?:' : invalid();
        this.#groupCount++;
        return '(';
      case '\\':
        return /[1-9]/.test(this.#peek()) ? this.#backReference() : `[${this.#escape()}]`;
      default:
        return character;
    }
  }

  #backReference(): string {
    let digits = this.#next();
    while (/\d/.test(this.#peek()) && Number(digits + this.#peek()) <= this.#groupCount) digits += this.#next();
    return Number(digits) <= this.#groupCount ? `(?:\\${digits})` : invalid();
  }

  /** Gives the inside of a class. */
  #escape(): string {
    const character = this.#next();
    // XPath lets only its own operators be escaped, but `\/` and the like are common, and can mean nothing else.
    if (!/[a-z\d]/i.test(character)) return literal(character);
    const control = CONTROL_ESCAPES.get(character);
    if (control) return literal(control);
    if (character !== 'p' && character !== 'P') return classOfEscape(character) ?? invalid();
    if (!this.#skip('{')) invalid();
    let name = '';
    while (!this.#skip('}')) name += this.#next();
    return classOfProperty(name, character === 'P') ?? invalid();
  }

  #member(): string {
    const character = this.#next();
    if (character === '[' || character === ']') invalid();
    return character === '\\' ? this.#escape() : literal(character);
  }

  #characterClass(): string {
    let inside = this.#skip('^') ? '^' : '';
    do {
      inside += this.#member();
      if (this.#peek() === '-' && !'[]'.includes(this.#peek(1))) inside += this.#next() + this.#member();
      if (this.#peek() === '-' && this.#peek(1) === '[') {
        this.#position += 2;
        const subtracted = this.#characterClass();
        return this.#skip(']') ? `(?:(?!${subtracted})[${inside}])` : invalid();
      }
    } while (!this.#skip(']'));
    return `[${inside}]`;
  }
}

function invalid(): never {
  throw new SyntaxError('not an XPath regular expression');
}

function compile(pattern: string, flags: string): RegExp | undefined {
  if (!/^[smixq]*$/.test(flags)) return undefined;
  try {
    const regex = new RegExp(new Translator(pattern, flags).translate(), flags.includes('i') ? 'giu' : 'gu');
    // Only the first use tells of one that is too large.
    regex.test('');
    return regex;
  } catch {
    return undefined;
  }
}

const MAX_CACHED = 256;
const MAX_CACHED_LENGTH = 4096;
const cache = new Map<string, { flags: string; regex: RegExp | undefined }>();

/** It is global and shared, so it is for `search` and `matchAll`, which leave it as it was. */
export function regexOf(pattern: string, flags: string): RegExp | undefined {
  const cached = cache.get(pattern);
  if (cached?.flags === flags) return cached.regex;
  const regex = compile(pattern, flags);
  if (regex) regex.lastIndex = 0;
  if (cache.size >= MAX_CACHED) cache.clear();
  if (pattern.length + flags.length <= MAX_CACHED_LENGTH) cache.set(pattern, { flags, regex });
  return regex;
}
