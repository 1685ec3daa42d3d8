// Draws docs/cache-hits.svg from the files of `npm run bench -- cache-trace cache-capacities --output FILE`.
//   FILE...        results
//   --into FOLDER  in place of docs
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { findRow, readRun } from './lib/bench-runs.js';
import { root } from './lib/files.js';
import { drawCard, element } from './lib/svg.js';

const PLOT = { left: 64, right: 730, top: 56, bottom: 316, inset: 36 };
const PERCENT_STEP = 10;

function pickFigures(rows) {
  const series = ['cache-trace', 'cache-capacities'].flatMap((name) => {
    const { row, problem } = findRow(rows, name);
    if (problem) throw new Error(problem);
    return row.series;
  });
  const percentOf = (wanted) => series.find(({ label }) => label === wanted).median;
  const capacities = series.flatMap(({ label }) => /^cache, (\d+) blocks$/.exec(label)?.[1] ?? []).map(Number);
  const points = capacities
    .sort((first, second) => first - second)
    .map((capacity) => ({
      capacity,
      cache: percentOf(`cache, ${capacity} blocks`),
      lru: percentOf(`one LRU, ${capacity} blocks`),
    }));
  return { points, unlimited: percentOf('no limit') };
}

function draw({ points, unlimited }) {
  const { left, right, top, bottom, inset } = PLOT;
  const [least, most] = [points[0].capacity, points.at(-1).capacity];
  const highest = Math.ceil(unlimited / PERCENT_STEP) * PERCENT_STEP;
  const xOf = (capacity) =>
    left + inset + ((right - left - 2 * inset) * Math.log(capacity / least)) / Math.log(most / least);
  const yOf = (percent) => bottom - ((bottom - top) * percent) / highest;
  const across = (percent) => ({ x1: left, x2: right, y1: yOf(percent), y2: yOf(percent) });
  const note = (x, y, anchor, text) => element('text', { class: 'note', x, y, 'text-anchor': anchor }, text);
  const dot = (x, y) => element('circle', { class: 'faster', cx: x, cy: y, r: 5 });
  const line = (from, to) => element('line', { class: 'even', x1: from[0], y1: from[1], x2: to[0], y2: to[1] });

  const percents = Array.from({ length: highest / PERCENT_STEP + 1 }, (_, index) => index * PERCENT_STEP);
  const lru = points.map(({ capacity, lru }) => [xOf(capacity), yOf(lru)]);
  const [legendX, legendY] = [right - 210, bottom - 42];
  const elements = [
    ...percents.flatMap((percent) => [
      element('line', { class: 'grid', ...across(percent) }),
      note(left - 8, yOf(percent) + 4, 'end', `${percent}%`),
    ]),
    element('line', { class: 'even', 'stroke-dasharray': '2 4', ...across(unlimited) }),
    note(left + 4, yOf(unlimited) + 15, 'start', `With no limit, ${unlimited.toFixed(1)}%`),
    ...lru.slice(1).map((to, index) => line(lru[index], to)),
    ...points.flatMap(({ capacity, cache }) => [
      dot(xOf(capacity), yOf(cache)),
      element('text', { x: xOf(capacity) + 8, y: yOf(cache) + 18 }, `${cache.toFixed(1)}%`),
      note(xOf(capacity), bottom + 16, 'middle', capacity.toLocaleString('en-US')),
    ]),
    note((left + right) / 2, bottom + 34, 'middle', 'Capacity, in blocks of 512 tokens (logarithmic scale)'),
    dot(legendX, legendY),
    element('text', { x: legendX + 20, y: legendY + 4 }, 'Farlane, on three holders'),
    line([legendX - 12, legendY + 22], [legendX + 12, legendY + 22]),
    element('text', { x: legendX + 20, y: legendY + 26 }, 'One plain LRU'),
  ];
  const footnote = "Mooncake's conversation trace. Only a request's unbroken leading blocks count as hits.";
  return drawCard({ title: 'Hit ratio against capacity', footnote, bottom: bottom + 38 }, elements);
}

try {
  const options = { into: { type: 'string', default: join(root, 'docs') } };
  const { values, positionals: paths } = parseArgs({ options, allowPositionals: true });
  writeFileSync(join(values.into, 'cache-hits.svg'), draw(pickFigures(paths.flatMap((path) => readRun(path).rows))));
} catch (error) {
  console.error(`draw-cache-hits: ${error.message}`);
  process.exitCode = 1;
}
