import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { FarlaneError } from 'farlane';
import { Deadline } from '#src/core/deadline.js';
import { Cursors } from '#src/graph/cluster/cursors.js';
import { openCluster } from '#src/graph/cluster/index.js';
import { Member } from '#src/graph/cluster/member.js';
import { encodeWords } from '#src/graph/cluster/messages.js';
import { layerArrays } from '#src/graph/cluster/regions.js';
import { loadPartition } from '#src/graph/loading/load.js';
import { DEFAULT_GRAPH } from '#src/graph/model/ids.js';
import { unitTable } from '#src/graph/model/table.js';
import type { Backend } from '#src/graph/storage/backend.js';
import type { Step } from '#src/graph/storage/explore.js';
import { emptyPartition } from '#src/graph/storage/partition.js';
import { waitUntil } from '../../support/waiting.js';
import { linesOf, quadsOf, startCluster, startEngines, strategies } from './rig.js';

const ALL = 'SELECT * { ?s ?p ?o }';
const everyEdge: Step = { side: 0, from: ~0, predicate: ~1, to: ~2, graph: DEFAULT_GRAPH, scans: true };
const batch = (name: string | number) =>
  quadsOf(Array.from({ length: 30 }, (_, at) => `:s${at} :p :o${name}x${at} .`).join(' '));

test('queries that run during loads see each whole or not at all, and old data is freed', async (context) => {
  const { engines, graphs, load } = await startCluster(context);
  const regionCount = engines[0]!.stats().regions;
  const seen = new Set<number>();
  let isLoading = true;
  const asking = graphs.map(async (graph, at) => {
    for (let last = 0; isLoading; await nextTurn()) {
      const { length } = await linesOf(graph, ALL, { strategy: strategies[at] });
      assert.ok(length % 30 === 0 && length >= last, `${length} rows after ${last}`);
      seen.add((last = length));
    }
  });
  const loading = async () => {
    for (let round = 1; round <= 6; round++) {
      for (const { addedCount } of await load(batch(round))) assert.equal(addedCount, 30);
      await waitUntil('a query has seen the load', () => seen.has(30 * round));
    }
  };
  await Promise.all([...asking, loading().finally(() => (isLoading = false))]);
  const mostCount = regionCount + layerArrays.size;
  await waitUntil('one generation is left', () => engines.every((engine) => engine.stats().regions <= mostCount));
});

test('a load that differs or fails on one node names it everywhere, and changes nothing', async (context) => {
  const { engines, graphs, load } = await startCluster(context);
  await load(batch('first'));
  const regionCount = engines[0]!.stats().regions;
  function* broken() {
    yield* batch('second');
    throw new Error('the source broke');
  }
  for (const [odd, name] of ['a', 'b', 'c'].entries()) {
    const named = `node ${odd} \\(${name}\\)`;
    const different = { code: 'INVALID_ARGUMENT', message: new RegExp(`${named}.* have different input in load 2`) };
    await Promise.all(
      graphs.map((graph, at) => assert.rejects(graph.load(batch(at === odd ? 'odd' : 'second')), different)),
    );
    await Promise.all(
      graphs.map((graph, at) =>
        assert.rejects(graph.load(at === odd ? broken() : batch('second')), {
          message: new RegExp(at === odd ? 'the source broke' : `${named}.*the source broke`),
        }),
      ),
    );
  }
  await assert.rejects(graphs[0]!.load(batch('alone'), { timeoutMs: 200 }), {
    code: 'TIMEOUT',
    message: /node 1 \(b\)/,
  });
  for (const graph of graphs) assert.equal((await linesOf(graph, ALL)).length, 30);
  await waitUntil('nothing is left of them', () => engines.every((engine) => engine.stats().regions <= regionCount));
  await load(batch('second'));
  for (const graph of graphs) assert.equal((await linesOf(graph, ALL)).length, 60);
});

test('a node that comes back answers no query until it has repeated the very same loads', async (context) => {
  const { engines, graphs, open, load } = await startCluster(context);
  await load(batch(1));
  await load(batch(2));
  await graphs[0]!.close();
  const lost = { code: 'PEER_UNREACHABLE', message: /node 0 \(a\)/ };
  for (const strategy of strategies) await assert.rejects(linesOf(graphs[1]!, ALL, { strategy }), lost);
  const again = (graphs[0] = await open(engines[0]!));
  await assert.rejects(again.load(batch(2)), { code: 'INVALID_ARGUMENT', message: /different input in load 1/ });
  await again.load(batch(1));
  await assert.rejects(linesOf(again, ALL), { message: /has done 1 of the graph's 2 loads/ });
  await again.load(batch(2));
  for (const graph of graphs)
    for (const strategy of strategies) assert.equal((await linesOf(graph, ALL, { strategy })).length, 60);
});

test('a node that misses the verdict on a load causes no partial or stale answer, and catches up alone', async (context) => {
  const { engines, graphs, load } = await startCluster(context);
  await load(batch(1));
  const decider = await engines[1]!.connect(engines[0]!.address);
  const send = Reflect.get(Member.prototype, 'send');
  let isCut = false;
  const cutAtVerdict = async function (this: Member, ...words: Parameters<Member['send']>) {
    const reply = await send.apply(this, words);
    if (words[0] !== decider) return reply;
    isCut ||= (reply as { phase?: string } | undefined)?.phase === 'committed';
    if (isCut) throw new FarlaneError('PEER_UNREACHABLE', 'the line is cut');
    return reply;
  };
  const cut = context.mock.method(Member.prototype, 'send', cutAtVerdict);
  const outcomes = await Promise.allSettled(graphs.map((graph) => graph.load(batch(2))));
  cut.mock.restore();
  assert.deepEqual(
    outcomes.map(({ status }) => status),
    ['fulfilled', 'rejected', 'fulfilled'],
  );
  assert.match(String((outcomes[1] as PromiseRejectedResult).reason), /it may count on the other nodes/);
  for (const strategy of strategies) {
    await assert.rejects(linesOf(graphs[0]!, ALL, { strategy }), { code: 'PEER_UNREACHABLE', message: /node 1 \(b\)/ });
    await assert.rejects(linesOf(graphs[1]!, ALL, { strategy }), { message: /has done 1 of the graph's 2 loads/ });
  }
  await graphs[1]!.load(batch(2));
  for (const graph of graphs)
    for (const strategy of strategies) assert.equal((await linesOf(graph, ALL, { strategy })).length, 60);
});

test('a snapshot keeps its data on all nodes through later loads, and a check finds a changed edge', async (context) => {
  using deadline = new Deadline('the test');
  const engines = await startEngines(context, [{}, {}]);
  const members = engines.map(({ address }) => address);
  const backends = await Promise.all(engines.map((engine) => openCluster({ engine, members }, deadline)));
  const [first, second] = backends as [Backend, Backend];
  const load = (quads: ReturnType<typeof quadsOf>) =>
    Promise.all(
      backends.map((backend) =>
        backend.load((base, resolve) => loadPartition(base, quads, {}, resolve, deadline), deadline),
      ),
    );
  await load(batch(1));
  const [regionCount, theirCount] = [engines[1]!.stats().regions, second.partition.statistics.quadCount];
  const snapshots = strategies.map((strategy) => first.open(strategy, deadline));
  await load(batch(2));
  await load(Array.from({ length: 200 }, (_, at) => batch(at)).flat());
  for (const snapshot of snapshots) {
    let rowCount = 0;
    for await (const { table } of snapshot.remote!.explore([everyEdge], unitTable(3))) rowCount += table.rowCount;
    assert.equal(rowCount, theirCount);
    snapshot[Symbol.dispose]();
  }
  await waitUntil('the old data is freed', () => engines[1]!.stats().regions <= regionCount);

  assert.deepEqual(await first.check!(deadline), []);
  const { records } = second.partition.sides[1];
  records[records.length - 1]! += 2;
  assert.match((await first.check!(deadline)).join(), /outward edges are not the same/);
});

test('shipped rows and steps that make no sense are refused, and leave no cursor', () => {
  const cursors = new Cursors();
  const asker = { closed: new Promise<undefined>(() => {}) };
  const version = { loadCount: 0, generation: 'empty' };
  const sound = { version, steps: [everyEdge], width: 3, rowCount: 1, bytes: encodeWords(new Uint32Array(3)) };
  for (const change of [
    { steps: [] },
    { steps: [everyEdge, everyEdge] },
    { steps: [{ ...everyEdge, to: ~3 }] },
    { steps: [{ ...everyEdge, from: 2 }] },
    { steps: [{ ...everyEdge, from: 3, scans: false }] },
    { rowCount: 2 },
    { bytes: new Uint8Array(11) },
    { width: 2 ** 16, rowCount: 4096 },
  ]) {
    assert.throws(() => cursors.begin(asker, emptyPartition(0, 2), { ...sound, ...change }), {
      code: 'PROTOCOL_ERROR',
    });
  }
  assert.equal(cursors.size, 0);
});

test("a node's figures are among its engine's", async (context) => {
  const { graphs, engines } = await startCluster(context, {}, [{}, {}]);
  await Promise.all(graphs.map((graph) => graph.load(batch(1))));
  const text = await engines[0]!.metrics();
  assert.match(text, /^farlane_graph_connected_members\{graph="graph"\} 2$/m);
  assert.match(text, /^farlane_graph_loads_total\{graph="graph"\} 1$/m);
  await graphs[0]!.close();
  assert.doesNotMatch(await engines[0]!.metrics(), /farlane_graph_/);
});

test('an update, or a load that replaces, is refused on every node and changes nothing', async (context) => {
  const { graphs, load } = await startCluster(context);
  await load(batch(1));
  const refusal = { code: 'UNSUPPORTED', message: /a graph in a cluster cannot be updated/ };
  for (const graph of graphs) {
    await assert.rejects(graph.update('DELETE WHERE { ?s ?p ?o }'), refusal);
    await assert.rejects(graph.load(batch(2), { replace: true }), refusal);
    assert.equal((await linesOf(graph, ALL)).length, 30);
  }
});
