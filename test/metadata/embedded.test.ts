import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Engine, FarlaneError } from 'farlane';
import { EmbeddedService, embeddedLimits } from '#src/metadata/embedded-service.js';
import { EmbeddedStore } from '#src/metadata/embedded-store.js';
import { readMetadata } from '#src/metadata/options.js';
import { withCode } from '../support/errors.js';
import { freePort } from '../support/metadata-servers.js';
import { waitUntil } from '../support/waiting.js';
import { noLimit, openCluster, recordDiagnostics, valueOf } from './support.js';

const urlOf = (head: Engine) => `farlane://${head.address}`;
const idsIn = async (engine: Engine) => (await engine.members()).map(({ id }) => id);

describe('the embedded service', { concurrency: true }, () => {
  test('the head is a member, with or without a name, and is reached like any other', async () => {
    await using head = await Engine.start({ name: 'head', metadata: 'embedded' });
    await using node = await Engine.start({ name: 'node', metadata: urlOf(head) });
    assert.deepEqual([await idsIn(head), await idsIn(node)], Array(2).fill([head.id, node.id]));
    assert.deepEqual([(await node.connect('head')).id, (await head.connect('node')).id], [head.id, node.id]);
    await assert.rejects(Engine.start({ name: 'head', metadata: urlOf(head) }), withCode('NAME_IN_USE'));
    await using unnamed = await Engine.start({ metadata: 'embedded?leaseMs=500' });
    assert.deepEqual(await idsIn(unnamed), [unnamed.id]);
  });

  test('only those with its secret get in', async () => {
    const secret = 'a secret of some length';
    await using head = await Engine.start({ name: 'head', metadata: 'embedded', secret });
    for (const wrong of [undefined, 'another secret altogether']) {
      await assert.rejects(Engine.start({ metadata: urlOf(head), secret: wrong }), {
        code: 'ACCESS_DENIED',
        hint: /secret/,
      });
    }
    await using node = await Engine.start({ metadata: urlOf(head), secret });
    assert.deepEqual(await idsIn(node), [head.id]);
  });

  test('a start says what is wrong with the head or the settings', async () => {
    await using plain = await Engine.start();
    await assert.rejects(Engine.start({ metadata: urlOf(plain) }), { code: 'UNSUPPORTED', hint: /'embedded'/ });
    await assert.rejects(Engine.start({ metadata: `farlane://127.0.0.1:${await freePort()}` }), {
      code: 'PEER_UNREACHABLE',
      hint: /farlane cache serve/,
    });
    const url = urlOf(plain);
    for (const metadata of [
      `${url}/path`,
      `${url},${plain.address}`,
      url.replace('//', '//a:b@'),
      { url, ca: 'x' },
      'embedded://',
    ]) {
      await assert.rejects(Engine.start({ metadata }), withCode('INVALID_ARGUMENT'));
    }
    await assert.rejects(Engine.start({ metadata: 'embedded', mooncake: true }), { message: /Mooncake cannot read/ });
  });

  test('closing the peer, on either side, costs no membership', async (context) => {
    await using head = await Engine.start({ name: 'head', metadata: 'embedded' });
    await using node = await Engine.start({ name: 'node', metadata: `${urlOf(head)}?leaseMs=1500` });
    const outages = recordDiagnostics(context, 'retry', node.id);
    const watch = node.watchMembers();
    await watch.next();
    // This close takes longer than a lease.
    head.handle('slow', () => sleep(2500));
    const peer = await node.connect('head');
    await Promise.all([peer.request('slow'), peer.close()]);
    assert.deepEqual(await idsIn(head), [head.id, node.id]);
    await (await head.connect('node')).close();
    await node.setLabels({ still: 'here' });
    assert.deepEqual(
      (await watch.next()).value!.map(({ labels }) => labels),
      [{}, { still: 'here' }],
    );
    assert.deepEqual(outages, []);
  });

  test('members outlast a head that closes, and join the next one', async () => {
    const listen = `127.0.0.1:${await freePort()}`;
    await using first = await Engine.start({ name: 'head', metadata: 'embedded', listen });
    await using node = await Engine.start({ name: 'node', metadata: `farlane://${listen}?leaseMs=1000` });
    await first.close();
    await assert.rejects(node.members(), withCode('PEER_UNREACHABLE'));
    await using second = await Engine.start({ name: 'head', metadata: 'embedded', listen });
    await waitUntil('the node is back', async () => (await idsIn(second)).join() === [second.id, node.id].join());
    assert.equal((await node.connect('head')).id, second.id);
  });

  test('an entry that is too large fails alone, and the largest can be listed', async (context) => {
    await using head = await Engine.start({ metadata: 'embedded' });
    const cluster = await openCluster(context, urlOf(head));
    const largest = '\0'.repeat(embeddedLimits.entrySize - 2);
    const refused = assert.rejects(cluster.publish('k0', `${largest}x`), withCode('LIMIT_EXCEEDED'));
    await Promise.all([refused, cluster.publish('small', 'value')]);
    for (const key of ['k1', 'k2']) await cluster.publish(key, largest);
    assert.equal(await valueOf(cluster, 'small'), 'value');
    assert.deepEqual(
      (await cluster.store.list('k', noLimit)).map(({ value }) => value === largest),
      [true, true],
    );
  });
});

test('a full service refuses more, keeps what it has, and has room again after a removal', async (context) => {
  const service = new EmbeddedService();
  context.after(() => service.close());
  const value = 'x'.repeat(embeddedLimits.entrySize - 3);
  const count = embeddedLimits.totalSize / embeddedLimits.entrySize;
  for (let index = 0; index < count; index++) await service.answer('set', { key: String(100 + index), value });
  await assert.rejects(service.answer('set', { key: 'more', value: '' }), withCode('LIMIT_EXCEEDED'));
  await service.answer('set', { key: '100', value });
  await service.answer('set', { key: '101' });
  await service.answer('set', { key: 'more', value: '' });
  const begin = (lease: number) => service.answer('begin', { lease: String(lease), number: 1, leaseMs: 600_000 });
  for (let lease = 0; lease < embeddedLimits.leases; lease++) await begin(lease);
  await assert.rejects(begin(-1), withCode('LIMIT_EXCEEDED'));
  await begin(0);
});

test('a late write is refused, and a watcher that is far behind is told so', async (context) => {
  const service = new EmbeddedService();
  context.after(() => service.close());
  const { position } = await service.answer('list', { prefix: '', from: '' });
  const write = (number: number) =>
    service.answer('write', { lease: 'a', number, changes: [{ key: 'k', value: String(number) }] });
  await service.answer('begin', { lease: 'a', number: 1, leaseMs: 600_000 });
  assert.deepEqual([await write(3), await write(2)], [{ isIntact: true }, { isIntact: false }]);
  const events = async () => (await service.answer('events', { prefix: '', position, waitMs: 0 })).events;
  assert.deepEqual(await events(), [{ key: 'k', value: '3', mayHaveExpired: false }]);
  for (let number = 4; number < 10_000; number++) await write(number);
  assert.equal(await events(), undefined);
});

test('a dial that runs out of time, as when this process has stood still, is made again', async () => {
  await using head = await Engine.start({ metadata: 'embedded' });
  await using engine = await Engine.start();
  let lateCount = 3;
  const store = new EmbeddedStore(readMetadata(urlOf(head)), {
    handle: (name, handler) => engine.handle(name, handler),
    connect: () =>
      lateCount-- > 0
        ? Promise.reject(new FarlaneError('TIMEOUT', 'connecting did not finish'))
        : engine.connect(head.address),
  });
  await store.put('key', 'value', noLimit);
  assert.equal((await store.get('key', noLimit))?.value, 'value');
});
