import type * as RDF from '@rdfjs/types';
import { FarlaneError } from '../../core/errors.js';
import { XSD } from '../model/terms.js';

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

const iriText = (iri: string): string => `<${iri.replace(/[\p{Cc} <>"{}|^`\\]/gu, (found) => `\\u${hexOf(found)}`)}>`;

const stringText = (text: string): string =>
  `"${text.replace(/[\p{Cc}"\\]/gu, (found) => SHORT_ESCAPES[found] ?? `\\u${hexOf(found)}`)}"`;

/** RDF/JS allows any label, and the syntaxes do not. Labels that differ still do. */
export function labelOf({ value }: RDF.Term): string {
  return /^(?!x-)\w[\w-]*$/.test(value) ? value : `x-${Buffer.from(value, 'utf16le').toString('hex')}`;
}

/** The datatype, unless it goes without saying. */
export function datatypeOf({ language, datatype }: RDF.Literal): string | undefined {
  return language || datatype.value === `${XSD}string` ? undefined : datatype.value;
}

/** As N-Triples writes it. */
export function termText(term: RDF.Term): string {
  if (term.termType === 'BlankNode') return `_:${labelOf(term)}`;
  if (term.termType !== 'Literal') return iriText(term.value);
  const datatype = datatypeOf(term);
  if (datatype !== undefined) return `${stringText(term.value)}^^${iriText(datatype)}`;
  if (!term.language) return stringText(term.value);
  // A language has no escapes.
  if (!/^[a-z]+(?:-[a-z\d]+)*$/i.test(term.language)) {
    throw new FarlaneError('UNSUPPORTED', `cannot write ${stringText(term.language)} as a language tag`);
  }
  return `${stringText(term.value)}@${term.language}`;
}

/** As Turtle writes it, with bare numbers and booleans. */
export function shortTermText(term: RDF.Term): string {
  const isBare = term.termType === 'Literal' && BARE_FORMS.get(term.datatype.value)?.test(term.value);
  return isBare ? term.value : termText(term);
}
