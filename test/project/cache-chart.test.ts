import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { runProgram } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';

async function draw(context: TestContext, rows: object[]): Promise<string> {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-chart-'));
  context.after(() => rmSync(folder, { recursive: true }));
  const path = join(folder, 'run.json');
  writeFileSync(path, JSON.stringify({ host: 'any', rows }));
  await runProgram([process.execPath, join(projectRoot, 'scripts/draw-cache-hits.js'), '--into', folder, path]);
  return readFileSync(join(folder, 'cache-hits.svg'), 'utf8');
}

const point = (capacity: number, median: number) => [
  { label: `cache, ${capacity} blocks`, median },
  { label: `one LRU, ${capacity} blocks`, median: median + 1 },
];
const trace = { name: 'cache-trace', series: [...point(1000, 20), { label: 'no limit', median: 38 }] };

test('the plot of hits has a logarithmic capacity and a linear ratio', async (context) => {
  const capacities = { name: 'cache-capacities', series: [...point(10_000, 35), ...point(100, 15)] };
  const svg = await draw(context, [trace, capacities]);
  const dots = Array.from(svg.matchAll(/cx="(\S+)" cy="(\S+)".*\n.*>(\S+)%</g), (match) => match.slice(1).map(Number));
  const [[x0, y0, first], [x1, y1, second], [x2, y2, third]] = dots as [number[], number[], number[]];
  assert.deepEqual([first, second, third], [15, 20, 35]);
  assert.ok(x1! > x0! && Math.abs(x2! - x1! - (x1! - x0!)) < 1);
  assert.ok(y1! < y0! && Math.abs(y2! - y1! - 3 * (y1! - y0!)) < 1);
});

test('the plot of hits names a row that is missing', async (context) => {
  await assert.rejects(draw(context, [trace]), /cache-capacities is in none of the files/);
});
