import assert from 'node:assert/strict';
import { test } from 'node:test';
import { needs } from '../../support/requirements.js';
import { expectAllToAgree } from '../oracle.js';
import { startThreeNodes } from '../w3c-subjects.js';
import { expectNoFailures, isEvaluation, runEntriesTogether, unpackSuites } from '../w3c-suite.js';

test("the W3C's evaluation tests pass on three nodes, with each strategy", needs('w3c-sparql'), async () => {
  using suites = unpackSuites();
  await using nodes = await startThreeNodes();
  const entries = suites.entries.filter(isEvaluation);
  assert.equal(entries.length, 518);
  expectNoFailures(await runEntriesTogether(entries, nodes.open));
});

test('random and chosen queries on three nodes agree with oxigraph, with each strategy', async () => {
  await using nodes = await startThreeNodes();
  await expectAllToAgree(nodes.open, 1000, 2);
});
