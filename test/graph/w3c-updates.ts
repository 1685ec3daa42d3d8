import { Graph } from 'farlane/graph';
import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { messageOf } from '#src/core/errors.js';
import { factory } from '#src/graph/model/terms.js';
import { dumpedQuads, rowsOfQuads } from './update/rig.js';
import { areSameRows, textOf } from './w3c-answers.js';
import { type Entry, readQuads, readText } from './w3c-files.js';
import type { Failures } from './w3c-suite.js';

export const isUpdateEvaluation = ({ type }: Entry) => type === 'UpdateEvaluationTest';

async function check(entry: Entry): Promise<void> {
  await using graph = await Graph.open();
  for (const { url, ...options } of entry.before) await graph.load(fileURLToPath(url), options);
  const updating = graph.update(readText(entry.query), { baseIri: entry.query });
  if (entry.type.startsWith('Negative')) return await assert.rejects(updating, { code: 'SYNTAX_ERROR' });
  if (!isUpdateEvaluation(entry)) {
    // Some name files and graphs that they made up, which is good syntax all the same.
    return void (await updating.catch((error) => assert.match(messageOf(error), /^cannot (load|add|copy|move) /)));
  }
  await updating;
  const ours = rowsOfQuads(await dumpedQuads(graph));
  const theirs = rowsOfQuads(
    entry.after.flatMap(({ url, graph: iri }) =>
      readQuads(url).map(({ subject, predicate, object }) =>
        factory.quad(subject, predicate, object, iri === undefined ? undefined : factory.namedNode(iri)),
      ),
    ),
  );
  const [gave, wanted] = [ours, theirs].map((rows) => rows.map(textOf).sort().join('\n'));
  assert.ok(areSameRows(ours, theirs, false), `we gave\n${gave}\nand not\n${wanted}`);
  assert.deepEqual(await graph.check(), []);
}

export async function runUpdates(entries: Entry[]): Promise<Failures> {
  const failures = new Map<string, string>();
  for (const entry of entries) await check(entry).catch((error) => failures.set(entry.name, messageOf(error)));
  return failures;
}
