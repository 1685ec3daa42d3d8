import type * as RDF from '@rdfjs/types';
import fc from 'fast-check';
import { Parser, Store as QuadSet } from 'n3';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Store } from 'oxigraph';
import { messageOf } from '#src/core/errors.js';
import { chosenQueries, forOxigraph, forUs, graphs, PROLOGUE, queries, truths } from './oracle-cases.js';
import { answerOf, answerOfBoolean, answerOfQuads, type Row, rowOf, shapeOf } from './w3c-answers.js';
import { openOneNode, startThreeNodes } from './w3c-subjects.js';
import type { Subject } from './w3c-suite.js';

const QUERIES_PER_GRAPH = 50;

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
  if (query.includes('CONSTRUCT')) return answerOfQuads(new QuadSet(result as RDF.Quad[])).rows;
  return (result as Map<string, RDF.Term>[]).map(rowOf);
}

async function expectAgreement(open: () => Promise<Subject>, firstSeed: number, graphCount: number) {
  const differences: string[] = [];
  let answeredCount = 0;
  for (let seed = firstSeed; seed < firstSeed + graphCount; seed++) {
    const data = PROLOGUE + fc.sample(graphs, { seed, numRuns: 1, unbiased: true })[0]!;
    const store = new Store();
    store.load(data, { format: 'application/trig' });
    await using subject = await open();
    await subject.load(new Parser().parse(data), {});

    const random = fc.sample(queries, { seed, numRuns: QUERIES_PER_GRAPH, unbiased: true });
    for (const query of seed === firstSeed ? [...chosenQueries, ...random] : random) {
      const expected = askOxigraph(store, PROLOGUE + forOxigraph(query));
      if (!expected && !chosenQueries.includes(query)) continue;
      assert.ok(expected, query);
      if (expected.length > 0) answeredCount++;
      // The data has one blank node, so its label tells nothing.
      const show = (rows: Row[]) => rows.map((row) => `(${shapeOf(row)})`).sort();
      const answers = await subject.ask(PROLOGUE + forUs(query), {}).then(
        (results) => results.map((result) => show(answerOf(result).rows)),
        (error) => [[messageOf(error)]],
      );
      const theirs = show(expected);
      const ours = answers.find((answer) => answer.join() !== theirs.join());
      const brief = (rows: string[]) => `${rows.length} rows: ${rows.slice(0, 6).join(' ')}`;
      if (ours) differences.push(`seed ${seed}: ${query}\n  ours: ${brief(ours)}\n  theirs: ${brief(theirs)}`);
    }
  }
  const shortest = differences.sort((one, other) => one.indexOf('\n') - other.indexOf('\n')).slice(0, 10);
  assert.ok(differences.length === 0, `${differences.length} differ, among them:\n${shortest.join('\n')}`);
  assert.ok(answeredCount > (graphCount * QUERIES_PER_GRAPH) / 2, `only ${answeredCount} queries had an answer`);
}

test('random queries on one node agree with oxigraph', () => expectAgreement(openOneNode, 1, 16));

test('random queries on three nodes agree with oxigraph, with each strategy', async () => {
  await using nodes = await startThreeNodes();
  await expectAgreement(nodes.open, 1000, 4);
});

test('where oxigraph departs from the specification, we keep to it', async () => {
  await using subject = await openOneNode();
  await subject.load(new Parser().parse(PROLOGUE + fc.sample(graphs, { seed: 1, numRuns: 1 })[0]!), {});
  for (const pattern of truths) {
    assert.deepEqual(await subject.ask(`${PROLOGUE} ASK { ${pattern} }`, {}), [{ type: 'ask', value: true }], pattern);
  }
});
