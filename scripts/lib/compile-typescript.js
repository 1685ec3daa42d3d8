import { chmodSync, copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { filesIn, isStale, root } from './files.js';
import { run } from './run.js';

function removeOrphans(outputFolder, sourceFolder) {
  for (const output of filesIn(outputFolder, /\.(js|d\.ts)$/)) {
    const source = output.replace(outputFolder, sourceFolder).replace(/\.(js|d\.ts)$/, '.ts');
    const isAsset = existsSync(join(root, output.replace(outputFolder, sourceFolder))) && output.includes('/assets/');
    if (!isAsset && !existsSync(join(root, source))) rmSync(join(root, output));
  }
}

async function compileSource() {
  const stamp = 'dist/.built';
  if (!isStale(stamp, [...filesIn('src', /\.ts$/), 'tsconfig.json', 'tsconfig.build.json'])) return;
  await run(process.execPath, ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json']);
  removeOrphans('dist', 'src');
  chmodSync(join(root, 'dist/cli/main.js'), 0o755);
  writeFileSync(join(root, stamp), '');
}

/** Type-checks `src` and compiles it into `dist`, and copies what lies in folders named `assets`. */
export async function buildSource() {
  await compileSource();
  for (const source of filesIn('src', /\/assets\/[^/]+$/)) {
    const output = source.replace('src', 'dist');
    if (!isStale(output, [source])) continue;
    mkdirSync(join(root, dirname(output)), { recursive: true });
    copyFileSync(join(root, source), join(root, output));
  }
}

/** Strips the types from a folder, into `build`, so that plain Node runs it: also in the slow RDMA guest. */
export async function transpile(folder) {
  removeOrphans(`build/${folder}`, folder);
  for (const source of filesIn(folder, /\.ts$/)) {
    const output = `build/${source.replace(/\.ts$/, '.js')}`;
    if (!isStale(output, [source])) continue;
    const { default: typescript } = await import('typescript');
    const { outputText } = typescript.transpileModule(readFileSync(join(root, source), 'utf8'), {
      fileName: source,
      compilerOptions: {
        target: 'es2022',
        module: 'esnext',
        verbatimModuleSyntax: true,
        inlineSourceMap: true,
        sourceRoot: join(root, dirname(source)),
      },
    });
    mkdirSync(join(root, dirname(output)), { recursive: true });
    writeFileSync(join(root, output), outputText);
  }
}
