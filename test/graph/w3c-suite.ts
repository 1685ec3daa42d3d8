import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { messageOf } from '#src/core/errors.js';
import { writeResult } from '#src/graph/formats/index.js';
import { factory } from '#src/graph/model/terms.js';
import type { LoadInput, LoadOptions, QueryOptions, QueryResult } from '#src/graph/types.js';
import { sharedData } from '../support/requirements.js';
import { type Answer, answerOf, areSameRows, type Row, textOf, withPlainNumbers } from './w3c-answers.js';
import { type Entry, formatOf, parsers, readAnswer, readManifest, readQuads, readText } from './w3c-files.js';

/** A graph under test, on one node or several. */
export interface Subject extends AsyncDisposable {
  load(input: LoadInput, options: LoadOptions): Promise<unknown>;
  /** Gives a result for each way that there is to ask. */
  ask(text: string, options: QueryOptions): Promise<QueryResult[]>;
}

export function unpackSuites(): { entries: Entry[] } & Disposable {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-w3c-'));
  execFileSync('tar', ['-xzf', join(sharedData, 'w3c-sparql/w3c-sparql.tar.gz'), '-C', folder]);
  const read = (suite: string) => readManifest(pathToFileURL(join(folder, suite, 'manifest.ttl')).href);
  return {
    entries: ['sparql10', 'sparql11'].flatMap(read),
    [Symbol.dispose]: () => rmSync(folder, { recursive: true }),
  };
}

export const isEvaluation = ({ type }: Entry) => type === 'QueryEvaluationTest' || type === 'CSVResultFormatTest';
export const isUpdate = ({ type, query }: Entry) => type.includes('Update') || query.endsWith('.ru');

function namesAfterFrom({ query }: Entry): string[] {
  const clauses = readText(query).matchAll(/^[^#\n]*?\bFROM\s+(?:NAMED\s+)?<([^>]*)>/gim);
  return [...clauses].map(([, iri]) => new URL(iri!, query).href);
}

/** The store fetches nothing, so what FROM names is loaded beforehand, as a named graph. */
function datasetOf(entry: Entry): { url: string; graph?: string }[] {
  if (!isEvaluation(entry)) return [];
  const named = new Set([...entry.graphData, ...namesAfterFrom(entry)]);
  return [...entry.data.map((url) => ({ url })), ...[...named].map((url) => ({ url, graph: url }))];
}

function checkResult(entry: Entry, text: string, result: QueryResult, expected: Answer): void {
  const format = formatOf(entry.result!);
  const ours = format ? parsers[format]([...writeResult(result, format)].join('')) : answerOf(result);
  const isOrdered = result.type === 'select' && /\bORDER\s+BY\b[^}]*$/i.test(text);
  const hasComputedNumbers = /\bAS\s+[?$]/i.test(text) || format === 'tsv';
  const [ourRows = [], theirRows = []] = [ours.rows, expected.rows]
    .map((rows) => (hasComputedNumbers ? withPlainNumbers(rows) : rows))
    .map((rows) => (entry.allowsFewerRepeats ? [...new Map(rows.map((row) => [textOf(row), row])).values()] : rows));
  const show = (rows: Row[]) => (isOrdered ? rows.map(textOf) : rows.map(textOf).sort()).join('\n');
  assert.ok(areSameRows(ourRows, theirRows, isOrdered), `we gave\n${show(ourRows)}\nand not\n${show(theirRows)}`);
  assert.ok(ours.rows.length <= expected.rows.length, 'too many repeats');
  assert.deepEqual(ours.variables.toSorted(), expected.variables.toSorted());
}

async function check(entry: Entry, subject: Subject, options: QueryOptions = {}): Promise<void> {
  const text = readText(entry.query);
  const asking = subject.ask(text, { ...options, baseIri: entry.query });
  if (entry.type.startsWith('Negative')) {
    await assert.rejects(asking, { code: 'SYNTAX_ERROR' });
  } else if (isEvaluation(entry)) {
    const [results, expected] = [await asking, readAnswer(entry.result!)];
    for (const result of results) checkResult(entry, text, result, expected);
  } else {
    // Some call functions that they made up, which is good syntax all the same.
    await asking.catch((error) => assert.match(messageOf(error), /^the function <.*> is unknown$/));
  }
}

/** Why each test failed that did, by its name. */
export type Failures = Map<string, string>;

export function expectNoFailures(failures: Failures): void {
  assert.ok(failures.size === 0, [...failures].map(([name, reason]) => `${name}: ${reason}`).join('\n\n'));
}

/** Tests with the same data share a graph. */
export async function runEntries(entries: Entry[], open: () => Promise<Subject>): Promise<Failures> {
  const groups = new Map<string, Entry[]>();
  for (const entry of entries) {
    const dataset = JSON.stringify(datasetOf(entry));
    groups.set(dataset, [...(groups.get(dataset) ?? []), entry]);
  }
  const failures = new Map<string, string>();
  for (const group of groups.values()) {
    await using subject = await open();
    for (const { url, ...options } of datasetOf(group[0]!)) {
      await subject.load(url.endsWith('.rdf') ? readQuads(url) : fileURLToPath(url), options);
    }
    for (const entry of group) await check(entry, subject).catch((error) => failures.set(entry.name, messageOf(error)));
  }
  return failures;
}

/** Spares a cluster some two hundred loads: each file is a named graph of one store, and each query names its dataset. */
export async function runEntriesTogether(entries: Entry[], open: () => Promise<Subject>): Promise<Failures> {
  const asDefault = (url: string) => `${url}#default`;
  const files = new Map(entries.flatMap(datasetOf).map(({ url, graph }) => [graph ?? asDefault(url), url]));
  const quads = [...files].flatMap(([graph, url]) =>
    readQuads(url).map((quad) => factory.quad(quad.subject, quad.predicate, quad.object, factory.namedNode(graph))),
  );
  await using subject = await open();
  await subject.load(quads, {});
  const failures = new Map<string, string>();
  for (const entry of entries) {
    const dataset = { defaultGraphs: entry.data.map(asDefault), namedGraphs: entry.graphData };
    const checking = check(entry, subject, namesAfterFrom(entry).length > 0 ? {} : dataset);
    await checking.catch((error) => failures.set(entry.name, messageOf(error)));
  }
  return failures;
}
