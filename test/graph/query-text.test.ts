import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Graph } from 'farlane/graph';

test('a query may have a byte order mark and any line end, and a character that cannot be seen is named', async () => {
  await using graph = await Graph.open({ threads: 0 });
  for (const end of ['\n', '\r\n', '\r']) {
    const result = await graph.query(['\ufeffASK { # a comment', 'FILTER(false) }'].join(end));
    assert.deepEqual(result, { type: 'ask', value: false });
  }
  await assert.rejects(graph.query('ASK\n\u00a0{}'), { code: 'SYNTAX_ERROR', message: /U\+00A0 on line 2$/ });
  await assert.rejects(graph.query('ASK\u200b{}'), { code: 'SYNTAX_ERROR', message: /U\+200B on line 1$/ });
});
