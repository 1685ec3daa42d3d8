import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { implement, loadProto, RpcError, Status } from 'farlane/rpc';
import { startEchoClient, startGrpcClient } from '../../support/brpc.js';
import { describeInOwnNetwork } from '../../support/own-network.js';
import type { Program } from '../../support/programs.js';
import { serve } from '../rig.js';

const GREETER = `syntax = "proto2"; package helloworld;
  message Request { required string name = 1; }
  message Reply { required string message = 1; }
  service Greeter { rpc SayHello(Request) returns (Reply); }`;

const logs = (program: Program, text: RegExp) => program.until(({ stderr }) => text.test(stderr) || undefined);

await describeInOwnNetwork("brpc's gRPC client", { file: import.meta.url, requirements: ['BRPC_BIN'] }, () => {
  for (const flags of [[], ['-gzip']]) {
    test(`it gets replies and statuses${flags.length > 0 ? ', with gzip' : ''}`, async (t) => {
      const folder = mkdtempSync(join(tmpdir(), 'farlane-grpc-'));
      t.after(() => rmSync(folder, { recursive: true }));
      writeFileSync(join(folder, 'greeter.proto'), GREETER);
      let count = 0;
      const greeter = implement((await loadProto(join(folder, 'greeter.proto'))).service('Greeter'), {
        sayHello(request, { transport, timeoutMs }) {
          if (++count === 2) throw new RpcError(Status.permissionDenied, 'not: now');
          assert.ok(timeoutMs! > 0 && timeoutMs! <= 20_000);
          return { message: `${(request as { name?: string }).name} ${count} by ${transport}` };
        },
      });
      await using client = startGrpcClient((await serve(t, undefined, { services: [greeter] })).address, flags);
      await logs(client, /grpc_req_from_brpc 1 by grpc[^]*\[E1\]not: now[^]*grpc_req_from_brpc 3 by grpc/);
    });
  }

  test('the same handler answers it over baidu_std and over gRPC', async (t) => {
    const { address } = await serve(t, (_, { transport }) => ({ message: `over ${transport}` }));
    await using native = startEchoClient(address);
    await using grpc = startEchoClient(address, ['-protocol=h2:grpc']);
    await Promise.all([logs(native, /over tcp/), logs(grpc, /over grpc/)]);
  });
});
