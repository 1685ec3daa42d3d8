import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { test } from 'node:test';
import {
  mtuIsNamed,
  declareScenarios,
  REGION_BYTES,
  startEngine,
  writeAndReadBack,
} from '../transfer/mooncake/rdma-scenarios.js';
import { assertBytes, KiB, pattern } from '../support/bytes.js';
import { MooncakeTarget, runInitiator, runValidator } from '../support/mooncake-bench.js';
import { needs } from '../support/requirements.js';

const real = needs('MOONCAKE_BENCH');
const realTarget = (env = {}, devices = ['rxe0']) => MooncakeTarget.start({ bufferBytes: REGION_BYTES, devices, env });
const load = { devices: ['rxe1'], blockBytes: 64 * KiB, batch: REGION_BYTES / (64 * KiB) };

export default function (): void {
  declareScenarios('rxe');

  test('bytes are written to real Mooncake and read back, over both links', real, async (context) => {
    await using target = await realTarget({ MC_NUM_QP_PER_EP: '3' }, ['rxe0', 'rxe2']);
    const engine = await startEngine(context, { devices: ['rxe1', 'rxe3'] });
    const remote = await (await engine.connect(target.segment)).region('0');
    await writeAndReadBack(engine, remote, 1);
    assert.deepEqual(
      engine.stats().peers[0]!.paths.map(({ transport, up, errors }) => [transport, up, errors]),
      new Array(2).fill(['rdma', true, 0]),
    );
  });

  test("real Mooncake's smaller MTU is found out, and its larger one is named", real, async (context) => {
    await using target = await realTarget({ MC_MTU: '1024' });
    const engine = await startEngine(context, { devices: ['rxe1'] });
    await writeAndReadBack(engine, await (await engine.connect(target.segment)).region('0'), 2);
    const limited = await startEngine(context, { devices: ['rxe1'] }, { MC_MTU: '512' });
    await assert.rejects(limited.connect(target.segment), mtuIsNamed);
  });

  test('a restart of real Mooncake heals', real, async (context) => {
    // Mooncake passes over a port that has connections in TIME_WAIT.
    const setting = '/proc/sys/net/ipv4/tcp_max_tw_buckets';
    const before = readFileSync(setting);
    writeFileSync(setting, '0');
    context.after(() => writeFileSync(setting, before));
    const onePort = { MC_MIN_RPC_PORT: '15500', MC_MAX_RPC_PORT: '15500' };
    await using first = await realTarget(onePort);
    const engine = await startEngine(context, { devices: ['rxe1'] });
    const remote = await (await engine.connect(first.segment)).region('0');
    await writeAndReadBack(engine, remote, 3);
    await first.stop();
    await using second = await realTarget(onePort);
    assert.equal(second.segment, first.segment);
    const fresh = pattern(REGION_BYTES, 4);
    await remote.read(fresh);
    assertBytes(fresh, Buffer.alloc(REGION_BYTES), "the new process's buffer");
    await writeAndReadBack(engine, remote, 5);
  });

  test('real Mooncake reads a region, and its writes land', real, async (context) => {
    const engine = await startEngine(context, { devices: ['rxe0'] });
    const region = await engine.allocate(REGION_BYTES, { name: 'cache', access: 'read-write' });
    region.view().set(pattern(REGION_BYTES, 6));
    const options = { ...load, segment: engine.address };
    assert.ok((await runInitiator('read', { ...options, env: { MC_NUM_QP_PER_EP: '1' } })).batches > 0);
    assertBytes(region.view(), pattern(REGION_BYTES, 6));
    await runInitiator('write', options);
    assertBytes(region.view(), Buffer.alloc(REGION_BYTES));
  });

  test("Mooncake's validator gets back what it wrote", needs('transfer_engine_validator'), async (context) => {
    const engine = await startEngine(context, { devices: ['rxe0'] }, { MC_MTU: '1024' });
    await engine.allocate(REGION_BYTES, { name: 'cache', access: 'read-write' });
    assert.ok((await runValidator({ ...load, segment: engine.address, env: { MC_MTU: '1024' } })).batches > 0);
  });

  test('a real initiator with another MTU draws a warning that names ours', real, async (context) => {
    const engine = await startEngine(context, { devices: ['rxe0'] });
    await engine.allocate(REGION_BYTES, { name: 'cache', access: 'read-write' });
    const warned = once(process, 'warning', { signal: AbortSignal.timeout(30_000) }) as Promise<[Error]>;
    await assert.rejects(
      runInitiator('write', { ...load, segment: engine.address, env: { MC_MTU: '1024' } }),
      /ended with|printed no result/,
    );
    assert.match((await warned)[0].message, /keeps replacing its queue pairs to rxe0, whose MTU is 4096/);
  });
}
