// A query's text on its way to the parser: what the parser would misread is rewritten, and what it could not bear is refused.
import { checkNesting } from '../limits.js';
import type { MemoryCounter } from '../memory.js';
import { XSD } from '../model/terms.js';

/** What the parser's token, the tree and the algebra take of the heap together, for a word or a sign. */
export const WORD_BYTES = 800;

const ESCAPE = String.raw`\\["'\\bfnrt]`;

/** Strings, IRIs and comments must end exactly where they do for the parser, or they could hide words from the count. */
const WORDS = new RegExp(
  [
    ...['"', "'"].map((quote) => String.raw`${quote}{3}(?:${quote}{0,2}(?:[^${quote}\\]|${ESCAPE}))*${quote}{3}`),
    ...['"', "'"].map((quote) => String.raw`${quote}(?:[^${quote}\\\n\r]|${ESCAPE})*${quote}`),
    String.raw`<[^\0- "<>\\^\x60{|}]*>`,
    String.raw`(?<=[Ii][Nn][Ss][Ee][Rr][Tt]|[Dd][Ee][Ll][Ee][Tt][Ee])(?:[\t\n\r ]|#[^\n\r]*)+`,
    String.raw`#[^\n\r]*(?:\r\n?)?`,
    String.raw`\\.`,
    // A decimal that begins with its point, unless that is within a prefixed name.
    String.raw`(?:(?<=(?<!\\)[\s({,<>=*/])-?|\+|-(?=\.\d)(?<=(?:(?<!\\)[)+]|[?$]\w+|[\s(][\d.]+)-))\.\d+(?![\deE])`,
    String.raw`[?$]?[\w:\x80-\uffff]+`,
    String.raw`\S`,
  ].join('|'),
  'g',
);

/** Keywords and numbers need no space between them, so such a run may be many words. */
const countOf = (word: string): number => (/^(?!\d+$)\w{4,}$/.test(word) ? word.length >> 1 : 1);

/** The pattern's matches begin with a backslash. It is given a run at a time: V8 lists all matches first, on the heap. */
export function replaceEscapes(text: string, pattern: RegExp, replace: (escape: string) => string): string {
  if (!text.includes('\\')) return text;
  return text.replace(/(?:\\[^][^\\]{0,256}){1,1024}/g, (run) => run.replace(pattern, replace));
}

/** Without a byte order mark and code point escapes. A backslash that is itself escaped begins no `\u`. */
export function plainTextOf(text: string): string {
  return replaceEscapes(text.replace(/^\uFEFF/, ''), /\\(?:\\|u[\dA-Fa-f]{4}|U[\dA-Fa-f]{8})/g, (escape) => {
    if (escape.length === 2) return escape;
    const codePoint = parseInt(escape.slice(2), 16);
    if (codePoint > 0x10ffff) throw new Error(`${escape} is no character`);
    return String.fromCodePoint(codePoint);
  });
}

/** Up to the first semicolon outside braces. */
export function operationLengthOf(plain: string): number {
  let depth = 0;
  for (const { 0: word, index } of plain.matchAll(WORDS)) {
    if (word === '{') depth++;
    else if (word === '}') depth--;
    else if (word === ';' && depth <= 0) return index;
  }
  return plain.length;
}

function rewrite(word: string, isInParentheses: boolean): string {
  // Only the lines of a gap are kept. SPARQL ends a comment at a lone CR too, and the parser does not. And after INSERT or
  // DELETE, the parser's time would double with each space that follows another.
  if (/^[\t\n\r #]/.test(word)) return '#\n'.repeat(word.split(/\r\n?|\n/).length - 1) || ' ';
  // The parser knows no decimal that begins with its point.
  if (!/^[+-]?\.\d/.test(word)) return word;
  // In an expression, the sign may be that of a sum.
  const signLength = isInParentheses ? word.indexOf('.') : 0;
  return `${word.slice(0, signLength)}"${word.slice(signLength)}"^^<${XSD}decimal>`;
}

/** Refuses what would overflow the parser's stack or its heap. */
export function textForParser(plain: string, memory: MemoryCounter): string {
  let depth = 0;
  for (const [word] of plain.matchAll(WORDS)) {
    memory.holdHeap(WORD_BYTES * countOf(word) + 2 * word.length);
    if (word.length > 1) continue;
    if (')]}'.includes(word)) depth--;
    else if ('([{'.includes(word)) checkNesting(++depth);
  }
  const open: string[] = [];
  const text = plain.replace(WORDS, (word) => {
    if (word.length === 1 && ')]}'.includes(word)) open.pop();
    else if (word.length === 1 && '([{'.includes(word)) open.push(word);
    return rewrite(word, open.at(-1) === '(');
  });
  // The parser replaces each `\u` once more, so those that are left get an escape for their backslash.
  return text.replace(/\\(?=u[\da-f]{4})/gi, '\\u005C');
}
