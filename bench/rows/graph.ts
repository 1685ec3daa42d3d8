import assert from 'node:assert/strict';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { lubmExpected, writeLubm } from '../../test/graph/lubm.js';
import { shopQueries, shopText } from '../../test/graph/shop.js';
import { runProgram } from '../../test/support/programs.js';
import { needs } from '../../test/support/requirements.js';
import type { GraphFigures } from '../graph/lubm-main.js';
import type { ShopFigures, ShopFiles } from '../graph/shop-main.js';
import type { GraphEngine } from '../graph/stores.js';
import { median, type Report, type Series } from '../report.js';
import type { Row } from '../row.js';

const SHOP_PRODUCTS = { 'n-triples': 20_000, 'n-quads': 2000 };
const QUERIES = ['L1', 'L2', 'L3', 'L4', 'L5', 'L6', 'L7'];
/** These start from one constant, and have the same answer at any scale. */
const LIGHT_QUERIES = ['L4', 'L5', 'L6'];
const GROWING_ANSWERS = ['L2', 'L7'];
const METHOD = 'the median run, every term of every row read';
const FLAT = { atMost: 1.5 };

type ShopFormat = keyof typeof SHOP_PRODUCTS;
type Samples = Record<'load' | 'memory', Series> & { queries: Series[] };

class DataFiles implements AsyncDisposable {
  private constructor(private readonly folder: string) {}

  static async create(): Promise<DataFiles> {
    return new DataFiles(await mkdtemp(join(tmpdir(), 'farlane-graph-')));
  }

  async writeLubm(copyCount: number): Promise<string> {
    const path = join(this.folder, `${copyCount}.nt`);
    await writeLubm(path, copyCount);
    return path;
  }

  /** Gives the path of its `ShopFiles`. */
  async writeShop(state: 'flat' | 'changed'): Promise<string> {
    const write = (format: ShopFormat): Promise<ShopFiles['quads']> =>
      state === 'flat' ? this.#writeFlat(format) : this.#writeEarlier(format);
    const files: ShopFiles = { triples: await write('n-triples'), quads: await write('n-quads') };
    const path = join(this.folder, `${state}.json`);
    await writeFile(path, JSON.stringify(files));
    return path;
  }

  async #writeFlat(format: ShopFormat): Promise<ShopFiles['quads']> {
    const path = join(this.folder, format === 'n-quads' ? 'shop.nq' : 'shop.nt');
    await writeFile(path, [...shopText(SHOP_PRODUCTS[format], format)].join(''));
    return { path, updates: [] };
  }

  /** A shop that differs from the flat one in 1% of its quads, spread evenly, and the updates that make it the same. */
  async #writeEarlier(format: ShopFormat): Promise<ShopFiles['quads']> {
    const all = new Set([...shopText(SHOP_PRODUCTS[format], format)].flatMap((text) => text.split(/(?<=\n)/)));
    const [lines, updates, lastObjects] = [[] as string[], [] as string[], new Map<string, string>()];
    const shape = format === 'n-quads' ? /^(\S+) (\S+) (.+) (\S+) \.\n$/ : /^(\S+) (\S+) (.+) ()\.\n$/;
    for (const line of all) {
      const [, subject, predicate, object, graph] = shape.exec(line)!;
      const old = lastObjects.get(predicate!) ?? '"old"';
      const oldLine = line.replace(`${predicate} ${object}`, `${predicate} ${old}`);
      const data = (term: string): string => `${subject} ${predicate} ${term}`;
      const block = (term: string): string => (graph ? `{ GRAPH ${graph} { ${data(term)} } }` : `{ ${data(term)} }`);
      const isChanged = updates.length < lines.length / 200 && !all.has(oldLine);
      lines.push(isChanged ? oldLine : line);
      if (isChanged) updates.push(`DELETE DATA ${block(old)}; INSERT DATA ${block(object!)}`);
      if (object !== old && lines.length % 7 === 0) lastObjects.set(predicate!, object!);
    }
    const path = join(this.folder, format === 'n-quads' ? 'earlier.nq' : 'earlier.nt');
    await writeFile(path, lines.join(''));
    return { path, updates };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return rm(this.folder, { recursive: true });
  }
}

async function runScript(name: string, report: Report, engine: GraphEngine, paths: string[]): Promise<unknown> {
  const script = fileURLToPath(new URL(`../graph/${name}-main.js`, import.meta.url));
  const { stdout } = await runProgram([process.execPath, script, engine, String(report.settings.seconds), ...paths]);
  return JSON.parse(stdout);
}

const measure = (report: Report, engine: GraphEngine, paths: string[]): Promise<GraphFigures[]> =>
  runScript('lubm', report, engine, paths) as Promise<GraphFigures[]>;

const geometricMean = (ratios: number[]): number =>
  Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);

const ratioOf = (one: Series, other: Series): number => median(one.samples) / median(other.samples);

function querySeries(report: Report, owner: string): Series[] {
  return QUERIES.map((name) => report.series({ label: `${name}, ${owner}`, unit: 'ms', method: METHOD }));
}

function samplesOf(report: Report, owner: string): Samples {
  return {
    load: report.series({ label: `loading, ${owner}`, unit: 's', method: 'one N-Triples file, in a new process' }),
    memory: report.series({
      label: `memory, ${owner}`,
      unit: 'B/triple',
      method: 'all that is resident after loading',
    }),
    queries: querySeries(report, owner),
  };
}

function addQueries(series: Series[], { queries }: GraphFigures): void {
  QUERIES.forEach((name, index) => series[index]!.samples.push(queries[name]!.ms));
}

function add({ load, memory, queries }: Samples, figures: GraphFigures): void {
  load.samples.push(figures.loadSeconds);
  memory.samples.push(figures.residentBytes / figures.tripleCount);
  addQueries(queries, figures);
}

function checkTenCopies({ tripleCount, queries }: GraphFigures): void {
  const expected = lubmExpected(10);
  assert.equal(tripleCount, expected.triples);
  for (const name of QUERIES) assert.deepEqual(queries[name]!.answer, expected.queries[name], name);
}

async function runBesideOxigraph(report: Report): Promise<void> {
  await using files = await DataFiles.create();
  const path = await files.writeLubm(10);
  const enter = (engine: GraphEngine): Samples => {
    const samples = samplesOf(report, engine);
    report.everyRound(async () => {
      const [figures] = await measure(report, engine, [path]);
      checkTenCopies(figures!);
      add(samples, figures!);
    });
    return samples;
  };
  const [ours, theirs] = [enter('Farlane'), enter('oxigraph')];
  await report.runRounds();
  report.ratio(theirs.load, ours.load, { atLeast: 2 });
  ours.queries.forEach((series, index) => report.ratio(theirs.queries[index]!, series, { atLeast: 1 }));
  const mean = geometricMean(ours.queries.map((series, index) => ratioOf(theirs.queries[index]!, series)));
  report.judge('the geometric mean of those seven', mean, 'x', { atLeast: 10 });
}

async function runGrowth(report: Report): Promise<void> {
  await using files = await DataFiles.create();
  const paths = [await files.writeLubm(100), await files.writeLubm(10)];
  const [large, small] = [samplesOf(report, '100 copies'), querySeries(report, '10 copies')];
  let dataGrowth = NaN;
  report.everyRound(async () => {
    const [hundred, ten] = (await measure(report, 'Farlane', paths)) as [GraphFigures, GraphFigures];
    checkTenCopies(ten);
    for (const name of ['L3', ...LIGHT_QUERIES])
      assert.deepEqual(hundred.queries[name]!.answer, ten.queries[name]!.answer);
    for (const name of GROWING_ANSWERS)
      assert.equal(hundred.queries[name]!.answer.rows, 10 * ten.queries[name]!.answer.rows);
    dataGrowth = hundred.tripleCount / ten.tripleCount;
    add(large, hundred);
    addQueries(small, ten);
  });
  await report.runRounds();
  report.judge(large.memory.label, median(large.memory.samples), large.memory.unit, { atMost: 100 });
  QUERIES.forEach((name, index) => {
    report.ratio(large.queries[index]!, small[index]!, LIGHT_QUERIES.includes(name) ? FLAT : { atMost: dataGrowth });
  });
}

/** One process in each round. Its shops, which go by their labels, take turns at each query. */
interface ShopRun {
  engine: GraphEngine;
  shops: Record<string, string>;
}

/** Gives each query's series by the shops' labels. All shops must give the same answers. */
async function timeShops(report: Report, runs: ShopRun[]): Promise<[name: string, series: Record<string, Series>][]> {
  const labels = runs.flatMap(({ shops }) => Object.keys(shops));
  const shapes = Object.keys(shopQueries).map((name): [string, Record<string, Series>] => [
    name,
    Object.fromEntries(
      labels.map((label) => [label, report.series({ label: `${name}, ${label}`, unit: 'ms', method: METHOD })]),
    ),
  ]);
  const answers = new Map<string, unknown>();
  for (const { engine, shops } of runs) {
    report.everyRound(async () => {
      const figures = (await runScript('shop', report, engine, Object.values(shops))) as ShopFigures;
      for (const [name, series] of shapes) {
        for (const [at, label] of Object.keys(shops).entries()) {
          const { ms, answer } = figures[name]![at]!;
          series[label]!.samples.push(ms);
          if (!answer)
            report.note(`${label} was stopped on ${name}, so its time is too low and its answer is not compared`);
          else if (!answers.has(name)) answers.set(name, answer);
          else assert.deepEqual(answer, answers.get(name), `${label} gave another answer to ${name}`);
        }
      }
    });
  }
  await report.runRounds();
  return shapes;
}

async function runShop(report: Report): Promise<void> {
  await using files = await DataFiles.create();
  const path = await files.writeShop('flat');
  const shapes = await timeShops(report, [
    { engine: 'Farlane', shops: { Farlane: path } },
    { engine: 'oxigraph', shops: { oxigraph: path } },
  ]);
  for (const [, { Farlane, oxigraph }] of shapes) report.ratio(oxigraph!, Farlane!);
  const mean = geometricMean(shapes.map(([, { Farlane, oxigraph }]) => ratioOf(oxigraph!, Farlane!)));
  report.judge(`the geometric mean of those ${shapes.length}`, mean, 'x', { atLeast: 8 });
  const shares = shapes.map(
    ([, { Farlane, oxigraph }]) => median(Farlane!.samples) / (1.5 * median(oxigraph!.samples) + 1),
  );
  const worst = Math.max(...shares);
  report.judge(`the worst shape, ${shapes[shares.indexOf(worst)]![0]} / (1.5 x oxigraph + 1 ms)`, worst, 'x', {
    atMost: 1,
  });
}

async function runUnmerged(report: Report): Promise<void> {
  await using files = await DataFiles.create();
  const shops = { flat: await files.writeShop('flat'), changed: await files.writeShop('changed') };
  const shapes = await timeShops(report, [{ engine: 'Farlane', shops }]);
  const ratios = shapes.map(([, { flat, changed }]) => ratioOf(changed!, flat!));
  const worst = Math.max(...ratios);
  report.judge(`changed / flat, the geometric mean of ${shapes.length}`, geometricMean(ratios), 'x', FLAT);
  report.judge(`changed / flat, the worst shape, ${shapes[ratios.indexOf(worst)]![0]}`, worst, 'x', FLAT);
}

const whyNot = (): string | undefined => needs('lubm').skip;

export const graphRows: readonly Row[] = [
  { name: 'graph-oxigraph', title: 'LUBM on one node, beside oxigraph', whyNot, run: runBesideOxigraph },
  { name: 'graph-growth', title: 'LUBM on one node, from 10 to 100 copies', whyNot, run: runGrowth },
  { name: 'graph-shop', title: 'Everyday queries on a shop, beside oxigraph', run: runShop },
  { name: 'graph-unmerged', title: 'The same with 1% of the shop changed, and not merged', run: runUnmerged },
];
