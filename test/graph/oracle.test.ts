import { Parser } from 'n3';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { PROLOGUE, truths } from './oracle-cases.js';
import { expectAllToAgree, graphOf } from './oracle.js';
import { openOneNode } from './w3c-subjects.js';

test('random and chosen queries on one node agree with oxigraph', () => expectAllToAgree(openOneNode, 1, 10));

test('where oxigraph departs from the specification, we keep to it', async () => {
  await using subject = await openOneNode();
  await subject.load(new Parser().parse(PROLOGUE + graphOf(1)), {});
  for (const pattern of truths) {
    assert.deepEqual(await subject.ask(`${PROLOGUE} ASK { ${pattern} }`, {}), [{ type: 'ask', value: true }], pattern);
  }
});
