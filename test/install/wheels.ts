import assert from 'node:assert/strict';
import { cpSync, existsSync, readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { before, describe, test } from 'node:test';
import { manualBlock, readmeProgram } from '../support/manual.js';
import { runProgram } from '../support/programs.js';
import { needs, projectRoot, python } from '../support/requirements.js';
import { addressOf, pathOf, SERVE_CACHE, type Project } from './project.js';

const read = (...path: string[]) => readFileSync(join(...path), 'utf8');
const { version } = JSON.parse(read(projectRoot, 'package.json')) as { version: string };
const BUILD = ['node', join(projectRoot, 'scripts/build-wheels.js')];
const EXAMPLE = manualBlock('python.md', 'python');
const EXAMPLE_OUTPUT = "b'hello'\n[4096, None]";
const MOONCAKE_PROGRAM = `import sys
from mooncake.store import MooncakeDistributedStore
store = MooncakeDistributedStore()
assert store.setup("localhost", "P2PHANDSHAKE", 2**24, 2**24, "tcp", "", sys.argv[1]) == 0
assert store.put("key", b"value") == 0
print(store.get("key"))`;

/** A new virtual environment. It sees the system's pip and setuptools, since PyPI may be out of reach. */
class Environment {
  readonly bin: string;
  packages = '';
  readonly #project: Project;

  private constructor(project: Project, bin: string) {
    this.#project = project;
    this.bin = bin;
  }

  static async with(project: Project, name: string, installable: string): Promise<Environment> {
    const folder = join(project.scratch, name);
    await runProgram([python, '-m', 'venv', '--system-site-packages', '--without-pip', folder]);
    const environment = new Environment(project, join(folder, 'bin'));
    await environment.run(['python', '-m', 'pip', 'install', '--no-index', '--no-build-isolation', installable]);
    environment.packages = await environment.print('import sysconfig; print(sysconfig.get_path("platlib"))');
    return environment;
  }

  /** With nothing on the path but the environment and `folders`. The command may start with variables. */
  start(command: string[], folders: string[] = []) {
    return this.#project.start(['PYTHONPATH=', 'FARLANE_COMMAND=', ...command], [this.bin, ...folders].join(':'));
  }

  async run(command: string[], folders?: string[]): Promise<string> {
    return (await this.start(command, folders).succeeded()).stdout.trim();
  }

  print(source: string, variables: string[] = []): Promise<string> {
    return this.run([...variables, 'python', '-c', source]);
  }

  information(name: string): string {
    const folder = join(this.packages, `farlane-${version}.dist-info`);
    // Newer versions of setuptools put the licence into a folder.
    return read(folder, existsSync(join(folder, name)) ? '' : 'licenses', name);
  }
}

function assertWhole(environment: Environment) {
  const modulesIn = (folder: string) =>
    readdirSync(join(folder, 'farlane'), { recursive: true, encoding: 'utf8' })
      .filter((name) => /\.pyi?$|py\.typed$/.test(name))
      .sort();
  assert.deepEqual(modulesIn(environment.packages), modulesIn(join(projectRoot, 'python')));
  assert.equal(environment.information('LICENSE'), read(projectRoot, 'LICENSE'));
  assert.doesNotMatch(environment.information('METADATA'), /^Requires-Dist/m);
}

/** `packed` gives a project in which the tarball has been installed. */
export function describeWheels(packed: () => { project: Project; tarball: string }): void {
  describe("the Python package's wheels", needs('python3-pip'), () => {
    let project: Project;
    let wheels: string[];
    let pure: Environment;
    let platform: Environment;
    const withNpmCommand = () => [join(project.folder, 'node_modules/.bin'), join(project.scratch, 'bin')];

    before(async () => {
      project = packed().project;
      const built = await runProgram([...BUILD, '--tarball', packed().tarball, '--output', project.scratch]);
      wheels = built.stdout.trim().split('\n');
      [pure, platform] = await Promise.all([
        Environment.with(project, 'pure', wheels[0]!),
        Environment.with(project, 'with Node', wheels[1]!),
      ]);
    });

    test("have package.json's version, and the tag of the glibc that the addon needs", () => {
      const machine = process.arch === 'x64' ? 'x86_64' : 'aarch64';
      assert.deepEqual(
        wheels.map((wheel) => basename(wheel)),
        [`farlane-${version}-py3-none-any.whl`, `farlane-${version}-py3-none-manylinux_2_34_${machine}.whl`],
      );
    });

    test('hold every module, the mark of types and the licence, and need nothing', () => {
      [pure, platform].forEach(assertWhole);
    });

    test('so does an install from the folder', async () => {
      // A copy, since pip builds in place.
      const source = join(project.scratch, 'clone/python');
      cpSync(join(projectRoot, 'python'), source, { recursive: true });
      assertWhole(await Environment.with(project, 'from the folder', source));
    });

    test('the pure wheel brings no command, and says how to get one', async () => {
      assert.ok(!existsSync(join(pure.bin, 'farlane')));
      await assert.rejects(pure.print(EXAMPLE), /there is no `farlane` command \(UNSUPPORTED\)\n.*platform wheel/);
    });

    test("the pure wheel runs the manual's example with npm's command, or the platform wheel's", async () => {
      assert.equal(await pure.run(['python', '-c', EXAMPLE], withNpmCommand()), EXAMPLE_OUTPUT);
      assert.equal(await pure.print(EXAMPLE, [`FARLANE_COMMAND="${platform.bin}/farlane"`]), EXAMPLE_OUTPUT);
    });

    test("the platform wheel runs the manual's example with no Node on the path", async () => {
      assert.equal(await platform.print(EXAMPLE), EXAMPLE_OUTPUT);
    });

    test('each gets from the cache what the tarball has put, as the README shows', async () => {
      await using server = platform.start(SERVE_CACHE.split(' '));
      const address = await addressOf(server);
      await project.startFromReadme('put.mjs', address).succeeded();
      const get = ['python', '-c', readmeProgram('get.py', address)];
      assert.equal(await platform.run(get), "b'hello'");
      assert.equal(await pure.run(get, withNpmCommand()), "b'hello'");
    });

    test("each stands in for Mooncake's store", async () => {
      await using master = platform.start('farlane cache serve --lend 0 --listen 127.0.0.1:0'.split(' '));
      const address = await addressOf(master);
      for (const environment of [pure, platform]) {
        const folder = await environment.run(['python', '-m', 'farlane.mooncake']);
        assert.ok(folder.startsWith(environment.packages), folder);
        const program = [`PYTHONPATH=${folder}`, 'python', '-c', MOONCAKE_PROGRAM, address];
        assert.equal(await environment.run(program, environment === pure ? withNpmCommand() : []), "b'value'");
      }
    });

    test("the platform wheel's command serves a cache with no Node on the path, and ends by its signal", async () => {
      await using server = platform.start(SERVE_CACHE.split(' '));
      const url = await server.until(({ stdout }) => /^metadata (\S+)\n/m.exec(stdout)?.[1]);
      const put = `import farlane; print(farlane.connect(metadata="${url}").cache().put("key", b"value"))`;
      assert.equal(await platform.print(put), 'True');
      await server.stop('SIGTERM');
      assert.match((await server.succeeded()).stdout, /dropped 1 value /);
    });

    test("the platform wheel's command has the packages that it loads late", async () => {
      project.write('one.ttl', '<urn:a> <urn:name> "Bea" .');
      project.write('one.rq', 'SELECT ?name { ?who <urn:name> ?name }');
      const query = 'farlane graph query one.rq --data one.ttl --format csv';
      assert.equal(await platform.run(query.split(' ')), 'name\r\nBea');
      await using server = platform.start('farlane rpc echo --listen 127.0.0.1:0'.split(' '));
      const address = await addressOf(server);
      const call = `farlane rpc call ${address} EchoService/Echo {"message":"hi"} --compression snappy --checksum`;
      assert.deepEqual(JSON.parse(await platform.run(call.split(' '))), { message: 'hi' });
    });

    test("variables that are meant for the user's own Node do not reach the carried one", async () => {
      project.write('broken.cnf', '[unclosed');
      const variables = ['NODE_OPTIONS=--require=./absent.cjs', 'OPENSSL_CONF=broken.cnf', 'NODE_CHANNEL_FD=99'];
      assert.equal(await platform.print(EXAMPLE, variables), EXAMPLE_OUTPUT);
      assert.equal(await platform.run([...variables, 'farlane', '--version']), version);
      await assert.rejects(
        platform.run(['FARLANE_NODE_OPTIONS=--unheard-of', 'farlane', '--version']),
        /--unheard-of is not allowed/,
      );
    });

    test("FARLANE_COMMAND may name the platform wheel's own command", async () => {
      assert.equal(await platform.print(EXAMPLE, ['FARLANE_COMMAND=farlane']), EXAMPLE_OUTPUT);
    });

    test('the platform wheel has the licences of all that it carries', () => {
      assert.match(platform.information('LICENSE.node'), /^Node\.js is licensed/);
      assert.equal(platform.information('NOTICE'), read(projectRoot, 'NOTICE'));
      const { dependencies } = JSON.parse(read(projectRoot, 'package.json')) as { dependencies: object };
      const licences = platform.information('LICENSE.npm-packages');
      for (const name of Object.keys(dependencies)) assert.ok(licences.includes(`== ${name} `), name);
      assert.doesNotMatch(licences, /^== typescript /m);
      const sections = licences.split(/^== /m);
      const carried = join(platform.packages, 'farlane/runtime/farlane');
      for (const file of readdirSync(carried, { recursive: true, encoding: 'utf8' })) {
        if (!/(^|\/)node_modules\/(@[^/]+\/)?[^/]+\/package\.json$/.test(file)) continue;
        const { name, version, license } = JSON.parse(read(carried, file)) as Record<string, string>;
        const section = sections.find((each) => each.startsWith(`${name} ${version}: ${license}\n`));
        assert.match(section ?? '', /\n\n.*(copyright|permission|spdx\.org\/licenses\/)/is, name);
      }
    });

    test('a program that needs other libraries, or is no Node, is refused', async () => {
      const carrying = (program: string) => runProgram([...BUILD, '--node', program, '--output', project.scratch]);
      await assert.rejects(carrying(pathOf('bash')), /beyond glibc and libstdc\+\+: libtinfo.*\n.*nodejs\.org/);
      await assert.rejects(carrying(pathOf('cat')), /cat is not Node 20\.19/);
    });
  });
}
