import assert from 'node:assert/strict';
import { describe, test, type TestContext } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Engine, type EngineOptions, type Member, type MetadataStatus, type WatchMembersOptions } from 'farlane';
import { withCode } from '../support/errors.js';
import { HostProcess } from '../support/host-process.js';
import { freePort, listingKinds, needsService, startMetadataServer } from '../support/metadata-servers.js';
import { needs } from '../support/requirements.js';
import { waitUntil } from '../support/waiting.js';
import { describeServices, LEASE_MS, noLimit, openCluster } from './support.js';

const namesOf = (members: Member[]) => members.map(({ name }) => name ?? '-').join();

async function start(context: TestContext, options: EngineOptions) {
  const engine = await Engine.start(options);
  context.after(() => engine.close());
  return engine;
}

/** Keeps all that a watch gives, until its engine closes. */
function watch(engine: Engine, options: WatchMembersOptions = {}) {
  const [lists, statuses] = [[] as Member[][], [] as MetadataStatus[]];
  const ended = (async () => {
    for await (const list of engine.watchMembers({ ...options, onStatus: (status) => statuses.push(status) }))
      lists.push(list);
  })();
  return {
    lists,
    statuses,
    ended,
    /** Keeps only the latest, since on a busy machine a short lease can lapse while a test is set up. */
    forget: () => [lists, statuses].forEach((all) => all.splice(0, all.length - 1)),
    shows: (names: string) =>
      waitUntil(`it shows ${names}`, () => lists.length > 0 && namesOf(lists.at(-1)!) === names),
    is: (status: MetadataStatus) => waitUntil(`the service is ${status}`, () => statuses.at(-1) === status),
  };
}

describeServices('members', (kind, fresh) => {
  if (kind === 'http') {
    return void test('they cannot be listed, and names work all the same', async (context) => {
      const metadata = fresh();
      const engine = await start(context, { name: 'a', labels: { role: 'a' }, metadata });
      await engine.setLabels({ role: 'b' });
      const refusal = { code: 'UNSUPPORTED', message: /cannot list members/, hint: /etcd, Redis or the embedded/ };
      await assert.rejects(engine.members(), refusal);
      await assert.rejects(engine.watchMembers().next(), refusal);
      assert.equal((await (await start(context, { metadata })).connect('a')).id, engine.id);
    });
  }

  test('those with a name or a label are listed in order, and selected by labels', async (context) => {
    const metadata = fresh();
    const odd = JSON.parse('{"constructor":"","__proto__":"é\\n😀","role":"decode"}') as Record<string, string>;
    const engines = [
      await start(context, { metadata, name: '%%a/%2F' }),
      await start(context, { metadata, name: 'b', labels: odd }),
      await start(context, { metadata, labels: { role: 'decode', zone: '1' } }),
    ];
    const client = await start(context, { metadata });
    await start(context, { metadata: { ...metadata, prefix: `${metadata.prefix}/rpc_meta` }, name: 'nested' });
    const all = engines.map(({ id, name, address, labels }) => ({ id, name, address, labels }));
    assert.deepEqual(await client.members(), all);
    assert.deepEqual(all[1]!.labels, odd);
    assert.deepEqual(await client.members({ labels: { role: 'decode' } }), all.slice(1));
    assert.deepEqual(await client.members({ labels: { role: 'decode', zone: '1' } }), all.slice(2));
    assert.deepEqual(await client.members({ labels: { zone: '' } }), []);
    assert.equal((await client.connect(all[2]!.address)).id, all[2]!.id);
  });

  test('labels are replaced, the last of many holds, and the name stays', async (context) => {
    const metadata = fresh();
    const named = await start(context, { metadata, name: 'a', labels: { role: 'decode', zone: '1' } });
    const unnamed = await start(context, { metadata });
    await Promise.all(Array.from({ length: 20 }, (_, step) => named.setLabels({ step: String(step) })));
    await unnamed.setLabels({ role: 'cache' });
    assert.deepEqual(
      (await named.members()).map(({ labels }) => labels),
      [{ step: '19' }, { role: 'cache' }],
    );
    await assert.rejects(Engine.start({ metadata, name: 'a' }), withCode('NAME_IN_USE'));
    await Promise.all([named.setLabels({}), unnamed.setLabels({})]);
    assert.equal(namesOf(await unnamed.members()), 'a');
    await named.close();
    assert.deepEqual(await unnamed.members(), []);
    await assert.rejects(named.members(), withCode('CLOSED'));
    await assert.rejects(named.setLabels({}), withCode('CLOSED'));
  });

  test('a watch gives the list at once, and after each change to what it selects', async (context) => {
    const metadata = fresh();
    const client = await start(context, { metadata });
    const [all, decoders] = [watch(client), watch(client, { labels: { role: 'decode' } })];
    await Promise.all([all.shows(''), decoders.shows('')]);
    const a = await start(context, { metadata, name: 'a', labels: { role: 'decode' } });
    await all.shows('a');
    const b = await start(context, { metadata, name: 'b' });
    await all.shows('a,b');
    await a.setLabels({ role: 'draining' });
    await decoders.shows('');
    await b.close();
    await all.shows('a');
    await client.close();
    await Promise.all([all.ended, decoders.ended]);
    assert.deepEqual(all.lists.map(namesOf), ['', 'a', 'a,b', 'a,b', 'a']);
    assert.deepEqual(all.lists.at(-1), [{ id: a.id, name: 'a', address: a.address, labels: { role: 'draining' } }]);
    assert.deepEqual([decoders.lists.map(namesOf), decoders.statuses], [['', 'a', ''], ['up']]);
  });

  test('a slow reader skips to the latest, and an abort rejects with its reason', async (context) => {
    const engine = await start(context, { metadata: fresh(), name: 'a' });
    const controller = new AbortController();
    const [slow, quick] = [
      engine.watchMembers({ signal: controller.signal }),
      watch(engine, { labels: { step: '4' } }),
    ];
    await slow.next();
    for (let step = 0; step < 5; step++) await engine.setLabels({ step: String(step) });
    await quick.shows('a');
    assert.deepEqual((await slow.next()).value![0]!.labels, { step: '4' });
    const waiting = slow.next();
    controller.abort(new Error('enough'));
    await assert.rejects(waiting, /enough/);
    await engine.setLabels({});
    await quick.shows('');
  });

  test('a killed member goes with its lease, and a stopped one comes back when it runs again', async (context) => {
    const metadata = { ...fresh(), leaseMs: LEASE_MS };
    await using killed = new HostProcess();
    await using stopped = new HostProcess();
    await killed.startEngine({ metadata, labels: { role: 'cache' } });
    const seen = watch(await start(context, { metadata: { ...metadata, leaseMs: 10_000 } }));
    await stopped.startEngine({ metadata, name: 'stopped', labels: { role: 'decode' } });
    await seen.shows('stopped,-');
    await killed.kill();
    stopped.signal('SIGSTOP');
    await seen.shows('');
    stopped.signal('SIGCONT');
    await seen.shows('stopped');
    assert.deepEqual(seen.lists.at(-1)![0]!.labels, { role: 'decode' });
  });

  test('a record of release 0.1.0 is a member without labels, and a stray entry is none', async (context) => {
    const metadata = fresh();
    const old = await openCluster(context, metadata);
    await old.publish(old.keyOf('rpc_meta', 'old%2F1'), '{"engineId":"0a1b","address":"node-a:7000"}');
    await old.publish(old.keyOf('rpc_meta', 'stray'), 'no JSON');
    const engine = await start(context, { metadata });
    const expected = [{ id: '0a1b', name: 'old/1', address: 'node-a:7000', labels: {} }];
    assert.deepEqual(await engine.members(), expected);
    for await (const members of engine.watchMembers()) return assert.deepEqual(members, expected);
  });

  test('a thousand members are listed and followed', async (context) => {
    const metadata = fresh();
    const [crowd, engine] = [await openCluster(context, metadata), await start(context, { metadata })];
    const seen = watch(engine);
    await seen.shows('');
    const names = Array.from({ length: 1000 }, (_, index) => String(index).padStart(3, '0'));
    const recordOf = (name: string) =>
      JSON.stringify({ engineId: name, address: 'host:1', labels: { pad: 'x'.repeat(500) } });
    await Promise.all(names.map((name) => crowd.publish(crowd.keyOf('rpc_meta', name), recordOf(name))));
    await seen.shows(names.join());
    assert.deepEqual(await engine.members(), seen.lists.at(-1));
    await crowd.close(noLimit);
    await seen.shows('');
  });

  // The leases in these last ten minutes, so a start that waited for one would fail the test.
  test('the name of a killed process is taken at once, and that of a stopped one is not', async (context) => {
    const metadata = fresh();
    await using host = new HostProcess();
    await host.startEngine({ metadata, name: 'a' });
    const seen = watch(await start(context, { metadata }));
    await seen.shows('a');
    host.signal('SIGSTOP');
    await assert.rejects(Engine.start({ metadata, name: 'a', timeoutMs: 2500 }), withCode('TIMEOUT'));
    await host.kill();
    const heir = await start(context, { metadata, name: 'a', timeoutMs: 20_000 });
    await waitUntil('the heir is seen', () => seen.lists.at(-1)![0]?.id === heir.id);
    assert.deepEqual(seen.lists.map(namesOf), ['a', 'a']);
  });

  test('another engine at its address proves it dead, unless that is the loopback of another host', async (context) => {
    const metadata = fresh();
    const listen = `127.0.0.1:${await freePort()}`;
    const old = await openCluster(context, metadata);
    const elsewhere = { pidScope: 'other', networkScope: 'other', pid: 2 ** 22 + 1, startTicks: '1' };
    const record = { engineId: 'old', address: listen };
    await old.publish(old.keyOf('rpc_meta', 'far'), JSON.stringify({ ...record, process: elsewhere }));
    await old.publish(old.keyOf('rpc_meta', 'near'), JSON.stringify(record));
    const heir = await start(context, { metadata, name: 'near', listen, timeoutMs: 20_000 });
    await assert.rejects(Engine.start({ metadata, name: 'far', timeoutMs: 1500 }), withCode('TIMEOUT'));
    assert.deepEqual(
      (await heir.members()).map(({ id }) => id),
      ['old', heir.id],
    );
  });
});

describe('members in an outage', { concurrency: true }, () => {
  for (const kind of listingKinds) {
    for (const outage of ['restarts empty', 'is stopped for longer than a lease']) {
      test(`${kind}: when it ${outage}, a watcher loses only who has died`, needsService(kind), async (context) => {
        const server = await startMetadataServer(kind, { password: kind === 'embedded' ? undefined : 'hunter2' });
        context.after(() => server.stop());
        const metadata = { ...server.options, prefix: 'cluster', leaseMs: 3000 };
        await using host = new HostProcess();
        await host.startEngine({ metadata, name: 'doomed' });
        await using named = await Engine.start({ metadata, name: 'a', labels: { role: 'before' } });
        await using unnamed = await Engine.start({ metadata, labels: { role: 'cache' } });
        const seen = watch(unnamed);
        await seen.shows('a,doomed,-');
        seen.forget();
        if (outage === 'restarts empty') await server.stop();
        else server.pause();
        await host.kill();
        await named.setLabels({ role: 'during' });
        await seen.is('down');
        await assert.rejects(named.members(), withCode('PEER_UNREACHABLE'));
        if (outage === 'restarts empty') await server.start();
        else server.resume();
        await seen.is('recovering');
        await seen.is('up');
        await seen.shows('a,-');
        assert.deepEqual([...new Set(seen.lists.map(namesOf))], ['a,doomed,-', 'a,-']);
        assert.deepEqual(seen.lists.at(-1)![0]!.labels, { role: 'during' });
        assert.deepEqual(await named.members(), seen.lists.at(-1));
      });
    }
  }
});

// These leases are short, so they run apart from the processes that the tests above start.
describe('members through a short break', { concurrency: true }, () => {
  for (const kind of listingKinds) {
    test(`${kind}: a stop too short to count as down costs no member`, needsService(kind), async () => {
      await using server = await startMetadataServer(kind);
      const metadata = { ...server.options, prefix: 'cluster', leaseMs: 2000 };
      await using engine = await Engine.start({ metadata, name: 'a' });
      const seen = watch(engine);
      await seen.shows('a');
      seen.forget();
      server.pause();
      await sleep(2300);
      server.resume();
      await seen.is('recovering');
      await seen.is('up');
      assert.deepEqual(seen.lists.map(namesOf), ['a']);
    });
  }

  test('redis: a flush costs no member', needsService('redis'), async () => {
    await using server = await startMetadataServer('redis');
    const metadata = { ...server.options, leaseMs: 3000 };
    await using engine = await Engine.start({ metadata, name: 'a' });
    assert.doesNotMatch(server.cli('KEYS', '*'), /:events/);
    const seen = watch(engine);
    await seen.shows('a');
    seen.forget();
    server.cli('FLUSHALL');
    await seen.is('recovering');
    await seen.is('up');
    assert.deepEqual(seen.lists.map(namesOf), ['a']);
  });

  for (const kind of ['etcd', 'redis'] as const) {
    test(
      `${kind}: members are watched over TLS with a password, also through a restart`,
      { ...needs('openssl'), ...needsService(kind) },
      async () => {
        await using server = await startMetadataServer(kind, { tls: 'mutual', password: 'hunter2' });
        const metadata = { ...server.options, leaseMs: 3000 };
        await using client = await Engine.start({ metadata });
        const seen = watch(client);
        await seen.shows('');
        await using first = await Engine.start({ metadata, name: 'a' });
        await seen.shows('a');
        await server.stop();
        await seen.is('down');
        await server.start();
        await using second = await Engine.start({ metadata, name: 'b' });
        await seen.shows('a,b');
        await first.close();
        await seen.shows('b');
        assert.equal(seen.lists.at(-1)![0]!.id, second.id);
      },
    );
  }
});

test('without metadata, labels are kept and members are refused', async () => {
  await using engine = await Engine.start({ labels: { role: 'a' } });
  await engine.setLabels({ zone: 'b' });
  assert.deepEqual(engine.labels, { zone: 'b' });
  await assert.rejects(engine.members(), { code: 'UNSUPPORTED', hint: /embedded/ });
  await assert.rejects(engine.watchMembers().next(), withCode('UNSUPPORTED'));
});

test('labels that are no object of strings, or too large, are refused and change nothing', async () => {
  await using engine = await Engine.start({ metadata: 'embedded', labels: { role: 'a' } });
  for (const wrong of [null, 'role=a', ['a'], new Map([['a', 'b']]), { rank: 1 }, { role: undefined }, { '': 'a' }]) {
    const labels = wrong as never;
    await assert.rejects(engine.setLabels(labels), withCode('INVALID_ARGUMENT'));
    await assert.rejects(engine.members({ labels }), withCode('INVALID_ARGUMENT'));
    await assert.rejects(engine.watchMembers({ labels }).next(), withCode('INVALID_ARGUMENT'));
    await assert.rejects(Engine.start({ labels }), withCode('INVALID_ARGUMENT'));
  }
  await assert.rejects(engine.setLabels({ large: 'é'.repeat(2048) }), withCode('LIMIT_EXCEEDED'));
  assert.deepEqual((await engine.members())[0]!.labels, { role: 'a' });
});
