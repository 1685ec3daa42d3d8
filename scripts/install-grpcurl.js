// Installs grpcurl into build/, from conda-forge, for the tests that call a server with it. Debian has none.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { installFromConda } from './lib/conda.js';
import { root } from './lib/files.js';

const prefix = join(root, 'build/grpcurl');
const works = () => spawnSync(join(prefix, 'bin/grpcurl'), ['-version']).status === 0;
if (!installFromConda(prefix, ['grpcurl'], works))
  console.log('SKIPPED: the tests with grpcurl, which could not be installed');
