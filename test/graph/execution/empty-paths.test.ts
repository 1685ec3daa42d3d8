// Paths from and to terms that are no vertices of the graph, against section 18.4 of SPARQL 1.1, worked out word for word.
// oxigraph cannot judge these: it finds no path of length zero at such a term.
import fc from 'fast-check';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { linesOf, openGraph, quadsOf } from '../cluster/rig.js';

type Path = ['p' | 'q'] | ['^' | '*' | '+' | '?', Path] | ['/' | '|', Path, Path];
/** Undefined for a variable. */
type End = string | undefined;
type Pair = [from: string, to: string];

const TRIPLES = ['apb', 'bqc', 'cpa'];
const VERTICES = ['a', 'b', 'c'];

function pairsOf(from: End, [sign, first, second]: Path, to: End): Pair[] {
  const fitting = (pairs: Pair[]) => pairs.filter(([start, end]) => (from ?? start) === start && (to ?? end) === end);
  if (!first) return fitting(TRIPLES.filter((triple) => triple[1] === sign).map((triple) => [triple[0]!, triple[2]!]));
  if (sign === '^') return pairsOf(to, first, from).map(([start, end]) => [end, start]);
  if (sign === '|') return [...pairsOf(from, first, to), ...pairsOf(from, second, to)];
  if (sign === '/') {
    return pairsOf(from, first, undefined).flatMap(([start, middle]) =>
      pairsOf(undefined, second, to).flatMap(([own, end]): Pair[] => (own === middle ? [[start, end]] : [])),
    );
  }
  if (!from && to) return pairsOf(from, ['^', [sign, ['^', first]] as Path], to);
  const step = (term: string) => pairsOf(term, first, undefined).map(([, end]) => end);
  return (from ? [from] : VERTICES).flatMap((start) => {
    const reached = new Set(step(start));
    if (sign !== '?') for (const term of reached) for (const next of step(term)) reached.add(next);
    if (sign !== '+') reached.add(start);
    return fitting([...reached].map((end) => [start, end]));
  });
}

function textOf([sign, first, second]: Path): string {
  if (!first) return `:${sign}`;
  if (second) return `(${textOf(first)}${sign}${textOf(second)})`;
  return sign === '^' ? `(^${textOf(first)})` : `(${textOf(first)}${sign})`;
}

function paths(depth: number): fc.Arbitrary<Path> {
  if (depth === 0) return fc.constantFrom<Path>(['p'], ['q'], ['*', ['p']], ['*', ['q']], ['?', ['p']]);
  const inner = paths(depth - 1);
  const pair = fc.tuple(fc.constantFrom('/', '|'), inner, inner);
  return fc.oneof(inner, fc.tuple(fc.constantFrom('^', '*', '+', '+', '?'), inner), pair, pair);
}

test('a path of no links joins a term that the graph lacks to itself only as often as SPARQL says', async (context) => {
  const graph = await openGraph(context);
  const triples = TRIPLES.map((triple) => `${triple.replace(/./g, ':$& ')}.`).join(' ');
  await graph.load(quadsOf(`${triples} :g { ${triples} } :h { :e :r :e }`));
  const doubted: Path = ['+', ['/', ['*', ['p']], ['*', ['q']]]];
  assert.deepEqual(pairsOf('x', doubted, undefined), []);
  const ends = fc.constantFrom<End>('x', 'x', 'e', 'a', undefined, undefined);
  const places = fc.constantFrom(['', ''], ['FROM NAMED :g', 'GRAPH ?g']);
  const cases = fc.sample(fc.tuple(ends, paths(3), ends, places), { seed: 1, numRuns: 250, unbiased: true });
  for (const [from, path, to, [dataset, scope]] of [['x', doubted, undefined, ['', '']] as const, ...cases]) {
    const pattern = `${from ? `:${from}` : '?s'} ${textOf(path)} ${to ? `:${to}` : '?o'}`;
    const query = `SELECT ?s ?o ${dataset} { ${scope} { ${pattern} } }`;
    const expected = pairsOf(from, path, to).map(
      ([start, end]) => `${from ? '' : `<urn:${start}>`} ${to ? '' : `<urn:${end}>`}`,
    );
    assert.deepEqual(await linesOf(graph, query), expected.sort(), query);
    if (!from || !to) continue;
    const substituted = `SELECT ?s { VALUES (?s ?o) { (:${from} :${to}) } FILTER EXISTS { ?s ${textOf(path)} ?o } }`;
    assert.equal((await linesOf(graph, substituted)).length, Math.min(1, expected.length), substituted);
  }
});
