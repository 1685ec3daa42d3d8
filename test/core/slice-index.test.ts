import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { SliceIndex, type Slice } from '#src/core/slice-index.js';
import { settings } from '../support/properties.js';

test('an index of slices finds one that holds a range whenever a search of them all does', () => {
  const slice = fc.record({ start: fc.nat(200), length: fc.integer({ min: 1, max: 70 }), isDeleted: fc.boolean() });
  const property = fc.property(fc.array(slice), fc.nat(270), fc.nat(40), (slices, start, length) => {
    const index = new SliceIndex<Slice>();
    for (const each of slices) index.add(each);
    for (const each of slices) if (each.isDeleted) index.delete(each);
    const holding: Slice[] = slices.filter(
      (each) => !each.isDeleted && each.start <= start && start + length <= each.start + each.length,
    );
    const found = index.find(start, length, () => true);
    assert.ok(found ? holding.includes(found) : holding.length === 0);
  });
  fc.assert(property, settings);
});
