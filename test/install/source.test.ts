import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { runProgram } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';
import { assertBenchRuns, assertCacheRuns, assertReadmeRuns, assertTypeChecks, pathOf, Project } from './project.js';

/** A repository of the checkout as it is now, with what has not been committed. */
async function commitCheckout(repository: string) {
  await runProgram(['git', 'init', '--quiet', '--bare', repository]);
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid', '-c', 'commit.gpgsign=false'];
  const git = ['git', '-C', projectRoot, `--git-dir=${repository}`, '--work-tree=.', ...author];
  await runProgram([...git, 'add', '--all']);
  await runProgram([...git, 'commit', '--quiet', '--no-verify', '--message', 'The checkout']);
}

/** A PATH whose `c++` takes an object from the checkout's build if it is there, which saves a minute. */
function pathWithCachingCompiler(folder: string) {
  const script = `#!/bin/sh
    for output; do :; done
    built='${projectRoot}'/$output
    case $output in build/objects/*.o) cp "$built" "$built.d" "$(dirname "$output")" 2>/dev/null && exit; esac
    exec '${pathOf('c++')}' "$@"`;
  mkdirSync(folder);
  writeFileSync(join(folder, 'c++'), script, { mode: 0o755 });
  return `${folder}:${process.env.PATH}`;
}

for (const source of ['a git URL', 'a fresh clone']) {
  describe(`installed from ${source}`, () => {
    let project: Project;

    before(async () => {
      project = new Project();
      const [repository, clone] = [join(project.scratch, 'farlane.git'), join(project.scratch, 'farlane')];
      await commitCheckout(repository);
      const isClone = source === 'a fresh clone';
      if (isClone) await runProgram(['git', 'clone', '--quiet', repository, clone]);
      const path = pathWithCachingCompiler(join(project.scratch, 'compiler'));
      await project.run(['npm', 'install', isClone ? clone : `git+file://${repository}`, '@types/node@20.19'], path);
    });
    after(() => project.remove());

    test('npx farlane bench runs', () => assertBenchRuns(project));
    test("the README's programs run", () => assertReadmeRuns(project));
    test('a cache is served, and one process gets what another has put', () => assertCacheRuns(project));
    test('a strict TypeScript project compiles', () => assertTypeChecks(project));
  });
}

test('the lock file names no registry', () => {
  const lock = readFileSync(join(projectRoot, 'package-lock.json'), 'utf8');
  assert.match(lock, /"integrity"/);
  assert.doesNotMatch(lock, /"resolved"/);
});
