import assert from 'node:assert/strict';
import { test } from 'node:test';
import { checkPartition, edgeDigests } from '#src/graph/storage/check.js';
import { emptyPartition, Side, type Partition, type Statistics } from '#src/graph/storage/partition.js';
import { emptyParts, fileWith, load, loadParts } from '../loading/loading.js';

const file = fileWith(
  'a.trig',
  'PREFIX : <a:> :a a :C; :p :b, :c, "é" . :b a :C; :q :a . :g { :a :p :b . :c :q :c, :d } :h { :d :p :a }',
);

const arraysOf = ({ dictionary, sides }: Partition) =>
  [dictionary, ...sides].flatMap((group) => Object.entries(group) as [string, Uint32Array][]);

/** Gives each damaged state in turn, and mends it. */
function* damage(array: Uint32Array) {
  for (const [at, word] of array.entries()) {
    for (const wrong of new Set([word + 1, word - 1, 0, 2 ** 32 - 1])) {
      array[at] = wrong;
      if (array[at] !== word) yield `[${at}] = ${wrong}`;
    }
    array[at] = word;
  }
}

test('any one wrong word is found, but for a letter that leaves its term in the same slot', async () => {
  const partition = await load(file);
  for (const [name, array] of arraysOf(partition)) {
    const [...missed] = (function* () {
      for (const change of damage(array)) if (checkPartition(partition).length === 0) yield change;
    })();
    if (name === 'text') assert.ok(missed.length < array.length / 2, missed.join());
    else assert.deepEqual(missed, [], name);
  }
  assert.deepEqual(checkPartition(partition), []);
  assert.deepEqual(checkPartition(emptyPartition(1, 2)), []);
});

test("in a cluster, a wrong edge shows on its node or in the digests' totals", async () => {
  const parts = await loadParts(emptyParts(3), file);
  const totalOf = (side: Side) => parts.reduce((sum, part) => (sum + edgeDigests(part)[side]) >>> 0, 0);
  assert.equal(totalOf(Side.out), totalOf(Side.in));
  let onlyByDigestCount = 0;
  for (const part of parts) {
    for (const { records } of part.sides) {
      for (const change of damage(records)) {
        const differs = totalOf(Side.out) !== totalOf(Side.in);
        if (checkPartition(part).length > 0) continue;
        assert.ok(differs, change);
        onlyByDigestCount++;
      }
    }
  }
  assert.ok(onlyByDigestCount > 0);
  assert.match(checkPartition({ ...parts[0]!, node: 1 })[0]!, /belongs to another node/);
});

test('wrong statistics are found', async () => {
  const partition = await load(file);
  const cases: [Partial<Statistics>, RegExp][] = [
    [{ quadCount: 9 }, /give 9 quads, and there are 10/],
    [{ subjectCount: 0 }, /give 0 subjects, and there are 4/],
    [{ objectCount: 0 }, /give 0 objects, and there are 6/],
    [{ predicates: new Map() }, /give 0 quads of predicate 3, and there are 2/],
    [{ popularObjects: new Map([[3, new Map([[4, 1]])]]) }, /give 1 edges under 3 into vertex 4, and there are 2/],
    [{ graphs: new Uint32Array(0) }, /lack the graph/],
    [{ graphs: Uint32Array.of(...partition.statistics.graphs, 99) }, /a graph that has no quads/],
  ];
  for (const [change, message] of cases) {
    assert.match(checkPartition({ ...partition, statistics: { ...partition.statistics, ...change } })[0]!, message);
  }
});

test('the list of problems is bounded', async () => {
  const partition = await load(fileWith('a.ttl', `<a:s> <a:p> ${[...Array(100).keys()].join(', ')} .`));
  partition.sides[Side.in].records.fill(0);
  const problems = checkPartition(partition);
  assert.deepEqual([problems.length, problems.at(-1)], [51, 'there are more problems than these']);
});
