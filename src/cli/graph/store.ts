// --store: the folder that keeps a graph.
import { readdir } from 'node:fs/promises';
import { Option, type Command } from 'commander';
import { errnoName } from '../../core/index.js';
import type { Graph } from '../../graph/index.js';
import { wrongCall } from '../failure.js';
import { printNote } from '../output.js';
import { addDataOptions, loadData, openGraph, type DataFlags, type LimitFlags } from './data.js';

export interface SourceFlags extends DataFlags {
  readonly store?: string;
}

export const storeOption = (description: string): Option => new Option('--store <folder>', description);

/** Opening would make a graph there, and a misspelt name would then pass for an empty one. Other faults are for the opening to tell. */
export async function checkIsStored(path: string): Promise<void> {
  const isStored = await readdir(path).then(
    (names) => names.some((name) => /^farlane-(head$|arrays-|log-)/.test(name)),
    (error: unknown) => !['ENOENT', 'ENOTDIR'].includes(errnoName(error) ?? ''),
  );
  if (isStored) return;
  throw wrongCall(
    `no graph is stored in ${path}`,
    'Make one with "farlane graph load --store FOLDER FILE". Files of RDF go with --data.',
  );
}

/** For a command that only reads. */
export function addSourceOptions(command: Command): Command {
  return addDataOptions(command).addOption(storeOption('a folder that keeps a graph, in place of --data'));
}

export function checkSource({ data, store }: SourceFlags): void {
  if ((data === undefined) === (store === undefined)) {
    throw wrongCall(
      'give either --data or --store',
      data && 'To add files to a stored graph, use "farlane graph load".',
    );
  }
}

export async function openSource(flags: SourceFlags & LimitFlags): Promise<Graph> {
  const { store: path } = flags;
  if (path !== undefined) await checkIsStored(path);
  const graph = await openGraph(flags, { path });
  try {
    if (path === undefined) await loadData(graph, flags);
    else if (graph.stats().quadCount === 0) printNote(`The graph in ${path} is empty.`);
    return graph;
  } catch (error) {
    await graph.close();
    throw error;
  }
}
