// Installs what is missing and builds what changed.
//   --dev       also the tests, the benchmarks and the simulated RDMA card
//   --package   also puts this host's addon where the package carries it, for an install from a git URL or a folder
//   --release   also the prebuilt addon of a tarball, which has RDMA and needs no C++ library
import { copyFileSync, existsSync, mkdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { parseArgs } from 'node:util';
import { buildSimulation } from './lib/build-simulation.js';
import { buildAddon, hasVerbsHeader } from './lib/compile-native.js';
import { buildSource, transpile } from './lib/compile-typescript.js';
import { isStale, root } from './lib/files.js';
import { run } from './lib/run.js';

const ADDON = 'build/farlane.node';
const PREBUILT = `prebuilds/linux-${process.arch}/farlane.node`;

async function installPackages(flags) {
  // `npm install` may write the lock file just before it runs this with --package.
  const isCurrent = flags.package || !isStale('node_modules/.package-lock.json', ['package-lock.json']);
  if (isCurrent && existsSync(join(root, 'node_modules/typescript'))) return;
  // An npm that runs this hands down its own settings, such as --global and --dry-run.
  const here = ['--prefix', root, '--global=false', '--dry-run=false'];
  await run('npm', ['ci', ...here, '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error']);
}

async function buildNative(flags) {
  if (process.platform !== 'linux' && !flags.release) {
    console.error(`Building without the addon, which needs Linux, and this is ${process.platform}.`);
    return;
  }
  const withRdma = hasVerbsHeader();
  if (flags.release && !withRdma) throw new Error('the packed addon must have RDMA: install libibverbs-dev');
  if (!withRdma) console.error('Building without RDMA: install libibverbs-dev to get it.');
  await allOf([buildAddon({ output: ADDON, withRdma }), flags.dev && withRdma && buildSimulation()]);

  if (flags.release) {
    rmSync(join(root, PREBUILT), { force: true });
    // Unused parts of libstdc++, and a static libgcc, would ask for a newer glibc than RHEL 9 and Ubuntu 22.04 have.
    const linkFlags = ['-s', '-static-libstdc++', '-Wl,--exclude-libs,ALL', '-Wl,--gc-sections'];
    await buildAddon({ output: PREBUILT, withRdma, linkFlags });
  } else if (flags.package && isStale(PREBUILT, [ADDON])) {
    // `npm pack` comes here after --release, whose addon is newer and so stays.
    mkdirSync(join(root, dirname(PREBUILT)), { recursive: true });
    copyFileSync(join(root, ADDON), join(root, PREBUILT));
  }
}

/** Lets all steps end before it reports the first that failed. */
async function allOf(steps) {
  const failure = (await Promise.allSettled(steps)).find((step) => step.status === 'rejected');
  if (failure) throw failure.reason;
}

try {
  const flag = { type: 'boolean' };
  const flags = parseArgs({ options: { dev: flag, package: flag, release: flag } }).values;
  await installPackages(flags);
  await allOf([buildSource(), buildNative(flags), ...(flags.dev ? ['test', 'bench'].map(transpile) : [])]);
} catch (error) {
  console.error(`build: ${error.message}`);
  process.exitCode = 1;
}
