import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runProgram } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';

/** The packages, and the folders of `dist`, that V8 has compiled a script of once the code has run. */
async function loadedBy(code: string) {
  const program = `${code};
    const session = new (await import('node:inspector')).Session();
    session.connect();
    session.on('Debugger.scriptParsed', ({ params }) => console.log(params.url));
    session.post('Debugger.enable');`;
  const { stdout } = await runProgram([
    'env',
    '-C',
    projectRoot,
    process.execPath,
    '--input-type=module',
    '-e',
    program,
  ]);
  const owners = stdout.split('\n').flatMap((url) => {
    const owner = /.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(url) ?? /.*\/(dist\/[^/]+)/.exec(url);
    return owner?.[1] ?? [];
  });
  return [...new Set(owners)].sort();
}

test('importing farlane and starting an engine loads no RDF, protobuf or Redis code', async () => {
  const loaded = await loadedBy("await (await (await import('farlane')).Engine.start()).close()");
  assert.deepEqual(loaded, ['dist/core', 'dist/metadata', 'dist/rdma', 'dist/transfer', 'valibot']);
});

test('farlane/cache loads nothing else that the engine does not', async () => {
  const loaded = await loadedBy("await import('farlane/cache')");
  assert.deepEqual(loaded, ['dist/cache', 'dist/core', 'dist/metadata', 'dist/rdma', 'dist/transfer', 'valibot']);
});

test('farlane/rpc loads protobuf, and not its compressor or checksum', async () => {
  const packages = (await loadedBy("await import('farlane/rpc')")).filter((name) => !name.startsWith('dist/'));
  assert.deepEqual(packages, ['@bufbuild/protobuf', 'valibot']);
});
