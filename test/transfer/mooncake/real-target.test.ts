// An engine moves bytes to and from Mooncake's own target, over TCP.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { farlane } from '../../cli/run-command.js';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { MooncakeTarget } from '../../support/mooncake-bench.js';
import { describeInOwnNetwork } from '../../support/own-network.js';
import { mooncakeExample, needs } from '../../support/requirements.js';

const bufferBytes = 8 * MiB;

async function readAll(segment: string): Promise<Buffer> {
  await using engine = await Engine.start({ mooncake: true });
  const bytes = Buffer.alloc(bufferBytes, 0xff);
  await (await (await engine.connect(segment)).region('0')).read(bytes);
  return bytes;
}

await describeInOwnNetwork(
  'a real Mooncake target',
  { file: import.meta.url, requirements: ['MOONCAKE_BENCH'] },
  () => {
    for (const framing of ['1', '2']) {
      test(`keeps what is written in framing ${framing}, and gives it back`, async (context) => {
        process.env.MC_TCP_PROTO = framing;
        context.after(() => delete process.env.MC_TCP_PROTO);
        await using target = await MooncakeTarget.start({ bufferBytes });
        await using engine = await Engine.start({ mooncake: true });
        const remote = await (await engine.connect(target.segment)).region('0');
        assert.deepEqual([remote.byteLength, remote.access, remote.transport], [bufferBytes, 'read-write', 'tcp']);

        const expected = pattern(bufferBytes, 1);
        const local = await engine.allocate(bufferBytes);
        local.view().set(expected);
        await remote.write(local);
        await remote.write(Buffer.from('!'), { remoteOffset: bufferBytes - 1 });
        expected.write('!', bufferBytes - 1);

        const pageSize = 4 * KiB - 1;
        const localPages = Array.from({ length: 1500 }, (_, index) => index);
        const remotePages = localPages.map((index) => (index * 769) % 2048);
        const pages = pattern(pageSize * localPages.length, 2);
        local.view().set(pages);
        await remote.writePages(local, { pageSize, localPages, remotePages });
        remotePages.forEach((page, index) =>
          pages.copy(expected, page * pageSize, index * pageSize, (index + 1) * pageSize),
        );

        // On other connections, so a write that resolved before it landed would show.
        assertBytes(await readAll(target.segment), expected);
        local.view().fill(0);
        await remote.readPages(local, { pageSize, localPages, remotePages });
        assertBytes(local.view(0, pages.length), pages);
      });
    }

    test('answers probes and accepts notifications until it ends', async () => {
      await using target = await MooncakeTarget.start({ bufferBytes });
      await using engine = await Engine.start({ mooncake: true });
      const peer = await engine.connect(target.segment);
      await peer.probe();
      await peer.notify('prêt "now"\n');
      await (await peer.region('0')).write(Buffer.from('hello'), { notify: 'written' });
      assert.equal((await readAll(target.segment)).toString('latin1', 0, 6), 'hello\0');

      await target.stop();
      await assert.rejects(peer.probe({ timeoutMs: 300 }), { name: 'FarlaneError' });
    });

    test('hands a notification to its application', needs('transfer_engine_bench_with_notify'), async () => {
      await using target = await MooncakeTarget.start({ bufferBytes, path: mooncakeExample('bench_with_notify') });
      await using engine = await Engine.start({ mooncake: true, name: 'sender' });
      await (await engine.connect(target.segment)).notify(' says "prêt" 🌕');
      await target.program.until(({ stderr }) => stderr.includes(' says "prêt" 🌕\n') || undefined);
    });

    test('serves other calls while one is out of range', async () => {
      await using target = await MooncakeTarget.start({ bufferBytes });
      await using engine = await Engine.start({ mooncake: true });
      const remote = await (await engine.connect(target.segment)).region('0');
      const good = remote.write(pattern(bufferBytes, 3));
      await assert.rejects(remote.write(Buffer.alloc(2), { remoteOffset: bufferBytes - 1 }), withCode('OUT_OF_RANGE'));
      await good;
      assertBytes(await readAll(target.segment), pattern(bufferBytes, 3));
    });

    test('is measured by "farlane bench --mooncake", whose reads leave its buffer alone', async () => {
      await using target = await MooncakeTarget.start({ bufferBytes });
      async function bench(op: string): Promise<void> {
        const { status, stdout, stderr } = await farlane(
          `bench ${target.segment} --mooncake --op ${op} --seconds 0.05`,
        );
        assert.deepEqual({ status, stderr }, { status: 0, stderr: '' });
        assert.match(stdout, /^check +ok: 8 MiB compared/m);
      }
      await bench('write');
      const written = await readAll(target.segment);
      assert.ok(written.some((byte) => byte !== 0));
      await bench('read');
      assertBytes(await readAll(target.segment), written);
    });
  },
);
