import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import { needs } from '../support/requirements.js';
import type { Entry } from './w3c-files.js';
import { openOneNode } from './w3c-subjects.js';
import { expectNoFailures, isEvaluation, isUpdate, runEntries, unpackSuites } from './w3c-suite.js';
import { isUpdateEvaluation, runUpdates } from './w3c-updates.js';

describe("the W3C's SPARQL 1.0 and 1.1 suites, without exception", needs('w3c-sparql'), () => {
  let suites: ReturnType<typeof unpackSuites>;
  before(() => void (suites = unpackSuites()));
  after(() => suites[Symbol.dispose]());

  async function expectPasses(isWanted: (entry: Entry) => boolean, count: number, run = runEntries) {
    const entries = suites.entries.filter(isWanted);
    assert.equal(entries.length, count);
    expectNoFailures(await run(entries, openOneNode));
  }

  test('query syntax', () => expectPasses((entry) => !isEvaluation(entry) && !isUpdate(entry), 302));

  test('update syntax', () => expectPasses((entry) => isUpdate(entry) && !isUpdateEvaluation(entry), 63, runUpdates));

  test('update evaluation', () => expectPasses(isUpdateEvaluation, 94, runUpdates));

  test('evaluation and results on one node', () => expectPasses(isEvaluation, 518));
});
