import type { Command } from 'commander';
import type { Checkpoint } from '../../store/index.js';
import { addClusterOptions, addEngineOptions } from '../options.js';
import { printJson, printNote, printTable } from '../output.js';
import { addFromOption, requireSource, StoreNode, type SourceFlags } from '../store/node.js';
import { formatSize } from '../units.js';

const VERSION_DIGITS = 12;

export function define(command: Command): void {
  command
    .description('List the latest version of each checkpoint.')
    .argument('[prefix]', 'list only the names that begin with this', '');
  addEngineOptions(addClusterOptions(addFromOption(command)))
    .option('--json', 'print the checkpoints as JSON')
    .action(list);
}

function cellsOf({ name, step, version, publishedAtMs, fileCount, byteLength }: Checkpoint): string[] {
  // A peer may give a time that no Date can hold, and what Mooncake publishes has none.
  const time = (publishedAtMs > 0 && (new Date(publishedAtMs).toJSON() as string | null)) || '-';
  return [
    name,
    String(step ?? '-'),
    formatSize(byteLength),
    String(fileCount),
    time.replace(/\.\d+/, ''),
    version.slice(0, VERSION_DIGITS),
  ];
}

async function list(prefix: string, flags: SourceFlags): Promise<void> {
  requireSource(flags);
  await using node = await StoreNode.start(flags);
  const checkpoints = await node.store.list(prefix, { from: flags.from });
  if (flags.json) printJson({ checkpoints });
  else if (checkpoints.length > 0)
    printTable([['name', 'step', 'size', 'files', 'published', 'version'], ...checkpoints.map(cellsOf)]);
  else printNote(prefix === '' ? 'There are no checkpoints.' : `No checkpoint's name begins with "${prefix}".`);
}
