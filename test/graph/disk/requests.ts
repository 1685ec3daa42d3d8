// A graph's life, with every kind of write: commits alone and together, loads small and large, and a merge beside a commit.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import type { Readable } from 'node:stream';
import type * as RDF from '@rdfjs/types';
import { Graph } from 'farlane/graph';
import { DataFactory } from 'rdf-data-factory';
import { waitUntil } from '../../support/waiting.js';

/** Values of one subject and predicate. */
interface Request {
  isLoad?: boolean;
  deleted?: string[];
  added: string[];
}

export interface Progress {
  begun: number[];
  acknowledged: number[];
}

const make = new DataFactory();
const numbered = (name: string, length: number): string[] => Array.from({ length }, (_, at) => `${name} ${at}`);

/** The first value that each adds is its mark, which nothing deletes. */
const requests: Request[] = [
  { isLoad: true, added: numbered('first', 40) },
  { deleted: ['first 1', 'first 2'], added: numbered('alone', 30) },
  ...[3, 4, 5].map((at) => ({ deleted: [`first ${at}`], added: numbered(`together ${at}`, 10) })),
  { isLoad: true, added: numbered('small', 2) },
  { added: ['worth a merge', 'heavy'.repeat(110_000)] },
  { deleted: ['alone 1'], added: ['beside the merge'] },
  { isLoad: true, added: [...numbered('large', 20), 'long'.repeat(25_000)] },
  { deleted: ['large 1', 'small 1'], added: ['last'] },
];

function perform(graph: Graph, { isLoad, deleted = [], added }: Request): Promise<unknown> {
  if (isLoad)
    return graph.load(
      added.map((value) => make.quad(make.namedNode('x:s'), make.namedNode('x:p'), make.literal(value))),
    );
  const triples = (values: string[]): string => values.map((value) => `<x:s> <x:p> "${value}" .`).join(' ');
  return graph.update(`DELETE DATA { ${triples(deleted)} }; INSERT DATA { ${triples(added)} }`);
}

export async function makeRequests(path: string, progress: Progress): Promise<void> {
  await using graph = await Graph.open({ path, threads: 1 });
  const request = async (index: number): Promise<void> => {
    progress.begun.push(index);
    await perform(graph, requests[index]!);
    progress.acknowledged.push(index);
  };
  const hasSwitchedTo = (number: number): boolean =>
    readdirSync(path).sort().join() === `farlane-arrays-${number},farlane-head,farlane-log-${number + 1}`;
  for (const together of [[0], [1], [2, 3, 4], [5]]) await Promise.all(together.map(request));
  assert.ok(hasSwitchedTo(1));
  await request(6);
  await request(7);
  await waitUntil('the merge is done', () => !readdirSync(path).includes('farlane-arrays-1'));
  await request(8);
  assert.ok(hasSwitchedTo(5));
  await request(9);
}

/** The graph has every request that was acknowledged, none that was not begun, and each whole. */
export async function checkRequests(path: string, { begun, acknowledged }: Progress, cause: string): Promise<void> {
  const graph = await Graph.open({ path, threads: 1 });
  const quads = (await (graph.match() as Readable).toArray()) as RDF.Quad[];
  // Without waiting for a merge, which would take most of the test's time.
  await graph.close({ timeoutMs: 0 });
  const found = new Set(quads.map(({ object }) => object.value));
  const expected = new Set<string>();
  for (const [index, { deleted = [], added }] of requests.entries()) {
    const isThere = found.has(added[0]!);
    assert.ok(isThere ? begun.includes(index) : !acknowledged.includes(index), `request ${index}, when ${cause}`);
    if (!isThere) continue;
    for (const value of deleted) expected.delete(value);
    for (const value of added) expected.add(value);
  }
  assert.deepEqual(found, expected, cause);
}
