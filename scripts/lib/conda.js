import { spawnSync } from 'node:child_process';

const INSTALL_LIMIT_MS = 300_000;

/** Installs the packages from conda-forge unless `works` says that they are there. Gives whether they then work. */
export function installFromConda(prefix, packages, works) {
  if (works()) return true;
  const words = ['create', '-y', '-q', '-p', prefix, '--override-channels', '-c', 'conda-forge', ...packages];
  const { error, stderr } = spawnSync('micromamba', words, { encoding: 'utf8', timeout: INSTALL_LIMIT_MS });
  if (works()) return true;
  console.log(`micromamba gave no ${packages.join(' ')}: ${error?.message ?? stderr.trim()}`);
  // Only a host without micromamba may skip in CI.
  if (process.env.FARLANE_STRICT && error?.code !== 'ENOENT') process.exitCode = 1;
  return false;
}
