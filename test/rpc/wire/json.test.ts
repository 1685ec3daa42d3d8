import assert from 'node:assert/strict';
import { test } from 'node:test';
import { AnySchema, OptionSchema, StructSchema, TypeSchema } from '@bufbuild/protobuf/wkt';
import { readJson, writeJson } from '#src/rpc/wire/json.js';

const LONG = '1234567890123456789';
const packed = (type: string, value: string) =>
  `{"@type":"type.googleapis.com/google.protobuf.${type}","value":${value}}`;
const STRUCT = `{"number":${LONG},"text":"${LONG}","list":[${LONG}]}`;

test('a long number in a Struct stays a number, at any depth', () => {
  const option = `{"name":"a","value":${packed('Struct', STRUCT)}}`;
  for (const [schema, text] of [
    [StructSchema, STRUCT],
    [AnySchema, packed('Value', LONG)],
    [OptionSchema, option],
    [TypeSchema, `{"options":[${option}]}`],
  ] as const) {
    assert.deepEqual(writeJson(schema, readJson(schema, text, {})), JSON.parse(text), schema.name);
  }
});

test('one in a 64-bit field beside it stays exact', () => {
  const options = (integer: string) =>
    `{"options":[{"value":${packed('Value', LONG)}},{"value":${packed('Int64Value', integer)}}]}`;
  assert.deepEqual(writeJson(TypeSchema, readJson(TypeSchema, options(LONG), {})), JSON.parse(options(`"${LONG}"`)));
});
