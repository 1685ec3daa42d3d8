// Compares our answers with oxigraph's.
import type * as RDF from '@rdfjs/types';
import fc from 'fast-check';
import { Parser, Store as QuadSet } from 'n3';
import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { Store } from 'oxigraph';
import { messageOf } from '#src/core/errors.js';
import {
  chosenQueries,
  forOxigraph,
  forUs,
  graphs,
  largeGraph,
  largeQueries,
  PROLOGUE,
  queries,
} from './oracle-cases.js';
import { answerOf, answerOfBoolean, answerOfQuads, type Row, rowOf, shapeOf } from './w3c-answers.js';
import type { Subject } from './w3c-suite.js';

/** Gives nothing for a query that is not valid, as when BIND names a variable that is in scope. */
function askOxigraph(store: Store, query: string): Row[] | undefined {
  let result;
  try {
    result = store.query(query);
  } catch (error) {
    assert.match(messageOf(error), /^error at /);
    return undefined;
  }
  if (typeof result === 'boolean') return answerOfBoolean(result).rows;
  // It repeats triples that have a blank node.
  if (query.includes('CONSTRUCT')) return answerOfQuads(new QuadSet<RDF.Quad>(result as RDF.Quad[])).rows;
  return (result as Map<string, RDF.Term>[]).map(rowOf);
}

/** Gives how many rows the answer has, or nothing if oxigraph finds the query invalid. */
export async function expectSameAnswer(store: Store, subject: Pick<Subject, 'ask'>, query: string, data: () => string) {
  const expected = askOxigraph(store, PROLOGUE + forOxigraph(query));
  if (!expected) return undefined;
  // The data has at most one blank node, so its label tells nothing.
  const show = (rows: Row[]) => rows.map(shapeOf).sort();
  const brief = (rows: string[]) => `${rows.length} rows:\n${rows.slice(0, 20).join('\n')}`;
  for (const result of await subject.ask(PROLOGUE + forUs(query), {})) {
    const [ours, theirs]: [string[], string[]] = [show(answerOf(result).rows), show(expected)];
    if (!isDeepStrictEqual(ours, theirs))
      assert.fail(`${forUs(query)}\non ${data()}\ngave ${brief(ours)}\nand not ${brief(theirs)}`);
  }
  return expected.length;
}

/** Gives how many of the queries had an answer. */
export async function expectAgreement(
  open: () => Promise<Subject>,
  data: string,
  texts: string[],
  mayBeInvalid = false,
) {
  const store = new Store();
  store.load(PROLOGUE + data, { format: 'application/trig' });
  await using subject = await open();
  await subject.load(new Parser().parse(PROLOGUE + data), {});
  let answeredCount = 0;
  for (const query of texts) {
    const rowCount = await expectSameAnswer(store, subject, query, () => data.slice(0, 1000));
    assert.ok(mayBeInvalid || rowCount !== undefined, query);
    if (rowCount) answeredCount++;
  }
  return answeredCount;
}

const QUERIES_PER_GRAPH = 50;

export const graphOf = (seed: number) => fc.sample(graphs, { seed, numRuns: 1, unbiased: true })[0]!;

export async function expectAllToAgree(open: () => Promise<Subject>, firstSeed: number, graphCount: number) {
  await expectAgreement(open, graphOf(1), chosenQueries);
  assert.equal(await expectAgreement(open, largeGraph, largeQueries), largeQueries.length);
  let answeredCount = 0;
  for (let seed = firstSeed; seed < firstSeed + graphCount; seed++) {
    const texts = fc.sample(queries, { seed, numRuns: QUERIES_PER_GRAPH, unbiased: true });
    answeredCount += await expectAgreement(open, graphOf(seed), texts, true);
  }
  assert.ok(answeredCount > (graphCount * QUERIES_PER_GRAPH) / 4, `only ${answeredCount} queries had an answer`);
}
