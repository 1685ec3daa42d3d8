// `rpc call` with no .proto file, with streaming methods, and against a server that speaks only gRPC.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import { promisify } from 'node:util';
import { create, fromBinary, toBinary, type DescMessage, type DescService } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema } from '@bufbuild/protobuf/wkt';
import * as grpc from '@grpc/grpc-js';
import { implement, loadProto, RpcError, Server, type ServerOptions } from 'farlane/rpc';
import { reflectionServices, type ReflectionQuestion } from '#src/rpc/grpc/standard-services.js';
import { testCertificate } from '../support/metadata-servers.js';
import { needs, projectRoot } from '../support/requirements.js';
import { waitUntil } from '../support/waiting.js';
import { farlane } from './run-command.js';

type Numbers = AsyncIterable<{ value: number }>;

const source = join(projectRoot, 'test/fixtures/proto/tally.proto');
const Tally = (await loadProto(source)).service('Tally');

const tally = implement(Tally, {
  double: (number: { value: number }) => ({ ...number, value: 2 * number.value }),
  *count({ value: last }: { value: number }, { reply }) {
    for (let value = 1; value <= last; value++) yield { value };
    if (last === 1) throw new RpcError(77, 'one is too few');
    reply.fields = { last: String(last) };
  },
  async sum(numbers: Numbers) {
    let value = 0;
    for await (const number of numbers) value += number.value;
    return { value };
  },
  async *mirror(numbers: Numbers) {
    for await (const number of numbers) {
      if (number.value < 0) return;
      yield number;
    }
  },
});

async function serve(t: TestContext, options: Partial<ServerOptions> = {}) {
  const server = await Server.start({ services: [tally], rdma: 'off', ...options });
  t.after(() => server.close({ timeoutMs: 0 }));
  return server;
}

async function callWith(words: string[], options?: Parameters<typeof farlane>[1]) {
  const { status, stdout, stderr } = await farlane(['rpc', 'call', ...words, '--json'], options);
  const lines = stdout.split('\n').filter(Boolean);
  return { status, stderr, lines: lines.map((line) => JSON.parse(line) as Record<string, unknown>) };
}

function begin(t: TestContext, ...words: string[]) {
  const child = spawn(process.execPath, [join(projectRoot, 'dist/cli/main.js'), 'rpc', 'call', ...words, '--json']);
  t.after(() => child.kill());
  return { child, exit: once(child, 'exit') };
}

describe('rpc call', { concurrency: 2 }, () => {
  test('asks a server for its methods, over a Unix socket and with its credentials', async (t) => {
    const folder = mkdtempSync(join(tmpdir(), 'farlane-rpc-'));
    t.after(() => rmSync(folder, { recursive: true }));
    const listen = `unix:${folder}/a.sock`;
    await serve(t, { listen, authenticate: (credentials) => String(credentials) === 'sésame' });
    const env = { FARLANE_RPC_CREDENTIALS: 'sésame' };
    const found = await callWith([`list://${listen}.none,${listen}`, 'Tally/Double', '{"value":2,"colour":1}'], {
      env,
    });
    const message = { value: 4, colour: 'COLOUR_RED' };
    assert.deepEqual(found.lines, [{ message, fields: {}, attachmentBytes: 0, server: listen, transport: 'unix' }]);
    const unknown = await callWith([listen, 'Total/Double'], { env });
    assert.match(unknown.stderr, /no method is named Total\/Double[^]*tally.Tally\/Double/);
    const refused = await callWith([listen, 'Tally/Double']);
    assert.match(refused.stderr, /ACCESS_DENIED[^]*FARLANE_RPC_CREDENTIALS/);
    assert.deepEqual([found.status, unknown.status, refused.status], [0, 2, 1]);
  });

  test('calls the built-in health service, which only gRPC serves', async (t) => {
    const { lines } = await callWith([(await serve(t)).address, 'Health/Check']);
    assert.deepEqual(lines[0]?.message, { status: 'SERVING' });
  });

  test('prints a stream of replies, also those before a failure', needs('openssl'), async (t) => {
    const { cert, key, certPath } = testCertificate();
    const { address } = await serve(t, { tls: { cert, key } });
    const count = (value: number) => callWith([address, 'Tally/Count', `{"value":${value}}`, '--tls-ca', certPath]);
    const [one, two] = [{ message: { value: 1 } }, { message: { value: 2 } }];
    const last = { fields: { last: '2' }, attachmentBytes: 0 };
    assert.deepEqual(await count(2), { status: 0, stderr: '', lines: [one, two, last] });
    const { status, stderr, lines } = await count(1);
    assert.deepEqual([status, lines], [1, [one]]);
    assert.match(stderr, /one is too few/);
  });

  test('sends one object after another, and none if an argument has a wrong one', async (t) => {
    const server = await serve(t);
    const wrong = await callWith([server.address, 'Tally/Sum', '{"value":1} {"valeu":2}']);
    assert.match(wrong.stderr, /request 2 is no tally.Number/);
    assert.deepEqual([wrong.status, server.stats().methods[2]!.calls], [2, 0]);
    const text = '\ufeff{"value":1}{"value":2,"note":"}\\"{"}\r\n\r\n{\r\n  "value": 4\r\n}';
    const { lines } = await callWith([server.address, 'Tally/Sum'], { input: Buffer.from(text, 'utf16le') });
    assert.deepEqual(lines[0]!.message, { value: 7 });
    const cut = await callWith([server.address, 'Tally/Sum', '--grpc'], { input: '{"value":1}\n{"value":' });
    assert.match(cut.stderr, /request 2 is no tally.Number/);
    assert.deepEqual([cut.status, cut.lines], [2, []]);
  });

  for (const flags of [[], ['--grpc']]) {
    test(
      `${flags.join()} answers each line as it comes, and ends with the server or with its reader`.trim(),
      async (t) => {
        const server = await serve(t);
        const talk = begin(t, server.address, 'Tally/Mirror', ...flags);
        talk.child.stdin.write('{"value":5}\n');
        assert.equal(String(await once(talk.child.stdout, 'data')), '{"message":{"value":5}}\n');
        talk.child.stdin.write('{"value":-1}\n');
        assert.deepEqual(await talk.exit, [0, null]);

        const endless = begin(t, server.address, 'Tally/Count', '{"value":2000000000}', ...flags);
        await once(endless.child.stdout, 'data');
        endless.child.stdout.destroy();
        assert.deepEqual(await endless.exit, [0, null]);
        await waitUntil('the handler ends', () => server.stats().methods[1]!.running === 0);
      },
    );
  }

  test('calls grpc-js over gRPC, whose reflection is the older one and gives a file at a time', async (t) => {
    const server = new grpc.Server();
    t.after(() => server.forceShutdown());
    const codecOf = (type: DescMessage) => ({
      write: (value: Record<string, unknown>) => Buffer.from(toBinary(type, create(type, value))),
      read: (bytes: Buffer) => fromBinary(type, bytes),
    });
    function add({ typeName, methods: [method] }: DescService, handler: grpc.UntypedHandleCall, kind: string) {
      const [input, output] = [codecOf(method!.input), codecOf(method!.output)];
      server.register(`/${typeName}/${method!.name}`, handler as never, output.write, input.read, kind);
    }
    function answer({ case: kind, value }: ReflectionQuestion) {
      if (kind === 'listServices')
        return { case: 'listServicesResponse', value: { service: [{ name: 'tally.Tally' }] } };
      const file =
        kind === 'fileContainingSymbol'
          ? Tally.file
          : Tally.file.dependencies.find(({ proto }) => proto.name === value);
      if (!file) return { case: 'errorResponse', value: { errorCode: grpc.status.NOT_FOUND } };
      const fileDescriptorProto = [toBinary(FileDescriptorProtoSchema, file.proto)];
      return { case: 'fileDescriptorResponse', value: { fileDescriptorProto } };
    }
    const reflect: grpc.handleBidiStreamingCall<{ messageRequest: ReflectionQuestion }, object> = (call) => {
      call.on('data', ({ messageRequest }: { messageRequest: ReflectionQuestion }) =>
        call.write({ messageResponse: answer(messageRequest) }),
      );
      call.on('end', () => call.end());
    };
    const double: grpc.handleUnaryCall<{ value: number }, object> = ({ request, metadata }, done) => {
      if (request.value === 0) done({ code: grpc.status.OUT_OF_RANGE, details: 'nothing to double' });
      else done(null, { value: 2 * request.value }, metadata);
    };
    add(reflectionServices[1]!, reflect, 'bidi');
    add(Tally, double, 'unary');
    const port = await promisify(server.bindAsync.bind(server))('127.0.0.1:0', grpc.ServerCredentials.createInsecure());
    const address = `127.0.0.1:${port}`;
    const { lines } = await callWith([address, 'Tally/Double', '{"value":21}', '--field', 'a=b']);
    const [{ message, transport, fields }] = lines as [{ message: object; transport: string; fields: { a: string } }];
    assert.deepEqual([message, transport, fields.a], [{ value: 42 }, 'grpc', 'b']);
    const { status, stderr } = await callWith([address, 'Tally/Double', '--proto', source, '--grpc']);
    assert.match(stderr, /nothing to double \(gRPC status OutOfRange\)/);
    assert.equal(status, 1);
  });
});
