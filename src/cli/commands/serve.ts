import { Option, type Command } from 'commander';
import { parseMetadataUrl } from '../../metadata/index.js';
import { OPERATIONS, startTarget } from '../load/target.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import {
  addClusterOptions,
  addEngineOptions,
  addMemberOptions,
  listenOption,
  memberSettings,
  sizeValue,
  type ClusterFlags,
  type MemberFlags,
} from '../options.js';
import { printBesideJson, printJson, printNote } from '../output.js';
import { adviseOnReach, stopRequested } from '../server.js';
import { GIB } from '../units.js';

interface ServeFlags extends MemberFlags, ClusterFlags, MetricsFlags {
  readonly size: number;
}

export function define(command: Command): void {
  command
    .description('Expose one region to read and one to write, for "farlane bench PEER", until stopped.')
    .addOption(listenOption())
    .addOption(new Option('--size <size>', 'the size of each region').argParser(sizeValue).default(GIB, '1GiB'));
  addEngineOptions(addClusterOptions(addMetricsOptions(addMemberOptions(command))))
    .option('--json', 'print the address as JSON')
    .action(serve);
}

async function serve(flags: ServeFlags): Promise<void> {
  const stopped = stopRequested();
  const { name, metadata, mooncake } = flags;
  const settings = { ...memberSettings(flags), mooncake };
  await using engine = await startTarget({
    engine: settings,
    sizeBytes: flags.size,
    operations: OPERATIONS,
  });
  using metrics = await startMetrics(engine, flags);
  const { address, transports } = engine;
  if (flags.json) printJson({ address, name, transports, sizeBytes: flags.size, metricsUrl: metrics?.url });
  printBesideJson(`listening on ${address}`, flags);
  printNote(`Serving over ${transports.join(', ')}. Measure it with: farlane bench ${address}`);
  if (mooncake) printNote(`For Mooncake, the segment is ${metadata === undefined ? address : (name ?? address)}.`);
  if (metadata !== undefined && parseMetadataUrl(metadata).isHead) {
    printNote(`It is the metadata service too. Others join with --metadata farlane://${address}`);
  }
  adviseOnReach(address, settings);
  await stopped;
}
