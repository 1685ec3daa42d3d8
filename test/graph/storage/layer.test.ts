import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { checkWithLayer } from '#src/graph/indexing/check-layer.js';
import { DEFAULT_GRAPH, indexOf } from '#src/graph/model/ids.js';
import { unitTable } from '#src/graph/model/table.js';
import { dictionaryOf } from '#src/graph/storage/dictionary.js';
import { explore } from '#src/graph/storage/explore.js';
import { applyChange } from '#src/graph/storage/layer-writer.js';
import { emptyPartition, Side, type Partition } from '#src/graph/storage/partition.js';
import { changeOf, lineOf, type Keys } from '../changes.js';
import { linesOf, merged } from '../loading/loading.js';

const unmetered = { spend() {}, carry() {} };

/** As queries find them: by a scan of one side, of all predicates or of one, in each graph. */
function explored(partition: Partition, side: Side, predicateKey?: string): string[] {
  const dictionary = dictionaryOf(partition);
  const predicate = predicateKey ? dictionary.indexOf(predicateKey) + 2 : ~1;
  if (predicate === 1) return [];
  const keyOf = (id: number) => dictionary.keyAt(indexOf(id, 1));
  const [from, to] = side === Side.out ? [~0, ~2] : [~2, ~0];
  const lines: string[] = [];
  for (const graph of [DEFAULT_GRAPH, ...partition.statistics.graphs]) {
    const step = { side, from, predicate, to, graph, scans: true };
    for (const { ids, rowCount } of explore(partition, [step], unitTable(3), unmetered, [])) {
      for (let at = 0; at < 3 * rowCount; at += 3) {
        const keys = [keyOf(ids[at]!), predicateKey ?? keyOf(ids[at + 1]!), keyOf(ids[at + 2]!)];
        lines.push([...keys, ...(graph === DEFAULT_GRAPH ? [] : [keyOf(graph)])].join(' '));
      }
    }
  }
  return lines.sort();
}

function assertHolds(partition: Partition, lines: ReadonlySet<string>) {
  const expected = [...lines].sort();
  for (const side of [Side.out, Side.in]) {
    assert.deepEqual(explored(partition, side), expected);
    assert.deepEqual(
      explored(partition, side, '<p:1>'),
      expected.filter((line) => line.split(' ')[1] === '<p:1>'),
    );
  }
  assert.equal(partition.statistics.quadCount, expected.length);
}

async function changed({ partition, lines }: State, deleted: Keys[], added: Keys[]): Promise<State> {
  const after = new Set(lines);
  const deletedCount = deleted.filter((keys) => after.delete(lineOf(keys))).length;
  const addedCount = added.filter((keys) => !after.has(lineOf(keys)) && after.add(lineOf(keys))).length;
  const applied = await applyChange(partition, changeOf(partition, deleted, added));
  assert.deepEqual([applied.change.deleted.length, applied.change.added.length], [4 * deletedCount, 4 * addedCount]);
  return { partition: applied.partition, lines: after };
}

interface State {
  partition: Partition;
  lines: ReadonlySet<string>;
}

const empty = (): State => ({ partition: emptyPartition(0, 1), lines: new Set() });
const flattened = ({ partition, lines }: State): State => ({ partition: merged(partition), lines });

test('through changes, merges and rollbacks, each snapshot holds exactly its quads', async () => {
  const vertex = fc.nat(4).map((at) => `<a:${at}>`);
  const keys = fc.tuple(
    vertex,
    fc.nat(2).map((at) => `<p:${at}>`),
    fc.oneof(vertex, fc.constantFrom('"é"', '""')),
    fc.constantFrom('', '', '<a:0>', '<g:1>'),
  );
  const some = fc.array(keys, { maxLength: 40, size: 'max' });
  const steps = fc.array(fc.tuple(some, some, fc.constantFrom('keep', 'keep', 'keep', 'merge', 'drop', 'drop')), {
    maxLength: 10,
  });
  const property = fc.asyncProperty(steps, async (all) => {
    let state = empty();
    const snapshots: State[] = [];
    for (const [deleted, added, then] of all) {
      const next = await changed(state, deleted, added);
      if (added.length % 2 === 0) assertHolds(next.partition, next.lines);
      if (then === 'drop') continue;
      snapshots.push(next);
      state = then === 'merge' ? flattened(next) : next;
    }
    for (const { partition, lines } of snapshots.reverse()) {
      assertHolds(partition, lines);
      assert.deepEqual(checkWithLayer(partition), []);
      if (!partition.layer) continue;
      assert.deepEqual(linesOf([merged(partition)]), [...lines].sort());
      assert.equal(dictionaryOf(merged(partition)).size, new Set([...lines].flatMap((line) => line.split(' '))).size);
    }
  });
  await fc.assert(property, { seed: 21, numRuns: 80 });
});

const members = (first: number, end: number): Keys[] =>
  Array.from({ length: end - first }, (_, at) => [`<a:${first + at}>`, '<p:1>', '<a:hub>', '']);

test('a long list is right in old and new snapshots as it grows, empties and grows again', async () => {
  const states = [flattened(await changed(empty(), [], members(0, 500)))];
  for (const [deleted, added] of [
    [[], members(500, 505)],
    [[], members(505, 900)],
    [members(3, 4), members(900, 901)],
    [members(0, 901), []],
    [[], members(7, 9)],
    [members(7, 8), members(0, 700)],
  ] as Keys[][][]) {
    states.push(await changed(states.at(-1)!, deleted!, added!));
    for (const { partition, lines } of [states.at(-1)!, ...states]) assertHolds(partition, lines);
  }
});

test('changes that are given up cost edits in proportion to themselves, and no new arrays', async () => {
  const kept = await changed(flattened(await changed(empty(), [], members(0, 50))), [], members(50, 60));
  for (let round = 0; round < 20; round++) await changed(kept, members(45, 55), members(100 + round, 105 + round));
  const { partition, lines } = await changed(kept, [], members(200, 201));
  assert.equal(partition.layer!.arrays, kept.partition.layer!.arrays);
  assert.equal(partition.layer!.editCount, 10 + 20 * 2 * 15 + 1);
  assert.equal(dictionaryOf(partition).size, dictionaryOf(kept.partition).size + 1);
  assertHolds(partition, lines);
  assertHolds(kept.partition, kept.lines);
  assert.deepEqual(checkWithLayer(partition), []);
});

test('a layer outgrows its arrays, by edits and by text', async () => {
  const first = await changed(empty(), [], members(0, 30_000));
  const second = await changed(first, members(0, 29_000), members(30_000, 32_000));
  const third = await changed(second, [], [['<a:1>', '<p:1>', `"${'x'.repeat(2 ** 21)}"`, '']]);
  const states = [first, second, third];
  assert.equal(new Set(states.map(({ partition }) => partition.layer!.arrays)).size, 3);
  for (const { partition, lines } of states) assertHolds(partition, lines);
});
