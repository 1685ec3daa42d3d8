import type * as RDF from '@rdfjs/types';
import { FarlaneError } from '../../core/index.js';
import { QueryMemory, sharedLimits } from '../memory.js';
import type { QueryResult } from '../types.js';
import { writeJsonLd, writeNQuads, writeNTriples, writeRdfXml, writeTurtle } from './quads.js';
import { writeCsv, writeJson, writeTable, writeTsv, writeXml } from './results.js';

export type ResultFormat = 'json' | 'xml' | 'csv' | 'tsv' | 'turtle' | 'n-triples' | 'n-quads' | 'rdf-xml' | 'json-ld';

/** The first of each is the default. */
export const formatsFor: Record<QueryResult['type'], readonly ResultFormat[]> = {
  select: ['json', 'xml', 'csv', 'tsv'],
  ask: ['json', 'xml'],
  graph: ['turtle', 'n-triples', 'n-quads', 'rdf-xml', 'json-ld'],
};

const CHUNK_LENGTH = 64 * 1024;

/** Escaping makes up to six characters of one, each may take two bytes, and joining the pieces copies them. */
const BYTES_PER_CHARACTER = 24;
const SHORT_ROW_LENGTH = 4096;

const lengthOf = (term: RDF.Term | undefined): number =>
  !term ? 0 : term.value.length + (term.termType === 'Literal' ? term.language.length + term.datatype.value.length : 0);

function* counted<Item>(items: Iterable<Item>, lengthOfItem: (item: Item) => number): Generator<Item> {
  for (const item of items) {
    const length = lengthOfItem(item);
    if (length <= SHORT_ROW_LENGTH) yield item;
    else {
      using memory = new QueryMemory(sharedLimits());
      memory.holdHeap(BYTES_PER_CHARACTER * length);
      yield item;
    }
  }
}

/** The same result, for writing as text. A long row counts against the heap until the next is asked for. */
function withinHeap<Result extends QueryResult>(result: Result): Result {
  if (result.type === 'ask') return result;
  if (result.type === 'graph') {
    const quads = counted(
      result.quads,
      (quad) => lengthOf(quad.subject) + lengthOf(quad.predicate) + lengthOf(quad.object) + lengthOf(quad.graph),
    );
    return { ...result, quads };
  }
  const { variables } = result;
  const rows = counted(result.rows, (row) => variables.reduce((total, name) => total + lengthOf(row[name]), 0));
  return { ...result, rows };
}

/**
 * Pieces of text, made as they are asked for. One of them throws UNSUPPORTED if the format cannot hold a term. With
 * `defusesCsv`, text that a spreadsheet would run gets a leading apostrophe, which the W3C's CSV does not have.
 */
export function writeResult(
  whole: QueryResult,
  format: ResultFormat | 'table',
  { defusesCsv = false } = {},
): Iterable<string> {
  const result = withinHeap(whole);
  if (result.type === 'graph') {
    if (format === 'turtle') return writeTurtle(result.quads);
    if (format === 'n-triples') return writeNTriples(result.quads);
    if (format === 'n-quads') return writeNQuads(result.quads);
    if (format === 'rdf-xml') return writeRdfXml(result.quads);
    if (format === 'json-ld') return writeJsonLd(result.quads);
  } else {
    if (format === 'table') return writeTable(result);
    if (format === 'json') return writeJson(result);
    if (format === 'xml') return writeXml(result);
    if (format === 'csv' && result.type === 'select') return writeCsv(result, defusesCsv);
    if (format === 'tsv' && result.type === 'select') return writeTsv(result);
  }
  const hint = `Use one of ${formatsFor[result.type].join(', ')}.`;
  throw new FarlaneError('INVALID_ARGUMENT', `${format} cannot hold a result of the type ${result.type}`, {
    hint,
  });
}

/** Joins pieces into chunks that are worth a write. There is always a last one, which may be empty. */
export function* inChunks(pieces: Iterable<string>): Generator<{ text: string; isLast: boolean }> {
  let text = '';
  for (const piece of pieces) {
    if ((text += piece).length < CHUNK_LENGTH) continue;
    yield { text, isLast: false };
    text = '';
  }
  yield { text, isLast: true };
}
