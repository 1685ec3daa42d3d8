import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { printNote } from './output.js';

interface CommandEntry {
  readonly summary: string;
  readonly load: () => Promise<{ define(command: Command): void }>;
}

const commands: Record<string, CommandEntry> = {
  serve: { summary: 'be a target for "farlane bench" and "farlane doctor"', load: () => import('./commands/serve.js') },
  bench: { summary: 'measure throughput and latency, and check the bytes', load: () => import('./commands/bench.js') },
  doctor: { summary: 'check the RDMA set-up, and the paths to a peer', load: () => import('./commands/doctor.js') },
  explain: { summary: 'rank the causes of the RDMA errors in a log', load: () => import('./commands/explain.js') },
  cache: { summary: 'serve, inspect and measure a shared KV cache', load: () => import('./commands/cache.js') },
  agent: { summary: 'serve an engine and its caches to Python', load: () => import('./commands/agent.js') },
  publish: { summary: 'serve a file or a folder as a checkpoint', load: () => import('./commands/publish.js') },
  pull: { summary: 'copy a checkpoint into a folder, from all its holders', load: () => import('./commands/pull.js') },
  fetch: { summary: 'write tensors, or slices of them, into a file', load: () => import('./commands/fetch.js') },
  seed: { summary: 'serve a folder as the version that it holds', load: () => import('./commands/seed.js') },
  wait: { summary: 'wait for a step of a checkpoint, or for replicas', load: () => import('./commands/wait.js') },
  tensors: { summary: 'list the tensors of a checkpoint', load: () => import('./commands/tensors.js') },
  list: { summary: 'list the checkpoints that there are', load: () => import('./commands/list.js') },
  members: { summary: 'list the engines of a cluster, with labels', load: () => import('./commands/members.js') },
  rpc: { summary: 'serve, call and measure RPC that speaks brpc', load: () => import('./commands/rpc.js') },
  graph: { summary: 'query, serve and update RDF with SPARQL', load: () => import('./commands/graph.js') },
};

const fullNameOf = (command: Command): string =>
  command.parent ? `${fullNameOf(command.parent)} ${command.name()}` : command.name();

export function addCommand(parent: Command, name: string, summary: string): Command {
  const command = parent.command(name).summary(summary);
  return command.showHelpAfterError(`See "${fullNameOf(command)} --help".`);
}

/** Only the commands that are wanted are loaded, so that none pays for the others' imports. */
export async function createProgram(isWanted: (name: string) => boolean): Promise<Command> {
  const manifest = readFileSync(new URL('../../package.json', import.meta.url), 'utf8');
  const { version, description } = JSON.parse(manifest) as { version: string; description: string };
  const program = new Command('farlane').description(description).version(version).exitOverride();
  // Commander quotes the words that it refuses, and a shell's pattern can make any file's name one of them.
  program.configureOutput({
    outputError: (text) =>
      text
        .trimEnd()
        .split(/\n(?=\(Did you mean)/)
        .forEach(printNote),
  });
  for (const [name, { summary, load }] of Object.entries(commands)) {
    const command = addCommand(program, name, summary);
    if (isWanted(name)) (await load()).define(command);
  }
  return program;
}
