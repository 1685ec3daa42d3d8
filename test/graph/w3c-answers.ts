import type * as RDF from '@rdfjs/types';
import { keyOf, XSD } from '#src/graph/model/terms.js';
import type { QueryResult } from '#src/graph/types.js';

/** The keys of terms, by variable. */
export type Row = Record<string, string>;

/** Any result as a table. A graph has the columns s, p and o, and a boolean is one row or none. */
export interface Answer {
  variables: string[];
  rows: Row[];
}

export const answerOfBoolean = (value: boolean): Answer => ({ variables: [], rows: value ? [{}] : [] });

export const answerOfQuads = (quads: Iterable<RDF.Quad>): Answer => ({
  variables: ['s', 'p', 'o'],
  rows: [...quads].map((quad) => ({ s: keyOf(quad.subject), p: keyOf(quad.predicate), o: keyOf(quad.object) })),
});

export const rowOf = (bindings: Iterable<readonly [string, RDF.Term | undefined]>): Row =>
  Object.fromEntries([...bindings].flatMap(([name, term]) => (term ? [[name, keyOf(term)]] : [])));

export function answerOf(result: QueryResult): Answer {
  if (result.type === 'ask') return answerOfBoolean(result.value);
  if (result.type === 'graph') return answerOfQuads(result.quads);
  const { variables } = result;
  return { variables, rows: [...result.rows].map((row) => rowOf(variables.map((name) => [name, row[name]]))) };
}

const NUMBER = new RegExp(`^"([^"]+)"(\\^\\^<${XSD}(?:integer|decimal|float|double)>)$`);

/** SPARQL gives the type and the value of a computed number, but not how it is written. */
export function withPlainNumbers(rows: Row[]): Row[] {
  const plain = (key: string) =>
    key.replace(NUMBER, (_, text: string, type: string) =>
      Number.isNaN(Number(text)) ? key : `"${Number(Number(text).toPrecision(14))}"${type}`,
    );
  return rows.map((row) => Object.fromEntries(Object.entries(row).map(([name, key]) => [name, plain(key)])));
}

const isBlank = (key: string) => key.startsWith('_:');

export const textOf = (row: Row) =>
  Object.entries(row)
    .map(([name, key]) => `?${name}=${key}`)
    .sort()
    .join(' ');

/** The row, with nothing left that tells its blank nodes apart. */
export const shapeOf = (row: Row) =>
  textOf(Object.fromEntries(Object.entries(row).map(([name, key]) => [name, isBlank(key) ? '_:' : key])));

/** Whether the two are the same bag, or the same sequence, under one renaming of blank nodes. */
export function areSameRows(ours: Row[], theirs: Row[], isOrdered: boolean): boolean {
  const shapes = (rows: Row[]) => JSON.stringify(isOrdered ? rows.map(shapeOf) : rows.map(shapeOf).sort());
  if (shapes(ours) !== shapes(theirs)) return false;
  const hasBlank = (row: Row) => Object.values(row).some(isBlank);

  function match([row, ...rest]: Row[], candidates: Row[], renaming: Map<string, string>): boolean {
    if (!row) return true;
    return candidates.slice(0, isOrdered ? 1 : undefined).some((candidate, index) => {
      if (shapeOf(candidate) !== shapeOf(row)) return false;
      const extended = new Map(renaming);
      for (const [name, key] of Object.entries(row).filter(([, each]) => isBlank(each))) {
        if (!extended.has(key) && ![...extended.values()].includes(candidate[name]!))
          extended.set(key, candidate[name]!);
        if (extended.get(key) !== candidate[name]) return false;
      }
      return match(rest, candidates.toSpliced(index, 1), extended);
    });
  }
  return match(ours.filter(hasBlank), theirs.filter(hasBlank), new Map());
}
