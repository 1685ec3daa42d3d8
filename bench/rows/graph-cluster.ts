import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Engine } from 'farlane';
import { Graph, type LoadResult } from 'farlane/graph';
import { select, spawnNode, strategies } from '../../test/graph/cluster/rig.js';
import { lubmAnswer, lubmExpected, lubmQuery, writeLubm } from '../../test/graph/lubm.js';
import { needs } from '../../test/support/requirements.js';
import { median, type Report } from '../report.js';
import type { Row } from '../row.js';

const COPY_COUNT = 10;
const DEPARTMENT_COUNT = 15;
const IN_FLIGHT = 16;
const TURN_QUERIES = 3;
const QUERIES = ['L1', 'L2', 'L3', 'L4', 'L5', 'L6', 'L7'];

type Strategy = (typeof strategies)[number];

async function countTerms(graph: Graph, text: string, strategy: Strategy): Promise<number> {
  const { rows } = await select(graph, text, { strategy });
  let count = 0;
  for (const row of rows) count += Object.keys(row).length;
  return count;
}

/** The strategies take short turns, since they are compared to within a fifth. A turn's first query does not count. */
async function medianLatenciesMs(graph: Graph, text: string, seconds: number): Promise<number[]> {
  const samples = strategies.map((): number[] => []);
  const endsAtMs = performance.now() + 1000 * seconds;
  for (let round = 0; round < 4 || performance.now() < endsAtMs; round++) {
    for (const strategy of round % 2 === 0 ? strategies : strategies.toReversed()) {
      await countTerms(graph, text, strategy);
      for (let count = 0; count < TURN_QUERIES; count++) {
        const startedAtMs = performance.now();
        await countTerms(graph, text, strategy);
        samples[strategies.indexOf(strategy)]!.push(performance.now() - startedAtMs);
      }
    }
  }
  return samples.map(median);
}

/** L4, L5 and L6 equally often, each for every department or university. */
function lightMix(): string[] {
  const templates = ['L4', 'L5', 'L6'].map(lubmQuery);
  return Array.from({ length: COPY_COUNT * DEPARTMENT_COUNT }, (_, at) =>
    templates.map((text) =>
      text
        .replace('Department0', `Department${at % DEPARTMENT_COUNT}`)
        .replace('University0', `University${Math.floor(at / DEPARTMENT_COUNT)}`),
    ),
  ).flat();
}

async function rateOf(graph: Graph, mix: string[], strategy: Strategy, seconds: number): Promise<number> {
  const startedAtMs = performance.now();
  let count = 0;
  const ask = async (): Promise<void> => {
    for (; performance.now() < startedAtMs + 1000 * seconds; count++)
      assert.ok((await countTerms(graph, mix[Math.floor(Math.random() * mix.length)]!, strategy)) > 0);
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, ask));
  return (1000 * count) / (performance.now() - startedAtMs);
}

async function compare(report: Report, graph: Graph): Promise<void> {
  const { seconds } = report.settings;
  const method = `${COPY_COUNT} copies of LUBM; the median, one query at a time, with all rows read as terms`;
  const latencies = QUERIES.map((name) => {
    const series = strategies.map((strategy) => report.series({ label: `${name}, ${strategy}`, unit: 'ms', method }));
    report.everyRound(async () => {
      const medians = await medianLatenciesMs(graph, lubmQuery(name), seconds);
      medians.forEach((latencyMs, at) => series[at]!.samples.push(latencyMs));
    });
    return series;
  });
  const mix = lightMix();
  for (const text of mix) await countTerms(graph, text, 'auto');
  for (const strategy of strategies) {
    const method = `L4-L6 with random constants, ${IN_FLIGHT} at a time, all given to one node`;
    report.measure({ label: `light mix, ${strategy}`, unit: 'queries/s', method }, () =>
      rateOf(graph, mix, strategy, seconds),
    );
  }
  await report.warmUp();
  await report.runRounds();
  for (const [read, ship, auto] of latencies)
    report.ratio(auto!, median(read!.samples) < median(ship!.samples) ? read! : ship!, { atMost: 1.2 });
}

interface Nodes extends AsyncDisposable {
  graph: Graph;
  pathOf(name: string): string;
  load(path: string): Promise<LoadResult>;
}

/** One node here, and two in processes of their own. */
async function startNodes(): Promise<Nodes> {
  const engine = await Engine.start({ name: 'a', transports: ['tcp'] });
  const others = await Promise.all(['b', 'c'].map((name) => spawnNode({ name })));
  const members = [engine, ...others].map(({ address }) => address);
  const opening = Promise.all(others.map((node) => node.open(members)));
  const [graph] = await Promise.all([Graph.open({ cluster: { engine, members } }), opening]);
  const folder = mkdtempSync(join(tmpdir(), 'farlane-bench-'));
  return {
    graph,
    pathOf: (name: string) => join(folder, name),
    load: async (path: string) => (await Promise.all([graph, ...others].map((node) => node.load(path))))[0]!,
    async [Symbol.asyncDispose]() {
      rmSync(folder, { recursive: true });
      await graph.close();
      await Promise.all([engine.close(), ...others.map((node) => node.kill())]);
    },
  };
}

/** With `layerEvery`, each so many triples one is held back for a second load. */
async function loadLubm(nodes: Nodes, copyCount: number, layerEvery?: number): Promise<void> {
  const path = nodes.pathOf('lubm.nt');
  await writeLubm(path, copyCount);
  if (layerEvery === undefined) return void (await nodes.load(path));
  const lines = readFileSync(path, 'utf8').split('\n');
  for (const isLate of [false, true]) {
    writeFileSync(path, lines.filter((_, at) => (at % layerEvery === 0) === isLate).join('\n'));
    await nodes.load(path);
  }
}

async function checkAnswers(graph: Graph): Promise<void> {
  const { queries } = lubmExpected(COPY_COUNT);
  for (const name of QUERIES) {
    for (const strategy of strategies)
      assert.deepEqual(lubmAnswer(await select(graph, lubmQuery(name), { strategy })), queries[name]);
  }
}

export const graphCluster: Row = {
  name: 'graph-cluster',
  title: 'a graph in three processes over TCP: reads, shipping and the choice',
  whyNot: () => needs('lubm').skip,
  async run(report) {
    await using nodes = await startNodes();
    await loadLubm(nodes, COPY_COUNT);
    await checkAnswers(nodes.graph);
    await compare(report, nodes.graph);
  },
};

export const graphClusterLayers: Row = {
  name: 'graph-cluster-layers',
  title: 'a graph in three processes over TCP: queries with 1% of it not merged yet',
  whyNot: () => needs('lubm').skip,
  async run(report) {
    await using flat = await startNodes();
    await using layered = await startNodes();
    await loadLubm(flat, COPY_COUNT);
    await loadLubm(layered, COPY_COUNT, 100);
    await checkAnswers(layered.graph);
    const method = `${COPY_COUNT} copies of LUBM, of which every 100th triple came in a second load; the median`;
    const pairs = QUERIES.flatMap((name) => {
      const [own, reference] = Object.entries({ layered, flat }).map(([kind, { graph }]) => {
        const series = strategies.map((strategy) =>
          report.series({ label: `${name}, ${strategy}, ${kind}`, unit: 'ms', method }),
        );
        report.everyRound(async () => {
          const medians = await medianLatenciesMs(graph, lubmQuery(name), report.settings.seconds);
          medians.forEach((latencyMs, at) => series[at]!.samples.push(latencyMs));
        });
        return series;
      });
      return own!.map((series, at) => [series, reference![at]!] as const);
    });
    await report.warmUp();
    await report.runRounds();
    for (const [series, reference] of pairs) report.ratio(series, reference, { atMost: 1.5 });
  },
};

export const graphClusterLoads: Row = {
  name: 'graph-cluster-loads',
  title: 'a graph in three processes over TCP: loading one triple, whatever its size',
  whyNot: () => needs('lubm').skip,
  async run(report) {
    await using small = await startNodes();
    await using large = await startNodes();
    await loadLubm(small, 1);
    await loadLubm(large, 20);
    let count = 0;
    const [onSmall, onLarge] = [small, large].map((nodes) => {
      const label = `one triple into ${nodes.graph.stats().quadCount.toLocaleString('en')}`;
      const method = 'a file with a new subject and object, until all nodes have it, with no folders; the median';
      return report.measure({ label, unit: 'ms', method }, async () => {
        const [path, samples] = [nodes.pathOf('one.nt'), [] as number[]];
        for (
          const endsAtMs = performance.now() + 1000 * report.settings.seconds;
          performance.now() < endsAtMs;
          count++
        ) {
          writeFileSync(path, `<urn:s${count}> <urn:p> "${count}" .\n`);
          const startedAtMs = performance.now();
          assert.equal((await nodes.load(path)).addedCount, 1);
          samples.push(performance.now() - startedAtMs);
        }
        return median(samples);
      });
    });
    await report.warmUp();
    await report.runRounds();
    report.ratio(onLarge!, onSmall!, { atMost: 1.2 });
  },
};
