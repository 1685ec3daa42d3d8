import { EventEmitter } from 'node:events';
import type * as RDF from '@rdfjs/types';
import type * as N3 from 'n3';
import { FarlaneError } from '../../core/index.js';
import { checkStorable, keyOf } from '../model/terms.js';
import type { SkippedLines } from '../types.js';
import type { Collector } from './collector.js';
import { SKIP_OPTION } from './skipping.js';
import { faultAt, readUtf8, type DataFile, type OnBytes } from './text.js';

export type TextFormat = 'n-triples' | 'turtle' | 'n-quads' | 'trig';

/** One file being read. */
export interface Reading {
  readonly collector: Collector;
  /** Begins the label of each of its blank nodes: then comes `_` and the file's own label, or `-` and a count. */
  readonly scope: string;
  readonly baseIri: string;
  readonly onBytes: OnBytes;
  /** Of the whole load, if it skips bad lines. */
  readonly skipped: SkippedLines | undefined;
}

export async function createParser(format: TextFormat, { scope, baseIri }: Reading): Promise<N3.Parser> {
  const { Parser, DataFactory } = await import('n3');
  let anonymousCount = 0;
  const blankNode = (label?: string): N3.BlankNode => DataFactory.blankNode(label ?? `${scope}-${anonymousCount++}`);
  return new Parser({ format, baseIRI: baseIri, blankNodePrefix: `${scope}_`, factory: { ...DataFactory, blankNode } });
}

/** The default graph's is empty. */
export function parsedKeyOf(term: RDF.Term): string {
  if (term.termType === 'DefaultGraph') return '';
  if (term.termType === 'Quad') throw new FarlaneError('UNSUPPORTED', 'triple terms are RDF 1.2, which is not read');
  return checkStorable(keyOf(term));
}

export type Keys = [subject: string, predicate: string, object: string, graph: string];

export function parsedKeysOf({ subject, predicate, object, graph }: RDF.Quad): Keys {
  return [parsedKeyOf(subject), parsedKeyOf(predicate), parsedKeyOf(object), parsedKeyOf(graph)];
}

/** After a fault in Turtle, nothing tells where the next statement begins, so none can be skipped safely. */
function hintFor({ path }: DataFile): string {
  if (/\.n3(\.gz)?$/i.test(path)) return 'Of Notation3 only Turtle is read, with no formulas, rules or variables.';
  if (/\.(owl|rdfs?)(\.gz)?$/i.test(path)) return 'It is not XML, so it was read as Turtle. Save it as one of the two.';
  return `Bad lines are not skipped in Turtle or TriG. If each line is one statement with whole IRIs, give the format n-quads and ${SKIP_OPTION}.`;
}

export async function readTurtle(file: DataFile, format: TextFormat, reading: Reading): Promise<void> {
  const parser = await createParser(format, reading);
  // n3 parses each piece within the call that emits it.
  const input = new EventEmitter();
  let line = 1;
  let fault: FarlaneError | undefined;
  const onToken = (token: N3.Token): void => void (line = token.line);
  const onQuad = (error: (Error & { context?: { line?: number } }) | null, quad: RDF.Quad | null): void => {
    if (error) fault ??= faultAt(file.path, error.context?.line ?? line, error, hintFor(file));
    else if (quad && !fault) reading.collector.addKeys(...parsedKeysOf(quad));
  };
  const emit = (event: string, text?: string): void => {
    try {
      input.emit(event, text);
    } catch (error) {
      fault ??= faultAt(file.path, line, error);
    }
    if (fault) throw fault;
  };
  // Its types know neither these callbacks nor a bare emitter.
  (parser as unknown as { parse(input: EventEmitter, callbacks: object): void }).parse(input, { onQuad, onToken });
  for await (const bytes of readUtf8(file, reading.onBytes)) emit('data', bytes.toString());
  emit('end');
}
