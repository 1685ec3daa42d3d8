import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { after, test } from 'node:test';
import { projectRoot } from '../support/requirements.js';

// The package as it is installed, but for the addon.
const folder = mkdtempSync(join(tmpdir(), 'farlane-addon-'));
const prebuilt = join(folder, `prebuilds/linux-${process.arch}/farlane.node`);
for (const name of ['dist', 'package.json']) cpSync(join(projectRoot, name), join(folder, name), { recursive: true });
symlinkSync(join(projectRoot, 'node_modules'), join(folder, 'node_modules'));
mkdirSync(dirname(prebuilt), { recursive: true });
after(() => rmSync(folder, { recursive: true }));

const whole = readFileSync(join(projectRoot, 'build/farlane.node'));
const ON_A_MAC = "--import=data:text/javascript,Object.defineProperty(process,'platform',{value:'darwin'})";

interface Host {
  addon?: Buffer;
  flags?: string[];
  variable?: string;
}

function run({ addon, flags = [], variable = '' }: Host, words: string[], input?: string) {
  rmSync(prebuilt, { force: true });
  if (addon) writeFileSync(prebuilt, addon);
  const env = { ...process.env, FARLANE_ADDON: variable };
  return spawnSync(process.execPath, [...flags, ...words], { cwd: folder, env, input, encoding: 'utf8' });
}

const evaluate = (host: Host, code: string) => run(host, ['--input-type=module', '-e', code]);
const farlane = (host: Host, words: string, input?: string) =>
  run(host, ['dist/cli/main.js', ...words.split(' ')], input);

const faults: [name: string, host: Host, message: RegExp, hint: RegExp][] = [
  ['on another system', { addon: whole, flags: [ON_A_MAC] }, /Linux only, and this is darwin/, /Linux container/],
  ['without the addon', {}, /no addon for linux-/, /Install Farlane again.*git URL.*C\+\+20/],
  [
    'with an addon that is cut short',
    { addon: whole.subarray(0, 20_000) },
    /cut short, at 20000 of/,
    /Install Farlane/,
  ],
  ['with an addon that is no library', { addon: Buffer.alloc(4096, 'x') }, /cannot load the addon/, /Install Farlane/],
  ['with a wrong FARLANE_ADDON', { addon: whole, variable: 'nowhere' }, /nowhere: ENOENT/, /Unset FARLANE_ADDON/],
];

for (const [name, host, message, hint] of faults) {
  test(`${name}, the library and the command say what to do`, () => {
    const library = evaluate(host, "await import('farlane').catch((e) => console.log(e.code, e.message, e.hint))");
    assert.match(library.stdout, new RegExp(`^UNSUPPORTED .*${message.source}.*${hint.source}`));
    const { status, stderr } = farlane(host, 'bench');
    assert.match(stderr, new RegExp(`^error: .*${message.source}.*\nhint: .*${hint.source}.*\n$`));
    assert.equal(status, 1);
  });
}

test('with its addon, the same copy loads', () => {
  assert.equal(evaluate({ addon: whole }, "console.log((await import('farlane')).Engine.name)").stdout, 'Engine\n');
});

test('help and explain need no addon', () => {
  assert.match(farlane({}, '--help').stdout, /^Usage: farlane/);
  assert.match(farlane({}, 'explain -', 'ibv_reg_mr failed: Cannot allocate memory\n').stdout, /^1\. memlock-limit/);
});

test('a graph in one process needs no addon', () => {
  writeFileSync(join(folder, 'data.ttl'), '<urn:a> <urn:b> <urn:c> .');
  const { stdout, stderr } = evaluate(
    {},
    `const graph = await (await import('farlane/graph')).Graph.open();
     await graph.load('data.ttl');
     console.log((await graph.query('ASK { ?s ?p <urn:c> }')).value);
     await graph.close();`,
  );
  assert.deepEqual({ stdout, stderr }, { stdout: 'true\n', stderr: '' });
});
