import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { IdTable } from '#src/core/id-table.js';
import { settings } from '../support/properties.js';

test('a table of ids agrees with a Map, as it grows and its slots are used again', () => {
  // A number deletes one of all the items so far, which may have gone already.
  const steps = fc.array(fc.oneof(fc.constant('add' as const), fc.nat()), { maxLength: 300, size: 'max' });
  const property = fc.property(steps, (steps) => {
    const table = new IdTable<{ id: number }>();
    const model = new Map<number, { id: number }>();
    const all: { id: number }[] = [];
    for (const step of steps) {
      if (step === 'add' || all.length === 0) {
        const item = { id: 0 };
        table.add(item);
        assert.ok(item.id > (all.at(-1)?.id ?? 0));
        all.push(item);
        model.set(item.id, item);
      } else {
        const item = all[step % all.length]!;
        assert.equal(table.delete(item), model.delete(item.id));
      }
      assert.equal(table.size, model.size);
    }
    assert.deepEqual([...table], [...model.values()]);
    for (let id = 0; id < 2 * all.length + 32; id++) {
      assert.equal(table.get(id), model.get(id));
      assert.equal(
        table.find((item) => item.id === id),
        model.get(id),
      );
    }
  });
  fc.assert(property, { ...settings, numRuns: 50 });
});

test('a table says when its last item has gone', async () => {
  const table = new IdTable();
  await table.emptied();
  const items = [{ id: 0 }, { id: 0 }];
  for (const item of items) table.add(item);
  const sizeWhenEmptied = table.emptied().then(() => table.size);
  for (const item of items) {
    await new Promise(setImmediate);
    table.delete(item);
  }
  assert.equal(await sizeWhenEmptied, 0);
});
