// What a platform wheel carries: Node, and the packed package with its dependencies.
import { spawnSync } from 'node:child_process';
import { chmodSync, copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { realpathSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { root } from './files.js';
import { glibcNeededBy } from './manylinux.js';
import { run } from './run.js';

const LICENCE = /^(licen[cs]e|copying|notice)/i;
const NEVER_LOADED = /\.(map|[cm]?ts)$/;

/** Gives the paths of the program and its licence, or says why a wheel cannot carry it. */
export function checkNode(given) {
  try {
    const program = realpathSync(given);
    glibcNeededBy(program);
    // Exactly the versions that package.json's `engines` allows have that feature.
    const probe = ['-p', 'process.features.require_module && process.arch'];
    if (spawnSync(program, probe, { encoding: 'utf8', env: {} }).stdout?.trim() !== process.arch) {
      throw new Error(`${program} is not Node 20.19, 22.12 or later for ${process.arch}`);
    }
    const places = ['LICENSE', 'share/doc/nodejs/LICENSE'].map((name) => join(dirname(program), '..', name));
    const licence = places.find(existsSync);
    if (!licence) throw new Error(`Node's licence is neither at ${places.join(' nor at ')}`);
    return { program, licence };
  } catch (error) {
    const hint = 'Unpack a build from nodejs.org, and name its bin/node with --node.';
    throw new Error(`the wheel cannot carry this Node: ${error.message}\n${hint}`, { cause: error });
  }
}

/** Fills `folder`, and gives the programs and libraries that it then holds. */
export async function assembleRuntime(folder, { node, tarball }) {
  const [program, farlane] = [join(folder, 'bin/node'), join(folder, 'farlane')];
  for (const each of [dirname(program), farlane]) mkdirSync(each, { recursive: true });
  copyFileSync(node.program, program);
  chmodSync(program, 0o755);

  await run('tar', ['--extract', '--file', tarball, '--directory', farlane, '--strip-components=1']);
  copyFileSync(join(root, 'package-lock.json'), join(farlane, 'package-lock.json'));
  // An npm that runs this hands down its own settings. A wheel cannot hold links.
  const here = ['--prefix', farlane, '--global=false', '--dry-run=false', '--bin-links=false'];
  const quiet = ['--prefer-offline', '--no-audit', '--no-fund', '--loglevel=error'];
  await run('npm', ['ci', ...here, '--omit=dev', '--ignore-scripts', ...quiet]);
  // npm also installs the addons for musl, and our own tools where a package names them as optional peers.
  for (const { path, devOptional } of packagesIn(farlane)) {
    if (devOptional || path.endsWith('-musl')) rmSync(path, { recursive: true, force: true });
  }

  const files = readdirSync(farlane, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
  for (const file of files.filter((each) => NEVER_LOADED.test(each))) rmSync(file);
  return [program, ...files.filter((file) => file.endsWith('.node'))];
}

/** Writes the licences of all that `assembleRuntime` put into `runtime`. */
export function writeLicences(folder, { node, runtime }) {
  const farlane = join(runtime, 'farlane');
  const packages = packagesIn(farlane).map(({ path }) => ({
    ...JSON.parse(readFileSync(join(path, 'package.json'), 'utf8')),
    path,
  }));
  const sections = packages.map((each) => {
    const { name, version, license, repository } = each;
    if (typeof license !== 'string') throw new Error(`the wheel cannot carry ${name}, which names no licence`);
    return [`== ${name} ${version}: ${license}\n${repository?.url ?? repository ?? ''}`, ...termsOf(each, packages)];
  });
  writeFileSync(join(folder, 'LICENSE.npm-packages'), `${sections.flat().join('\n\n')}\n`);
  copyFileSync(node.licence, join(folder, 'LICENSE.node'));
  copyFileSync(join(farlane, 'NOTICE'), join(folder, 'NOTICE'));
}

/** Its own licence files, or those of the package whose addon it is, or else where the terms can be read. */
function termsOf({ name, path, license, author }, packages) {
  const textsIn = (folder) =>
    readdirSync(folder)
      .filter((each) => LICENCE.test(each))
      .map((each) => readFileSync(join(folder, each), 'utf8'));
  const owner = packages.find((each) => name.includes(`${each.name}-`) && each.optionalDependencies?.[name]);
  const texts = [path, ...(owner ? [owner.path] : [])].map(textsIn).find((found) => found.length > 0);
  if (texts) return texts;
  const ids = license.match(/[\w.-]+/g).filter((word) => !['AND', 'OR', 'WITH'].includes(word));
  const lines = [
    `The package${author ? `, by ${author.name ?? author},` : ''} has no licence file. Its terms are at:`,
    ...ids.map((id) => `https://spdx.org/licenses/${id}.html`),
    `Any notices in its README and its sources are kept, in farlane/runtime/farlane/node_modules/${name}.`,
  ];
  return [lines.join('\n')];
}

function packagesIn(project) {
  const { packages } = JSON.parse(readFileSync(join(project, 'node_modules/.package-lock.json'), 'utf8'));
  return Object.entries(packages)
    .map(([path, { devOptional }]) => ({ path: join(project, path), devOptional }))
    .filter(({ path }) => existsSync(path));
}
