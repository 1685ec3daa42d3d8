import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { create, fromBinary, toBinary } from '@bufbuild/protobuf';
import { loadProto } from 'farlane/rpc';
import { Codec } from '#src/rpc/wire/codec.js';
import { assertBytes, KiB, pattern } from '../../support/bytes.js';

for (const [syntax, label] of [
  ['proto3', ''],
  ['proto2', 'optional'],
]) {
  test(`large bytes fields of ${syntax} decode to what the library would have sent`, async (t) => {
    const folder = mkdtempSync(join(tmpdir(), 'farlane-bulk-'));
    t.after(() => rmSync(folder, { recursive: true }));
    const fields = `${label} bytes one = 1; repeated bytes many = 2; optional bytes maybe = 300; ${label} string name = 4;`;
    writeFileSync(join(folder, 'bulk.proto'), `syntax = "${syntax}"; message Bulk { ${fields} }`);
    const schema = (await loadProto(join(folder, 'bulk.proto'))).registry.getMessage('Bulk')!;
    const [small, large] = [pattern(3, 1), pattern(100 * KiB, 2)];
    for (const plain of [
      { one: large, name: 'é' },
      { one: small, many: [small, large, new Uint8Array(0)], maybe: large },
      { one: large, many: [], maybe: new Uint8Array(0) },
    ]) {
      const expected = toBinary(schema, create(schema, plain));
      for (const init of [plain, create(schema, plain)]) {
        const bytes = Codec.of(schema).encode(init);
        assert.equal(bytes.length, expected.length);
        assertBytes(toBinary(schema, fromBinary(schema, bytes)), expected);
        assertBytes(toBinary(schema, create(schema, init)), expected, 'the message afterwards');
      }
    }
    class Row {
      readonly one = large;
      get name(): string {
        return 'from a getter';
      }
    }
    const ofRow = toBinary(schema, create(schema, { one: large, name: 'from a getter' }));
    assertBytes(toBinary(schema, fromBinary(schema, Codec.of(schema).encode(new Row() as never))), ofRow);
    assert.equal(Codec.of(schema).encode(undefined as never).length, 0, 'the reply of a handler that returns nothing');
    assert.throws(() => Codec.of(schema).encode({ one: large, name: '\ud800' }), /name.*not UTF-8/);
  });
}
