import assert from 'node:assert/strict';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { Graph } from 'farlane/graph';
import { needs } from '../support/requirements.js';
import { lubmAnswer, lubmExpected, lubmQuery, writeLubm } from './lubm.js';

for (const copyCount of [1, 2] as const) {
  test(`every LUBM query gives oxigraph's answer at scale ${copyCount}`, needs('lubm'), async (context) => {
    const folder = await mkdtemp(join(tmpdir(), 'farlane-lubm-'));
    context.after(() => rm(folder, { recursive: true }));
    await writeLubm(join(folder, 'lubm.nt'), copyCount);
    await using graph = await Graph.open();
    const { triples, queries } = lubmExpected(copyCount);
    assert.deepEqual(await graph.load(folder), { readCount: copyCount * 100_543, addedCount: triples });
    assert.equal(Object.keys(queries).length, 21);
    for (const [name, expected] of Object.entries(queries)) {
      const result = await graph.query(lubmQuery(name));
      assert.ok(result.type === 'select');
      assert.deepEqual({ name, ...lubmAnswer(result) }, { name, ...expected });
    }
  });
}
