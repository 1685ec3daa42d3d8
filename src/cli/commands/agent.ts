import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { Option, type Command } from 'commander';
import { Agent } from '../../agent/index.js';
import { Engine, type EngineOptions } from '../../transfer/index.js';
import { cacheOption } from '../cache/client.js';
import { facingAddress } from '../facing-address.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import {
  addEngineOptions,
  advertiseOption,
  countValue,
  engineSettings,
  labelOption,
  metadataOption,
  sizeOrNothing,
  type EngineFlags,
  type LabelFlags,
  type ListenFlags,
} from '../options.js';
import { printBesideJson, printJson, printNote } from '../output.js';
import { optimizeSooner, stopRequested } from '../server.js';

/** Kubernetes kills a container 30 s after its SIGTERM. */
const HAND_OVER_MS = 25_000;

interface AgentFlags extends EngineFlags, ListenFlags, MetricsFlags, LabelFlags {
  readonly socket?: string;
  readonly ownedThrough?: number;
  readonly metadata?: string;
  readonly name?: string;
  readonly cache: string;
  readonly lend?: number;
}

export function define(command: Command): void {
  command
    .description('Serve one engine and its caches to the processes of this user on this host, until stopped.')
    .addOption(
      new Option('--socket <path>', 'where clients connect (default: in XDG_RUNTIME_DIR)').env('FARLANE_AGENT'),
    )
    .addOption(new Option('--owned-through <descriptor>').argParser(countValue(2 ** 31 - 1)).hideHelp())
    .addOption(metadataOption('a metadata service: farlane://, etcd:// or redis://, or embedded to be one'))
    .option('--listen <address>', 'HOST:PORT, or :PORT for all interfaces (default: a free port)')
    .addOption(advertiseOption())
    .option('--name <name>', 'the name to take in the metadata service')
    .addOption(labelOption('a label for "farlane members" to show; may be repeated'))
    .option('--lend <size>', 'lend this much to the cache from the start', sizeOrNothing)
    .addOption(cacheOption());
  addEngineOptions(addMetricsOptions(command))
    .option('--json', 'print the socket as JSON')
    .action((flags: AgentFlags) =>
      flags.ownedThrough === undefined ? serveHost(flags) : serveOwner(flags.ownedThrough),
    );
}

/** With a secret, it listens by default where the other hosts of its cluster can reach what it lends. */
async function startEngine(options: EngineOptions): Promise<Engine> {
  const metadata = typeof options.metadata === 'object' ? options.metadata?.url : options.metadata;
  const facesOthers = options.listen === undefined && options.secret !== undefined && typeof metadata === 'string';
  const listen = facesOthers ? await facingAddress({ metadata }) : options.listen;
  return Engine.start({ ...options, listen }).finally(optimizeSooner);
}

async function serveOwner(listener: number): Promise<void> {
  const stopped = stopRequested();
  await using agent = await Agent.forOneClient(listener, startEngine);
  await Promise.race([stopped, agent.deserted]);
}

async function serveHost(flags: AgentFlags): Promise<void> {
  const stopped = stopRequested();
  const { listen, advertise, name, metadata, label: labels } = flags;
  const folder = process.env.XDG_RUNTIME_DIR || tmpdir();
  const socket = resolve(flags.socket || join(folder, `farlane-agent-${process.geteuid!()}.sock`));
  await using engine = await startEngine({ ...engineSettings(flags), listen, advertise, name, labels, metadata });
  using metrics = await startMetrics(engine, flags);
  await using agent = await Agent.forHost(engine, socket);
  await agent.lend(flags.cache, flags.lend ?? 0);
  if (flags.json)
    printJson({ socket, address: engine.address, metadata: engine.metadata?.url, metricsUrl: metrics?.url });
  printBesideJson(`agent at ${socket}`, flags);
  printNote(`Processes of this user join it with FARLANE_AGENT=${socket}`);
  await stopped;
  await agent.close();
  await engine.close({ timeoutMs: HAND_OVER_MS });
}
