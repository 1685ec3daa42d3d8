import assert from 'node:assert/strict';
import { closeSync, fdatasyncSync, openSync, readdirSync, statSync, writeSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Graph } from 'farlane/graph';
import { SHOP_PROLOGUE, shopText } from '../../test/graph/shop.js';
import { median, type Report, type Series } from '../report.js';
import type { Row } from '../row.js';

/** A product of the shop comes with about 50 triples. */
const PRODUCTS = { '100,000': 2000, '1 M': 20_000, '10 M': 205_000 };
const WRITERS = 64;
/** Enough for a merge of 1 M triples, and for the collection that follows. */
const SETTLE_MS = 3000;

async function withShops(
  run: (folder: string, files: Record<string, string>) => Promise<void>,
  sizes: string[],
): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), 'farlane-graph-'));
  try {
    const files = Object.fromEntries(sizes.map((size, at) => [size, join(folder, `${at}.nt`)]));
    for (const size of sizes) await writeFile(files[size]!, shopText(PRODUCTS[size as keyof typeof PRODUCTS]));
    await run(folder, files);
  } finally {
    await rm(folder, { recursive: true });
  }
}

let lastNumber = 0;

/** In turn: a new member of the largest class, a new literal of an old subject, and an edge between old vertices. */
function nextTriple(): string {
  const number = ++lastNumber;
  const old = (number * 7919) % PRODUCTS['100,000'];
  return [
    `:new${number} a :Offer`,
    `:p${old} :label "label ${number}"`,
    `:u${old} :likes :p${Math.floor(number / 2000)}`,
  ][number % 3]!;
}

async function change(graph: Graph, verb: 'INSERT' | 'DELETE', triple: string): Promise<number> {
  const startMs = performance.now();
  const { addedCount, deletedCount } = await graph.update(`${SHOP_PROLOGUE}${verb} DATA { ${triple} }`);
  assert.equal(verb === 'INSERT' ? addedCount : deletedCount, 1, triple);
  return performance.now() - startMs;
}

const mean = (samples: number[]): number => samples.reduce((sum, sample) => sum + sample) / samples.length;

async function runOneTriple(report: Report, folder: string, files: Record<string, string>): Promise<void> {
  await using small = await Graph.open();
  await using large = await Graph.open();
  const method = 'the mean of one update after another, in memory, with parsing';
  const [smallSeries, largeSeries] = Object.keys(files).map((size, at) => {
    const graph = [small, large][at]!;
    const series = ['inserting', 'deleting'].map((what) =>
      report.series({ label: `${what} one triple, ${size}`, unit: 'ms', method }),
    );
    report.everyRound(async () => {
      const [triples, insertsMs, deletesMs]: [string[], number[], number[]] = [[], [], []];
      for (const endMs = performance.now() + 1000 * report.settings.seconds; performance.now() < endMs;)
        insertsMs.push(await change(graph, 'INSERT', triples[triples.push(nextTriple()) - 1]!));
      for (const triple of triples) deletesMs.push(await change(graph, 'DELETE', triple));
      series[0]!.samples.push(mean(insertsMs));
      series[1]!.samples.push(mean(deletesMs));
    });
    return series;
  });
  await small.load(files['100,000']!);
  const startMs = performance.now();
  const { addedCount } = await large.load(files['10 M']!);
  const loadSeconds = (performance.now() - startMs) / 1000;
  report.note(`the graphs have ${small.stats().quadCount} and ${addedCount} triples`);

  const path = join(folder, 'kept');
  {
    await using kept = await Graph.open({ path });
    await kept.load(files['10 M']!);
    for (let count = 0; count < 1000; count++) await change(kept, 'INSERT', nextTriple());
  }
  const opening = report.measure(
    { label: 'opening 10 M triples', unit: 's', method: 'with 1,000 updates in the log, from the page cache' },
    async () => {
      const openingMs = performance.now();
      await using kept = await Graph.open({ path });
      assert.equal(kept.stats().quadCount, addedCount + 1000);
      return (performance.now() - openingMs) / 1000;
    },
  );
  await report.warmUp();
  await report.runRounds();
  const loading = report.series({ label: 'loading them', unit: 's', method: 'N-Triples into memory, once' });
  loading.samples.push(loadSeconds);
  largeSeries!.forEach((series, at) => {
    report.judge(series.label, median(series.samples), 'ms', { atMost: 1 });
    report.ratio(series, smallSeries![at]!, { atMost: 1.5 });
  });
  report.ratio(opening, loading, { atMost: 0.1 });
}

async function updatesPerSecond(graph: Graph, writerCount: number, seconds: number): Promise<number> {
  const startMs = performance.now();
  let count = 0;
  const write = async (): Promise<void> => {
    for (; performance.now() < startMs + 1000 * seconds; count++) await change(graph, 'INSERT', nextTriple());
  };
  await Promise.all(Array.from({ length: writerCount }, write));
  return (1000 * count) / (performance.now() - startMs);
}

function syncsPerSecond(path: string): number {
  const [file, startMs] = [openSync(path, 'w'), performance.now()];
  for (let count = 0; count < 200; count++) {
    writeSync(file, Buffer.alloc(128));
    fdatasyncSync(file);
  }
  closeSync(file);
  return (1000 * 200) / (performance.now() - startMs);
}

async function runSharedSyncs(report: Report, folder: string, files: Record<string, string>): Promise<void> {
  await using kept = await Graph.open({ path: join(folder, 'kept') });
  await using inMemory = await Graph.open();
  for (const graph of [kept, inMemory]) await graph.load(files['100,000']!);
  const enter = (label: string, graph: Graph, writerCount: number): Series =>
    report.measure({ label, unit: 'updates/s', method: 'each inserts one triple; merges go on meanwhile' }, () =>
      updatesPerSecond(graph, writerCount, report.settings.seconds),
    );
  const many = enter(`${WRITERS} at once, on disk`, kept, WRITERS);
  const one = enter('one at a time, on disk', kept, 1);
  const memory = enter(`${WRITERS} at once, in memory`, inMemory, WRITERS);
  report.measure({ label: 'the disk alone', unit: 'syncs/s', method: 'appends of 128 bytes, each synced' }, () =>
    Promise.resolve(syncsPerSecond(join(folder, 'probe'))),
  );
  await report.warmUp();
  await report.runRounds();
  report.ratio(many, one);
  report.ratio(many, memory);
  const goal = Math.min(10 * median(one.samples), median(memory.samples));
  report.judge(`${many.label} / the lower of 10x one at a time and memory`, median(many.samples) / goal, 'x', {
    atLeast: 1,
  });
}

async function runSpace(report: Report, folder: string, files: Record<string, string>): Promise<void> {
  const path = join(folder, 'kept');
  const idleBytes = process.memoryUsage.rss();
  await using graph = await Graph.open({ path });
  const [disk, memory] = ['the folder', 'resident memory'].map((what) =>
    ['full', 'after deleting'].map((when) =>
      report.series({ label: `${what}, ${when}`, unit: 'MB', method: 'three quarters of 1 M triples are deleted' }),
    ),
  );
  const sample = async (at: number): Promise<void> => {
    await setTimeout(SETTLE_MS);
    disk![at]!.samples.push(readdirSync(path).reduce((sum, name) => sum + statSync(join(path, name)).size / 1e6, 0));
    memory![at]!.samples.push((process.memoryUsage.rss() - idleBytes) / 1e6);
  };
  report.everyRound(async () => {
    await graph.load(files['1 M']!);
    await sample(0);
    await graph.update(
      `${SHOP_PROLOGUE}DELETE { ?s ?p ?o } WHERE { VALUES ?t { :Offer :Review :Person } ?s a ?t; ?p ?o }`,
    );
    await sample(1);
  });
  await report.runRounds();
  for (const [full, after] of [disk!, memory!]) report.ratio(after!, full!);
}

export const graphUpdateRows: readonly Row[] = [
  {
    name: 'graph-updates',
    title: 'One triple changed, and a folder opened, at 100,000 and 10 M triples',
    run: (report) => withShops((...given) => runOneTriple(report, ...given), ['100,000', '10 M']),
  },
  {
    name: 'graph-syncs',
    title: 'Small updates that are kept on disk',
    leastSeconds: 1,
    run: (report) => withShops((...given) => runSharedSyncs(report, ...given), ['100,000']),
  },
  {
    name: 'graph-space',
    title: 'The space that a deletion gives back',
    run: (report) => withShops((...given) => runSpace(report, ...given), ['1 M']),
  },
];
