import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { readResults, reporterFlags } from './results.js';

/** Runs a test script under Node through `launcher`, and reports its tests as this process's own. */
export async function relayTests(launcher: string[], script: string[], env: NodeJS.ProcessEnv = {}): Promise<void> {
  const [program, ...words] = [...launcher, process.execPath, ...reporterFlags, ...script];
  const child = spawn(program!, words, { env: { ...process.env, ...env }, stdio: ['ignore', 'pipe', 'pipe'] });
  const ended = once(child, 'exit').then(([status, signal]) => (signal ?? status) as number | string);
  const { results, output } = await readResults(child, ended);
  if (output) console.error(output);
  for (const { name, outcome, detail } of results) {
    test(name, { skip: outcome === 'skipped' ? detail : undefined }, () => {
      // The stack that matters is the other process's.
      if (outcome === 'failed') throw Object.assign(new Error(), { name: 'AssertionError', stack: detail });
    });
  }
}
