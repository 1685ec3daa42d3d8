// Draws docs/headline.svg from the files of `npm run bench -- --output FILE`, and keeps its figures in docs/headline.json.
//   FILE...        results. Of a row that was measured in several, the last counts. With none, it draws headline.json again
//   --into FOLDER  in place of docs
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { drawBars } from './lib/bar-chart.js';
import { findRow, readJson, readRun } from './lib/bench-runs.js';
import { root } from './lib/files.js';

/** A bar names a row of the benchmark, and one of its comparisons in which more is better for Farlane. */
const bar = (label, row, comparison) => ({ label, row, comparison });
const bothWays = (label, row, comparison) =>
  ['read', 'write'].map((op) => bar(`${label}, ${op}`, row, new RegExp(`^${op}${comparison}`)));
const lubm = (label, name) => bar(label, 'graph-oxigraph', new RegExp(`^${name}, oxigraph / ${name}, Farlane$`));

const headlines = {
  'The engine over TCP, against Mooncake': [
    ...bothWays('4 KiB pages', 'tcp-4k', ".*Mooncake's load / Mooncake"),
    ...bothWays('64 KiB blocks', 'tcp-64k', ".*Mooncake's load / Mooncake"),
  ],
  'Shared memory, against memcpy': [
    ...bothWays('4 KiB pages', 'shm-4k', ' / memcpy'),
    ...bothWays('1 MiB blocks', 'shm-1m', ' / memcpy'),
  ],
  'Pulling a 2 GiB folder': [
    bar('against rsync', 'store-folder', /^farlane pull \/ rsync$/),
    bar('against curl', 'store-folder', /^farlane pull \/ curl/),
    bar('against a curl for each core', 'store-folder', /^farlane pull \/ \d+ curls$/),
  ],
  'RPC over TCP, against brpc': [
    bar('1 KiB, 64 in flight', 'rpc-tcp-many', /^Farlane \/ brpc$/),
    bar('1 KiB, one at a time', 'rpc-tcp-single', /^Farlane \/ brpc$/),
    bar('1 MiB, 8 in flight, memory released', 'rpc-tcp-large', /^Farlane \/ brpc$/),
  ],
  'SPARQL on LUBM, against oxigraph': [
    lubm('loading', 'loading'),
    ...['L1', 'L2', 'L3', 'L4', 'L5', 'L6', 'L7'].map((name) => lubm(`query ${name}`, name)),
  ],
};

/** Gives the ratio, or else a sentence on why there is none. */
function findRatio(rows, { row: name, comparison }) {
  const { row, problem } = findRow(rows, name);
  if (problem) return { problem };
  const value = row.comparisons.find(({ label }) => comparison.test(label))?.value;
  if (value > 0) return { ratio: Number(value.toPrecision(3)) };
  return { problem: [`${name} has no comparison like ${comparison}`, ...row.notes].join('; ') };
}

function pickFigures(runs) {
  const hosts = new Set(runs.map(({ host }) => host));
  if (hosts.size > 1) throw new Error(`the files are from different hosts: ${[...hosts].join(' and ')}`);
  const rows = runs.flatMap((run) => run.rows);
  const problems = new Set();
  const groups = Object.entries(headlines).map(([title, bars]) => {
    const ratios = bars.map((each) => {
      const { ratio, problem } = findRatio(rows, each);
      if (problem) problems.add(problem);
      return [each.label, ratio];
    });
    return [title, Object.fromEntries(ratios)];
  });
  if (problems.size > 0) throw new Error(['headline figures are missing:', ...problems].join('\n  '));
  return { host: runs[0].host, ratios: Object.fromEntries(groups) };
}

try {
  const options = { into: { type: 'string', default: join(root, 'docs') } };
  const { values, positionals: paths } = parseArgs({ options, allowPositionals: true });
  const figuresPath = join(values.into, 'headline.json');
  const figures = paths.length > 0 ? pickFigures(paths.map(readRun)) : readJson(figuresPath);
  const title = "Farlane's speed, as a multiple of the other's";
  writeFileSync(join(values.into, 'headline.svg'), drawBars({ title, footnote: figures.host, groups: figures.ratios }));
  writeFileSync(figuresPath, `${JSON.stringify(figures, null, 2)}\n`);
} catch (error) {
  console.error(`draw-chart: ${error.message}`);
  process.exitCode = 1;
}
