import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { Client, implement, loadProto, Server } from 'farlane/rpc';
import { PerfTestService } from '#src/cli/rpc/echo-server.js';
import { runLoad, type LoadResult } from '#src/cli/rpc/load.js';
import { findMethod } from '#src/cli/rpc/schema.js';
import { testCertificate } from '../support/metadata-servers.js';
import { needs } from '../support/requirements.js';
import { farlane, RunningCommand } from './run-command.js';
import { fromWindows, save, scratch, shopSet, shopSource } from '../rpc/proto-files.js';

test('a method is found by its full or its short name', async () => {
  const registry = (await loadProto(shopSet)).registry;
  for (const name of ['Shop/Look', 'shop.Shop/Look', '/shop.Shop/Look', 'shop.Shop.Look']) {
    assert.equal(findMethod(registry, name).name, 'Look');
  }
  assert.throws(() => findMethod(registry, 'Shop/look'), { hint: /shop.Shop\/Place, shop.Shop\/Look/ });
  const twin = save('twin.proto', 'package twin; message M {} service Shop { rpc Look(M) returns (M); }');
  const both = (await loadProto([shopSet, twin])).registry;
  assert.throws(() => findMethod(both, 'Shop/Look'), /any of shop.Shop\/Look, twin.Shop\/Look/);
});

test('rpc call carries every kind of field, fields and attachments there and back', async () => {
  const shop = (await loadProto(shopSet)).registry.getService('shop.Shop')!;
  const services = [
    implement(shop, {
      place(order, { attachment, fields, reply }) {
        Object.assign(reply, { attachment: attachment.reverse(), fields });
        return order;
      },
    }),
  ];
  await using server = await Server.start({ services, rdma: 'off' });
  const item = {
    name: 'é\u001b\u009b',
    stock: 0,
    parts_by_name: { lid: { mass_mg: '-3' } },
    colours: { 5: 'COLOUR_RED' },
    cents: '0',
    made_at: '2020-01-02T03:04:05Z',
    extra: { '@type': 'type.googleapis.com/google.protobuf.Duration', value: '3s' },
  };
  const order = {
    order_id: '18446744073709551615',
    speed: 'SLOW',
    items: [item],
    shipto: { city: 'Oslo' },
    '[shop.coupon]': 'x',
  };
  const request = save('order.json', fromWindows(JSON.stringify(order, undefined, 1).replace(/"(\d{20})"/, '$1')));
  const [bytes, kept] = [randomBytes(200_000), join(scratch, 'kept')];
  const { status, stdout, stderr } = await farlane(
    `rpc call ${server.address} Shop/Place @${request} --proto ${shopSource} --attach - --save-attachment ${kept} ` +
      '--field a=b=c --compression gzip --checksum --transport tcp --json',
    { input: bytes },
  );
  assert.deepEqual({ status, stderr }, { status: 0, stderr: '' });
  const expected = {
    message: order,
    fields: { a: 'b=c' },
    attachmentBytes: bytes.length,
    server: server.address,
    transport: 'tcp',
  };
  assert.deepEqual(JSON.parse(stdout), expected);
  assert.ok(!stdout.includes('\u009b'));
  assert.ok(readFileSync(kept).equals(bytes.reverse()));
});

test('rpc echo lets in those who have FARLANE_SECRET, by a token, and stops on a signal', async () => {
  const env = { FARLANE_SECRET: 'a secret for this test' };
  await using server = new RunningCommand('rpc echo --transport tcp', { env });
  const address = await server.address();
  const [call, input] = [`rpc call ${address} EchoService/Echo - --transport tcp`, '{"message":"hi"}'];
  assert.deepEqual(await farlane(call, { env, input }), { status: 0, stdout: '{\n  "message": "hi"\n}\n', stderr: '' });
  const refused = await farlane(call, { env: { ...env, FARLANE_RPC_CREDENTIALS: env.FARLANE_SECRET }, input });
  assert.equal(refused.status, 1);
  assert.match(refused.stderr, /did not run.*ACCESS_DENIED[^]*FARLANE_SECRET/);
  const token = createHash('sha256').update(`farlane-rpc:${env.FARLANE_SECRET}`).digest('hex');
  const post = (authorization: string) =>
    fetch(`http://${address}/EchoService/Echo`, { method: 'POST', body: input, headers: { authorization } });
  assert.equal(await (await post(`Bearer ${token}`)).text(), input);
  assert.equal((await post('Bearer wrong')).status, 401);
  const { status, stdout } = await server.stop('SIGTERM');
  assert.deepEqual({ status, stdout }, { status: 0, stdout: `listening on ${address}\n` });
});

test('rpc bench measures an rpc echo over TLS', needs('openssl'), async () => {
  const { certPath, keyPath } = testCertificate();
  await using server = new RunningCommand(`rpc echo --tls-cert ${certPath} --tls-key ${keyPath} --json`);
  const address = await server.address();
  const { stdout } = await farlane(`rpc bench ${address} --tls-ca ${certPath} --method echo --seconds 0.05`);
  assert.match(stdout, /example.EchoService\/Echo at \S+ over tls\n[^]*p99 [^]*ok: all \d+ replies compared/);
  assert.deepEqual(JSON.parse((await server.stop('SIGINT')).stdout), { address });
});

test('rpc bench starts a second process', async () => {
  const { status, stdout } = await farlane(
    'rpc bench --size 128KiB --concurrency 3 --seconds 0.05 --transport tcp --json',
  );
  assert.equal(status, 0);
  const result = JSON.parse(stdout) as LoadResult;
  assert.deepEqual([result.transport, result.sizeBytes, result.concurrency], ['tcp', 2 ** 17, 3]);
  assert.ok(result.calls >= 3 && result.latencyMicroseconds.p50 > 0);
  assert.equal(result.checkedBytes, result.calls * 2 ** 17);
  assert.equal(result.callsPerSecond, result.calls / result.seconds);
});

test("the load's check finds a changed byte, a short reply and a stale one", async () => {
  let first: Buffer | undefined;
  const faults: [(bytes: Buffer) => Buffer, RegExp][] = [
    [(bytes) => bytes.fill(bytes[77]! ^ 1, 77, 78), /byte 77 of an attachment came back changed/],
    [(bytes) => bytes.subarray(1), /of 70000 bytes came back with 69999/],
    [(bytes) => (first ??= bytes), /came back changed/],
  ];
  for (const [spoil, complaint] of faults) {
    const service = implement(PerfTestService, {
      test: (_, { attachment, reply }) => ((reply.attachment = spoil(attachment)), { cpuUsage: '' }),
    });
    await using server = await Server.start({ services: [service], rdma: 'off' });
    await using client = await Client.connect(server.address, { rdma: 'off' });
    await assert.rejects(runLoad(client, { method: 'test', sizeBytes: 70_000, inFlight: 1, seconds: 0.01 }), complaint);
  }
});

// Nothing is dialled: each of these is found first.
const wrongCalls: [words: string, complaint: RegExp][] = [
  ['call 127.0.0.1:0 Shop/Look', /cannot ask the server about Shop\/Look[^]*--proto/],
  ['call 127.0.0.1:0 EchoService/Echo', /message.*required field/],
  ['call 127.0.0.1:0 EchoService/Echo {"mesage":""}', /"mesage"[^]*Its fields are: message/],
  ['call 127.0.0.1:0 EchoService/Echo {"message":""} --save-attachment /no/such/file', /cannot write \/no\/such\/file/],
  ['bench --size 64MiB', /does not fit in a frame/],
];

for (const [words, complaint] of wrongCalls) {
  test(`"farlane rpc ${words}" is a wrong call`, async () => {
    const { status, stdout, stderr } = await farlane(`rpc ${words}`);
    assert.match(stderr, complaint);
    assert.deepEqual({ status, stdout }, { status: 2, stdout: '' });
  });
}
