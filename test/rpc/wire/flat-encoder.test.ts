import assert from 'node:assert/strict';
import { test } from 'node:test';
import { create, createFileRegistry, toBinary, type DescMessage } from '@bufbuild/protobuf';
import {
  FieldDescriptorProto_Label as Label,
  FieldDescriptorProto_Type as Type,
  FileDescriptorProtoSchema,
} from '@bufbuild/protobuf/wkt';
import fc from 'fast-check';
import { Codec } from '#src/rpc/wire/codec.js';
import { flatEncoderOf } from '#src/rpc/wire/flat-encoder.js';
import { ItemSchema } from '../../fixtures/rpc/shop_pb.js';

type Init = Record<string, unknown>;

const valuesByType = new Map<Type, fc.Arbitrary<unknown>>([
  [Type.STRING, fc.string({ unit: 'binary' })],
  [Type.BYTES, fc.uint8Array()],
  [Type.BOOL, fc.boolean()],
  [Type.INT32, fc.oneof(fc.integer(), fc.constant(0))],
  [Type.UINT32, fc.nat(2 ** 32 - 1)],
  [Type.INT64, fc.oneof(fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), fc.constant(0n))],
  [Type.UINT64, fc.bigInt(0n, 2n ** 64n - 1n)],
]);
const oddValues = fc.constantFrom<unknown>(
  ...[undefined, null, NaN, -0, 1.5, -1, 2 ** 32, -1n, 2n ** 64n, '', '7', 'x'.repeat(2000), false, {}],
);

/** A field of each type, declared against the order of their numbers. */
function schemaOf(syntax: string, label: Label): DescMessage {
  const field = [...valuesByType.keys()].map((type, index) => ({ name: `f${type}`, type, label, number: 18 - index }));
  const file = create(FileDescriptorProtoSchema, {
    name: 'flat.proto',
    syntax,
    messageType: [{ name: 'Flat', field }],
  });
  return createFileRegistry(file, () => undefined).getMessage('Flat')!;
}

function inits(vary: (values: fc.Arbitrary<unknown>) => fc.Arbitrary<unknown>): fc.Arbitrary<Init> {
  return fc.record(Object.fromEntries([...valuesByType].map(([type, values]) => [`f${type}`, vary(values)])));
}

function outcomeOf(encode: () => Uint8Array): Uint8Array | string {
  try {
    return encode();
  } catch (error) {
    return String(error);
  }
}

for (const [title, schema] of [
  ['proto3', schemaOf('proto3', Label.OPTIONAL)],
  ['optional', schemaOf('proto2', Label.OPTIONAL)],
  ['required', schemaOf('proto2', Label.REQUIRED)],
] as const) {
  const byLibrary = (init: Init) => toBinary(schema, create(schema, init));

  test(`${title} scalars get the library's bytes, which later messages leave alone`, () => {
    const encode = flatEncoderOf(schema)!;
    const messages = inits((values) => (title === 'required' ? values : fc.option(values, { nil: undefined })));
    const property = fc.property(fc.array(messages), (all) => assert.deepEqual(all.map(encode), all.map(byLibrary)));
    fc.assert(property, { seed: 1 });
  });

  test(`odd values in ${title} scalars get the library's bytes or its error, and spoil no later message`, () => {
    const messages = inits((values) => fc.oneof({ arbitrary: values, weight: 5 }, { arbitrary: oddValues, weight: 1 }));
    const property = fc.property(messages, (init) => {
      assert.deepEqual(
        outcomeOf(() => Codec.of(schema).encode(init)),
        outcomeOf(() => byLibrary(init)),
      );
    });
    fc.assert(property, { seed: 2, numRuns: 1000 });
  });
}

test('a message with any other kind of field is left to the library', () => {
  assert.equal(flatEncoderOf(ItemSchema), undefined);
});
