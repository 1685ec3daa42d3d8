import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Engine } from 'farlane';
import { Graph } from 'farlane/graph';
import { select, spawnNode, strategies } from '../../test/graph/cluster-rig.js';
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

async function run(report: Report): Promise<void> {
  await using engine = await Engine.start({ name: 'a', transports: ['tcp'] });
  await using second = await spawnNode({ name: 'b' });
  await using third = await spawnNode({ name: 'c' });
  const members = [engine, second, third].map(({ address }) => address);
  const opened = await Promise.all([
    Graph.open({ cluster: { engine, members } }),
    second.open(members),
    third.open(members),
  ]);
  await using graph = opened[0];
  const folder = mkdtempSync(join(tmpdir(), 'farlane-bench-'));
  try {
    const path = join(folder, 'lubm.nt');
    await writeLubm(path, COPY_COUNT);
    await Promise.all([graph, second, third].map((node) => node.load(path)));
  } finally {
    rmSync(folder, { recursive: true });
  }
  const { queries } = lubmExpected(COPY_COUNT);
  for (const name of QUERIES) {
    for (const strategy of strategies)
      assert.deepEqual(lubmAnswer(await select(graph, lubmQuery(name), { strategy })), queries[name]);
  }
  await compare(report, graph);
}

export const graphCluster: Row = {
  name: 'graph-cluster',
  title: 'a graph in three processes over TCP: reads, shipping and the choice',
  whyNot: () => needs('lubm').skip,
  run,
};
