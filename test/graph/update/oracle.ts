// Runs random updates and queries on a graph and on oxigraph, and compares the two after each.
import type * as RDF from '@rdfjs/types';
import { Graph, type GraphOptions } from 'farlane/graph';
import fc from 'fast-check';
import { Parser } from 'n3';
import assert from 'node:assert/strict';
import { Store } from 'oxigraph';
import { messageOf } from '#src/core/errors.js';
import { waitUntil } from '../../support/waiting.js';
import { forOxigraph, forUs, graphs, PROLOGUE, queries } from '../oracle-cases.js';
import { expectSameAnswer } from '../oracle.js';
import { requests } from './cases.js';
import { dumpedQuads, rowsOfQuads } from './rig.js';
import { shapeOf } from '../w3c-answers.js';

const MOST_QUADS = 100;
const QUERIES_PER_REQUEST = 2;

const EVERY_VERTEX = [
  'INSERT DATA { :a :r :b . :c :r :d GRAPH :g { :a :r :b } GRAPH :a { :a :r :b } }',
  'INSERT { GRAPH ?g { :a :r :b . :c :r :d } } WHERE { GRAPH ?g {} }',
];

/** It leaves no quad, and a layer that is heavy enough to be merged. */
const BALLAST_BYTES = 600_000;
const BALLAST = ['INSERT', 'DELETE']
  .map((verb) => `${verb} DATA { <x:s> <x:p> "${'x'.repeat(BALLAST_BYTES)}" }`)
  .join(';');

/** A pattern that might run for ever takes its query or its update to a worker. */
const onWorker = (text: string) => text.replace(/}([^}]*)$/, 'FILTER (REGEX("aab", "(a+)+b")) }$1');

/** oxigraph, with no empty graphs, and with our choices where SPARQL leaves one. */
class Reference {
  readonly store = new Store();

  get quads(): RDF.Quad[] {
    return this.store.match();
  }

  /** Unless each graph has every vertex, oxigraph misses paths of length zero from constants. */
  canJudge(text: string): boolean {
    if (!/\)[*?]/.test(text)) return true;
    const complete = '{ :a :r :b . :c :r :d }';
    const all = `${complete} GRAPH :g ${complete} GRAPH :a ${complete}`;
    return this.#ask(`${all} FILTER NOT EXISTS { GRAPH ?g { ?s ?p ?o } FILTER NOT EXISTS { GRAPH ?g ${complete} } }`);
  }

  /** Gives the operations that it could judge, and whether the last has failed the request. */
  update(operations: string[]): { judged: string[]; hasFailed: boolean } {
    const [before, judged] = [this.quads, [] as string[]];
    for (const operation of operations) {
      const outcome = this.canJudge(operation) ? this.#run(operation) : 'invalid';
      if (outcome !== 'invalid') judged.push(operation);
      if (outcome !== 'failed') continue;
      this.#hold(before);
      return { judged, hasFailed: true };
    }
    return { judged, hasFailed: false };
  }

  #ask(pattern: string): boolean {
    return this.store.query(`${PROLOGUE} ASK { ${pattern} }`) as boolean;
  }

  #hold(quads: RDF.Quad[]): void {
    this.store.update('DROP ALL');
    for (const quad of quads) this.store.add(quad as never);
  }

  /** oxigraph deletes and inserts for one solution after another, where SPARQL deletes for all first. So it does each alone. */
  #quadsAfter(operation: string): RDF.Quad[] {
    const before = this.quads;
    const after = (text: string) => {
      this.#hold(before);
      this.store.update(PROLOGUE + text);
      return this.quads;
    };
    const [, start, deleted, added, rest] =
      /^(.*?)DELETE ({.*?}) INSERT ({.*?})( +(?:USING|WHERE).*)/.exec(operation) ?? [];
    if (!rest) return after(operation);
    const without = (quads: RDF.Quad[], others: RDF.Quad[]) => {
      const known = new Set(linesOf(others));
      return quads.filter((quad) => !known.has(linesOf([quad])[0]!));
    };
    return [
      ...after(`${start} DELETE ${deleted} ${rest}`),
      ...without(after(`${start} INSERT ${added} ${rest}`), before),
      ...without(before, after(`${start} DELETE ${added} ${rest}`)),
    ];
  }

  #run(operation: string): 'done' | 'failed' | 'invalid' {
    const [, silent, source, target] = /^(?:ADD|COPY|MOVE) (\w*) (GRAPH \S+) TO (.*)/.exec(operation) ?? [];
    if (source && source !== target && !this.#ask(`${source} { ?s ?p ?o }`)) return silent ? 'done' : 'failed';
    try {
      this.#hold(this.#quadsAfter(forOxigraph(operation).replace(/^(CLEAR|DROP)/, '$1 SILENT')));
    } catch (error) {
      assert.match(messageOf(error), /^error at |already exists/);
      return operation.startsWith('CREATE') ? 'failed' : 'invalid';
    }
    return 'done';
  }
}

const linesOf = (quads: RDF.Quad[]) => rowsOfQuads(quads).map(shapeOf).sort();

/** Gives how many requests changed something, how many failed, and how many queries had an answer. */
export async function expectAgreementOnUpdates(seed: number, requestCount: number, options: GraphOptions) {
  const sample = <Value>(arbitrary: fc.Arbitrary<Value>, numRuns: number) =>
    fc.sample(arbitrary, { seed, numRuns, unbiased: true });
  const [reference, counts] = [new Reference(), { changed: 0, failed: 0, answered: 0 }];
  const texts = sample(queries, requestCount * QUERIES_PER_REQUEST);
  let graph = await Graph.open(options);
  const subject = { ask: async (text: string) => [await graph.query(text)] };
  const describe = () =>
    reference.store.dump({ format: 'application/trig' }).replace(/<http:..example.org.(\w+)>/g, ':$1');

  async function update(operations: string[]): Promise<void> {
    const [before, sizeBefore] = [describe(), reference.store.size];
    const { judged, hasFailed } = reference.update(operations);
    const text = forUs(judged.join(' ;\n'));
    const updating = graph.update(PROLOGUE + text);
    if (hasFailed) await assert.rejects(updating, { code: 'INVALID_ARGUMENT' }, text);
    const { addedCount, deletedCount } = hasFailed ? { addedCount: 0, deletedCount: 0 } : await updating;
    const [ours, theirs] = [linesOf(await dumpedQuads(graph)), linesOf(reference.quads)];
    const only = (lines: string[], others: string[]) => lines.filter((line) => !others.includes(line)).join('\n');
    const differences = `only we have\n${only(ours, theirs)}\nonly oxigraph has\n${only(theirs, ours)}`;
    assert.ok(ours.join() === theirs.join(), `seed ${seed}: after\n${text}\non ${before}\n${differences}`);
    assert.deepEqual([addedCount - deletedCount, graph.stats().quadCount], [theirs.length - sizeBefore, theirs.length]);
    counts.failed += Number(hasFailed);
    counts.changed += Number(addedCount + deletedCount > 0);
  }

  try {
    const data = PROLOGUE + sample(graphs, 1)[0]!;
    reference.store.load(data, { format: 'application/trig' });
    await graph.load(new Parser().parse(data));
    for (const [at, operations] of sample(requests, requestCount).entries()) {
      const place = (text: string) =>
        at % 3 === 0 && /^(?!DELETE WHERE|\w+ DATA).*{/.test(text) ? onWorker(text) : text;
      if (at % 20 === 5) await graph.update(BALLAST);
      await update(operations.map(place));
      if (reference.store.size > MOST_QUADS) await update(['DROP NAMED', 'DELETE WHERE { ?s :p ?o }']);
      if (at % 4 === 3) await update(EVERY_VERTEX);
      if (at % 20 === 15) await waitUntil('the merge', () => graph.stats().byteLength < BALLAST_BYTES);
      if (at % 15 === 14 && options.path !== undefined) graph = await graph.close().then(() => Graph.open(options));
      for (const query of texts.splice(0, QUERIES_PER_REQUEST).filter((text) => reference.canJudge(text)))
        if (await expectSameAnswer(reference.store, subject, place(query), describe)) counts.answered++;
      if (at % 5 === 4) assert.deepEqual(await graph.check(), [], `seed ${seed}`);
    }
  } finally {
    await graph.close();
  }
  return counts;
}
