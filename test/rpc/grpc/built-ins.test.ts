import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { fromBinary } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import { status as Code } from '@grpc/grpc-js';
import { implement, loadProto } from 'farlane/rpc';
import {
  Health,
  reflectionServices,
  ServingStatus,
  type ReflectionAnswer,
  type ReflectionQuestion,
} from '#src/rpc/grpc/standard-services.js';
import { projectRoot } from '../../support/requirements.js';
import { askGrpc, collect, dialGrpc, failureIn, serveNotes } from './rig.js';

const statusesIn = async (replies: AsyncIterable<unknown>) =>
  (await collect(replies)).map((reply) => (reply as { status: number }).status);

test('the health needs no credentials, passes no interceptor, and is in no count', async (t) => {
  const server = await serveNotes(
    t,
    {},
    { authenticate: () => false, interceptors: [() => assert.fail('intercepted')] },
  );
  const client = dialGrpc(t, server.address);
  const check = (service: string) => askGrpc(client, Health.method.check, [{ service }]);
  for (const service of ['', 'notes.v1.Notes'])
    assert.deepEqual(await statusesIn(check(service)), [ServingStatus.SERVING]);
  assert.equal((await failureIn(check('notes.v2.Notes'))).grpcCode, Code.NOT_FOUND);
  assert.deepEqual(
    server.stats().methods.map(({ calls }) => calls),
    [0, 0, 0, 0],
  );
});

test('a watch of the health hears of a stop, and neither it nor an open reflection holds the stop up', async (t) => {
  const server = await serveNotes(t);
  const client = dialGrpc(t, server.address);
  const [known, unknown] = ['', 'other'].map((service) => askGrpc(client, Health.method.watch, [{ service }]));
  const next = async (watch: typeof known) => ((await watch!.next()).value as { status: number }).status;
  assert.deepEqual([await next(known), await next(unknown)], [ServingStatus.SERVING, ServingStatus.SERVICE_UNKNOWN]);
  async function* neverEnding() {
    yield {};
    await new Promise(() => {});
  }
  const reflection = askGrpc(client, reflectionServices[0]!.method.serverReflectionInfo, neverEnding());
  await reflection.next();
  await server.close({ timeoutMs: Infinity });
  assert.equal(await next(known), ServingStatus.NOT_SERVING);
  for (const call of [known!, unknown!, reflection]) assert.equal((await failureIn(call)).grpcCode, Code.UNAVAILABLE);
});

test('gRPC is served on a Unix socket too', async (t) => {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-grpc-'));
  t.after(() => rmSync(folder, { recursive: true }));
  const { address } = await serveNotes(t, {}, { listen: `unix:${folder}/socket` });
  assert.deepEqual(await statusesIn(askGrpc(dialGrpc(t, address), Health.method.check, [{}])), [ServingStatus.SERVING]);
});

test("a server's own health service takes the place of the built-in one", async (t) => {
  const services = [implement(Health, { check: () => ({ status: ServingStatus.NOT_SERVING }) })];
  const client = dialGrpc(t, (await serveNotes(t, {}, { services })).address);
  assert.deepEqual(await statusesIn(askGrpc(client, Health.method.check, [{}])), [ServingStatus.NOT_SERVING]);
});

for (const { typeName, method } of reflectionServices) {
  test(`${typeName} finds files by name, symbol and extension, and only for a caller with credentials`, async (t) => {
    const Catalog = (await loadProto(`${projectRoot}/test/rpc/grpc/annotated.proto`)).service('Catalog');
    const authenticate = (token: Buffer) => String(token) === 'sesame';
    const client = dialGrpc(t, (await serveNotes(t, {}, { services: [implement(Catalog, {})], authenticate })).address);
    const ask = async (messageRequest: ReflectionQuestion) => {
      const [reply] = await collect(
        askGrpc(client, method.serverReflectionInfo, [{ messageRequest }], { fields: { authorization: 'sesame' } }),
      );
      const answer = (reply as { messageResponse: ReflectionAnswer }).messageResponse;
      if (answer.case === 'errorResponse') return answer.value.errorCode;
      if (answer.case === 'allExtensionNumbersResponse') return answer.value.extensionNumber;
      if (answer.case === 'listServicesResponse') return answer.value.service[0]!.name;
      return answer.value.fileDescriptorProto.map((bytes) => fromBinary(FileDescriptorProtoSchema, bytes).name);
    };
    const files = [Catalog.file.proto.name, 'google/protobuf/descriptor.proto'];
    const containingType = 'google.protobuf.FieldOptions';
    assert.equal(await ask({ case: 'listServices', value: '' }), 'annotated.Catalog');
    assert.deepEqual(await ask({ case: 'fileByFilename', value: files[1]! }), [files[1]]);
    for (const name of ['Catalog', 'Catalog.Find', 'Entry', 'Entry.title', 'unit']) {
      assert.deepEqual(await ask({ case: 'fileContainingSymbol', value: `annotated.${name}` }), files);
    }
    assert.deepEqual(await ask({ case: 'allExtensionNumbersOfType', value: containingType }), [50_001]);
    assert.deepEqual(
      await ask({ case: 'fileContainingExtension', value: { containingType, extensionNumber: 50_001 } }),
      files,
    );
    for (const question of ['fileByFilename', 'fileContainingSymbol', 'allExtensionNumbersOfType'] as const) {
      assert.equal(await ask({ case: question, value: 'annotated.Catalog.Lose' }), Code.NOT_FOUND);
    }
    assert.equal((await failureIn(askGrpc(client, method.serverReflectionInfo, [{}]))).grpcCode, Code.UNAUTHENTICATED);
  });
}
