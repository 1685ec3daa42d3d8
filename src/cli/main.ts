#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { Command, CommanderError } from 'commander';
import { EXIT_WRONG_CALL, reportFailure } from './failure.js';
import { takeOverOutput } from './output.js';

interface CommandEntry {
  readonly summary: string;
  readonly load: () => Promise<{ define(command: Command): void }>;
}

const commands: Record<string, CommandEntry> = {
  serve: { summary: 'be a target for "farlane bench" and "farlane doctor"', load: () => import('./commands/serve.js') },
  bench: { summary: 'measure throughput and latency, and check the bytes', load: () => import('./commands/bench.js') },
  doctor: { summary: 'check the RDMA set-up, and the paths to a peer', load: () => import('./commands/doctor.js') },
  explain: { summary: 'rank the causes of the RDMA errors in a log', load: () => import('./commands/explain.js') },
  publish: { summary: 'serve a file or a folder as a checkpoint', load: () => import('./commands/publish.js') },
  pull: { summary: 'copy a checkpoint into a folder, from all its holders', load: () => import('./commands/pull.js') },
  list: { summary: 'list the checkpoints that there are', load: () => import('./commands/list.js') },
  rpc: { summary: 'serve, call and measure RPC that speaks brpc', load: () => import('./commands/rpc.js') },
};

async function run(words: string[]): Promise<void> {
  const manifest = readFileSync(new URL('../../package.json', import.meta.url), 'utf8');
  const { version, description } = JSON.parse(manifest) as { version: string; description: string };
  const program = new Command('farlane').description(description).version(version).exitOverride();

  // Only the command that was asked for is loaded, so that none pays for the others' imports.
  const wanted = words[0] === 'help' ? words[1] : words[0];
  for (const [name, { summary, load }] of Object.entries(commands)) {
    const command = program.command(name).summary(summary).showHelpAfterError(`See "farlane ${name} --help".`);
    if (name === wanted) (await load()).define(command);
  }
  await program.parseAsync(words, { from: 'user' });
}

takeOverOutput();
try {
  await run(process.argv.slice(2));
} catch (error) {
  // Commander has printed its own message.
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : EXIT_WRONG_CALL;
  else process.exitCode = reportFailure(error);
}
