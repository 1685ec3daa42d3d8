import { Option, type Command } from 'commander';
import { parseMetadataUrl } from '../../metadata/index.js';
import { wrongCall } from '../failure.js';
import { OPERATIONS, startTarget } from '../load/target.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import {
  addClusterOptions,
  addEngineOptions,
  advertiseOption,
  engineSettings,
  labelOption,
  sizeValue,
  type LabelFlags,
  type ClusterFlags,
  type EngineFlags,
  type ListenFlags,
} from '../options.js';
import { printBesideJson, printJson, printNote } from '../output.js';
import { adviseOnReach, stopRequested } from '../server.js';
import { GIB } from '../units.js';

interface ServeFlags extends EngineFlags, ClusterFlags, ListenFlags, MetricsFlags, LabelFlags {
  readonly name?: string;
  readonly size: number;
}

export function define(command: Command): void {
  command
    .description('Expose one region to read and one to write, for "farlane bench PEER", until stopped.')
    .option('--listen <address>', 'HOST:PORT, or :PORT for all interfaces (default: a free port on loopback)')
    .addOption(advertiseOption())
    .option('--name <name>', 'the name to take in the metadata service')
    .addOption(labelOption('a label for "farlane members" to show; may be repeated'))
    .addOption(new Option('--size <size>', 'the size of each region').argParser(sizeValue).default(GIB, '1GiB'));
  addEngineOptions(addClusterOptions(addMetricsOptions(command)))
    .option('--json', 'print the address as JSON')
    .action(serve);
}

async function serve(flags: ServeFlags): Promise<void> {
  const stopped = stopRequested();
  const { listen, advertise, name, metadata, mooncake, label: labels } = flags;
  if (labels && metadata === undefined) {
    throw wrongCall('--label is for a cluster, and needs --metadata');
  }
  const settings = { ...engineSettings(flags), listen, advertise, name, labels, metadata, mooncake };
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
