import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { Graph, type QueryPlan } from 'farlane/graph';
import { factory } from '#src/graph/model/terms.js';

type Edge = [subject: number, predicate: string, object: number];

const node = (name: number | string) => factory.namedNode(`x:${name}`);
const quadsOf = (edges: Edge[]) => edges.map(([from, by, to]) => factory.quad(node(from), node(by), node(to)));

async function answer(edges: Edge[], where: string): Promise<string[]> {
  await using graph = await Graph.open({ threads: 0 });
  await graph.load(quadsOf(edges));
  const result = await graph.query(`SELECT ?a ?b ?c { ${where} }`);
  assert.ok(result.type === 'select');
  return [...result.rows].map(({ a, b, c }) => [a, b, c].map((term) => term!.value.slice(2)).join()).sort();
}

test('a triangle, with its edges either way round, has the rows that trying every vertex finds', async () => {
  const vertices = [0, 1, 2, 3, 4, 5];
  const [vertex, predicate] = [fc.constantFrom(...vertices), fc.constantFrom('p', 'q')];
  const edges = fc.array(fc.tuple(vertex, predicate, vertex), { minLength: 15, maxLength: 50 });
  const sides = fc.array(fc.tuple(predicate, fc.boolean()), { minLength: 3, maxLength: 3 });
  const property = fc.asyncProperty(edges, sides, async (list, ways) => {
    const known = new Set(list.map(String));
    const patterns = ways.map(([by, isTurned], at): Edge =>
      isTurned ? [(at + 1) % 3, by, at] : [at, by, (at + 1) % 3],
    );
    const expected = vertices
      .flatMap((a) => vertices.flatMap((b) => vertices.map((c) => [a, b, c])))
      .filter((row) => patterns.every(([from, by, to]) => known.has(`${row[from]},${by},${row[to]}`)));
    const where = patterns.map(([from, by, to]) => `?${'abc'[from]} <x:${by}> ?${'abc'[to]}`).join(' . ');
    assert.deepEqual(await answer(list, where), expected.map(String).sort());
  });
  await fc.assert(property, { seed: 8, numRuns: 60 });
});

test('a triangle with more rows than one table holds is whole', async () => {
  const spokes = Array.from({ length: 5000 }, (_, spoke) => spoke + 2);
  const edges = spokes.flatMap((spoke): Edge[] => [
    [spoke, 'q', 0],
    [spoke, 'r', 1],
  ]);
  const rows = await answer([[0, 'p', 1], ...edges], '?a <x:p> ?b . ?c <x:q> ?a . ?c <x:r> ?b');
  assert.deepEqual(rows, spokes.map((spoke) => `0,1,${spoke}`).sort());
});

const TRIANGLES = {
  'in one group': '?a <x:p> ?b . ?b <x:p> ?c . ?c <x:p> ?a',
  'with two edges into its last vertex': '?a <x:p> ?b OPTIONAL { ?a <x:p> ?c . ?b <x:p> ?c } FILTER(BOUND(?c))',
  'across OPTIONAL': '?a <x:p> ?b OPTIONAL { ?b <x:p> ?c . ?c <x:p> ?a } FILTER(BOUND(?c))',
  'across EXISTS': '?a <x:p> ?b FILTER EXISTS { ?b <x:p> ?c . ?c <x:p> ?a }',
};

const operatorsOf = ({ operator, children }: QueryPlan): string[] => [operator, ...children.flatMap(operatorsOf)];

for (const [name, where] of Object.entries(TRIANGLES)) {
  test(`a triangle ${name} is closed by an intersection, and its plan says so`, async () => {
    const spokes = [1, 2, 3, 4].flatMap((spoke): Edge[] => [
      [0, 'p', spoke],
      [spoke, 'p', 0],
    ]);
    await using graph = await Graph.open({ threads: 0 });
    await graph.load(quadsOf([...spokes, [1, 'p', 2]]));
    const plan = await graph.explain(`SELECT * { ${where} }`);
    assert.equal(plan.rows, 3);
    assert.equal(operatorsOf(plan).filter((operator) => operator.startsWith('intersect ')).length, 2);
  });
}
