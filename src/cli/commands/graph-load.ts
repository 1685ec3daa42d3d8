import type { Command } from 'commander';
import { wrongCall } from '../failure.js';
import { addNodeOptions, checkNodeFlags, joining, startEngine, type NodeFlags } from '../graph/cluster.js';
import { addDataOptions, loadData, openGraph, withFiles } from '../graph/data.js';
import { printChange } from '../graph/printing.js';
import { storeOption, type SourceFlags } from '../graph/store.js';
import { printJson } from '../output.js';

export function defineLoad(command: Command): void {
  command
    .description('Add files to the graph in a folder: all of them or, if it fails, none.')
    .argument('[data...]', 'the same as --data')
    .addOption(storeOption('keeps the graph; it is made if it is not there').makeOptionMandatory());
  addDataOptions(command)
    .option('--graph <iri>', 'a named graph, for what would go into the default graph')
    .option('--replace', 'empty that graph, or the default graph, in the same step')
    .option('--json', 'print the counts as JSON');
  addNodeOptions(command).action(load);
}

async function load(files: string[], given: SourceFlags & NodeFlags, command: Command): Promise<void> {
  const flags = withFiles(given, files);
  if (flags.data === undefined) throw wrongCall('give the files to load');
  checkNodeFlags(flags, command);
  await using engine = await startEngine(flags);
  await using graph = await openGraph({}, { path: flags.store, ...joining(engine, flags) });
  const { readCount, addedCount, deletedCount = 0 } = await loadData(graph, flags);
  if (flags.json) printJson({ readCount, addedCount, deletedCount, quadCount: graph.stats().quadCount });
  else printChange({ addedCount, deletedCount });
}
