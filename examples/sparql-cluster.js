// Three nodes share one graph, and each is a SPARQL endpoint for all of it. Run it with: node examples/sparql-cluster.js
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Engine } from 'farlane';
import { Graph, serveSparql } from 'farlane/graph';

const PEOPLE = 1000;
const QUERY = `
  PREFIX : <http://example.org/>
  SELECT ?name { :person1 :knows/:knows ?friend . ?friend :name ?name } ORDER BY ?name`;

async function node(file) {
  const engine = await Engine.start();
  // With fixed ports or a metadata service, the members would be known from the start.
  process.send(engine.address);
  const [members] = await once(process, 'message');

  // Every node loads the same file, and keeps its own part of it.
  const graph = await Graph.open({ cluster: { engine, members } });
  await graph.load(file);
  const endpoint = await serveSparql(graph);
  process.send(endpoint.url);

  await once(process, 'disconnect');
  await endpoint.close();
  await graph.close();
  await engine.close();
}

/** Person n knows persons 2n and 2n + 1. */
async function writePeople(file) {
  const lines = ['@prefix : <http://example.org/> .'];
  for (let n = 1; n <= PEOPLE; n++) {
    lines.push(`:person${n} :name "Person ${n}" ; :knows :person${2 * n}, :person${2 * n + 1} .`);
  }
  await writeFile(file, lines.join('\n'));
}

async function main() {
  const folder = await mkdtemp(join(tmpdir(), 'people-'));
  const file = join(folder, 'people.ttl');
  await writePeople(file);

  const nodes = [1, 2, 3].map(() => fork(import.meta.filename, ['node', file]));
  const hearFromAll = () => Promise.all(nodes.map(async (child) => (await once(child, 'message'))[0]));
  const members = await hearFromAll();
  for (const child of nodes) child.send(members);
  const urls = await hearFromAll();
  await rm(folder, { recursive: true });

  // Any SPARQL client will do, at any node.
  for (const url of urls) {
    const response = await fetch(url, { method: 'POST', body: new URLSearchParams({ query: QUERY }) });
    const { results } = await response.json();
    const names = results.bindings.map(({ name }) => name.value);
    assert.deepEqual(names, ['Person 4', 'Person 5', 'Person 6', 'Person 7']);
    console.log(`${url} answers: ${names.join(', ')}`);
  }

  for (const child of nodes) child.disconnect();
}

await (process.argv[2] === 'node' ? node(process.argv[3]) : main());
