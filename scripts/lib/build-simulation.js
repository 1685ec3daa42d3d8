import { buildBinary } from './compile-native.js';
import { filesIn } from './files.js';

const libraryName = 'libibverbs-simulated.so';
const sourcesIn = (folder) => filesIn(`test/simulation/${folder}`, /\.cc$/);

function buildPart(name, sources, linkFlags = []) {
  return buildBinary({
    output: `build/simulation/${name}`,
    sources: [...sourcesIn('shared'), ...sources],
    flags: ['-Itest/simulation', '-fno-semantic-interposition'],
    linkFlags,
  });
}

/** It has a folder of its own, so that LD_LIBRARY_PATH can name it alone. The threads of its streams never end. */
function buildCudaDriver() {
  return buildBinary({
    output: 'build/simulation/cuda/libcuda.so.1',
    sources: sourcesIn('cuda'),
    flags: ['-Itest/simulation', '-fvisibility=hidden'],
    linkFlags: ['-shared', '-Wl,-z,nodelete,-z,defs,-soname,libcuda.so.1'],
  });
}

/** Builds the simulated libibverbs, the program that gives it commands, its self-test, and the simulated libcuda. */
export async function buildSimulation() {
  const commands = sourcesIn('command');
  // The card's thread never ends, so the library must not be unloaded. Symbolic binding keeps its calls to itself
  // away from a real libibverbs in the same process.
  const library = buildPart(libraryName, sourcesIn('library'), [
    '-shared',
    '-Wl,-z,nodelete,-z,defs,-Bsymbolic,--version-script=test/simulation/library/exports.map',
  ]);
  await Promise.all([library, buildPart('fabric', commands), buildCudaDriver()]);
  await buildPart(
    'self-test',
    [...sourcesIn('self-test'), ...commands.filter((source) => !source.endsWith('main.cc'))],
    ['-Lbuild/simulation', `-l:${libraryName}`, '-Wl,-rpath,$ORIGIN'],
  );
}
