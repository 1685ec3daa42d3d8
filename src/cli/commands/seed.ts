import type { Command } from 'commander';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import { addClusterOptions, addEngineOptions } from '../options.js';
import { printJson, printResult } from '../output.js';
import { Progress } from '../progress.js';
import { stopSignal } from '../server.js';
import { addListenOptions, StoreNode, type StoreFlags } from '../store/node.js';
import { drawOn } from '../store/progress-text.js';
import { titleOf } from '../store/steps.js';
import { formatQuantity, formatSize } from '../units.js';

interface SeedFlags extends StoreFlags, MetricsFlags {
  readonly allowOutsideLinks?: boolean;
}

export function define(command: Command): void {
  command
    .description('Check a folder that was pulled or published, and serve it as the version that it is, until stopped.')
    .argument('<name>', 'the name under which it was pulled or published')
    .argument('<dir>', 'the folder')
    .option('--allow-outside-links', 'follow links that lead out of the folder, and serve what they lead to');
  addEngineOptions(addClusterOptions(addMetricsOptions(addListenOptions(command))))
    .option('--json', 'print the checkpoint as JSON')
    .action(seed);
}

async function seed(name: string, folder: string, flags: SeedFlags): Promise<void> {
  const { signal, stopped } = stopSignal({ message: 'stopped before the folder was checked' });
  await using node = await StoreNode.start(flags, signal);
  using metrics = await startMetrics(node.engine, flags);
  using bar = new Progress();
  const { allowOutsideLinks } = flags;
  const checkpoint = await node.store.seed(name, folder, { allowOutsideLinks, signal, onProgress: drawOn(bar) });
  bar.clear();
  const { fileCount, byteLength } = checkpoint;
  if (flags.json) printJson({ ...checkpoint, address: node.engine.address, metricsUrl: metrics?.url });
  else printResult(`seeding ${titleOf(checkpoint)}: ${formatQuantity(fileCount, 'file')}, ${formatSize(byteLength)}`);
  node.announce();
  await stopped;
}
