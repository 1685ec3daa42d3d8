import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { Client, implement, Server, type RpcTransport } from 'farlane/rpc';
import { EchoService, echoServices, PerfTestService } from '#src/cli/rpc/echo-server.js';
import { declareScenarios, startPair } from '../rpc/rdma/scenarios.js';
import { BrpcServer, runPerfClient } from '../support/brpc.js';
import { assertBytes, KiB, MiB, pattern } from '../support/bytes.js';
import { meterTraffic } from '../support/guest-network.js';
import { needs } from '../support/requirements.js';

const real = needs('BRPC_BIN');

export default function (): void {
  declareScenarios('rxe');

  test("the device is the one that has the socket's address", async () => {
    await using server = await Server.start({ services: echoServices, listen: '198.51.100.1:0', rdma: 'required' });
    await using client = await Client.connect(server.address, { rdma: 'required', device: 'rxe3' });
    const [first, second] = [meterTraffic('v0'), meterTraffic('v2')];
    await client.service(EchoService).echo({ message: '' }, { attachment: pattern(100 * KiB, 1) });
    assert.ok(second().bytes > 100 * KiB && first().bytes < 10 * KiB);
  });

  test('a path that drops every packet is found out at connect', async (context) => {
    execFileSync('ip', ['neighbour', 'replace', '192.0.2.2', 'lladdr', '02:00:00:00:00:99', 'dev', 'v0']);
    context.after(() => execFileSync('ip', ['neighbour', 'delete', '192.0.2.2', 'dev', 'v0']));
    const warned = once(process, 'warning');
    const { echo, client } = await startPair(context, 'rxe', { client: { rdma: 'auto' }, server: { rdma: 'auto' } });
    assert.equal((await echo({ message: '' })).transport, 'tcp');
    assert.match(client.servers()[0]!.reason!, /an empty send from rxe1:1 \(192.0.2.2\) to .*192.0.2.1/);
    await warned;
  });

  // Only a brpc that does not poll would notice, and 1.17.0 must be made to poll.
  test('every send is solicited', needs('nftables'), async (context) => {
    const nft = (script: string) => execFileSync('nft', [script], { encoding: 'utf8' });
    // After the UDP header come the opcode, where 3 and 5 end a send with an immediate, and then that bit.
    const rules = [0, 1].map((bit) => `udp dport 4791 @th,64,8 { 3, 5 } @th,72,1 ${bit} counter;`);
    nft(`table inet rpc { chain in { type filter hook input priority 0; ${rules.join(' ')} }; }`);
    context.after(() => nft('delete table inet rpc'));
    const { echo } = await startPair(context, 'rxe');
    await echo({ message: '' }, { attachment: pattern(100 * KiB, 1) });
    const [plain, solicited] = [...nft('list table inet rpc').matchAll(/packets (\d+)/g)].map(([, count]) =>
      Number(count),
    );
    assert.equal(plain, 0);
    assert.ok(solicited! >= 26, `${solicited} sends were solicited`);
  });

  for (const blocks of ['default', 'large']) {
    test(`real brpc with ${blocks} blocks echoes what Farlane sends over RDMA`, real, async () => {
      await using server = await BrpcServer.start('perf', {
        device: 'rxe0',
        flags: [`-rdma_recv_block_type=${blocks}`],
      });
      await using client = await Client.connect(server.address, { rdma: 'required', device: 'rxe1' });
      await using engine = await Engine.start({ transports: ['tcp'] });
      const region = await engine.allocate(1.5 * MiB);
      region.view().set(pattern(region.byteLength, 1));
      const traffic = meterTraffic('v0');
      const check = async (attachment: Buffer) => {
        const reply = await client.service(PerfTestService).test({ echoAttachment: true }, { attachment });
        assertBytes(reply.attachment, attachment);
      };
      for (let index = 0; index < 200; index++) await check(pattern(index, index));
      await Promise.all([region.view(), ...[20_000, 600_000, 1.5 * MiB].map((size) => pattern(size, 2))].map(check));
      await Promise.all(Array.from({ length: 300 }, (_, index) => check(pattern(KiB, index))));
      assert.ok(traffic().bytes > 3 * MiB);
      assert.match(server.program.output.stderr, /Server handshake ends \(use rdma\)/);
    });
  }

  test('real brpc calls Farlane over RDMA', real, async () => {
    const callsBySize = new Map<number, number>();
    const transports = new Set<string>();
    const service = implement(PerfTestService, {
      test(_, { attachment, reply, transport }) {
        callsBySize.set(attachment.length, (callsBySize.get(attachment.length) ?? 0) + 1);
        transports.add(transport);
        reply.attachment = attachment;
        return { cpuUsage: '' };
      },
    });
    await using server = await Server.start({ services: [service], rdma: 'required', device: 'rxe0' });
    for (const [attachmentBytes, inFlight] of [
      [KiB, 64],
      [600_000, 1],
    ] as const) {
      const { log } = await runPerfClient(server.address, { device: 'rxe1', attachmentBytes, inFlight, seconds: 2 });
      assert.match(log, /Client handshake ends \(use rdma\)/);
      assert.ok(callsBySize.get(attachmentBytes)! > inFlight, 'no call followed a reply');
    }
    assert.deepEqual([...transports], ['rdma'] satisfies RpcTransport[]);
  });

  test('real brpc without RDMA is dialled again, and with it takes a refusal', real, async () => {
    await using plain = await BrpcServer.start('perf');
    await using client = await Client.connect(plain.address);
    assert.equal((await client.service(PerfTestService).test({ echoAttachment: false })).transport, 'tcp');
    assert.match(client.servers()[0]!.reason!, /did not answer the RDMA hello/);
    await using server = await Server.start({ services: echoServices, rdma: 'off' });
    const { log } = await runPerfClient(server.address, { device: 'rxe1', attachmentBytes: KiB, inFlight: 1 });
    assert.match(log, /Client handshake ends \(use tcp\)/);
  });
}
