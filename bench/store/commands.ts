import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { randomSecret } from '#src/cli/load/second-process.js';
import { isCutOff } from '../../test/support/own-network.js';
import { Program } from '../../test/support/programs.js';
import { projectRoot } from '../../test/support/requirements.js';

export const NAME = 'bench';
export const SMALL_NAME = 'small';
export const SECRET = randomSecret();

/** A `farlane` command over TCP, started through `launcher` if there is one. */
export function farlane(words: readonly string[], launcher: readonly string[] = []): Program {
  const command = [...launcher, process.execPath, join(projectRoot, 'dist/cli/main.js'), ...words];
  return new Program([...command, '--transport', 'tcp'], { FARLANE_SECRET: SECRET, FARLANE_METADATA: undefined });
}

export function addressOf(server: Program): Promise<string> {
  return server.until(({ stdout }) => /^listening on (\S+)\n/m.exec(stdout)?.[1]);
}

export async function secondsOf(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return (performance.now() - startMs) / 1000;
}

/** The kernel's count of what crosses loopback during `work`, with every header and in both directions. */
export async function bytesCrossing(work: () => Promise<unknown>): Promise<number> {
  assert.ok(isCutOff(), 'this must run in a network of its own');
  const count = (): number => Number(/^\s*lo:\s*(\d+)/m.exec(readFileSync('/proc/net/dev', 'utf8'))![1]);
  const before = count();
  await work();
  return count() - before;
}
