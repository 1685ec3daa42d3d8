import type { Command } from 'commander';
import { printChunks } from '../graph/printing.js';
import { addSourceOptions, checkSource, openSource, type SourceFlags } from '../graph/store.js';

export function defineDump(command: Command): void {
  addSourceOptions(command.description('Print all quads of a stored graph, or of files, as N-Quads.')).action(dump);
}

async function dump(flags: SourceFlags): Promise<void> {
  checkSource(flags);
  await using graph = await openSource(flags);
  await printChunks(graph.dump());
}
