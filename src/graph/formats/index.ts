import { FarlaneError } from '../../core/errors.js';
import type { QueryResult } from '../types.js';
import { writeCsv, writeJson, writeTsv, writeXml } from './results.js';
import { writeNTriples, writeTurtle } from './triples.js';

export type ResultFormat = 'json' | 'xml' | 'csv' | 'tsv' | 'turtle' | 'n-triples';

/** The first of each is the default. */
export const formatsFor: Record<QueryResult['type'], readonly ResultFormat[]> = {
  select: ['json', 'xml', 'csv', 'tsv'],
  ask: ['json', 'xml'],
  graph: ['turtle', 'n-triples'],
};

export const QUERY_FORMS = { select: 'SELECT', ask: 'ASK', graph: 'CONSTRUCT or DESCRIBE' } as const;

const CHUNK_LENGTH = 64 * 1024;

/** Pieces of text, made as they are asked for. One of them throws UNSUPPORTED if the format cannot hold a term. */
export function writeResult(result: QueryResult, format: ResultFormat): Iterable<string> {
  if (result.type === 'graph') {
    if (format === 'turtle') return writeTurtle(result.quads);
    if (format === 'n-triples') return writeNTriples(result.quads);
  } else {
    if (format === 'json') return writeJson(result);
    if (format === 'xml') return writeXml(result);
    if (format === 'csv' && result.type === 'select') return writeCsv(result);
    if (format === 'tsv' && result.type === 'select') return writeTsv(result);
  }
  const hint = `Use one of ${formatsFor[result.type].join(', ')}.`;
  throw new FarlaneError('INVALID_ARGUMENT', `${format} cannot hold the result of ${QUERY_FORMS[result.type]}`, {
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
