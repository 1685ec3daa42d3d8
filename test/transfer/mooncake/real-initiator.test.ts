// Mooncake's own programs move bytes to and from an engine, over TCP.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Engine } from 'farlane';
import { RunningCommand } from '../../cli/run-command.js';
import { assertBytes, KiB, pattern } from '../../support/bytes.js';
import { Inbox } from '../../support/inbox.js';
import { runInitiator, runValidator, startNotifyingWriter } from '../../support/mooncake-bench.js';
import { describeInOwnNetwork } from '../../support/own-network.js';
import { needs } from '../../support/requirements.js';
import { waitUntil } from '../../support/waiting.js';

// An odd size, above the 64 KiB that Mooncake hands to a socket at once.
const LOAD = { blockBytes: 70 * KiB + 1, batch: 8, threads: 2 };
const SPAN_BYTES = LOAD.blockBytes * LOAD.batch * LOAD.threads;
const BEFORE = pattern(SPAN_BYTES + 4 * KiB, 1);

const SETTINGS = {
  'its defaults': {},
  'its pool': { MC_TCP_ENABLE_CONNECTION_POOL: '1' },
  'the old framing': { MC_TCP_PROTO: '1' },
  'the old framing and its pool': { MC_TCP_PROTO: '1', MC_TCP_ENABLE_CONNECTION_POOL: '1' },
};

async function expose(engine: Engine, access: 'read-only' | 'read-write'): Promise<Buffer> {
  const region = await engine.allocate(BEFORE.length, { name: 'cache', access });
  region.view().set(BEFORE);
  return region.view();
}

const filledWith = (byte: number) => Buffer.from(BEFORE).fill(byte, 0, SPAN_BYTES);

await describeInOwnNetwork('real Mooncake', { file: import.meta.url, requirements: ['MOONCAKE_BENCH'] }, () => {
  describe('as the initiator', { concurrency: 4 }, () => {
    for (const [name, env] of Object.entries(SETTINGS)) {
      test(`reads with ${name}`, async () => {
        await using engine = await Engine.start({ mooncake: true });
        const memory = await expose(engine, 'read-only');
        const { batches } = await runInitiator('read', { ...LOAD, segment: engine.address, env });
        assert.ok(batches > 0);
        assertBytes(memory, BEFORE);
      });

      test(`writes its zeros, and no others, with ${name}`, async () => {
        await using engine = await Engine.start({ mooncake: true });
        const memory = await expose(engine, 'read-write');
        await runInitiator('write', { ...LOAD, segment: engine.address, env });
        // In the old framing it does not wait for a write to land.
        if ('MC_TCP_PROTO' in env) await waitUntil('the writes land', () => memory.equals(filledWith(0)));
        assertBytes(memory, filledWith(0));
      });

      // In the old framing nothing keeps its read from overtaking its write.
      if ('MC_TCP_PROTO' in env) continue;
      test(`reads back what it wrote with ${name}`, needs('transfer_engine_validator'), async () => {
        await using engine = await Engine.start({ mooncake: true });
        const memory = await expose(engine, 'read-write');
        await runValidator({ ...LOAD, threads: 1, batch: LOAD.batch * LOAD.threads, segment: engine.address, env });
        assertBytes(memory, filledWith(memory[0]!));
      });
    }

    test('fails to write to a read-only region, and to read past its end', async () => {
      await using engine = await Engine.start({ mooncake: true });
      const memory = await expose(engine, 'read-only');
      const load = { ...LOAD, threads: 1, segment: engine.address };
      await assert.rejects(runInitiator('write', load), /FAILED/);
      await assert.rejects(runInitiator('read', { ...load, batch: 17 }), /FAILED/);
      assertBytes(memory, BEFORE);
    });

    test('notifies after its writes', needs('transfer_engine_bench_with_notify'), async () => {
      await using engine = await Engine.start({ mooncake: true });
      const memory = await expose(engine, 'read-write');
      const inbox = new Inbox(engine, () => Buffer.from(memory));
      await using writer = startNotifyingWriter({ ...LOAD, segment: engine.address });
      const [first] = await inbox.take(1);
      await writer.stop('SIGKILL');
      assert.deepEqual([first!.from.name, first!.message.toString()], ['agent1', 'notification1']);
      const expected = Buffer.from(BEFORE);
      for (let block = 1; block < 2 * LOAD.batch; block += 2) {
        expected.fill(0, block * LOAD.blockBytes, (block + 1) * LOAD.blockBytes);
      }
      assertBytes(first!.snapshot!, expected);
    });

    test('writes to "farlane serve --mooncake"', async () => {
      await using server = new RunningCommand('serve --mooncake --size 2MiB');
      const { batches } = await runInitiator('write', { ...LOAD, segment: await server.address() });
      assert.ok(batches > 0);
    });
  });
});
