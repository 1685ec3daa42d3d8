// The formats for a graph. Each gives one piece of text for each quad, and groups only neighbours, so that nothing is held back.
import type * as RDF from '@rdfjs/types';
import { FarlaneError, printable } from '../../core/index.js';
import { isAbsoluteIri, RDF_NAMESPACE, TYPE_KEY } from '../model/terms.js';
import { datatypeOf, labelOf, languageOf, shortTermText, termText, xmlText } from './term-text.js';

function cannotHold(format: string, what: string, { value }: RDF.Term, other: string): FarlaneError {
  const message = `${format} cannot hold ${what} <${printable(value.slice(0, 200))}>`;
  return new FarlaneError('UNSUPPORTED', message, { hint: `Ask for ${other}, which can.` });
}

function* triplesOf(quads: Iterable<RDF.Quad>, format: string): Generator<RDF.Quad> {
  for (const quad of quads) {
    if (quad.graph.termType !== 'DefaultGraph') throw cannotHold(format, 'the named graph', quad.graph, 'N-Quads');
    yield quad;
  }
}

/** These formats have no escapes for an IRI. Their readers would resolve a relative one, and drop or refuse a malformed one. */
function absoluteIri(term: RDF.Term, format: string): string {
  if (isAbsoluteIri(term.value)) return term.value;
  throw cannotHold(format, 'the relative or malformed IRI', term, 'N-Triples');
}

export function* writeNQuads(quads: Iterable<RDF.Quad>): Generator<string> {
  for (const { subject, predicate, object, graph } of quads) {
    const end = graph.termType === 'DefaultGraph' ? '.' : `${termText(graph)} .`;
    yield `${termText(subject)} ${termText(predicate)} ${termText(object)} ${end}\n`;
  }
}

export const writeNTriples = (quads: Iterable<RDF.Quad>): Generator<string> =>
  writeNQuads(triplesOf(quads, 'N-Triples'));

export function* writeTurtle(quads: Iterable<RDF.Quad>): Generator<string> {
  let lastSubject = '';
  let lastPredicate = '';
  for (const quad of triplesOf(quads, 'Turtle')) {
    const [subject, predicate, object] = [termText(quad.subject), termText(quad.predicate), shortTermText(quad.object)];
    const verb = predicate === TYPE_KEY ? 'a' : predicate;
    if (subject !== lastSubject) yield `${lastSubject && ' .\n'}${subject} ${verb} ${object}`;
    else yield predicate === lastPredicate ? `, ${object}` : ` ;\n    ${verb} ${object}`;
    lastSubject = subject;
    lastPredicate = predicate;
  }
  if (lastSubject) yield ' .\n';
}

const NAME_START = String.raw`A-Z_a-z\xc0-\xd6\xd8-\xf6\xf8-\u02ff\u0370-\u037d\u037f-\u1fff\u2070-\u218f\u2c00-\u2fef\u3001-\ud7ff\uf900-\ufdcf\ufdf0-\ufffd\u{10000}-\u{effff}`;

/** The longest XML name at the end. One in ASCII is preferred, since parsers differ on which other letters a name may have. */
const LOCAL_NAMES = [
  /$(?<=([A-Z_a-z][\w.-]*))/,
  new RegExp(String.raw`$(?<=([${NAME_START}][\u0300-\u036f${NAME_START}\d.\xb7\u203f\u2040-]*))`, 'u'),
];
const SYNTAX_NAME =
  /^(RDF|Description|ID|about|parseType|resource|nodeID|datatype|li|bagID|aboutEach|aboutEachPrefix)$/;

function propertyElement(predicate: RDF.Term): { name: string; declaration: string } {
  const iri = absoluteIri(predicate, 'RDF/XML');
  const local = (LOCAL_NAMES[0]!.exec(iri) ?? LOCAL_NAMES[1]!.exec(iri))?.[1];
  if (!local) throw cannotHold('RDF/XML', 'a predicate that does not end in an XML name:', predicate, 'Turtle');
  const namespace = iri.slice(0, -local.length);
  const isRdf = namespace === RDF_NAMESPACE;
  if (isRdf ? SYNTAX_NAME.test(local) : namespace === 'http://www.w3.org/2000/xmlns/') {
    throw cannotHold('RDF/XML', 'a predicate that its own syntax reserves:', predicate, 'Turtle');
  }
  if (isRdf) return { name: `rdf:${local}`, declaration: '' };
  return { name: local, declaration: ` xmlns="${xmlText(namespace)}"` };
}

/** A label may begin with a digit, and an XML name may not. */
const nodeAttribute = (term: RDF.Term, name: string): string =>
  term.termType === 'BlankNode'
    ? `rdf:nodeID="n${labelOf(term)}"`
    : `${name}="${xmlText(absoluteIri(term, 'RDF/XML'))}"`;

function literalAttribute(literal: RDF.Literal): string {
  if (literal.language) return ` xml:lang="${languageOf(literal)}"`;
  return datatypeOf(literal) === undefined ? '' : ` ${nodeAttribute(literal.datatype, 'rdf:datatype')}`;
}

/** Each element declares its own namespace, since the predicates are not known beforehand. */
export function* writeRdfXml(quads: Iterable<RDF.Quad>): Generator<string> {
  const NODE_END = '</rdf:Description>\n';
  yield `<?xml version="1.0" encoding="UTF-8"?>\n<rdf:RDF xmlns:rdf="${RDF_NAMESPACE}">\n`;
  let lastSubject = '';
  for (const quad of triplesOf(quads, 'RDF/XML')) {
    const { object } = quad;
    const subject = nodeAttribute(quad.subject, 'rdf:about');
    const { name, declaration } = propertyElement(quad.predicate);
    const start = subject === lastSubject ? '' : `${lastSubject && NODE_END}<rdf:Description ${subject}>\n`;
    const rest =
      object.termType === 'Literal'
        ? `${literalAttribute(object)}>${xmlText(object.value)}</${name}>`
        : ` ${nodeAttribute(object, 'rdf:resource')}/>`;
    yield `${start}  <${name}${declaration}${rest}\n`;
    lastSubject = subject;
  }
  yield `${lastSubject && NODE_END}</rdf:RDF>\n`;
}

const jsonId = (term: RDF.Term): string =>
  JSON.stringify(term.termType === 'BlankNode' ? `_:${labelOf(term)}` : absoluteIri(term, 'JSON-LD'));

function jsonValue(term: RDF.Term): string {
  if (term.termType !== 'Literal') return `{"@id":${jsonId(term)}}`;
  const start = `{"@value":${JSON.stringify(term.value)}`;
  if (term.language) return `${start},"@language":"${languageOf(term)}"}`;
  return datatypeOf(term) === undefined ? `${start}}` : `${start},"@type":${jsonId(term.datatype)}}`;
}

/** The expanded form, which needs no context. A subject may have several objects in it, and readers merge them. */
export function* writeJsonLd(quads: Iterable<RDF.Quad>): Generator<string> {
  let [lastNode, lastKey, nodeEnd] = ['', '', ''];
  const keys = new Set<string>();
  yield '[';
  for (const { subject, predicate, object, graph } of quads) {
    const isNamed = graph.termType !== 'DefaultGraph';
    const node = `${isNamed ? `{"@id":${jsonId(graph)},"@graph":[` : ''}{"@id":${jsonId(subject)}`;
    const isType = object.termType === 'NamedNode' && `<${predicate.value}>` === TYPE_KEY;
    const [key, value] = isType ? ['"@type"', jsonId(object)] : [jsonId(predicate), jsonValue(object)];
    if (node === lastNode && key === lastKey) yield `,${value}`;
    else if (node === lastNode && !keys.has(key)) yield `],\n  ${key}:[${value}`;
    else {
      // A key that came again in one object would hide its first values.
      yield `${nodeEnd && `${nodeEnd},`}\n${node},\n  ${key}:[${value}`;
      keys.clear();
    }
    keys.add(key);
    [lastNode, lastKey, nodeEnd] = [node, key, isNamed ? ']}]}' : ']}'];
  }
  yield `${nodeEnd}\n]\n`;
}
