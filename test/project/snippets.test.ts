import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import type { Command } from 'commander';
import { createProgram } from '#src/cli/program.js';
import { needs, projectRoot, python } from '../support/requirements.js';
import { anchorsOf, commandsOf, pages, parsePage, readPage, relativeLinksOf, type Page } from './snippets-pages.js';
import { typeErrorsOf } from './snippets-types.js';

/** Each check also gets this page, and must find exactly its faults. */
const faulty = parsePage(
  'docs/faulty.md',
  [
    ...['# Faults', '[a](absent.md), [b](api.md#absent), [c](#faults), [d](api.md#enginestartoptions)'],
    ...['```ts', "await Engine.start({ lisen: ':7000' });", '```'],
    ...['```js', "import { Store } from 'farlane/store';", 'await Store.open(await Engine.start());', '```'],
    ...['```sh', 'A=1 npx farlane bench --blok 4k', 'farlane bench --op sideways', 'farlane serve [--absent A]'],
    ...['cat log | farlane explain --json > out # fine', 'npm run absent', '```'],
    ...['```json', '{ a: 1 }', '```', '```typescript', '```', '```python', 'def', '```', ''],
  ].join('\n'),
);
const allPages = [...pages, faulty];
const allBlocks = allPages.flatMap((page) => page.blocks);
const blocksIn = (...languages: string[]) => allBlocks.filter(({ language }) => languages.includes(language));

function assertOnlyPlanted(problems: string[], planted: RegExp[]) {
  const found = problems.filter((problem) => problem.startsWith(faulty.path));
  const real = problems.filter((problem) => !found.includes(problem));
  assert.ok(real.length === 0, real.join('\n'));
  assert.equal(found.length, planted.length, found.join('\n'));
  planted.forEach((pattern, index) => assert.match(found[index]!, pattern));
}

const withInner = (command: Command): Command[] => [command, ...command.commands.flatMap(withInner)];

/** A synopsis has brackets in place of values, so only its command and flags can be checked. */
function checkSynopsis(command: Command, words: string[]): void {
  const inner = command.commands.find((each) => each.name() === words[0]);
  if (inner) return checkSynopsis(inner, words.slice(1));
  assert.equal(command.commands.length, 0, `unknown command ${words[0]}`);
  for (const flag of words.join(' ').match(/(?<![\w-])--?[a-z][\w-]*/gi) ?? []) {
    assert.ok(
      command.options.some(({ short, long }) => flag === short || flag === long),
      `unknown option ${flag}`,
    );
  }
}

async function checkCommand(words: string[]) {
  const program = createProgram((name) => name === words[0]);
  if (words.some((word) => /^\[[A-Z-]/.test(word))) return checkSynopsis(program, words);
  for (const command of withInner(program)) {
    command.configureOutput({ writeOut: () => {}, writeErr: () => {}, outputError: () => {} });
    if (command.commands.length === 0) command.action(() => {});
  }
  await program.parseAsync(words, { from: 'user' }).catch((error: { exitCode?: number }) => {
    if (error.exitCode !== 0) throw error as Error;
  });
}

function brokenLinksOf(page: Page) {
  return relativeLinksOf(page).filter((link) => {
    const [file, anchor] = link.split('#');
    const path = join(dirname(page.path), file!);
    if (!existsSync(join(projectRoot, path))) return true;
    return anchor !== undefined && !anchorsOf(file ? readPage(path) : page).includes(anchor);
  });
}

test('no block escapes its check by the name of its language', () => {
  const known = blocksIn(
    'js',
    'ts',
    'python',
    'sh',
    'json',
    'text',
    'mermaid',
    'proto',
    'yaml',
    'dockerfile',
    'sparql',
    'turtle',
  );
  const others = allBlocks.filter((block) => !known.includes(block));
  assertOnlyPlanted(
    others.map(({ page, lineNumber, language }) => `${page}:${lineNumber}: the language "${language}"`),
    [/typescript/],
  );
});

test('the programs and fragments type-check strictly against the built package', async () => {
  assertOnlyPlanted(await typeErrorsOf(blocksIn('js', 'ts')), [/:4: .*'lisen'/, /:8: .*'Engine'/]);
});

test('the Python parses', needs('python3'), () => {
  const problems = blocksIn('python').flatMap(({ page, lineNumber, text }) => {
    const { status, stderr } = spawnSync(python, ['-m', 'ast'], { input: text, encoding: 'utf8' });
    return status === 0 ? [] : `${page}:${lineNumber}: ${stderr}`;
  });
  assertOnlyPlanted(problems, [/SyntaxError/]);
});

test('the command lines parse against the real flags and scripts', async () => {
  const { scripts } = JSON.parse(readFileSync(join(projectRoot, 'package.json'), 'utf8')) as { scripts: object };
  const problems: string[] = [];
  for (const { page, text } of blocksIn('sh')) {
    for (const words of commandsOf(text)) {
      const report = (message: string) => problems.push(`${page}: ${words.join(' ')}: ${message}`);
      const script = /\bnpm run (\S+)/.exec(words.join(' '))?.[1];
      if (script && !(script in scripts)) report('no such script');
      const start = words.findIndex((word) => word === 'farlane' || word === 'dist/cli/main.js');
      if (start < 0 || words.slice(0, start).includes('npm')) continue;
      await checkCommand(words.slice(start + 1)).catch((error: Error) => report(error.message));
    }
  }
  assertOnlyPlanted(problems, [
    /unknown option '--blok'/,
    /'sideways' is invalid/,
    /option --absent/,
    /no such script/,
  ]);
});

test('the JSON parses', () => {
  const problems = blocksIn('json').flatMap(({ page, lineNumber, text }) => {
    try {
      JSON.parse(text);
      return [];
    } catch (error) {
      return [`${page}:${lineNumber}: ${(error as Error).message}`];
    }
  });
  assertOnlyPlanted(problems, [/JSON/]);
});

test('relative links and their anchors resolve', () => {
  const problems = allPages.flatMap((page) => brokenLinksOf(page).map((link) => `${page.path}: ${link}`));
  assertOnlyPlanted(problems, [/absent\.md/, /#absent/]);
});

test("the manual's index leads to every page", () => {
  const linked = ['docs/README.md', ...relativeLinksOf(readPage('docs/README.md')).map((link) => join('docs', link))];
  const missing = pages.map(({ path }) => path).filter((path) => path.startsWith('docs/') && !linked.includes(path));
  assert.deepEqual(missing, []);
});
