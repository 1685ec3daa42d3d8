import { join } from 'node:path';
import { randomSecret } from '#src/cli/load/second-process.js';
import { Program } from '../../test/support/programs.js';
import { projectRoot } from '../../test/support/requirements.js';

export const NAME = 'bench';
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
