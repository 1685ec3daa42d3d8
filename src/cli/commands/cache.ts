import type { Command } from 'commander';
import { defineBench } from './cache-bench.js';
import { defineClear } from './cache-clear.js';
import { defineServe } from './cache-serve.js';
import { defineStats } from './cache-stats.js';

export function define(command: Command): void {
  const add = (name: string, summary: string): Command =>
    command.command(name).summary(summary).showHelpAfterError(`See "farlane cache ${name} --help".`);
  command.description('Serve, inspect and measure a KV cache in the memory of any number of hosts.');
  defineServe(add('serve', 'lend memory to a cache'));
  defineStats(add('stats', 'show fill, hits and evictions by holder'));
  defineClear(add('clear', 'remove all values'));
  defineBench(add('bench', 'measure puts and gets, and check the bytes; it evicts what is there'));
}
