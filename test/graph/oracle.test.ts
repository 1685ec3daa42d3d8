import fc from 'fast-check';
import { Parser } from 'n3';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { chosenQueries, graphs, largeGraph, largeQueries, PROLOGUE, queries, truths } from './oracle-cases.js';
import { expectAgreement } from './oracle.js';
import { openOneNode, startThreeNodes } from './w3c-subjects.js';
import type { Subject } from './w3c-suite.js';

const QUERIES_PER_GRAPH = 50;

const graphOf = (seed: number) => fc.sample(graphs, { seed, numRuns: 1, unbiased: true })[0]!;

async function expectAllToAgree(open: () => Promise<Subject>, firstSeed: number, graphCount: number) {
  await expectAgreement(open, graphOf(1), chosenQueries);
  assert.equal(await expectAgreement(open, largeGraph, largeQueries), largeQueries.length);
  let answeredCount = 0;
  for (let seed = firstSeed; seed < firstSeed + graphCount; seed++) {
    const texts = fc.sample(queries, { seed, numRuns: QUERIES_PER_GRAPH, unbiased: true });
    answeredCount += await expectAgreement(open, graphOf(seed), texts, true);
  }
  assert.ok(answeredCount > (graphCount * QUERIES_PER_GRAPH) / 4, `only ${answeredCount} queries had an answer`);
}

test('random and chosen queries on one node agree with oxigraph', () => expectAllToAgree(openOneNode, 1, 10));

test('random and chosen queries on three nodes agree with oxigraph, with each strategy', async () => {
  await using nodes = await startThreeNodes();
  await expectAllToAgree(nodes.open, 1000, 2);
});

test('where oxigraph departs from the specification, we keep to it', async () => {
  await using subject = await openOneNode();
  await subject.load(new Parser().parse(PROLOGUE + graphOf(1)), {});
  for (const pattern of truths) {
    assert.deepEqual(await subject.ask(`${PROLOGUE} ASK { ${pattern} }`, {}), [{ type: 'ask', value: true }], pattern);
  }
});
