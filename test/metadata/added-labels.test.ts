import assert from 'node:assert/strict';
import { describe, test, type TestContext } from 'node:test';
import { Engine, type EngineOptions, type Lapse } from 'farlane';
import { withCode } from '../support/errors.js';
import { listingKinds, needsService, startMetadataServer } from '../support/metadata-servers.js';
import { waitUntil } from '../support/waiting.js';
import { describeServices, LEASE_MS } from './support.js';

async function start(context: TestContext, options?: EngineOptions) {
  const engine = await Engine.start(options);
  context.after(() => engine.close({ timeoutMs: 0 }));
  return engine;
}

const listedLabels = async (engine: Engine) => (await engine.members()).map(({ labels }) => labels);

describeServices('added labels', (kind, fresh) => {
  test('engine.metadata names the service and the lease', async (context) => {
    const metadata = fresh();
    assert.deepEqual((await start(context, { metadata })).metadata, {
      url: `${metadata.url}?prefix=${metadata.prefix}`,
      leaseMs: metadata.leaseMs,
    });
  });

  if (kind === 'http') {
    return void test('a lapse cannot be watched for, and the label is not kept', async (context) => {
      const engine = await start(context, { metadata: fresh() });
      await assert.rejects(engine.addLabels({ a: '1' }, { onLapse: () => {} }), withCode('UNSUPPORTED'));
      await engine.addLabels({ a: '1' });
    });
  }

  test('they outlast setLabels, hold over its labels, and go when they are closed', async (context) => {
    const engine = await start(context, { metadata: fresh() });
    const [first, second] = await Promise.all([engine.addLabels({ a: '1' }), engine.addLabels({ b: '2' })]);
    await engine.setLabels({ role: 'decode', a: 'chosen' });
    assert.deepEqual(await listedLabels(engine), [{ role: 'decode', a: '1', b: '2' }]);
    assert.deepEqual(engine.labels, { role: 'decode', a: 'chosen' });
    await assert.rejects(engine.addLabels({ c: '3', b: '4' }), { code: 'NAME_IN_USE', message: /"b"/ });
    await first.close();
    assert.deepEqual(await listedLabels(engine), [{ role: 'decode', a: 'chosen', b: '2' }]);
    await engine.setLabels({});
    await using again = await engine.addLabels({ a: 'again' });
    await Promise.all([first.close(), second.close()]);
    assert.deepEqual(await listedLabels(engine), [{ a: 'again' }]);
    await again.close();
    assert.deepEqual(await listedLabels(engine), []);
  });
});

describe('onLapse', { concurrency: true }, () => {
  let unreadyCount = listingKinds.filter((kind) => !needsService(kind).skip).length;

  /** This process stands still for longer than its leases, which etcd may end a second late. Once serves all the tests. */
  async function standStill(): Promise<void> {
    if (--unreadyCount === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3 * LEASE_MS);
    await waitUntil('the tests of the other services are ready', () => unreadyCount === 0);
  }

  for (const kind of listingKinds) {
    test(`${kind}: it tells an expiry from a reset, and the labels return`, needsService(kind), async (context) => {
      await using server = await startMetadataServer(kind);
      const engine = await start(context, { metadata: { ...server.options, leaseMs: LEASE_MS } });
      const lapses: Lapse[] = [];
      await engine.addLabels({ a: '1' }, { onLapse: (lapse) => lapses.push(lapse) });
      let lateCount = 0;
      await (await engine.addLabels({ b: '2' }, { onLapse: () => lateCount++ })).close();
      const isListed = async () => (await listedLabels(engine).catch(() => [])).some(({ a }) => a === '1');

      await standStill();
      await waitUntil('it hears of the lapse', () => lapses.length > 0);
      await waitUntil('it is listed again', isListed);
      assert.ok(lapses.every(({ serviceWasReset }) => !serviceWasReset));

      await server.restart();
      await waitUntil('it is listed after the restart', isListed);
      assert.equal(lapses.filter(({ serviceWasReset }) => serviceWasReset).length, 1);
      assert.equal(lateCount, 0);
    });
  }
});

describe('a signature', { concurrency: true }, () => {
  for (const kind of listingKinds) {
    test(`${kind}: it stands until the next, also when its engine has gone`, needsService(kind), async (context) => {
      await using server = await startMetadataServer(kind);
      const [one, other] = [
        await start(context, { metadata: server.options }),
        await start(context, { metadata: server.options }),
      ];
      const [first, second] = [await one.addLabels({ a: '1' }), await other.addLabels({ a: '2' })];
      assert.equal(await first.isLastSigner(), false);
      await first.sign();
      await (await other.addLabels({ b: '1' })).sign();
      assert.deepEqual([await first.isLastSigner(), await second.isLastSigner()], [true, false]);
      await second.sign();
      await other.close();
      assert.equal(await first.isLastSigner(), false);
      await one.close();
    });
  }
});

test('engine.metadata shows no password', needsService('redis'), async (context) => {
  await using server = await startMetadataServer('redis', { password: 'sesame' });
  await using engine = await start(context, { metadata: server.url.replace('//', '//root:sesame@') });
  assert.deepEqual(engine.metadata, { url: server.url, leaseMs: 10_000 });
});

test('with no service labels can be added all the same, and wrong ones are refused', async (context) => {
  const engine = await start(context);
  assert.equal(engine.metadata, undefined);
  const added = await engine.addLabels({ a: '1' }, { onLapse: () => {} });
  await assert.rejects(engine.addLabels({ b: 2 as never }), withCode('INVALID_ARGUMENT'));
  await assert.rejects(engine.addLabels({ b: '2' }, { onLapse: 1 as never }), {
    code: 'INVALID_ARGUMENT',
    message: /onLapse/,
  });
  await assert.rejects(engine.addLabels({ b: '2' }, { signal: AbortSignal.abort() }), { name: 'AbortError' });
  await engine.addLabels({ b: '2' });
  await engine.close();
  await added.close();
  await assert.rejects(engine.addLabels({ c: '3' }), withCode('CLOSED'));
});
