import type { Command } from 'commander';
import { Cache, type HolderStats } from '../../cache/index.js';
import { addClientOptions, noHolderText, startClientEngine, type CacheFlags } from '../cache/client.js';
import { printJson, printNote, printResult, printTable } from '../output.js';
import { formatSize } from '../units.js';

const COUNTS = ['keys', 'hits', 'misses', 'puts', 'evictions'] as const;

export function defineStats(command: Command): void {
  addClientOptions(command.description('Show the fill, hits, misses and evictions of each holder.')).action(stats);
}

function figuresOf(holders: readonly HolderStats[]): string[] {
  const sum = (field: 'usedBytes' | 'lendBytes' | (typeof COUNTS)[number]): number =>
    holders.reduce((total, holder) => total + holder[field], 0);
  const [usedBytes, lendBytes] = [sum('usedBytes'), sum('lendBytes')];
  const fill = `${Math.round((100 * usedBytes) / lendBytes)}%`;
  return [formatSize(lendBytes), formatSize(usedBytes), fill, ...COUNTS.map((field) => String(sum(field)))];
}

function printHolders(holders: readonly HolderStats[]): void {
  const reached = holders.filter(({ state }) => state !== 'unreachable');
  const rowOf = (holder: HolderStats): string[] => [
    ...[holder.name ?? '-', holder.address, holder.state],
    ...(holder.state === 'unreachable' ? [formatSize(holder.lendBytes)] : figuresOf([holder])),
  ];
  printTable([
    ['name', 'address', 'state', 'lent', 'used', 'fill', ...COUNTS],
    ...holders.map(rowOf),
    ...(reached.length > 1 ? [['total', '', '', ...figuresOf(reached)]] : []),
  ]);
  for (const { address, problem } of holders) {
    if (problem !== undefined) printResult(`${address} is unreachable: ${problem}`);
  }
}

async function stats(flags: CacheFlags): Promise<void> {
  await using engine = await startClientEngine(flags);
  await using cache = await Cache.open(engine, { name: flags.cache });
  const { holders } = await cache.stats();
  if (flags.json) printJson({ cache: cache.name, holders });
  else if (holders.length > 0) printHolders(holders);
  else printNote(noHolderText(cache));
}
