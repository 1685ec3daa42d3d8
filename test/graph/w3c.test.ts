import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import { needs } from '../support/requirements.js';
import type { Entry } from './w3c-files.js';
import { openOneNode, startThreeNodes } from './w3c-subjects.js';
import { isEvaluation, isUpdate, runEntries, type Subject, unpackSuites } from './w3c-suite.js';

/** The tests that we fail, and why. One that comes to pass must leave this list. */
const exceptions: Record<string, string> = {};

describe("the W3C's SPARQL 1.0 and 1.1 suites", needs('shared-data'), () => {
  let suites: ReturnType<typeof unpackSuites>;
  before(() => void (suites = unpackSuites()));
  after(() => suites[Symbol.dispose]());

  async function expectPasses(isWanted: (entry: Entry) => boolean, count: number, open: () => Promise<Subject>) {
    const entries = suites.entries.filter(isWanted);
    const failures = await runEntries(entries, open);
    const unexpected = [...failures].filter(([name]) => !(name in exceptions));
    assert.ok(unexpected.length === 0, unexpected.map(([name, reason]) => `${name}: ${reason}`).join('\n\n'));
    const mended = entries.map(({ name }) => name).filter((name) => name in exceptions && !failures.has(name));
    assert.deepEqual(mended, []);
    assert.equal(entries.length, count);
  }

  test('query syntax', () => expectPasses((entry) => !isEvaluation(entry) && !isUpdate(entry), 302, openOneNode));

  test('every update is refused', () => expectPasses(isUpdate, 157, openOneNode));

  test('evaluation and results on one node', () => expectPasses(isEvaluation, 518, openOneNode));

  test('evaluation and results on three nodes, with each strategy', async () => {
    await using nodes = await startThreeNodes();
    await expectPasses(isEvaluation, 518, nodes.open);
  });
});
