import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import {
  create,
  fromBinary,
  toBinary,
  toJsonString,
  type DescField,
  type DescMessage,
  type Registry,
} from '@bufbuild/protobuf';
import { FileDescriptorSetSchema } from '@bufbuild/protobuf/wkt';
import { implement, loadProto } from 'farlane/rpc';
import { Shop } from '../../fixtures/rpc/shop_pb.js';
import { needs, projectRoot } from '../../support/requirements.js';
import { pair } from '../rig.js';
import { fixtures, fromWindows, save, scratch, shopSet, shopSource } from '../proto-files.js';

/** All that bears on the bytes and the JSON of a call. */
function outline(registry: Registry) {
  const traits = [
    'name',
    'jsonName',
    'number',
    'fieldKind',
    'presence',
    'scalar',
    'mapKey',
    'packed',
    'longAsString',
    'delimitedEncoding',
  ];
  const field = (each: DescField) => [
    ...traits.map((trait) => Reflect.get(each, trait) as unknown),
    ...[
      each.oneof?.name,
      each.message?.typeName,
      each.enum?.typeName,
      (each.fieldKind === 'scalar' || each.fieldKind === 'enum') && each.getDefaultValue(),
    ],
  ];
  const nameOf = ({ typeName }: DescMessage) => typeName;
  const own = [...registry].filter(({ typeName }) => typeName.startsWith('shop.'));
  return new Map<string, unknown>(
    own.map((type) => {
      if (type.kind === 'message') return [type.typeName, type.fields.map(field)];
      if (type.kind === 'enum')
        return [type.typeName, [type.open, type.values.map(({ name, number }) => [name, number])]];
      if (type.kind === 'extension')
        return [type.typeName, [nameOf(type.extendee), field(type as unknown as DescField)]];
      return [
        type.typeName,
        type.methods.map((each) => [
          each.name,
          each.methodKind,
          each.idempotency,
          nameOf(each.input),
          nameOf(each.output),
        ]),
      ];
    }),
  );
}

test('.proto files give what a compiler makes of them, however they were saved', async () => {
  const expected = outline((await loadProto(shopSet)).registry);
  assert.equal(expected.size, 11);
  for (const name of ['shop', 'kinds', 'options']) {
    const text = readFileSync(join(fixtures, `shop/${name}.proto`), 'utf8');
    save(`windows/shop/${name}.proto`, fromWindows(text));
    save(`old/shop/${name}.proto`, text.replaceAll('\n', '\r'));
  }
  const json = toJsonString(FileDescriptorSetSchema, fromBinary(FileDescriptorSetSchema, readFileSync(shopSet)));
  const ways: [string[], string[]][] = [
    [[shopSource], []],
    [['shop/shop.proto', 'shop/kinds.proto'], [fixtures]],
    [[save('alone.proto', readFileSync(shopSource))], [scratch, fixtures]],
    [[join(scratch, 'windows/shop/shop.proto')], []],
    [[join(scratch, 'old/shop/shop.proto')], []],
    [[save('set.json', fromWindows(json))], []],
  ];
  for (const [paths, importPaths] of ways)
    assert.deepEqual(outline((await loadProto(paths, { importPaths })).registry), expected);
});

test('a file that cannot be used is named, with the cause', async () => {
  const set = fromBinary(FileDescriptorSetSchema, readFileSync(shopSet));
  const partial = toJsonString(FileDescriptorSetSchema, { ...set, file: set.file.slice(-1) });
  const cases: [string, RegExp][] = [
    [join(scratch, 'none.proto'), /none.proto: there is no such file/],
    [
      save('ansi.proto', Buffer.from('message A {\noptional string a = 1 [default = "café"]; }', 'latin1')),
      /ansi.proto, line 2: the text is not valid UTF-8/,
    ],
    [scratch, /it is a folder/],
    [save('a.proto', 'syntax = "proto3";\nmessage A {\n  int32 a = ;\n}'), /a.proto: .*line 3/],
    [save('b.proto', 'import "lost/c.proto";'), /cannot find lost\/c.proto, which .*b.proto imports/],
    [save('c.proto', 'message C { optional D d = 1; }'), /C.d uses D, which is neither defined nor imported/],
    [
      save('e.proto', 'import "google/api/httpbody.proto"; message E { optional google.api.HttpBody b = 1; }'),
      /not found: google\/api\/httpbody.proto/,
    ],
    [save('f.proto', 'message F {\n  optional int32 a = 1;\n'), /f.proto: it ends in the middle/],
    [save('d.proto', 'import "d.proto";'), /d.proto imports itself/],
    [save('cut.binpb', readFileSync(shopSet).subarray(0, 500)), /nor a whole descriptor set/],
    [save('partial.json', partial), /lacks shop\/kinds.proto/],
  ];
  for (const [path, message] of cases) await assert.rejects(loadProto(path), { code: 'INVALID_ARGUMENT', message });
});

test('a loaded service and its generated twin call each other', async (t) => {
  const proto = await loadProto(pathToFileURL(join(projectRoot, 'test/fixtures/rpc/shop.proto')));
  const loaded = proto.service<typeof Shop>('Shop');
  for (const [served, called] of [
    [loaded, Shop],
    [Shop, loaded],
  ] as const) {
    const services = [implement(served, { getItem: ({ itemName }) => ({ itemName, priceCents: 2n ** 60n }) })];
    const { client } = await pair(t, undefined, { services });
    const { message } = await client.service(called).getItem({ itemName: 'thé' });
    assert.deepEqual(message, { $typeName: 'shop.v1.Item', itemName: 'thé', priceCents: 2n ** 60n, tags: [] });
  }
  assert.equal(proto.service('shop.v1.Shop'), loaded);
  assert.throws(() => proto.service('Item'), /no service is named Item; the files define shop.v1.Shop/);
  const both = await loadProto([shopSet, join(projectRoot, 'test/fixtures/rpc/shop.proto')]);
  assert.throws(() => both.service('Shop'), /any of shop.Shop, shop.v1.Shop/);
  for (const wrong of [
    () => loadProto([]),
    () => loadProto(5 as never),
    () => loadProto(shopSet, { importPaths: '.' as never }),
  ]) {
    await assert.rejects(wrong, { code: 'INVALID_ARGUMENT' });
  }
});

test('a loaded service streams, and its handlers and calls compile without types', async (t) => {
  const loaded = (await loadProto(shopSource)).service('Shop');
  const service = implement(loaded, {
    *watch({ orderId }: { orderId: bigint }) {
      yield* [{ orderId }, { orderId: orderId + 1n }];
    },
  });
  const { client } = await pair(t, undefined, { services: [service] });
  const seen: bigint[] = [];
  for await (const order of client.service(loaded).watch!({ orderId: 7n }))
    seen.push((order as { orderId: bigint }).orderId);
  assert.deepEqual(seen, [7n, 8n]);
});

save('odd/deep.proto', 'syntax = "proto3"; package shop; message Deep {}');
save(
  'odd/middle.proto',
  `syntax = "proto3"; package shop; import public "odd/deep.proto";
  message Middle { optional int32 first = 1; oneof real { int32 second = 2; } }`,
);
const oddSource = save(
  'odd/odd.proto',
  String.raw`syntax = "proto2"; package shop; import "odd/middle.proto";
  enum Alias { option allow_alias = true; ONE = 1; FIRST = 1; }
  message Odd {
    optional int64 big = 1 [deprecated = true, default = 9007199254740993];
    optional fixed64 high = 2 [default = 0xFFFFFFFFFFFFFFFE];
    optional int64 as_text = 3 [jstype = JS_STRING];
    optional bytes mark = 4 [default = "é\xff\\u0041"];
    optional string remark = 5 [default = "é\303\251\u00e9" '😀'];
    optional Deep deep = 6;
    extensions 100 to 199;
  }
  extend Odd { optional Alias alias = 199; }`,
);

test('defaults are exact, and options shape a message as in generated code', async () => {
  const odd = create((await loadProto(oddSource)).registry.getMessage('shop.Odd')!) as Record<string, unknown>;
  assert.deepEqual(
    [odd.big, odd.high, odd.asText, Buffer.from(odd.mark as Uint8Array).toString('latin1'), odd.remark],
    [2n ** 53n + 1n, 2n ** 64n - 2n, '0', '\xc3\xa9\xff\\u0041', 'ééé😀'],
  );
});

test(
  'protoc takes the descriptors that reflection would give, and makes the same',
  needs('protobuf-compiler'),
  async () => {
    const { registry } = await loadProto(oddSource, { importPaths: [scratch] });
    const file = ['Deep', 'Middle', 'Odd'].map((name) => registry.getMessage(`shop.${name}`)!.file.proto);
    const ours = save(
      'ours.binpb',
      Buffer.from(toBinary(FileDescriptorSetSchema, create(FileDescriptorSetSchema, { file }))),
    );
    for (const input of [`--descriptor_set_in=${ours}`, `-I${scratch}`]) {
      execFileSync('protoc', [input, '--include_imports', `-o${scratch}/theirs.binpb`, 'odd/odd.proto']);
      assert.deepEqual(outline((await loadProto(`${scratch}/theirs.binpb`)).registry), outline(registry));
    }
  },
);

test('files are named as they are imported, each differently, and never by their place on this host', async () => {
  const [one, two] = ['one', 'two'].map((name) => {
    save(`${name}/types.proto`, `package ${name}; message Type {}`);
    return save(
      `${name}/main.proto`,
      `package ${name}; import "types.proto"; message Main { optional Type type = 1; }`,
    );
  });
  const { registry } = await loadProto([one!, two!]);
  assert.deepEqual(
    ['one.Main', 'one.Type', 'two.Main', 'two.Type'].map((name) => registry.getMessage(name)!.file.proto.name),
    ['main.proto', 'types.proto', '2/main.proto', '2/types.proto'],
  );
});

test('text from a web page may have no-break spaces', async () => {
  const path = save('web.proto', 'message M { optional string a = 1 [default = "a b"]; }'.replaceAll(' ', '\u00a0'));
  assert.equal((await loadProto(path)).registry.getMessage('M')!.fields[0]!.proto.defaultValue, 'a\u00a0b');
});

test('an import that only defines well-known custom options may be missing', async () => {
  const path = save(
    'gateway.proto',
    `syntax = "proto3"; import "google/api/annotations.proto"; import "gogoproto/gogo.proto";
    option (gogoproto.sizer_all) = true;
    message Key {}
    service Store { rpc Get(Key) returns (Key) { option (google.api.http) = { post: "/get" body: "*" }; } }`,
  );
  assert.equal((await loadProto(path)).service('Store').methods[0]!.localName, 'get');
});
