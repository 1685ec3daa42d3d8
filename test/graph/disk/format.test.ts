import assert from 'node:assert/strict';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { test } from 'node:test';
import { crc32c } from '@node-rs/crc32';
import type * as RDF from '@rdfjs/types';
import { Graph } from 'farlane/graph';
import { GraphFolder } from '#src/graph/disk/folder.js';
import { readMeanings } from '#src/graph/storage/meanings.js';
import { emptyMeanings } from '#src/graph/storage/partition.js';
import { projectRoot } from '../../support/requirements.js';
import { failsWith, filesIn, folderWith, never } from './support.js';

const FORMAT_1 = join(projectRoot, 'test/fixtures/graph/format-1');
const files = filesIn(FORMAT_1);

async function quadsOf(graph: Graph): Promise<string[]> {
  const quads = (await (graph.match() as Readable).toArray()) as RDF.Quad[];
  return quads.map((quad) => JSON.stringify(quad)).sort();
}

test('format 1 opens whole, and its terms are found by their keys', async () => {
  await using stored = await Graph.open({ path: folderWith(files) });
  await using parsed = await Graph.open();
  await parsed.load(`${FORMAT_1}.nq`);
  assert.deepEqual(await quadsOf(stored), await quadsOf(parsed));
  assert.deepEqual(await stored.check(), []);
  assert.deepEqual([stored.stats().quadCount, stored.stats().loadCount], [15, 2]);
  const question = 'ASK { <x:a> a <x:Class>; <x:value> 42, ?v GRAPH <x:g> { ?s ?p "chat"@fr } FILTER (?v = 10.250) }';
  assert.deepEqual(await stored.query(question), { type: 'ask', value: true });
});

test("the meanings that format 1 has stored are today's", async () => {
  const { folder, base } = await GraphFolder.open(folderWith(files), never);
  await folder.close();
  const { dictionary, meanings } = base!;
  const fresh = emptyMeanings(meanings.kinds.length);
  readMeanings(dictionary, 0, meanings.kinds.length, fresh);
  assert.deepEqual(meanings, fresh);
});

test('what is written is format 1', async () => {
  const path = folderWith(files);
  const { folder, base, changes } = await GraphFolder.open(path, never);
  await folder.switchTo(await folder.writeArrays(base!, never), []);
  await folder.append(changes.slice(0, 1));
  await folder.append(changes.slice(1));
  await folder.close();
  const written = filesIn(path);
  assert.deepEqual(written['farlane-arrays-3'], files['farlane-arrays-1']);
  const [log, pinned] = [written['farlane-log-4']!, Buffer.from(files['farlane-log-2']!)];
  // The first word of each record depends on the salt.
  for (let at = 0; at < pinned.length; at += 16 + 4 * pinned.readUInt32LE(at + 8)) log.copy(pinned, at, at, at + 4);
  assert.deepEqual(log, pinned);
});

const headOf = (json: string): Buffer => {
  const text = json.padEnd(503);
  return Buffer.from(`${text}${crc32c(text).toString(16).padStart(8, '0')}\n`);
};

test('an emptied graph of format 1 opens with its count of loads', async () => {
  const head = headOf(
    '{"format":1,"emptied":{"loadCount":7,"generation":"g"},"log":{"number":2,"salt":5,"byteLength":0,"checksum":0}}',
  );
  const emptied = { 'farlane-head': head, 'farlane-log-2': Buffer.alloc(0) };
  const path = folderWith(emptied);
  const graph = await Graph.open({ path });
  assert.deepEqual([graph.stats().quadCount, graph.stats().loadCount], [0, 7]);
  await graph.close();
  assert.deepEqual(filesIn(path), emptied);
});

test('a later format is named, and left alone', async () => {
  const head = headOf('{"format":2,"shards":[]}');
  const path = folderWith({ ...files, 'farlane-head': head });
  await assert.rejects(Graph.open({ path }), failsWith('UNSUPPORTED', join(path, 'farlane-head'), 'has format 2'));
  assert.deepEqual(filesIn(path), { ...files, 'farlane-head': head });
});
