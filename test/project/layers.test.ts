import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { ESLint } from 'eslint';
import typescript from 'typescript-eslint';
import { projectRoot } from '../support/requirements.js';

// The files under test do not exist, so they have no types.
const eslint = new ESLint({ cwd: projectRoot, overrideConfig: typescript.configs.disableTypeChecked });

async function brokenRules(filePath: string, code: string): Promise<(string | null)[]> {
  const [result] = await eslint.lintText(code, { filePath });
  return result!.messages.map((message) => message.ruleId);
}

const barred = [
  ['src/core/example.ts', '../verbs/index.js'],
  ['src/verbs/example.ts', '../transfer/index.js'],
  ['src/transfer/transports/example.ts', '../../cli/main.js'],
  ['src/store/example.ts', '../graph/index.js'],
  ['src/rpc/example.ts', '../transfer/index.js'],
  ['src/rpc/example.ts', '../verbs/index.js'],
  ['src/graph/example.ts', '../store/index.js'],
  ['src/cache/example.ts', '../store/index.js'],
  ['src/cache/example.ts', '../agent/index.js'],
  ['src/cache/example.ts', '../transfer/engine.js'],
  ['src/transfer/example.ts', '../cache/index.js'],
  ['src/agent/example.ts', '../cli/main.js'],
  ['src/store/example.ts', '../transfer/engine.js'],
  ['src/transfer/transports/rdma/example.ts', '../../../rdma/device.js'],
  ['src/core/example.ts', 'farlane'],
  ['src/core/example.ts', '#src/transfer/index.js'],
] as const;

for (const [file, specifier] of barred) {
  test(`${file} may not import ${specifier}`, async () => {
    assert.deepEqual(await brokenRules(file, `import '${specifier}';`), ['no-restricted-imports']);
    assert.deepEqual(await brokenRules(file, `export type * from '${specifier}';`), ['no-restricted-imports']);
    assert.deepEqual(await brokenRules(file, `await import('${specifier}');`), ['no-restricted-syntax']);
  });
}

const allowed = [
  ['src/verbs/example.ts', '../core/index.js'],
  ['src/rpc/client/example.ts', '../rdma/hello.js'],
  ['src/cli/example.ts', '../transfer/index.js'],
  ['src/agent/example.ts', '../cache/index.js'],
  ['src/transfer/transports/example.ts', '../engine.js'],
  ['src/core/example.ts', 'node:fs'],
] as const;

for (const [file, specifier] of allowed) {
  test(`${file} may import ${specifier}`, async () => {
    assert.deepEqual(await brokenRules(file, `import '${specifier}';\nawait import('${specifier}');`), []);
  });
}

test('no file imports itself through others, not even for types', () => {
  const source = join(projectRoot, 'src');
  const importsOf = (file: string) =>
    [...readFileSync(join(source, file), 'utf8').matchAll(/(?:from |import\()'(\.[^']*)\.js'/g)].map(([, path]) =>
      join(dirname(file), `${path}.ts`),
    );
  const [circles, done] = [[] as string[], new Set<string>()];
  function visit(file: string, path: string[]): void {
    if (path.includes(file)) return void circles.push([...path.slice(path.indexOf(file)), file].join(' > '));
    if (done.has(file)) return;
    for (const next of new Set(importsOf(file))) visit(next, [...path, file]);
    done.add(file);
  }
  const files = readdirSync(source, { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.ts'));
  for (const file of files) visit(file, []);
  assert.ok(done.size > 100);
  assert.deepEqual(circles, []);
});
