// What needs more than Debian's Python. It installs the oldest supported one into build/, from conda-forge.
//   lint     ruff on all Python, and mypy on the package
//   format   ruff's formatter
//   torch    the built tests that need torch
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { installFromConda } from './lib/conda.js';
import { filesIn, root } from './lib/files.js';

const PACKAGES = ['python=3.10', 'ruff', 'mypy', 'numpy', 'pytest', 'pytorch-cpu', 'safetensors'];
const prefix = join(root, 'build/python');
const python = join(prefix, 'bin/python');

function run(program, words, options) {
  if (spawnSync(program, words, { cwd: root, stdio: 'inherit', ...options }).status !== 0) process.exitCode = 1;
}

const tasks = {
  lint() {
    run(python, ['-m', 'ruff', 'check', '--quiet']);
    run(python, ['-m', 'ruff', 'format', '--check', '--quiet']);
    run(python, ['-m', 'mypy', '--no-error-summary'], { cwd: join(root, 'python') });
  },
  format: () => run(python, ['-m', 'ruff', 'format', '--quiet']),
  torch() {
    const needsTorch = (file) => /\b(torch|safetensors)\b/.test(readFileSync(join(root, file), 'utf8'));
    const files = filesIn('python/tests', /(^|\/)test_\w+\.py$/).filter(needsTorch);
    files.push('test/cli/safetensors.test.ts');
    run(process.execPath, ['scripts/test.js', ...files], { env: { ...process.env, PYTHON: python } });
  },
};

const task = process.argv[2];
if (!Object.hasOwn(tasks, task)) {
  console.error(`check-python: give one of ${Object.keys(tasks).join(', ')}`);
  process.exit(2);
}
// Where these can be imported, no test is skipped for lack of them.
const modules = task === 'torch' ? 'numpy, pytest, safetensors, torch' : 'mypy, ruff';
const works = () => spawnSync(python, ['-c', `import ${modules}`]).status === 0;
if (installFromConda(prefix, PACKAGES, works)) tasks[task]();
else console.log(`SKIPPED: Python's ${task} step, whose programs could not be installed`);
