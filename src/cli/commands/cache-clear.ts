import type { Command } from 'commander';
import { Cache } from '../../cache/index.js';
import { addClientOptions, requireHolders, startClientEngine, type CacheFlags } from '../cache/client.js';
import { printJson, printResult } from '../output.js';
import { formatQuantity } from '../units.js';

export function defineClear(command: Command): void {
  addClientOptions(command.description('Remove all values, at every holder.')).action(clear);
}

async function clear(flags: CacheFlags): Promise<void> {
  await using engine = await startClientEngine(flags);
  await using cache = await Cache.open(engine, { name: flags.cache });
  // Clearing a cache of no holders succeeds, which would hide a wrong name or service.
  const holderCount = (await requireHolders(cache)).length;
  const removedKeys = await cache.clear();
  if (flags.json) printJson({ cache: cache.name, removedKeys, holderCount });
  else printResult(`removed ${formatQuantity(removedKeys, 'value')} from ${formatQuantity(holderCount, 'holder')}`);
}
