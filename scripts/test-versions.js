// Runs the quick tests on each supported version of Node but the running one, which `npm test` covers.
// It installs them into build/, from conda-forge if micromamba is there, and else from npm.
import { spawnSync } from 'node:child_process';
import { delimiter, dirname, join } from 'node:path';
import { root } from './lib/files.js';

const MAJORS = [20, 22, 24];
const INSTALL_LIMIT_MS = 120_000;

function sourcesOf(major) {
  const [conda, npm] = ['conda', 'npm'].map((source) => join(root, `build/node/${major}-${source}`));
  const name = `node-linux-${process.arch}`;
  return [
    {
      node: join(conda, 'bin/node'),
      install: ['micromamba', 'create', '-y', '-q', '-p', conda, '-c', 'conda-forge', `nodejs=${major}`],
    },
    {
      node: join(npm, 'node_modules', name, 'bin/node'),
      install: ['npm', 'install', '--prefix', npm, '--no-save', '--ignore-scripts', '--no-audit', `${name}@${major}`],
    },
  ];
}

const versionOf = (node) => spawnSync(node, ['--version'], { encoding: 'utf8' }).stdout?.trim();

function findNode(major) {
  const sources = sourcesOf(major);
  const works = ({ node }) => versionOf(node)?.startsWith(`v${major}.`);
  const install = (source) => {
    const [command, ...words] = source.install;
    const { error, stderr } = spawnSync(command, words, { encoding: 'utf8', timeout: INSTALL_LIMIT_MS });
    if (works(source)) return true;
    console.log(`${command} gave no Node ${major}: ${error?.message ?? stderr.trim()}`);
    return false;
  };
  return (sources.find(works) ?? sources.find(install))?.node;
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
