import type * as RDF from '@rdfjs/types';
import { BlankNode, DataFactory, Literal, NamedNode } from 'rdf-data-factory';
import { hasCode, inContext, invalid, type Deadline } from '../../core/index.js';
import { resolveIri } from '../expressions/iri.js';
import { hasScheme, isLanguageTag } from '../model/terms.js';
import type { Collector } from './collector.js';
import { parsedKeyOf, parsedKeysOf } from './turtle.js';

/** Making a batch holds the calling thread for a few milliseconds. */
const BATCH_QUADS = 4096;
const BATCH_CHARACTERS = 2 ** 21;

export type Quads = Iterable<unknown> | AsyncIterable<unknown> | RDF.Stream;

/** Four keys for each quad. */
export interface KeyBatch {
  keys: string[];
  isLast: boolean;
}

/** What the blank nodes and the relative IRIs of some quads are relative to. */
interface Naming {
  readonly scope: string;
  readonly baseIri: string | undefined;
}

const places = [
  ['subject', ['NamedNode', 'BlankNode', 'Quad'], 'an IRI or a blank node'],
  ['predicate', ['NamedNode'], 'an IRI'],
  ['object', ['NamedNode', 'BlankNode', 'Literal', 'Quad'], 'an IRI, a blank node or a literal'],
  ['graph', ['NamedNode', 'BlankNode', 'DefaultGraph'], 'an IRI, a blank node or the default graph'],
] as const;

export function isQuads(input: unknown): input is Quads {
  if (typeof input !== 'object' || input === null || ArrayBuffer.isView(input)) return false;
  return Symbol.iterator in input || Symbol.asyncIterator in input || ('read' in input && 'on' in input);
}

function scopedLabel(scope: string, label: string): string {
  return `${scope}_${label.replace(/\W/g, (unit) => `-${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)}`;
}

/** A blank node's label depends only on the file, so each node of a cluster gives it the same. */
export function scopedFactory(scope: string): DataFactory {
  const factory = new DataFactory();
  let anonymousCount = 0;
  factory.blankNode = (label) =>
    new BlankNode(label === undefined ? `${scope}-${anonymousCount++}` : scopedLabel(scope, label));
  return factory;
}

/** No strict parser has seen it, and its key would hide this fault. */
function checkLanguage(term: RDF.Term): void {
  if (term.termType === 'Literal' && term.language && !isLanguageTag(term.language))
    throw invalid('the language', 'a tag', term.language);
}

function resolved(node: RDF.NamedNode | undefined, name: string, baseIri: string | undefined): RDF.NamedNode {
  const iri = node?.value;
  if (typeof iri !== 'string') throw invalid(name, 'an IRI', iri);
  if (hasScheme(iri)) return node!;
  const absolute = resolveIri(iri, baseIri);
  if (absolute !== undefined) return new NamedNode(absolute);
  throw invalid(name, 'an absolute IRI', iri, baseIri ? undefined : 'Write it in full, or give the load a baseIri.');
}

function checkedKeyOf(term: RDF.Term, name: string, { scope, baseIri }: Naming): string {
  if (term.termType === 'BlankNode') return `_:${scopedLabel(scope, term.value)}`;
  if (term.termType === 'NamedNode') return parsedKeyOf(resolved(term, name, baseIri));
  checkLanguage(term);
  if (term.termType !== 'Literal' || term.language) return parsedKeyOf(term);
  const datatype = resolved(term.datatype, 'the datatype', baseIri);
  return parsedKeyOf(datatype === term.datatype ? term : new Literal(term.value, datatype));
}

/** For a quad of `scopedFactory`. */
export function addChecked(collector: Collector, quad: RDF.Quad): void {
  for (const [place, termTypes, expected] of places) {
    const term = quad[place];
    if (!(termTypes as readonly string[]).includes(term.termType)) throw invalid(`the ${place}`, expected, term.value);
    checkLanguage(term);
  }
  collector.addKeys(...parsedKeysOf(quad));
}

/** Gives the number of characters. */
function pushKeys(keys: string[], quad: unknown, naming: Naming): number {
  if (typeof quad !== 'object' || quad === null || !('subject' in quad)) throw invalid('it', 'an RDF/JS quad', quad);
  let length = 0;
  for (const [place, termTypes, expected] of places) {
    const term = (quad as Partial<RDF.Quad>)[place];
    if (!term || !(termTypes as readonly string[]).includes(term.termType) || typeof term.value !== 'string') {
      throw invalid(`the ${place}`, expected, term?.termType ?? term);
    }
    length += keys[keys.push(checkedKeyOf(term, `the ${place}`, naming)) - 1]!.length;
  }
  return length;
}

/** An RDF/JS stream need not be iterable. */
async function* drain(stream: RDF.Stream): AsyncGenerator<RDF.Quad> {
  const state: { isEnded?: boolean; failure?: { error: unknown }; wake?: () => void } = {};
  const wakeWith = (change: typeof state): void => Object.assign(state, change).wake?.();
  stream.on('readable', () => wakeWith({}));
  stream.on('end', () => wakeWith({ isEnded: true }));
  stream.on('error', (error: unknown) => wakeWith({ failure: { error } }));
  for (;;) {
    const quad = stream.read();
    if (state.failure) throw state.failure.error;
    if (quad) yield quad;
    else if (state.isEnded) return;
    else await new Promise<void>((resolve) => (state.wake = resolve));
  }
}

export async function* batchesOf(quads: Quads, naming: Naming, deadline: Deadline): AsyncGenerator<KeyBatch, void> {
  let keys: string[] = [];
  let [quadNumber, length] = [0, 0];
  /** Gives the batch that the quad has filled. */
  const add = (quad: unknown): KeyBatch | undefined => {
    deadline.throwIfExpired();
    quadNumber++;
    try {
      length += pushKeys(keys, quad, naming);
    } catch (error) {
      throw hasCode(error, 'INVALID_ARGUMENT', 'UNSUPPORTED') ? inContext(`quad ${quadNumber}`, error) : error;
    }
    if (keys.length < 4 * BATCH_QUADS && length < BATCH_CHARACTERS) return undefined;
    const full = { keys, isLast: false };
    [keys, length] = [[], 0];
    return full;
  };
  let batch: KeyBatch | undefined;
  if (Symbol.asyncIterator in quads || !(Symbol.iterator in quads)) {
    for await (const quad of Symbol.asyncIterator in quads ? quads : drain(quads)) if ((batch = add(quad))) yield batch;
  } else {
    // `for await` would make promises for each quad.
    for (const quad of quads) if ((batch = add(quad))) yield batch;
  }
  yield { keys, isLast: true };
}
