import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Graph } from 'farlane/graph';
// Loaded now, and not within a test's deadline.
import '#src/graph/cluster/index.js';
import { freePort, needsService, startMetadataServer } from '../../support/metadata-servers.js';
import { linesOf, openGraph, quadsOf, spawnNode, startEngines, strategies } from './rig.js';

const ALL = 'SELECT * { ?s ?p ?o }';
const chain = (predicate: string) =>
  Array.from({ length: 50 }, (_, at) => `<urn:v${at}> <urn:${predicate}> <urn:v${at + 1}> .\n`).join('');

/** Two nodes here, and `c` in a process of its own, which have loaded two files. */
async function startWithProcess(context: TestContext, threads: number) {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-cluster-'));
  context.after(() => rmSync(folder, { recursive: true }));
  const paths = ['p', 'q', 'r'].map((predicate) => {
    writeFileSync(join(folder, `${predicate}.nt`), chain(predicate));
    return join(folder, `${predicate}.nt`);
  });
  const engines = await startEngines(context, [{ name: 'a' }, { name: 'b' }]);
  const listen = `127.0.0.1:${await freePort()}`;
  const members = [...engines.map(({ address }) => address), listen];
  const startThird = async () => {
    const node = await spawnNode({ name: 'c', listen });
    context.after(node.kill);
    await node.open(members);
    return node;
  };
  const opening = engines.map((engine) => openGraph(context, { threads, cluster: { engine, members } }));
  const [third, graphs] = await Promise.all([startThird(), Promise.all(opening)]);
  for (const path of paths.slice(0, 2)) await Promise.all([...graphs, third].map((node) => node.load(path)));
  return { graphs, third, startThird, paths };
}

describe('the members of a graph', { concurrency: true }, () => {
  test('may start in any order, and list one another in any order and spelling', async (context) => {
    const ports = [await freePort(), await freePort(), await freePort()];
    const graphs = await Promise.all(
      ports.map(async (port, at) => {
        await sleep(60 * at);
        const [engine] = await startEngines(context, [{ listen: `127.0.0.1:${port}`, secret: 'shared by all' }]);
        const members = ports.map((_, other) => `${at === 1 ? 'localhost' : '127.0.0.1'}:${ports[(at + other) % 3]}`);
        return openGraph(context, { threads: 0, cluster: { engine: engine!, members } });
      }),
    );
    assert.deepEqual(graphs.map((graph) => graph.stats().node).sort(), [0, 1, 2]);
    assert.deepEqual(await linesOf(graphs[0]!, ALL), []);
    await Promise.all(graphs.map((graph) => graph.load(quadsOf(chain('p')))));
    for (const graph of graphs) assert.equal((await linesOf(graph, ALL)).length, 50);
  });

  for (const kind of ['etcd', 'redis'] as const) {
    test(`meet in ${kind}, where one that comes back gets its old place`, needsService(kind), async (context) => {
      await using server = await startMetadataServer(kind);
      const start = async (name: string, timeoutMs?: number) => {
        const [engine] = await startEngines(context, [{ name, metadata: server.options }]);
        const graph = await openGraph(context, { threads: 0, timeoutMs, cluster: { engine: engine!, members: 3 } });
        return { engine: engine!, graph };
      };
      const nodes = await Promise.all(['z', 'x', 'y'].map((name) => start(name)));
      assert.deepEqual(
        nodes.map(({ graph }) => graph.stats().node),
        [2, 0, 1],
      );
      await Promise.all(nodes.map(({ graph }) => graph.load(quadsOf(chain('p')))));
      await assert.rejects(start('w'), { code: 'INVALID_ARGUMENT', message: /x, y, z/ });
      await nodes[1]!.engine.close();
      await assert.rejects(linesOf(nodes[0]!.graph, ALL), { code: 'PEER_UNREACHABLE', message: /node 0 \(x\)/ });
      nodes[1] = await start('x');
      assert.equal((await nodes[1].graph.load(quadsOf(chain('p')))).addedCount, 50);
      for (const { graph } of nodes) assert.equal((await linesOf(graph, ALL)).length, 50);
      await Promise.all(nodes.map(({ engine }) => engine.close()));
    });
  }

  test('must agree on who they are', async (context) => {
    const engines = await startEngines(context, [{ name: 'a' }, { name: 'b' }, { name: 'c' }]);
    const members = engines.map(({ address }) => address);
    await Promise.all(
      [members, members.slice(0, 2)].map((own, at) =>
        assert.rejects(Graph.open({ cluster: { engine: engines[at]!, members: own } }), {
          code: 'INVALID_ARGUMENT',
          message: /a has 3 members, but b has 2|b has 2 members, but a has 3/,
        }),
      ),
    );
  });

  test('must share the secret', async (context) => {
    const engines = await startEngines(context, [{ secret: 'the right one' }, { secret: 'the wrong one' }]);
    const members = engines.map(({ address }) => address);
    await assert.rejects(Graph.open({ cluster: { engine: engines[0]!, members } }), { code: 'ACCESS_DENIED' });
  });

  test('are checked as options', async (context) => {
    const [engine] = await startEngines(context, [{}]);
    const { address } = engine!;
    for (const [cluster, message] of [
      [{ members: 2 }, /`metadata` and a `name`/],
      [{ members: [] }, /not empty/],
      [{ members: [address, address] }, /twice/],
      [{ members: [address, address.replace('127.0.0.1', 'localhost')] }, /two of the members/],
      [{ members: ['a name'] }, /each member/],
      [{ members: [address], nmae: 'x' }, /unknown option/],
      [{ members: [address], engine: undefined as never }, /an Engine/],
    ] as const) {
      await assert.rejects(Graph.open({ cluster: { engine: engine!, ...cluster } }), {
        code: 'INVALID_ARGUMENT',
        message,
      });
    }
  });

  test('one that is killed fails queries and loads by name, until it has loaded again', async (context) => {
    const { graphs, third, startThird, paths } = await startWithProcess(context, 0);
    const expected = await linesOf(graphs[0]!, ALL);
    assert.equal(expected.length, 100);
    await third.kill();
    const lost = { code: 'PEER_UNREACHABLE', message: /node 2 \(c\)/ };
    await Promise.all([
      ...strategies.map((strategy) => assert.rejects(linesOf(graphs[0]!, ALL, { strategy }), lost)),
      ...graphs.map((graph) => assert.rejects(graph.load(paths[2]!), lost)),
    ]);
    const again = await startThird();
    for (const path of paths.slice(0, 2)) {
      for (const strategy of strategies) await assert.rejects(linesOf(graphs[1]!, ALL, { strategy }), lost);
      assert.equal((await again.load(path)).addedCount, 50);
    }
    for (const graph of graphs)
      for (const strategy of strategies) assert.deepEqual(await linesOf(graph, ALL, { strategy }), expected);
    await Promise.all([again.load(paths[2]!), ...graphs.map((graph) => sleep(30).then(() => graph.load(paths[2]!)))]);
    assert.equal((await linesOf(graphs[0]!, ALL)).length, 150);
  });

  test('one that is stopped is named at the deadline, and one that is only busy is still read', async (context) => {
    const { graphs, third } = await startWithProcess(context, 1);
    const [graph] = graphs as [Graph];
    // A regular expression takes a query to a thread.
    const onThread = 'SELECT * { ?s ?p ?o FILTER REGEX(STR(?s), "v") }';
    const silent = { code: 'TIMEOUT', message: /waiting for node 2 \(c\)/ };
    await third.block(60_000);
    await assert.rejects(linesOf(graph, ALL, { strategy: 'ship', timeoutMs: 1000 }), silent);
    assert.equal((await linesOf(graph, onThread, { strategy: 'read' })).length, 100);
    for (let at = 0; at < 10; at++)
      assert.equal((await linesOf(graph, `SELECT * { :v${at} ?p ?o }`, { strategy: 'read' })).length, 2);
    third.child.kill('SIGSTOP');
    await sleep(100);
    await assert.rejects(linesOf(graph, onThread, { strategy: 'read', timeoutMs: 500 }), silent);
    await assert.rejects(graph.ping({ timeoutMs: 500 }), silent);
    await third.kill();
  });
});

// Alone, so that the deadline does not pass while other tests keep the event loop busy.
test('members that are missing at the deadline are named', async (context) => {
  const [engine, idle] = await startEngines(context, [{}, {}]);
  const members = [engine!.address, idle!.address, `127.0.0.1:${await freePort()}`];
  const message = new RegExp(`1 of 3 members.*${members[1]} is missing.*${members[2]} is missing`);
  await assert.rejects(Graph.open({ cluster: { engine: engine!, members }, timeoutMs: 500 }), {
    code: 'TIMEOUT',
    message,
  });
});
