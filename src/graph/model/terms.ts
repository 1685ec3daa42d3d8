import { randomBytes } from 'node:crypto';
import type * as RDF from '@rdfjs/types';
import { BlankNode, DataFactory, Literal, NamedNode } from 'rdf-data-factory';
import { FarlaneError, printable } from '../../core/index.js';

// Inside, a term is its key: what N-Triples would write, but with nothing escaped, no `xsd:string`, and the language in
// lower case. So `<iri>`, `_:label`, `"text"`, `"text"@en` or `"text"^^<iri>`. Two terms are the same if their keys are.

export const XSD = 'http://www.w3.org/2001/XMLSchema#';
export const RDF_NAMESPACE = 'http://www.w3.org/1999/02/22-rdf-syntax-ns#';
export const TYPE_KEY = `<${RDF_NAMESPACE}type>`;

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
export const notInIri = /[\0- <>"{}|^`\\]/;

function faultOf(key: string): string | undefined {
  if (halfCharacter.test(key)) return 'it holds half of a surrogate pair';
  const tail = key[0] === '"' ? key.slice(key.lastIndexOf('"') + 1).replace('^^', '') : key;
  if (tail[0] === '@') return /[^@-]{9}/.test(tail) ? 'a part of its language has more than 8 characters' : undefined;
  if (tail[0] !== '<') return undefined;
  if (notInIri.test(tail.slice(1, -1))) return 'it has a character that no IRI may have';
  const needsLanguage = tail === `<${RDF_NAMESPACE}langString>` || tail === `<${RDF_NAMESPACE}dirLangString>`;
  return needsLanguage && key[0] === '"' ? 'its datatype needs a language' : undefined;
}

/** Refuses a term that could not be written out and read again. */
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
