// How the commands find a cache, and its cluster.
import { Option, type Command } from 'commander';
import type { Cache, HolderStats } from '../../cache/index.js';
import { hasCode } from '../../core/index.js';
import { parseMetadataUrl } from '../../metadata/index.js';
import { Engine } from '../../transfer/index.js';
import { CommandError, withHint, wrongCall } from '../failure.js';
import { addEngineOptions, engineSettings, metadataOption, type EngineFlags } from '../options.js';

/** Where a `cache serve` with no options listens. */
export const DEFAULT_ADDRESS = '127.0.0.1:7400';
const DEFAULT_METADATA = `farlane://${DEFAULT_ADDRESS}`;

export interface CacheFlags extends EngineFlags {
  readonly cache: string;
  readonly metadata?: string;
  readonly json?: boolean;
}

export const cacheOption = (): Option => new Option('--cache <name>', 'the name of the cache').default('kv');

export const serviceOption = (): Option =>
  metadataOption(`the metadata service: farlane://, etcd:// or redis:// (default: ${DEFAULT_METADATA})`);

export function addClientOptions(command: Command): Command {
  command.addOption(cacheOption()).addOption(serviceOption());
  return addEngineOptions(command).option('--json', 'print the result as JSON');
}

export async function startClientEngine(flags: EngineFlags & Pick<CacheFlags, 'metadata'>): Promise<Engine> {
  const { metadata = DEFAULT_METADATA } = flags;
  // With `embedded`, this command would be a cluster of its own.
  if (parseMetadataUrl(metadata).isHead) {
    const hint = 'Give the URL that "farlane cache serve" has printed, such as --metadata farlane://HEAD:7400.';
    throw wrongCall('there is nowhere to look for a cluster', hint);
  }
  return Engine.start({ ...engineSettings(flags), metadata }).catch((error: unknown) => {
    if (flags.metadata !== undefined || !hasCode(error, 'PEER_UNREACHABLE')) throw error;
    const hint = 'Start a cache with "farlane cache serve", or say where one is with --metadata URL.';
    throw withHint(error, hint);
  });
}

export const noHolderText = ({ name }: Cache): string => `no holder of the cache ${JSON.stringify(name)} is listed`;

export async function requireHolders(cache: Cache): Promise<HolderStats[]> {
  const { holders } = await cache.stats();
  if (holders.length > 0) return holders;
  const hint = 'Check --cache and --metadata. "farlane members" shows what the service lists.';
  throw new CommandError({ message: noHolderText(cache), code: 'PEER_UNREACHABLE', hint });
}
