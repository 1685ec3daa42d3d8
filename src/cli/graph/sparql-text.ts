// The text of a query or an update.
import { existsSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { namingFile, wrongCall } from '../failure.js';
import { readTextFile } from '../files.js';

/** What no file's name looks like. */
const SPARQL = /\{|^\s*(describe|load|clear|drop|create|add|move|copy|prefix|base)\s/i;

export interface SparqlText {
  readonly text: string;
  readonly baseIri: string;
  /** For `catch`: says where the text came from. */
  readonly fail: (error: unknown) => never;
}

/** From a file, from standard input, or as the flag of that kind gives it. */
export async function readSparql(
  kind: 'query' | 'update',
  path: string | undefined,
  given: string | undefined,
): Promise<SparqlText> {
  const one = kind === 'query' ? 'a query' : 'an update';
  if ((path === undefined) === (given === undefined)) throw wrongCall(`give either ${one} file or --${kind}`);
  if (path !== undefined && SPARQL.test(path) && !existsSync(path)) {
    throw wrongCall(`the argument is ${one}, and not the name of a file`, `Put --${kind} before it.`);
  }
  return {
    text: given ?? (await readTextFile(path!)),
    baseIri: pathToFileURL(path ?? './').href,
    fail: namingFile(path === '-' ? 'standard input' : (path ?? `the ${kind}`)),
  };
}
