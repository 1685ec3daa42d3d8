import type { Command } from 'commander';
import { bytesOfShape, type TensorDescription } from '../../store/index.js';
import { addClusterOptions, addEngineOptions, addToList } from '../options.js';
import { printJson, printNote, printTable } from '../output.js';
import { addFromOption, requireSource, StoreNode, type SourceFlags } from '../store/node.js';
import { matchTensors } from '../store/slices.js';
import { stepOption, titleOf } from '../store/steps.js';
import { formatSize } from '../units.js';

interface TensorsFlags extends SourceFlags {
  readonly step?: number;
  readonly only?: string[];
}

export function define(command: Command): void {
  command
    .description('List the tensors of the latest version of NAME, without moving them.')
    .argument('<name>', 'the name that was published')
    .argument('[patterns...]', "list only the tensors that match, such as '*.q_proj.*'")
    .addOption(stepOption('list those of the version that has this step'))
    .option('--only <path>', 'look only in this file, folder or pattern; may be repeated', addToList);
  addEngineOptions(addClusterOptions(addFromOption(command)))
    .option('--json', 'print the tensors as JSON')
    .action(list);
}

function cellsOf({ name, dtype, shape, file }: TensorDescription): string[] {
  const byteLength = bytesOfShape(dtype, shape);
  return [name, dtype, `[${shape.join(', ')}]`, byteLength === undefined ? '-' : formatSize(byteLength), file];
}

async function list(name: string, patterns: string[], flags: TensorsFlags): Promise<void> {
  requireSource(flags);
  const { from, only } = flags;
  await using node = await StoreNode.start(flags);
  const checkpoint = await node.store.find(name, { from, step: flags.step });
  const all = await node.store.tensors(name, { from, only, version: checkpoint.version, step: checkpoint.step });
  const names = all.map((tensor) => tensor.name);
  const matching = matchTensors(names, patterns, name);
  const tensors = patterns.length > 0 ? all.filter((tensor) => matching.has(tensor.name)) : all;
  if (flags.json) printJson({ ...checkpoint, tensors });
  else if (tensors.length > 0) printTable([['name', 'type', 'shape', 'size', 'file'], ...tensors.map(cellsOf)]);
  else printNote(`There are no tensors in ${titleOf(checkpoint)}.`);
}
