// Builds the Python package's pure wheel and its platform wheel, and prints their paths.
//   --output FOLDER   where they go, by default build/wheels
//   --pure            only the pure wheel, which needs no compiler and suits any Node
//   --node PROGRAM    the Node that the platform wheel carries, by default this one
//   --tarball FILE    what `npm pack` has made of this checkout, so that it is not packed again
//   PYTHON            a Python that has pip, setuptools and wheel
import { spawnSync } from 'node:child_process';
import { copyFileSync, cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { root } from './lib/files.js';
import { manylinuxTag } from './lib/manylinux.js';
import { run } from './lib/run.js';
import { assembleRuntime, checkNode, writeLicences } from './lib/wheel-runtime.js';

// The pure wheel has no command, which would hide npm's of the same name.
const ENTRY_POINTS = '[console_scripts]\nfarlane = farlane._agent.launch:run_carried\n';

const scratch = mkdtempSync(join(tmpdir(), 'farlane-wheels-'));

function findPython() {
  const candidates = process.env.PYTHON ? [process.env.PYTHON] : ['python3', '/usr/bin/python3'];
  const found = candidates.find((each) => spawnSync(each, ['-c', 'import setuptools, wheel, pip']).status === 0);
  if (found) return found;
  throw new Error(
    `pip, setuptools and wheel are not all in ${candidates.join(' or ')}. Install them (on Debian: python3-pip), or set PYTHON.`,
  );
}

/** Gives the one thing that `make` leaves in a new folder. */
async function madeBy(make) {
  const folder = mkdtempSync(join(scratch, 'step-'));
  await make(folder);
  return join(folder, readdirSync(folder)[0]);
}

function buildPure(python) {
  // From a copy, since setuptools leaves a build folder behind and packs what is stale in it.
  const source = join(scratch, 'source');
  for (const name of ['pyproject.toml', 'farlane']) {
    cpSync(join(root, 'python', name), join(source, name), { recursive: true });
  }
  copyFileSync(join(root, 'LICENSE'), join(source, 'LICENSE'));
  const offline = ['--no-build-isolation', '--no-index', '--no-deps', '--no-cache-dir', '--disable-pip-version-check'];
  return madeBy((folder) => run(python, ['-m', 'pip', 'wheel', '--quiet', ...offline, '--wheel-dir', folder, source]));
}

/** The pure wheel, with more in it. */
async function buildPlatform(python, { pure, node, tarball }) {
  const tree = await madeBy((folder) => run(python, ['-m', 'wheel', 'unpack', '--dest', folder, pure]));
  const runtime = join(tree, 'farlane/runtime');
  const tag = manylinuxTag(await assembleRuntime(runtime, { node, tarball }));

  const information = join(tree, `${basename(tree)}.dist-info`);
  writeLicences(information, { node, runtime });
  writeFileSync(join(information, 'entry_points.txt'), ENTRY_POINTS);
  const header = readFileSync(join(information, 'WHEEL'), 'utf8')
    .replace('Root-Is-Purelib: true', 'Root-Is-Purelib: false')
    .replace('Tag: py3-none-any', `Tag: py3-none-${tag}`);
  writeFileSync(join(information, 'WHEEL'), header);
  return madeBy((folder) => run(python, ['-m', 'wheel', 'pack', '--dest-dir', folder, tree]));
}

const pack = () => madeBy((folder) => run('npm', ['pack', '--loglevel=error', '--pack-destination', folder]));

try {
  const text = { type: 'string' };
  const flags = parseArgs({ options: { output: text, pure: { type: 'boolean' }, node: text, tarball: text } }).values;
  const node = flags.pure ? undefined : checkNode(flags.node ?? process.execPath);
  const python = findPython();
  const wheels = [await buildPure(python)];
  if (node) {
    const tarball = flags.tarball ? resolve(flags.tarball) : await pack();
    wheels.push(await buildPlatform(python, { pure: wheels[0], node, tarball }));
  }
  const output = resolve(flags.output ?? join(root, 'build/wheels'));
  mkdirSync(output, { recursive: true });
  for (const wheel of wheels) {
    copyFileSync(wheel, join(output, basename(wheel)));
    console.log(join(output, basename(wheel)));
  }
} catch (error) {
  console.error(`wheels: ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
