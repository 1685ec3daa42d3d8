import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { entryPoints } from '../support/entry-points.js';
import { runProgram } from '../support/programs.js';
import { needs, projectRoot } from '../support/requirements.js';
import { addressOf, assertBenchRuns, assertCacheRuns, assertReadmeRuns, assertTypeChecks, Project } from './project.js';
import { describeWheels } from './wheels.js';

const PREBUILT = `prebuilds/linux-${process.arch}/farlane.node`;

interface Packed {
  filename: string;
  files: { path: string }[];
}

const filesIn = (folder: string, ending: string) =>
  readdirSync(join(projectRoot, folder), { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith(ending));

describe('the tarball, with no compiler', needs('libibverbs-dev'), () => {
  let project: Project;
  let packed: Packed;
  const installed = (path: string) => join(project.folder, 'node_modules/farlane', path);

  before(async () => {
    project = new Project();
    const pack = ['npm', 'pack', '--json', '--pack-destination', project.scratch];
    [packed] = JSON.parse((await runProgram(['env', '-C', projectRoot, ...pack])).stdout) as [Packed];
    await project.run(['npm', 'install', '--ignore-scripts', join(project.scratch, packed.filename)]);
  });
  after(() => project.remove());

  test('holds every module, the addon, the manual and the licences, and nothing else', () => {
    const modules = filesIn('src', '.ts').flatMap((name) =>
      ['js', 'd.ts'].map((to) => `dist/${name.slice(0, -2)}${to}`),
    );
    const manual = ['.md', '.svg'].flatMap((ending) => filesIn('docs', ending)).map((name) => `docs/${name}`);
    const top = ['CHANGELOG.md', 'LICENSE', 'NOTICE', 'README.md', 'package.json'];
    const page = ['html', 'css', 'js'].map((ending) => `dist/graph/protocol/assets/page.${ending}`);
    const expected = [...modules, ...page, ...manual, PREBUILT, ...top];
    assert.deepEqual(packed.files.map(({ path }) => path).sort(), expected.sort());
  });

  test('has no install script, nor has anything that it needs', () => {
    assert.doesNotMatch(readFileSync(join(project.folder, 'package-lock.json'), 'utf8'), /hasInstallScript/);
  });

  test('its addon has RDMA, and loads without libibverbs or a C++ library', async () => {
    assert.equal(
      (await project.run(['node', '-p', 'require(process.argv[1]).hasRdma', installed(PREBUILT)])).stdout,
      'true\n',
    );
    const libraries = (await runProgram(['ldd', installed(PREBUILT)])).stdout;
    assert.match(libraries, /libc\.so/);
    assert.doesNotMatch(libraries, /ibverbs|rdmacm|stdc\+\+/);
  });

  test('its addon needs glibc 2.34, and no later one', () => {
    const versions = readFileSync(installed(PREBUILT), 'latin1').matchAll(/GLIBC_2\.(\d+)/g);
    assert.equal(Math.max(...[...versions].map((match) => Number(match[1]))), 34);
  });

  test("a failure in its addon unwinds to JavaScript, with the addon's own C++ library", async () => {
    const code = 'try { require(process.argv[1]).loadVerbs("/nonexistent.so") } catch (error) { error.message }';
    assert.match((await project.run(['node', '-p', code, installed(PREBUILT)])).stdout, /nonexistent\.so/);
  });

  test('every package that its code names is installed', () => {
    const sources = packed.files.filter(({ path }) => path.startsWith('dist/'));
    const code = sources.map(({ path }) => readFileSync(installed(path), 'utf8')).join('\n');
    const imports =
      /(?:^(?:import|export|\}) .*from |\bimport\(|import\.meta\.url\)\()['"]((?:@[\w-]+\/)?[\w-]+)['"/]/gm;
    const names = new Set([...code.matchAll(imports)].map((match) => match[1]!));
    const { dependencies } = JSON.parse(readFileSync(installed('package.json'), 'utf8')) as { dependencies: object };
    assert.deepEqual([...names].sort(), Object.keys(dependencies).sort());
    for (const name of names) assert.ok(existsSync(installed(`../${name}`)), name);
  });

  test('every entry point loads', async () => {
    project.write('all.mjs', entryPoints.map((name) => `import '${name}';`).join('\n'));
    assert.deepEqual(await project.run('node all.mjs'), { stdout: '', stderr: '' });
  });

  test('npx farlane bench runs', () => assertBenchRuns(project));
  test("the README's programs run", () => assertReadmeRuns(project));
  test('a cache is served, and one process gets what another has put', () => assertCacheRuns(project));
  test('a strict TypeScript project compiles', () => assertTypeChecks(project));

  test('a call goes with snappy and CRC32C', async () => {
    await using server = project.start(['node', 'node_modules/.bin/farlane', 'rpc', 'echo', '--listen', '127.0.0.1:0']);
    const address = await addressOf(server);
    const call = `rpc call ${address} EchoService/Echo {"message":"hi"} --compression snappy --checksum`;
    assert.deepEqual(JSON.parse((await project.run(`npx farlane ${call}`)).stdout), { message: 'hi' });
  });

  test('farlane graph query answers', async () => {
    project.write('data.ttl', '@prefix : <urn:> . :a :knows :b . :b :name "Bea" .');
    project.write('query.rq', 'SELECT ?name { <urn:a> <urn:knows>/<urn:name> ?name }');
    const { stdout } = await project.run('npx farlane graph query query.rq --data data.ttl --format csv');
    assert.equal(stdout, 'name\r\nBea\r\n');
  });

  // Here, so that the package is packed once.
  describeWheels(() => ({ project, tarball: join(project.scratch, packed.filename) }));
});
