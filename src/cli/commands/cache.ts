import type { Command } from 'commander';
import { addCommand } from '../program.js';
import { defineBench } from './cache-bench.js';
import { defineClear } from './cache-clear.js';
import { defineServe } from './cache-serve.js';
import { defineStats } from './cache-stats.js';

export function define(command: Command): void {
  command.description('Serve, inspect and measure a KV cache in the memory of any number of hosts.');
  defineServe(addCommand(command, 'serve', 'lend memory to a cache'));
  defineStats(addCommand(command, 'stats', 'show fill, hits and evictions by holder'));
  defineClear(addCommand(command, 'clear', 'remove all values'));
  defineBench(addCommand(command, 'bench', 'measure puts and gets, and check the bytes; it evicts what is there'));
}
