import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { filesIn, isStale, root } from './files.js';
import { run } from './run.js';

const compiler = process.env.CXX ?? 'c++';
const commonFlags = ['-std=c++20', '-O2', '-fPIC', '-pthread', '-Wall', '-Wextra', '-Wshadow'];
if (process.env.FARLANE_STRICT) commonFlags.push('-Werror');

export function hasVerbsHeader() {
  const probe = spawnSync(compiler, ['-E', '-x', 'c++', '-'], {
    input: '#include <infiniband/verbs.h>',
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  if (probe.error) throw new Error(`no C++ compiler found as "${compiler}": install g++, or set CXX`);
  return probe.status === 0;
}

/** The files that an object was last compiled from, as the compiler listed them. */
function inputsOf(object) {
  const list = join(root, `${object}.d`);
  if (!existsSync(list)) return [`${object}.d`];
  return readFileSync(list, 'utf8').replaceAll('\\\n', ' ').trim().split(/\s+/).slice(1);
}

const compiled = new Map();

function compile(source, object, flags) {
  if (!compiled.has(object)) {
    mkdirSync(join(root, dirname(object)), { recursive: true });
    const args = [...flags, '-MMD', '-MF', `${object}.d`, '-c', source, '-o', object];
    compiled.set(object, isStale(object, inputsOf(object)) ? run(compiler, args) : undefined);
  }
  return compiled.get(object);
}

/** Compiles what changed and links it. Objects are kept apart by their flags. */
export async function buildBinary({ output, sources, flags = [], linkFlags = [] }) {
  const allFlags = [...commonFlags, ...flags];
  const variant = createHash('sha256')
    .update([compiler, ...allFlags].join(' '))
    .digest('hex')
    .slice(0, 12);
  const objects = sources.map((source) => `build/objects/${variant}/${source}.o`);
  await Promise.all(sources.map((source, index) => compile(source, objects[index], allFlags)));
  if (!isStale(output, objects)) return;
  mkdirSync(join(root, dirname(output)), { recursive: true });
  // A running process may have the old file mapped, so replace it instead of writing into it.
  const partial = `${output}.${process.pid}`;
  await run(compiler, [...allFlags, ...objects, ...linkFlags, '-o', partial]);
  renameSync(join(root, partial), join(root, output));
}

export const addonFlags = (withRdma) => [
  ...['-Inative', '-isystem', 'node_modules/node-api-headers/include', '-fvisibility=hidden'],
  ...['-isystem', 'node_modules/xxhash-addon/xxHash'],
  ...['-DNAPI_VERSION=8', `-DFARLANE_RDMA=${withRdma ? 1 : 0}`],
];

export function buildAddon({ output, withRdma, flags = [], linkFlags = [] }) {
  return buildBinary({
    output,
    sources: filesIn('native', /\.cc$/).filter((source) => withRdma || !source.includes('rdma')),
    flags: [...addonFlags(withRdma), ...flags],
    // With nodelete the code stays mapped when the last worker that loaded it ends.
    linkFlags: ['-shared', '-ldl', '-Wl,-z,nodelete', ...linkFlags],
  });
}
