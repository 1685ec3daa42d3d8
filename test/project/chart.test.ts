import assert from 'node:assert/strict';
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { runProgram } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';

function makeFolder(context: TestContext) {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-chart-'));
  context.after(() => rmSync(folder, { recursive: true }));
  return folder;
}

function draw(folder: string, ...runs: unknown[]) {
  const paths = runs.map((_, index) => join(folder, `${index}.json`));
  paths.forEach((path, index) => writeFileSync(path, JSON.stringify(runs[index])));
  return runProgram([process.execPath, join(projectRoot, 'scripts/draw-chart.js'), '--into', folder, ...paths]);
}

const row = (name: string, ratios: Record<string, number>, notes: string[] = []) => ({
  name,
  notes,
  comparisons: Object.entries(ratios).map(([label, value]) => ({ label, value })),
});
const ratiosOf = (labels: string[], value: number) => Object.fromEntries(labels.map((label) => [label, value]));
const getAndPut = (labelOf: (op: string) => string, value: number) => ratiosOf(['get', 'put'].map(labelOf), value);
const mooncake = { "read, Mooncake's load / Mooncake read": 10, "write, Mooncake's load / Mooncake write": 100 };
const cache = {
  ...getAndPut((op) => `cache ${op} / engine ${op}`, 0.5),
  ...getAndPut((op) => `cache ${op} / Mooncake ${op}`, 4),
  ...getAndPut((op) => `cache ${op}, one at a time / Mooncake ${op}, one at a time`, 3),
  ...{ 'cache get / Redis get': 1.2345, 'cache put / Redis put': 0.998 },
};
const host = 'a <made-up> host';
const rows = [
  ...['tcp-4k', 'tcp-64k'].map((name) => row(name, mooncake)),
  ...['4k', '64k', '1m'].map((size) => row(`cache-tcp-${size}`, cache)),
  ...['4k', '64k', '1m'].map((size) =>
    row(
      `python-tcp-${size}`,
      getAndPut((op) => `stand-in ${op} / Mooncake ${op}`, 2),
    ),
  ),
  ...['4k', '64k'].map((size) => row(`python-engine-${size}`, { 'stand-in / Mooncake': 2 })),
  ...['many', 'single', 'large'].map((name) => row(`rpc-tcp-${name}`, { 'Farlane / brpc': 5, 'no release / brpc': 2 })),
  row('store-folder', { 'farlane pull / rsync': 2, 'farlane pull / 16 curls': 0.1 }),
  row('graph-shop', { 'the geometric mean of those 62': 8 }),
];

test('the chart has the strongest peer and the range of the runs, on a logarithmic scale', async (context) => {
  const folder = makeFolder(context);
  const failed = { ...row('tcp-4k', {}), failure: 'it broke' };
  const again = row('graph-shop', { 'the geometric mean of those 62': 6 });
  await draw(folder, { host, rows: rows.slice(0, 3) }, { host, rows: [...rows.slice(3), failed, again] });
  const { ratios } = JSON.parse(readFileSync(join(folder, 'headline.json'), 'utf8')) as {
    ratios: Record<string, Record<string, number[]>>;
  };
  assert.deepEqual(Object.values(ratios)[0]!['1 MiB, get'], [1.23]);
  assert.deepEqual(ratios['RPC over TCP, against brpc']!['1 MiB, 8 in flight'], [2]);

  const svg = readFileSync(join(folder, 'headline.svg'), 'utf8');
  assert.ok(!svg.includes('<made-up>'));
  assert.match(svg, />6\.0x to 8\.0x</);
  const even = Number(/class="even" x1="([\d.]+)"/.exec(svg)![1]);
  const reachOf = (text: string) => {
    const [, kind, x, width] = new RegExp(`"(\\w+)" x="(\\S+)" \\S+ width="(\\S+)".*\n.*\n.*>${text}<`).exec(svg)!;
    return Number(x) + (kind === 'faster' ? Number(width) : 0) - even;
  };
  assert.ok(reachOf('10x') > 50);
  assert.ok(Math.abs(reachOf('100x') - 2 * reachOf('10x')) < 1);
  assert.ok(Math.abs(reachOf('0.10x') + reachOf('10x')) < 1);
  assert.ok(reachOf('0.99x') <= 0);
});

test('the chart names every headline that is missing, and draws nothing', async (context) => {
  const folder = makeFolder(context);
  const lacking = [row('tcp-64k', {}, ['set MOONCAKE_BENCH']), { ...row('cache-tcp-4k', {}), skipped: 'no compiler' }];
  await assert.rejects(
    draw(folder, { host, rows: [...lacking, ...rows.slice(3)] }),
    /cache-tcp-4k was skipped: no compiler\n.*tcp-4k is in none of the files\n.*tcp-64k has no .*set MOONCAKE_BENCH/,
  );
  await assert.rejects(draw(folder, { host, rows }, { host: 'another', rows }), /different hosts/);
  await assert.rejects(draw(folder, []), /0\.json does not hold the results/);
  assert.ok(!existsSync(join(folder, 'headline.svg')));
});
