import assert from 'node:assert/strict';
import { test } from 'node:test';
import { create, createFileRegistry, fromBinary, type DescMessage } from '@bufbuild/protobuf';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import {
  FieldDescriptorProto_Label as Label,
  FieldDescriptorProto_Type as Type,
  FileDescriptorProtoSchema,
} from '@bufbuild/protobuf/wkt';
import fc from 'fast-check';
import { Cursor } from '#src/rpc/wire/cursor.js';
import { flatDecoderOf } from '#src/rpc/wire/flat-decoder.js';
import { ItemSchema } from '../../fixtures/rpc/shop_pb.js';

const types = [Type.STRING, Type.BOOL, Type.INT32, Type.UINT32, Type.INT64, Type.UINT64];

function schemaOf(syntax: string): DescMessage {
  const field = types.map((type, index) => ({ name: `f${type}`, type, label: Label.OPTIONAL, number: 1 + index }));
  const file = create(FileDescriptorProtoSchema, { name: 'f.proto', syntax, messageType: [{ name: 'Flat', field }] });
  return createFileRegistry(file, () => undefined).getMessage('Flat')!;
}

const texts = (values: fc.Arbitrary<string>): fc.Arbitrary<Uint8Array> =>
  values.map((value) => new BinaryWriter().tag(1, WireType.LengthDelimited).string(value).finish());
/** Of any width in any field, as a peer with another version of the message may send. */
const numbers = fc
  .tuple(fc.integer({ min: 2, max: 6 }), fc.oneof(fc.bigInt(0n, 2n ** 64n - 1n), fc.constantFrom(0n, 1n, 2n ** 32n)))
  .map(([number, value]) => new BinaryWriter().tag(number, WireType.Varint).uint64(value).finish());
const messagesOf = (...parts: fc.Arbitrary<Uint8Array>[]): fc.Arbitrary<Buffer> =>
  fc.array(fc.oneof(...parts), { maxLength: 6 }).map((list) => Buffer.concat(list));

for (const syntax of ['proto2', 'proto3']) {
  const schema = schemaOf(syntax);
  const decode = flatDecoderOf(schema)!;

  test(`${syntax} scalars in any order, absent or repeated, give the library's message`, () => {
    const property = fc.property(messagesOf(numbers, texts(fc.string())), (bytes) =>
      assert.deepEqual(decode(bytes), fromBinary(schema, bytes)),
    );
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test(`odd or damaged ${syntax} bytes give the library's message, or are left to it`, () => {
    const noise = fc.uint8Array({ maxLength: 3 });
    const messages = messagesOf(numbers, texts(fc.string({ unit: 'binary', maxLength: 2 })), noise);
    const counts = { decoded: 0, left: 0 };
    const property = fc.property(messages, fc.nat(2), (whole, cutBytes) => {
      const bytes = whole.subarray(0, Math.max(0, whole.length - cutBytes));
      const message = decode(bytes);
      counts[message ? 'decoded' : 'left']++;
      if (message) assert.deepEqual(message, fromBinary(schema, bytes));
    });
    fc.assert(property, { seed: 2, numRuns: 2000 });
    assert.ok(counts.decoded > 100 && counts.left > 100, JSON.stringify(counts));
  });
}

test('a message with any other kind of field is decoded by the library', () => {
  assert.equal(flatDecoderOf(ItemSchema), undefined);
});

test('a name is never mistaken for an earlier one that is like it', () => {
  const cursor = new Cursor();
  const names = fc.array(fc.constantFrom(0x61, 0x62, 0xc3, 0xa9, 0xe9, 0xfd), { maxLength: 3 });
  const property = fc.property(names, (name) => {
    Object.assign(cursor, { bytes: Buffer.from([name.length, ...name]), at: 0, end: 1 + name.length });
    assert.equal(cursor.name(), Buffer.from(name).toString());
    assert.equal(cursor.at, cursor.end);
  });
  fc.assert(property, { seed: 3, numRuns: 2000 });
});
