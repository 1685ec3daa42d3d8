import assert from 'node:assert/strict';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { lubmExpected, writeLubm } from '../../test/graph/lubm.js';
import { runProgram } from '../../test/support/programs.js';
import { needs } from '../../test/support/requirements.js';
import type { GraphEngine, GraphFigures } from '../graph-main.js';
import { median, type Report, type Series } from '../report.js';
import type { Row } from '../row.js';

const SCRIPT = fileURLToPath(new URL('../graph-main.js', import.meta.url));
const QUERIES = ['L1', 'L2', 'L3', 'L4', 'L5', 'L6', 'L7'];
/** These start from one constant, and have the same answer at any scale. */
const LIGHT_QUERIES = ['L4', 'L5', 'L6'];
const GROWING_ANSWERS = ['L2', 'L7'];
const FLAT = { atMost: 1.5 };

type Samples = Record<'load' | 'memory', Series> & { queries: Series[] };

class LubmFiles implements AsyncDisposable {
  private constructor(private readonly folder: string) {}

  static async create(): Promise<LubmFiles> {
    return new LubmFiles(await mkdtemp(join(tmpdir(), 'farlane-lubm-')));
  }

  async write(copyCount: number): Promise<string> {
    const path = join(this.folder, `${copyCount}.nt`);
    await writeLubm(path, copyCount);
    return path;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return rm(this.folder, { recursive: true });
  }
}

async function measure(report: Report, engine: GraphEngine, paths: string[]): Promise<GraphFigures[]> {
  const { stdout } = await runProgram([process.execPath, SCRIPT, engine, String(report.settings.seconds), ...paths]);
  return JSON.parse(stdout) as GraphFigures[];
}

function querySeries(report: Report, owner: string): Series[] {
  const method = 'the median run, every term of every row read';
  return QUERIES.map((name) => report.series({ label: `${name}, ${owner}`, unit: 'ms', method }));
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
  await using files = await LubmFiles.create();
  const path = await files.write(10);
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
  let product = 1;
  for (const [index, series] of ours.queries.entries()) {
    report.ratio(theirs.queries[index]!, series, { atLeast: 1 });
    product *= median(theirs.queries[index]!.samples) / median(series.samples);
  }
  report.judge('the geometric mean of those seven', product ** (1 / QUERIES.length), 'x', { atLeast: 10 });
}

async function runGrowth(report: Report): Promise<void> {
  await using files = await LubmFiles.create();
  const paths = [await files.write(100), await files.write(10)];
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

const whyNot = (): string | undefined => needs('shared-data').skip;

export const graphRows: readonly Row[] = [
  { name: 'graph-oxigraph', title: 'LUBM on one node, beside oxigraph', whyNot, run: runBesideOxigraph },
  { name: 'graph-growth', title: 'LUBM on one node, from 10 to 100 copies', whyNot, run: runGrowth },
];
