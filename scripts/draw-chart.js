// Draws docs/headline.svg from the files of `npm run bench -- --output FILE`, and keeps its figures in docs/headline.json.
//   FILE...        results. A row that is in several gets their range. With none, it draws headline.json again
//   --into FOLDER  in place of docs
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { drawBars } from './lib/bar-chart.js';
import { findRow, readJson, readRun } from './lib/bench-runs.js';
import { root } from './lib/files.js';
import { headlines } from './lib/headlines.js';

/** Some labels count the host's cores, or the benchmark's queries. */
const withoutNumbers = (label) => label.replace(/\d+/g, 'N');

/** Gives the ratio of each run that has measured the row, or else a sentence on why there is none. */
function findRatios(rows, { row: name, comparisons }) {
  const { problem } = findRow(rows, name);
  if (problem) return { problem };
  const ratios = [];
  for (const row of rows.filter((each) => each.name === name && !each.skipped && !each.failure)) {
    const values = comparisons.map(
      (wanted) => row.comparisons.find(({ label }) => withoutNumbers(label) === wanted)?.value,
    );
    const missing = comparisons[values.findIndex((value) => !(value > 0))];
    if (missing) return { problem: [`${name} has no comparison "${missing}"`, ...row.notes].join('; ') };
    ratios.push(Number(Math.min(...values).toPrecision(3)));
  }
  return { ratios };
}

function pickFigures(runs) {
  const hosts = new Set(runs.map(({ host }) => host));
  if (hosts.size > 1) throw new Error(`the files are from different hosts: ${[...hosts].join(' and ')}`);
  const rows = runs.flatMap((run) => run.rows);
  const problems = new Set();
  const groups = Object.entries(headlines).map(([title, bars]) => {
    const entries = bars.map((each) => {
      const { ratios, problem } = findRatios(rows, each);
      if (problem) problems.add(problem);
      return [each.label, ratios];
    });
    return [title, Object.fromEntries(entries)];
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
