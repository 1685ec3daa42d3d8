import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { entryPoints } from '../support/entry-points.js';
import { readmeProgram } from '../support/manual.js';
import { Program, type Output } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';

export const pathOf = (program: string) =>
  execFileSync('sh', ['-c', 'command -v "$0"', program], { encoding: 'utf8' }).trim();

/** A user's project outside the checkout. Unless told otherwise, its programs find no compiler. */
export class Project {
  /** Beside the project, for what is not part of it. */
  readonly scratch = mkdtempSync(join(tmpdir(), 'farlane-install-'));
  readonly folder = join(this.scratch, 'my project');
  readonly #bin = join(this.scratch, 'bin');

  constructor() {
    for (const folder of [this.folder, this.#bin]) mkdirSync(folder);
    for (const name of ['node', 'npm', 'npx', 'sh']) symlinkSync(pathOf(name), join(this.#bin, name));
    this.write('package.json', '{ "private": true, "type": "module" }');
  }

  write(name: string, text: string) {
    writeFileSync(join(this.folder, name), text);
  }

  start(command: string[], path = this.#bin) {
    // With "yes", npx would fetch a package called farlane if ours were missing.
    const npm = ['yes=false', 'prefer_offline=true', 'audit=false', 'fund=false'].map((each) => `npm_config_${each}`);
    return new Program(['env', '-C', this.folder, `PATH=${path}`, ...npm, ...command]);
  }

  startFromReadme(name: string, address: string) {
    this.write(name, readmeProgram(name, address));
    return this.start(['node', name]);
  }

  run(command: string | string[], path?: string): Promise<Output> {
    return this.start(typeof command === 'string' ? command.split(' ') : command, path).succeeded();
  }

  remove() {
    rmSync(this.scratch, { recursive: true, force: true });
  }
}

export async function assertBenchRuns(project: Project) {
  const { stdout } = await project.run('npx farlane bench --size 16MiB --seconds 0.1 --json');
  const { transport, checkedBytes } = JSON.parse(stdout) as { transport: string; checkedBytes: number };
  assert.equal(transport, 'shm');
  assert.ok(checkedBytes > 0);
}

export async function assertReadmeRuns(project: Project) {
  await using owner = project.startFromReadme('owner.mjs', '127.0.0.1:0');
  const address = await owner.until(({ stdout }) => /waiting on (\S+)\n/.exec(stdout)?.[1]);
  assert.equal((await project.startFromReadme('visitor.mjs', address).succeeded()).stdout, 'read hello over shm\n');
  assert.match((await owner.succeeded()).stdout, /\nwritten: world\n$/);
}

export const SERVE_CACHE = 'farlane cache serve --lend 16MiB --listen 127.0.0.1:0';

export const addressOf = (server: Program) =>
  server.until(({ stdout, stderr }) => /^listening on (\S+)\n/m.exec(stdout + stderr)?.[1]);

export async function assertCacheRuns(project: Project) {
  await using server = project.start(`node node_modules/.bin/${SERVE_CACHE}`.split(' '));
  const address = await addressOf(server);
  await project.startFromReadme('put.mjs', address).succeeded();
  const get = readmeProgram('put.mjs', address).replace(
    /await cache\.put.*/,
    "console.log(`${await cache.get('greeting')}`);",
  );
  project.write('get.mjs', get);
  assert.deepEqual(await project.run('node get.mjs'), { stdout: 'hello\n', stderr: '' });
}

export async function assertTypeChecks(project: Project) {
  const program = [
    ...entryPoints.map((name, index) => `export * as entry${index} from '${name}';`),
    "import { Engine } from 'farlane';",
    'await using engine = await Engine.start();',
    'const region = await engine.allocate(4096);',
    '// @ts-expect-error A view is a Buffer. Were it `any`, this would compile.',
    'export const view: string = region.view();',
  ];
  project.write('main.ts', program.join('\n'));
  const compilerOptions = {
    ...{ strict: true, exactOptionalPropertyTypes: true, skipLibCheck: false, noEmit: true },
    ...{ module: 'nodenext', target: 'es2022', lib: ['es2022', 'esnext.disposable'], types: ['node'] },
  };
  project.write('tsconfig.json', JSON.stringify({ compilerOptions, files: ['main.ts'] }));
  await project.run(['node', join(projectRoot, 'node_modules/typescript/bin/tsc')]);
}
