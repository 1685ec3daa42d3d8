import type * as RDF from '@rdfjs/types';
import { FarlaneError } from '../../core/index.js';
import { isLanguageTag, XSD } from '../model/terms.js';

const SHORT_ESCAPES: Record<string, string> = {
  '\b': '\\b',
  '\t': '\\t',
  '\n': '\\n',
  '\f': '\\f',
  '\r': '\\r',
  '"': '\\"',
  '\\': '\\\\',
};

/** The lexical forms that Turtle reads back, bare, as the very same literal. */
const BARE_FORMS = new Map([
  [`${XSD}integer`, /^[+-]?\d+$/],
  [`${XSD}decimal`, /^[+-]?\d*\.\d+$/],
  [`${XSD}double`, /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)[eE][+-]?\d+$/],
  [`${XSD}boolean`, /^(?:true|false)$/],
]);

export const hexOf = (character: string): string => character.charCodeAt(0).toString(16).toUpperCase().padStart(4, '0');

const SLICE_LENGTH = 65_536;

/** Replaces single characters, a slice at a time: V8 lists all the matches first, and ends the process if they are too many. */
export function escaped(text: string, pattern: RegExp, escape: (found: string) => string): string {
  if (text.length <= SLICE_LENGTH) return text.replace(pattern, escape);
  let result = '';
  for (let start = 0, end; start < text.length; start = end) {
    end = start + SLICE_LENGTH;
    if (text.codePointAt(end - 1)! > 0xffff) end++;
    result += text.slice(start, end).replace(pattern, escape);
  }
  return result;
}

const iriText = (iri: string): string => `<${escaped(iri, /[\p{Cc} <>"{}|^`\\]/gu, (found) => `\\u${hexOf(found)}`)}>`;

const stringText = (text: string): string =>
  `"${escaped(text, /[\p{Cc}"\\]/gu, (found) => SHORT_ESCAPES[found] ?? `\\u${hexOf(found)}`)}"`;

const XML_ENTITIES: Record<string, string> = { '&': '&amp;', '<': '&lt;', '>': '&gt;', '"': '&quot;' };

/** White space is escaped too, or a parser would normalise it. */
export function xmlText(text: string): string {
  return escaped(text, /[&<>"\p{Cc}\p{Cs}\u2028\ufffe\uffff]/gu, (found) => {
    if (/[&<>"\t\n\r\x7f-\x9f\u2028]/.test(found)) return XML_ENTITIES[found] ?? `&#${found.charCodeAt(0)};`;
    const hint = 'Ask for JSON or Turtle, which can.';
    throw new FarlaneError('UNSUPPORTED', `XML 1.0 cannot hold the character U+${hexOf(found)}`, { hint });
  });
}

/** RDF/JS allows any label, and the syntaxes do not. Labels that differ still do. */
export function labelOf({ value }: RDF.Term): string {
  return /^(?!x-)\w[\w-]*$/.test(value) ? value : `x-${Buffer.from(value, 'utf16le').toString('hex')}`;
}

/** The datatype, unless it goes without saying. */
export function datatypeOf({ language, datatype }: RDF.Literal): string | undefined {
  return language || datatype.value === `${XSD}string` ? undefined : datatype.value;
}

/** A language has no escapes. */
export function languageOf({ language }: RDF.Literal): string {
  if (isLanguageTag(language)) return language;
  throw new FarlaneError('UNSUPPORTED', `cannot write ${stringText(language)} as a language tag`);
}

/** As N-Triples writes it. */
export function termText(term: RDF.Term): string {
  if (term.termType === 'BlankNode') return `_:${labelOf(term)}`;
  if (term.termType !== 'Literal') return iriText(term.value);
  const datatype = datatypeOf(term);
  if (datatype !== undefined) return `${stringText(term.value)}^^${iriText(datatype)}`;
  return term.language ? `${stringText(term.value)}@${languageOf(term)}` : stringText(term.value);
}

/** As Turtle writes it, with bare numbers and booleans. */
export function shortTermText(term: RDF.Term): string {
  const isBare = term.termType === 'Literal' && BARE_FORMS.get(term.datatype.value)?.test(term.value);
  return isBare ? term.value : termText(term);
}
