import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { isDeepStrictEqual } from 'node:util';
import type * as RDF from '@rdfjs/types';
import { parse } from 'oxigraph';
import { hasCode, messageOf } from '#src/core/errors.js';
import { keyOf } from '#src/graph/model/terms.js';
import { checkPartition } from '#src/graph/storage/check.js';
import { needs, sharedData } from '../../support/requirements.js';
import { folderWith, keysOf, load, shapeOf } from './loading.js';

const BASE = 'https://w3c.github.io/rdf-tests/rdf/rdf11/';

/** Oxigraph reads the manifests and the expected graphs, so that the loader is not its own judge. */
const read = (path: string, format: string, base?: string) =>
  parse(readFileSync(path, 'utf8'), { format, base_iri: base }) as unknown as RDF.Quad[];

const keysOfQuads = (quads: RDF.Quad[]) =>
  quads.map(({ subject, predicate, object, graph }) =>
    [subject, predicate, object, ...(graph.termType === 'DefaultGraph' ? [] : [graph])].map(keyOf),
  );

function unpack(archive: string, suite: string): string {
  const root = folderWith({});
  execFileSync('tar', ['-xzf', join(sharedData, 'w3c-rdf', `${archive}.tar.gz`), '-C', root, suite]);
  return root;
}

async function runCase(root: string, properties: Record<string, string>) {
  const { action, result = action, type } = properties;
  const pathOf = (url: string) => join(root, url.slice(BASE.length));
  const loading = load(pathOf(action!), { baseIri: action });
  if (type!.includes('Negative')) return assert.rejects(loading, { code: 'SYNTAX_ERROR' });
  const partition = await loading;
  assert.deepEqual(checkPartition(partition), []);
  assert.deepEqual(shapeOf(keysOf([partition])), shapeOf(keysOfQuads(read(pathOf(result!), 'text/turtle', action))));
}

for (const [archive, suite, caseCount] of [
  ['w3c-rdf', 'rdf-turtle', 313],
  ['w3c-rdf', 'rdf-n-triples', 70],
  ['w3c-rdf-xml', 'rdf-xml', 166],
] as const) {
  test(`all ${caseCount} of the W3C's ${suite} tests pass`, needs(archive), async () => {
    const root = unpack(archive, suite);
    const entries: Record<string, Record<string, string>> = {};
    const manifest = read(join(root, suite, 'manifest.ttl'), 'text/turtle', `${BASE}${suite}/`);
    for (const { subject, predicate, object } of manifest) {
      (entries[subject.value] ??= {})[predicate.value.split('#')[1]!] = object.value;
    }
    const cases = Object.values(entries).filter(({ action }) => action);
    assert.equal(cases.length, caseCount);
    const failures: string[] = [];
    for (const each of cases) {
      await runCase(root, each).catch((error) => failures.push(`${each.name}: ${messageOf(error)}`));
    }
    assert.deepEqual(failures, []);
  });
}

interface JsonLdCase {
  '@id': string;
  input: string;
  expect?: string;
  expectErrorCode?: string;
  option?: Record<string, unknown>;
}

test("the W3C's JSON-LD 1.1 tests that need no option and no other file", needs('w3c-json-ld'), async () => {
  const folder = join(unpack('w3c-json-ld', 'json-ld'), 'json-ld');
  const manifest = readFileSync(join(folder, 'toRdf-manifest.jsonld'), 'utf8');
  const { baseIri, sequence } = JSON.parse(manifest) as { baseIri: string; sequence: JsonLdCase[] };
  const outcomes: Record<string, string[]> = {};
  const outcomeOf = async ({ input, expect, expectErrorCode, option }: JsonLdCase) => {
    const options = { baseIri: (option?.base as string | undefined) ?? baseIri + input, skipBadLines: true };
    try {
      const shape = shapeOf(keysOf([await load(join(folder, input), options)]));
      if (expectErrorCode) return 'accepted';
      const expected = expect ? shapeOf(keysOfQuads(read(join(folder, expect), 'application/n-quads'))) : shape;
      return isDeepStrictEqual(shape, expected) ? 'passed' : 'wrong';
    } catch (error) {
      if (messageOf(error).includes('nothing is fetched')) return 'remote';
      return expectErrorCode && hasCode(error, 'SYNTAX_ERROR') ? 'passed' : 'refused';
    }
  };
  for (const each of sequence) {
    const { input } = each;
    const { specVersion, processingMode, expandContext, produceGeneralizedRdf, rdfDirection } = each.option ?? {};
    if (
      [specVersion, processingMode].includes('json-ld-1.0') ||
      !input.startsWith('toRdf/') ||
      expandContext ||
      produceGeneralizedRdf ||
      rdfDirection
    )
      continue;
    (outcomes[await outcomeOf(each)] ??= []).push(each['@id'].slice(2));
  }
  const { passed, remote, ...others } = outcomes;
  assert.deepEqual(
    { passed: passed?.length, remote: remote?.length, ...others },
    {
      passed: 419,
      remote: 17,
      // The first has its bad IRI skipped, and the second a wrong @index, which makes no triple.
      accepted: ['e123', 'er31'],
      // A direction or a bad language is refused, where the standard would drop it.
      refused: ['di01', 'di02', 'di03', 'wf05'],
    },
  );
});
