import assert from 'node:assert/strict';
import { describe, test, type TestContext } from 'node:test';
import { Engine } from 'farlane';
import { Cache, type HolderStats } from 'farlane/cache';
import { CacheLoad, type LoadResult } from '#src/cli/cache/load.js';
import { assertBytes, KiB, MiB, pattern } from '../support/bytes.js';
import { waitUntil } from '../support/waiting.js';
import { farlane, RunningCommand, type RunOptions } from './run-command.js';

const VALUE_BYTES = 16 * KiB;
const keys = Array.from({ length: 64 }, (_, index) => `key ${index}`);

async function serve(context: TestContext, words: string, options?: RunOptions) {
  const server = new RunningCommand(`cache serve --listen 127.0.0.1:0 ${words}`, options);
  context.after(() => server.stop('SIGKILL'));
  const address = await server.address();
  return Object.assign(server, { at: address, join: `--metadata farlane://${address}` });
}

/** The same in this process, for where the command is not the subject, since each takes half a second to start. */
async function serveHere(context: TestContext, lendBytes: number, headAddress?: string) {
  const metadata = headAddress ? `farlane://${headAddress}` : 'embedded';
  const engine = await Engine.start({ metadata, listen: '127.0.0.1:0' });
  context.after(() => engine.close({ timeoutMs: 0 }));
  await Cache.open(engine, { lendBytes });
  return { at: engine.address, join: `--metadata farlane://${engine.address}` };
}

/** A client that has put all the keys. */
async function fill(context: TestContext, address: string, holderCount: number, name?: string): Promise<Cache> {
  const engine = await Engine.start({ metadata: `farlane://${address}` });
  context.after(() => engine.close({ timeoutMs: 0 }));
  const cache = await Cache.open(engine, { name });
  await waitUntil('all holders serve', async () => {
    return (await cache.stats()).holders.filter(({ state }) => state === 'serving').length === holderCount;
  });
  await cache.putMany(keys.map((key, index) => ({ key, value: pattern(VALUE_BYTES, index) })));
  return cache;
}

const holderAt = async (cache: Cache, address: string): Promise<HolderStats> =>
  (await cache.stats()).holders.find((holder) => holder.address === address)!;

describe('farlane cache', { concurrency: 3 }, () => {
  test('stats shows what clients have done, and clear removes it', async (context) => {
    const head = await serve(context, '--lend 4MiB --name first --cache other');
    const cache = await fill(context, head.at, 1, 'other');
    await cache.has([...keys.slice(0, 5), 'absent']);
    const words = `${head.join} --cache other`;
    const table = await farlane(`cache stats ${words}`);
    assert.deepEqual(
      table.stdout
        .trim()
        .split('\n')
        .map((line) => line.split(/  +/)),
      [
        ['name', 'address', 'state', 'lent', 'used', 'fill', 'keys', 'hits', 'misses', 'puts', 'evictions'],
        ['first', head.at, 'serving', '4 MiB', '1 MiB', '25%', '64', '5', '1', '64', '0'],
      ],
    );
    const { holders } = await cache.stats();
    assert.deepEqual(JSON.parse((await farlane(`cache stats ${words} --json`)).stdout), { cache: 'other', holders });
    const cleared = await farlane(`cache clear ${words} --json`);
    assert.deepEqual(JSON.parse(cleared.stdout), { cache: 'other', removedKeys: 64, holderCount: 1 });
    assert.ok(!(await cache.has(keys)).includes(true));
  });

  test('with --lend 0 it is only the service, where clear and bench fail for want of a holder', async (context) => {
    const head = await serve(context, '--lend 0');
    const stats = await farlane(`cache stats ${head.join}`);
    assert.deepEqual(stats, { status: 0, stdout: '', stderr: 'no holder of the cache "kv" is listed\n' });
    for (const name of ['clear', 'bench']) {
      const { status, stdout, stderr } = await farlane(`cache ${name} ${head.join}`);
      assert.deepEqual({ status, stdout }, { status: 1, stdout: '' });
      assert.match(stderr, /no holder of the cache "kv" is listed/);
    }
    const { status, stdout } = await head.stop('SIGTERM');
    assert.deepEqual(
      { status, stdout },
      { status: 0, stdout: `metadata farlane://${head.at}\nlistening on ${head.at}\n` },
    );
  });

  for (const [who, signal] of [
    ['a holder', 'SIGTERM'],
    ['the service', 'SIGINT'],
  ] as const) {
    test(`${who} hands its values on at ${signal}`, async (context) => {
      const service = who === 'a holder' ? await serveHere(context, 4 * MiB) : undefined;
      const leaver = await serve(context, `--lend 4MiB --json ${service?.join ?? ''}`);
      const head = service ?? leaver;
      if (!service) await serveHere(context, 4 * MiB, head.at);
      const cache = await fill(context, head.at, 2);
      const { keys: handedOnKeys, usedBytes: handedOnBytes } = await holderAt(cache, leaver.at);
      assert.ok(handedOnKeys > 0);
      const { status, stdout } = await leaver.stop(signal);
      assert.equal(status, 0);
      const [ready, last] = stdout
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line) as Record<string, unknown>);
      assert.deepEqual(
        [ready!.address, ready!.cache, ready!.metadata, ready!.lendBytes],
        [leaver.at, 'kv', `farlane://${head.at}`, 4 * MiB],
      );
      assert.deepEqual(last, { handedOnKeys, handedOnBytes, droppedKeys: 0, droppedBytes: 0 });
      for (const [index, key] of keys.entries()) assertBytes((await cache.get(key))!, pattern(VALUE_BYTES, index), key);
    });
  }

  for (const [words, cause] of [
    ['', 'no other holder could take them'],
    ['--hand-over 0', 'the 0 s of --hand-over were up'],
  ]) {
    test(`serve says what it dropped because ${cause}`, async (context) => {
      const head = await serve(context, `--lend 4MiB ${words}`);
      await fill(context, head.at, 1);
      const { status, stdout } = await head.stop('SIGTERM');
      assert.equal(status, 0);
      assert.ok(stdout.endsWith(`handed on 0 values (0 B), and dropped 64 values (1 MiB): ${cause}\n`), stdout);
    });
  }

  test('a second signal cuts the hand-over short, and it still says what was lost', async (context) => {
    const head = await serve(context, '--lend 4MiB --hand-over 100');
    const other = await serve(context, `--lend 4MiB ${head.join}`);
    await fill(context, head.at, 2);
    other.child.kill('SIGSTOP');
    head.child.stderr!.on(
      'data',
      (text: string) => text.includes('Handing the values on') && head.child.kill('SIGINT'),
    );
    const { status, stdout } = await head.stop('SIGINT');
    assert.equal(status, 0);
    assert.match(stdout, /handed on 0 values \(0 B\), and dropped \d+ values \(.*\): a second signal came\n$/);
  });

  test('stats says why a holder is unreachable, and clear fails and names it', async (context) => {
    const head = await serveHere(context, 4 * MiB);
    const other = await serve(context, `--lend 4MiB --name stopped ${head.join}?leaseMs=60000`);
    other.child.kill('SIGSTOP');
    const [stats, clear] = await Promise.all([
      farlane(`cache stats ${head.join}`),
      farlane(`cache clear ${head.join}`),
    ]);
    assert.equal(stats.status, 0);
    assert.match(
      stats.stdout,
      new RegExp(`^stopped +${other.at} +unreachable +4 MiB$[^]*^${other.at} is unreachable: \\S`, 'm'),
    );
    assert.deepEqual({ status: clear.status, stdout: clear.stdout }, { status: 1, stdout: '' });
    assert.match(clear.stderr, /has not reached the holder "stopped"[^]*old values may still be there/);
  });

  test('bench says that it evicts, checks mixed sizes, and leaves none of its keys', async (context) => {
    const head = await serveHere(context, 8 * MiB);
    await serveHere(context, 8 * MiB, head.at);
    const words = '--size 0,1001,64k --batch 16 --concurrency 2 --replicas 2 --seconds 0.2 --transport tcp --json';
    const { status, stdout, stderr } = await farlane(`cache bench ${head.join} ${words}`);
    assert.equal(status, 0, stderr);
    assert.match(stderr, /evict/);
    const { put, get, misses, checkedBytes, ...load } = JSON.parse(stdout) as LoadResult;
    assert.deepEqual(load, {
      cache: 'kv',
      holderCount: 2,
      sizesBytes: [0, 1001, 64 * KiB],
      batch: 16,
      concurrency: 2,
      replicas: 2,
    });
    assert.deepEqual([put.keys, get.keys + misses, checkedBytes], [16 * put.calls, 16 * get.calls, get.bytes]);
    assert.ok(checkedBytes > 0 && get.latencyMicroseconds.p50 > 0);
    assert.match((await farlane(`cache stats ${head.join}`)).stdout, /^total +16 MiB +0 B +0% +0 +[1-9]/m);
  });

  test('the check of bench finds one changed byte', async () => {
    await using engine = await Engine.start();
    const cache = await Cache.open(engine, { lendBytes: MiB });
    const getRanges = cache.getRanges.bind(cache);
    cache.getRanges = async (names, local, options) => {
      const sizes = await getRanges(names, local, options);
      (local as Awaited<ReturnType<Engine['allocate']>>).view()[1999]! ^= 1;
      return sizes;
    };
    const shape = { sizesBytes: [1000], batch: 2, concurrency: 1, seconds: 0.01, capacityBytes: MiB };
    const load = await CacheLoad.prepare(engine, cache, { ...shape, signal: new AbortController().signal });
    await assert.rejects(load.run(), /the check failed: byte 999 of farlane-bench\/\S+ came back changed/);
  });

  test('a secret keeps others out, and --metrics has the figures of the holder', async (context) => {
    const env = { FARLANE_SECRET: 'a secret for this test' };
    const head = new RunningCommand('cache serve --listen 127.0.0.1:0 --lend 1MiB --metrics 127.0.0.1:0', { env });
    context.after(() => head.stop('SIGKILL'));
    let printed = '';
    head.child.stdout!.on('data', (text: string) => (printed += text));
    const metadata = `farlane://${await head.address()}`;
    await serve(context, '--lend 1MiB', { env: { ...env, FARLANE_METADATA: metadata } });
    assert.match(
      (await farlane('cache stats', { env: { ...env, FARLANE_METADATA: metadata } })).stdout,
      /^total +2 MiB/m,
    );
    const refused = await farlane(`cache clear --metadata ${metadata}`);
    assert.equal(refused.status, 1);
    assert.match(refused.stderr, /secret/);
    const metrics = await (await fetch(/^metrics at (\S+)/.exec(printed)![1]!)).text();
    assert.match(metrics, /^farlane_cache_holder_lent_bytes\{cache="kv"\} 1048576$/m);
  });

  test('wrong calls', async (context) => {
    const { join } = await serveHere(context, 0);
    for (const [words, complaint] of [
      [`serve ${join} --lend lots`, /Give a size/],
      [`serve ${join} --lend 0`, /nothing to serve/],
      [`serve ${join} --hand-over soon`, /number of seconds/],
      ['stats --metadata embedded', /nowhere to look/],
      [`bench ${join} --size 4k,`, /Give a size/],
      [`bench ${join} --size 1GiB`, /128 GiB is more than the 4 GiB/],
    ] as const) {
      const { status, stdout, stderr } = await farlane(`cache ${words}`);
      assert.match(stderr, complaint);
      assert.deepEqual({ status, stdout }, { status: 2, stdout: '' });
    }
  });
});
