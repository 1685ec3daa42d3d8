import assert from 'node:assert/strict';
import { copyFileSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { runProgram } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';

test('docs/headline.svg is what docs/headline.json gives', async (context) => {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-chart-'));
  context.after(() => rmSync(folder, { recursive: true }));
  copyFileSync(join(projectRoot, 'docs/headline.json'), join(folder, 'headline.json'));
  await runProgram([process.execPath, join(projectRoot, 'scripts/draw-chart.js'), '--into', folder]);
  const [drawn, kept] = [folder, join(projectRoot, 'docs')].map((place) => join(place, 'headline.svg'));
  assert.equal(readFileSync(kept!, 'utf8'), readFileSync(drawn!, 'utf8'), 'run `node scripts/draw-chart.js`');
});
