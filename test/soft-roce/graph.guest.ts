import assert from 'node:assert/strict';
import { test, type TestContext } from 'node:test';
import type * as RDF from '@rdfjs/types';
import { layerArrays } from '#src/graph/cluster/regions.js';
import { factory, TYPE_KEY } from '#src/graph/model/terms.js';
import { linesOf, openGraph, select, startCluster } from '../graph/cluster/rig.js';
import { lubmAnswer, lubmExpected, lubmFile, lubmQuery } from '../graph/lubm.js';
import { meterTraffic, restoreNetwork, setMtu } from '../support/guest-network.js';

const TRIANGLE = '?y a :University . ?z a :Department . ?x :memberOf ?z . ?z :partOf ?y . ?x :degreeFrom ?y';

/** The shapes of LUBM's L1 to L7. */
const patterns = [
  `?x a :Graduate . ${TRIANGLE}`,
  '?x a :Course . ?x :name ?y',
  `?x a :Undergraduate . ${TRIANGLE}`,
  '?x :worksFor :department0 . ?x a :Professor . ?x :name ?y1 . ?x :email ?y2',
  '?x :partOf :department0 . ?x a :Group',
  '?y :partOf :university0 . ?y a :Department . ?x :worksFor ?y . ?x a :Professor',
  '?y a :Professor . ?x :advisor ?y . ?x a :Undergraduate . ?x :takes ?z . ?z a :Course . ?y :teaches ?z',
];

function* universities(): Generator<RDF.Quad> {
  const term = (name: string) => factory.namedNode(name === 'a' ? TYPE_KEY.slice(1, -1) : `urn:${name}`);
  const describe = (subject: string, edges: Record<string, string>) =>
    Object.entries(edges).map(([predicate, object]) => factory.quad(term(subject), term(predicate), term(object)));
  for (let at = 0; at < 2; at++) yield* describe(`university${at}`, { a: 'University' });
  for (let at = 0; at < 4; at++) yield* describe(`department${at}`, { a: 'Department', partOf: `university${at % 2}` });
  for (let at = 0; at < 20; at++) {
    const [department, teaches] = [`department${at % 4}`, `course${at}`];
    yield* describe(`group${at}`, { a: 'Group', partOf: department });
    yield* describe(teaches, { a: 'Course', name: `title${at}` });
    yield* describe(`professor${at}`, {
      a: 'Professor',
      worksFor: department,
      teaches,
      name: `n${at}`,
      email: `e${at}`,
    });
  }
  for (let at = 0; at < 300; at++) {
    yield* describe(`student${at}`, {
      a: at % 5 === 0 ? 'Graduate' : 'Undergraduate',
      memberOf: `department${at % 4}`,
      degreeFrom: `university${at % 3}`,
      advisor: `professor${at % 20}`,
      takes: `course${at % 7}`,
    });
  }
}

async function startPair(context: TestContext) {
  setMtu('v0', 1500);
  setMtu('v1', 1500);
  const engines = ['rxe0', 'rxe1'].map((device) => ({ transports: ['rdma'] as const, devices: [device] }));
  const cluster = await startCluster(context, { timeoutMs: 120_000, queryTimeoutMs: 120_000 }, engines);
  context.after(restoreNetwork);
  return cluster;
}

export default function (): void {
  test('two nodes answer the shapes of L1-L7 over rdma at an MTU of 1500, with small loads in their layers', async (context) => {
    const { engines, graphs, load } = await startPair(context);
    const alone = await openGraph(context, { threads: 0 });
    const quads = [...universities()];
    await Promise.all([alone.load(quads), load(quads.filter((_, at) => at % 41 > 1))]);
    const regionCount = engines[0]!.stats().regions;
    for (const rest of [0, 1]) await load(quads.filter((_, at) => at % 41 === rest));
    assert.equal(engines[0]!.stats().regions, regionCount + layerArrays.size);
    const traffic = meterTraffic('v1');
    for (const pattern of patterns) {
      const text = `SELECT * { ${pattern} }`;
      const expected = await linesOf(alone, text);
      assert.ok(expected.length > 0, text);
      assert.deepEqual(await linesOf(graphs[0]!, text, { strategy: 'read' }), expected, text);
      assert.deepEqual(await linesOf(graphs[1]!, text, { strategy: 'ship' }), expected, text);
    }
    assert.deepEqual(
      engines[0]!.stats().peers.map(({ transport }) => transport),
      ['rdma'],
    );
    assert.ok(traffic().bytes > 16_384, 'the records did not cross the link');
  });

  if (!process.env.FARLANE_GUEST_LUBM) return;
  test('two nodes answer L1-L7 on all of LUBM(1)', async (context) => {
    const { graphs, load } = await startPair(context);
    await load(lubmFile);
    for (const [name, expected] of Object.entries(lubmExpected(1).queries).filter(([name]) => name.startsWith('L'))) {
      for (const [at, strategy] of (['read', 'ship', 'auto'] as const).entries())
        assert.deepEqual(lubmAnswer(await select(graphs[at % 2]!, lubmQuery(name), { strategy })), expected, name);
    }
  });
}
