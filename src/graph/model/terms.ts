import { randomBytes } from 'node:crypto';
import type * as RDF from '@rdfjs/types';
import { BlankNode, DataFactory, Literal, NamedNode } from 'rdf-data-factory';
import { FarlaneError, printable } from '../../core/index.js';

// Inside, a term is its key: what N-Triples would write, but with nothing escaped, no `xsd:string`, and the language in
// lower case. So `<iri>`, `_:label`, `"text"`, `"text"@en` or `"text"^^<iri>`. Two terms are the same if their keys are.

export const XSD = 'http://www.w3.org/2001/XMLSchema#';
export const RDF_NAMESPACE = 'http://www.w3.org/1999/02/22-rdf-syntax-ns#';
export const TYPE_KEY = `<${RDF_NAMESPACE}type>`;
export const LANG_STRING = `${RDF_NAMESPACE}langString`;
const DIR_LANG_STRING = `${RDF_NAMESPACE}dirLangString`;

export const factory = new DataFactory();

const XSD_STRING = `${XSD}string`;

export function keyOf(term: RDF.Term): string {
  if (term.termType === 'NamedNode') return `<${term.value}>`;
  if (term.termType === 'BlankNode') return `_:${term.value}`;
  if (term.termType !== 'Literal' || term.direction) {
    const what = term.termType === 'Literal' ? 'a literal with a direction' : `a term of the type ${term.termType}`;
    throw new FarlaneError('UNSUPPORTED', `${what} is no term of RDF 1.1`);
  }
  if (term.language) return `"${term.value}"@${term.language.toLowerCase()}`;
  if (term.datatype.value.includes('"'))
    throw new FarlaneError('INVALID_ARGUMENT', 'the IRI of a datatype holds a quote');
  return term.datatype.value === XSD_STRING ? `"${term.value}"` : `"${term.value}"^^<${term.datatype.value}>`;
}

/** Begins the keys of blank nodes that no graph has, nor ever will have had: those of an update are kept for years. */
export const newBlankPrefix = (): string => `_:q${randomBytes(12).toString('base64url')}`;

export const halfCharacter = /\p{Surrogate}/u;
const notInIri = /[\0- <>"{}|^`\\]/;

export const hasScheme = (iri: string): boolean => /^[a-z][a-z\d+.-]*:/i.test(iri);
export const isAbsoluteIri = (iri: string): boolean =>
  hasScheme(iri) && !notInIri.test(iri) && !halfCharacter.test(iri);
/** As the syntaxes have it. */
export const isLanguageTag = (text: string): boolean => /^[a-z]+(?:-[a-z\d]+)*$/i.test(text);

function faultOfIri(iri: string): string | undefined {
  if (notInIri.test(iri)) return 'it has a character that no IRI may have';
  return hasScheme(iri) ? undefined : 'its IRI is relative';
}

function faultOf(key: string): string | undefined {
  if (halfCharacter.test(key)) return 'it holds half of a surrogate pair';
  if (key[0] !== '"') return key[0] === '<' ? faultOfIri(key.slice(1, -1)) : undefined;
  const tail = key.slice(key.lastIndexOf('"') + 1);
  if (tail === '@version') return 'its language is a keyword of Turtle';
  if (tail[0] !== '^') return /[^@-]{9}/.test(tail) ? 'a part of its language has more than 8 characters' : undefined;
  const datatype = tail.slice(3, -1);
  const needsLanguage = datatype === LANG_STRING || datatype === DIR_LANG_STRING;
  return needsLanguage ? 'its datatype needs a language' : faultOfIri(datatype);
}

/** Refuses a term that could not be written out and read again. Loads and updates store no term that fails it. */
export function checkStorable(key: string): string {
  const fault = faultOf(key);
  if (fault === undefined) return key;
  throw new FarlaneError('INVALID_ARGUMENT', `cannot store the term ${printable(key.slice(0, 200))}: ${fault}`);
}

export function termOf(key: string): RDF.NamedNode | RDF.BlankNode | RDF.Literal {
  if (key[0] === '<') return new NamedNode(key.slice(1, -1));
  if (key[0] === '_') return new BlankNode(key.slice(2));
  const end = key.lastIndexOf('"');
  const value = key.slice(1, end);
  if (end === key.length - 1) return new Literal(value);
  return new Literal(value, key[end + 1] === '@' ? key.slice(end + 2) : new NamedNode(key.slice(end + 4, -1)));
}
