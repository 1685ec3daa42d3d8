import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { Option, type Command } from 'commander';
import { Agent } from '../../agent/index.js';
import { Engine, type EngineOptions } from '../../transfer/index.js';
import { cacheOption } from '../cache/client.js';
import { lendingAddress } from '../facing-address.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import {
  addEngineOptions,
  addMemberOptions,
  countValue,
  handOverOption,
  listenOption,
  memberSettings,
  metadataOption,
  sizeOrNothing,
  type MemberFlags,
} from '../options.js';
import { printBesideJson, printJson, printNote } from '../output.js';
import { optimizeSooner, stopRequested } from '../server.js';

interface AgentFlags extends MemberFlags, MetricsFlags {
  readonly socket?: string;
  readonly ownedThrough?: number;
  readonly cache: string;
  readonly lend?: number;
  readonly handOver: number;
}

export function define(command: Command): void {
  command
    .description('Serve one engine and its caches to the processes of this user on this host, until stopped.')
    .addOption(
      new Option('--socket <path>', 'where clients connect (default: in XDG_RUNTIME_DIR)').env('FARLANE_AGENT'),
    )
    .addOption(new Option('--owned-through <descriptor>').argParser(countValue(2 ** 31 - 1)).hideHelp())
    .addOption(metadataOption('a metadata service: farlane://, etcd:// or redis://, or embedded to be one'))
    .addOption(listenOption('a free port'))
    .option('--lend <size>', 'lend this much to the cache from the start', sizeOrNothing)
    .addOption(cacheOption())
    .addOption(handOverOption());
  addEngineOptions(addMetricsOptions(addMemberOptions(command)))
    .option('--json', 'print the socket as JSON')
    .action((flags: AgentFlags) =>
      flags.ownedThrough === undefined ? serveHost(flags) : serveOwner(flags.ownedThrough),
    );
}

async function startEngine(options: EngineOptions): Promise<Engine> {
  return Engine.start({ ...options, listen: await lendingAddress(options) }).finally(optimizeSooner);
}

async function serveOwner(listener: number): Promise<void> {
  const stopped = stopRequested();
  await using agent = await Agent.forOneClient(listener, startEngine);
  await Promise.race([stopped, agent.deserted]);
}

async function serveHost(flags: AgentFlags): Promise<void> {
  const stopped = stopRequested();
  const folder = process.env.XDG_RUNTIME_DIR || tmpdir();
  const socket = resolve(flags.socket || join(folder, `farlane-agent-${process.geteuid!()}.sock`));
  await using engine = await startEngine(memberSettings(flags));
  using metrics = await startMetrics(engine, flags);
  await using agent = await Agent.forHost(engine, socket);
  await agent.lend(flags.cache, flags.lend ?? 0);
  if (flags.json)
    printJson({ socket, address: engine.address, metadata: engine.metadata?.url, metricsUrl: metrics?.url });
  printBesideJson(`agent at ${socket}`, flags);
  printNote(`Processes of this user join it with FARLANE_AGENT=${socket}`);
  await stopped;
  await agent.close();
  await engine.close({ timeoutMs: flags.handOver * 1000 });
}
