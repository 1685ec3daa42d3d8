import { createRequire } from 'node:module';
import { Command } from 'commander';
import { printNote } from './output.js';

const require = createRequire(import.meta.url);

/** Each is defined by the module of its name in `commands/`. */
const summaries: Record<string, string> = {
  serve: 'be a target for "farlane bench" and "farlane doctor"',
  bench: 'measure throughput and latency, and check the bytes',
  doctor: 'check the RDMA set-up, and the paths to a peer',
  explain: 'rank the causes of the RDMA errors in a log',
  cache: 'serve, inspect and measure a shared KV cache',
  agent: 'serve an engine and its caches to Python',
  publish: 'serve a file or a folder as a checkpoint',
  pull: 'copy a checkpoint into a folder, from all its holders',
  fetch: 'write tensors, or slices of them, into a file',
  seed: 'serve a folder as the version that it holds',
  wait: 'wait for a step of a checkpoint, or for replicas',
  tensors: 'list the tensors of a checkpoint',
  list: 'list the checkpoints that there are',
  members: 'list the engines of a cluster, with labels',
  rpc: 'serve, call and measure RPC that speaks brpc',
  graph: 'query, serve and update RDF with SPARQL',
};

const fullNameOf = (command: Command): string =>
  command.parent ? `${fullNameOf(command.parent)} ${command.name()}` : command.name();

export function addCommand(parent: Command, name: string, summary: string): Command {
  const command = parent.command(name).summary(summary);
  return command.showHelpAfterError(`See "${fullNameOf(command)} --help".`);
}

/** Only the commands that are wanted are loaded, so that none pays for the others' imports. */
export function createProgram(isWanted: (name: string) => boolean): Command {
  const { version, description } = require('../../package.json') as { version: string; description: string };
  const program = new Command('farlane').description(description).version(version).exitOverride();
  // Commander quotes the words that it refuses, and a shell's pattern can make any file's name one of them.
  program.configureOutput({
    outputError: (text) =>
      text
        .trimEnd()
        .split(/\n(?=\(Did you mean)/)
        .forEach(printNote),
  });
  for (const [name, summary] of Object.entries(summaries)) {
    const command = addCommand(program, name, summary);
    if (isWanted(name)) (require(`./commands/${name}.js`) as { define(command: Command): void }).define(command);
  }
  return program;
}
