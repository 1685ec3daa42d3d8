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
const mooncake = { "read, Mooncake's load / Mooncake read": 10, "write, Mooncake's load / Mooncake write": 100 };
const memcpy = { 'read, one at a time / memcpy': 9, 'read / memcpy': 1.2345, 'write / memcpy': 0.998 };
const lubm = ['loading', 'L1', 'L2', 'L3', 'L4', 'L5', 'L6', 'L7'].map(
  (name) => [`${name}, oxigraph / ${name}, Farlane`, 3] as const,
);
const host = 'a <made-up> host';
const rows = [
  ...['tcp-4k', 'tcp-64k'].map((name) => row(name, mooncake)),
  ...['shm-4k', 'shm-1m'].map((name) => row(name, memcpy)),
  ...['many', 'single', 'large'].map((name) => row(`rpc-tcp-${name}`, { 'Farlane / brpc': 2 })),
  row('store-folder', { 'farlane pull / rsync': 2, 'farlane pull / curl': 2, 'farlane pull / 2 curls': 0.1 }),
  row('graph-oxigraph', Object.fromEntries(lubm)),
];

test('the chart takes its ratios from several files, and draws them to a logarithmic scale', async (context) => {
  const folder = makeFolder(context);
  const failed = { ...row('tcp-4k', {}), failure: 'it broke' };
  await draw(folder, { host, rows: rows.slice(0, 3) }, { host, rows: [...rows.slice(3), failed] });
  const { ratios } = JSON.parse(readFileSync(join(folder, 'headline.json'), 'utf8')) as {
    ratios: Record<string, Record<string, number>>;
  };
  assert.equal(ratios['Shared memory, against memcpy']!['1 MiB blocks, read'], 1.23);

  const svg = readFileSync(join(folder, 'headline.svg'), 'utf8');
  assert.ok(!svg.includes('<made-up>'));
  const even = Number(/class="even" x1="([\d.]+)"/.exec(svg)![1]);
  const reachOf = (text: string) => {
    const [, kind, x, width] = new RegExp(`"(\\w+)" x="(\\S+)" \\S+ width="(\\S+)".*\n.*>${text}<`).exec(svg)!;
    return Number(x) + (kind === 'faster' ? Number(width) : 0) - even;
  };
  assert.ok(reachOf('10x') > 50);
  assert.ok(Math.abs(reachOf('100x') - 2 * reachOf('10x')) < 1);
  assert.ok(Math.abs(reachOf('0.10x') + reachOf('10x')) < 1);
  assert.ok(reachOf('0.99x') <= 0);
});

test('the chart names every headline that is missing, and draws nothing', async (context) => {
  const folder = makeFolder(context);
  const lacking = [row('tcp-64k', {}, ['set MOONCAKE_BENCH']), { ...row('shm-4k', {}), skipped: 'no compiler' }];
  await assert.rejects(
    draw(folder, { host, rows: [...lacking, ...rows.slice(3)] }),
    /tcp-4k is in none of the files\n.*tcp-64k has no .*set MOONCAKE_BENCH\n[^]*shm-4k was skipped: no compiler/,
  );
  await assert.rejects(draw(folder, { host, rows }, { host: 'another', rows }), /different hosts/);
  await assert.rejects(draw(folder, []), /0\.json does not hold the results/);
  assert.ok(!existsSync(join(folder, 'headline.svg')));
});
