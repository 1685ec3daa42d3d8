// Runs the quick tests on each supported version of Node but the running one, which `npm test` covers.
// It installs them into build/, from conda-forge, with micromamba.
import { spawnSync } from 'node:child_process';
import { delimiter, dirname, join } from 'node:path';
import { installFromConda } from './lib/conda.js';
import { root } from './lib/files.js';

const MAJORS = [20, 22, 24];

const versionOf = (node) => spawnSync(node, ['--version'], { encoding: 'utf8' }).stdout?.trim();

function findNode(major) {
  const prefix = join(root, `build/node/${major}`);
  const node = join(prefix, 'bin/node');
  const works = () => versionOf(node)?.startsWith(`v${major}.`);
  return installFromConda(prefix, [`nodejs=${major}`], works) ? node : undefined;
}

for (const major of MAJORS.filter((each) => !process.version.startsWith(`v${each}.`))) {
  const node = findNode(major);
  if (!node) {
    console.log(`SKIPPED: the quick tests on Node ${major}, which could not be installed`);
    continue;
  }
  console.log(`The quick tests on Node ${versionOf(node)}`);
  const env = { ...process.env, PATH: dirname(node) + delimiter + process.env.PATH };
  const { status } = spawnSync(node, ['scripts/test.js', '--quick'], { cwd: root, env, stdio: 'inherit' });
  if (status !== 0) process.exitCode = 1;
}
