import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import type * as RDF from '@rdfjs/types';
import { parse } from 'oxigraph';
import { messageOf } from '#src/core/errors.js';
import { keyOf } from '#src/graph/model/terms.js';
import { checkPartition } from '#src/graph/storage/check.js';
import { needs, sharedData } from '../support/requirements.js';
import { folderWith, keysOf, load } from './loading.js';

const BASE = 'https://w3c.github.io/rdf-tests/rdf/rdf11/rdf-turtle/';

/** Oxigraph reads the manifests and the expected graphs, so that the loader is not its own judge. */
const read = (path: string, format: string, name = '') =>
  parse(readFileSync(path, 'utf8'), { format, base_iri: BASE + name }) as unknown as RDF.Quad[];

/** The triples, with each blank node named by a hash of all that can be reached from it. */
function shapeOf(triples: string[][]): string[] {
  const blanks = [...new Set(triples.flat().filter((key) => key.startsWith('_:')))];
  let names = new Map(blanks.map((blank) => [blank, '_']));
  const linesOf = (some: string[][], self?: string) =>
    [
      ...new Set(some.map((keys) => keys.map((key) => (key === self ? 'self' : (names.get(key) ?? key))).join(' '))),
    ].sort();
  const nameOf = (blank: string) =>
    createHash('sha256')
      .update(
        linesOf(
          triples.filter((keys) => keys.includes(blank)),
          blank,
        ).join(),
      )
      .digest('hex');
  for (let round = 0; round < blanks.length; round++) names = new Map(blanks.map((blank) => [blank, nameOf(blank)]));
  return [`${blanks.length} blank nodes`, ...linesOf(triples)];
}

async function runCase(folder: string, properties: Record<string, string>) {
  const [name, result] = [properties.action!.slice(BASE.length), properties.result?.slice(BASE.length)];
  const loading = load(join(folder, name), { baseIri: BASE + name });
  if (properties.type!.includes('Negative')) return assert.rejects(loading, { code: 'SYNTAX_ERROR' });
  const partition = await loading;
  assert.deepEqual(checkPartition(partition), []);
  const expected = read(join(folder, result ?? name), 'text/turtle', name);
  const expectedKeys = expected.map(({ subject, predicate, object }) => [subject, predicate, object].map(keyOf));
  assert.deepEqual(shapeOf(keysOf([partition])), shapeOf(expectedKeys));
}

for (const [suite, caseCount] of [
  ['rdf-turtle', 313],
  ['rdf-n-triples', 70],
] as const) {
  test(`all ${caseCount} of the W3C's ${suite} tests pass`, needs('shared-data'), async () => {
    const root = folderWith({});
    execFileSync('tar', ['-xzf', join(sharedData, 'w3c-rdf/w3c-rdf.tar.gz'), '-C', root, suite]);
    const entries: Record<string, Record<string, string>> = {};
    for (const { subject, predicate, object } of read(join(root, suite, 'manifest.ttl'), 'text/turtle')) {
      (entries[subject.value] ??= {})[predicate.value.split('#')[1]!] = object.value;
    }
    const cases = Object.values(entries).filter(({ action }) => action);
    assert.equal(cases.length, caseCount);
    const failures: string[] = [];
    for (const each of cases) {
      await runCase(join(root, suite), each).catch((error) => failures.push(`${each.name}: ${messageOf(error)}`));
    }
    assert.deepEqual(failures, []);
  });
}
