import { InvalidArgumentError, Option, type Command } from 'commander';
import { AllowedHosts, isLoopback, messageOf, parseAddress, printable } from '../../core/index.js';
import { readOrigin, serveSparql, type SparqlServer } from '../../graph/index.js';
import type { Engine } from '../../transfer/index.js';
import {
  addDataOptions,
  addLimitOptions,
  loadData,
  openGraph,
  type DataFlags,
  type LimitFlags,
} from '../graph/data.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import {
  addEngineOptions,
  addToList,
  advertiseOption,
  countValue,
  engineSettings,
  secondsValue,
  type EngineFlags,
} from '../options.js';
import { printJson, printNote, printResult } from '../output.js';
import { wrongCall } from '../rpc/files.js';
import { isLocalOnly, stopSignal } from '../server.js';
import { formatQuantity } from '../units.js';

interface ServeFlags extends DataFlags, LimitFlags, EngineFlags, MetricsFlags {
  readonly listen?: string;
  readonly maxQueries?: number;
  readonly allowOrigin?: string[];
  readonly members?: string[] | number;
  readonly peerListen?: string;
  readonly advertise?: string;
  readonly metadata?: string;
  readonly name?: string;
  readonly cluster?: string;
  readonly joinTimeout: number;
}

const CLUSTER_FLAGS = [
  'peer-listen',
  'advertise',
  'metadata',
  'name',
  'cluster',
  'join-timeout',
  'transport',
  'device',
];

function membersValue(text: string, earlier: string[] | number = []): string[] | number {
  if (/^\d+$/.test(text)) return Number(text);
  const members = text.split(',').map((member) => member.trim());
  if (members.includes('') || typeof earlier === 'number') {
    throw new InvalidArgumentError('Give a count, or addresses or names with commas between.');
  }
  return [...earlier, ...members];
}

export function defineServe(command: Command): void {
  command.description(
    'Load the data, and answer queries from programs and browsers at http://ADDRESS/sparql until stopped.',
  );
  addDataOptions(command)
    .option('--listen <address>', 'for HTTP: HOST:PORT, or :PORT for all interfaces (default: a free port on loopback)')
    .option('--max-queries <count>', 'queries at once (default: 64)', countValue(65_536))
    .option(
      '--allow-origin <origin>',
      'let web pages of this origin, or * for any, read answers; may be repeated',
      addToList,
    );
  addLimitOptions(addMetricsOptions(command))
    .option('--json', 'print the address as JSON')
    .optionsGroup('In a cluster:')
    .option(
      '--members <list|count>',
      "all nodes' --peer-listen addresses or names, or how many will meet",
      membersValue,
    )
    .option('--peer-listen <address>', 'for the other nodes: HOST:PORT or :PORT (default: a free port on loopback)')
    .addOption(advertiseOption())
    .addOption(new Option('--metadata <url>', 'a metadata service in which to meet').env('FARLANE_METADATA'))
    .option('--name <name>', 'the name that this node takes there')
    .option('--cluster <name>', 'keeps apart clusters that share the service (default: graph)')
    .option('--join-timeout <seconds>', 'how long to wait for the other nodes', secondsValue, 300);
  addEngineOptions(command, ['rdma', 'tcp']).action(serve);
}

/** Finds wrong flags before the load, which may take long. */
function checkFlags(flags: ServeFlags, command: Command): void {
  new AllowedHosts(flags.allowHost, parseAddress('--listen', flags.listen ?? '127.0.0.1:0'));
  if (flags.metrics !== undefined) parseAddress('--metrics', flags.metrics);
  flags.allowOrigin?.forEach(readOrigin);
  const isGiven = (flag: string): boolean =>
    command.getOptionValueSource(new Option(`--${flag}`).attributeName()) === 'cli';
  const stray = flags.members === undefined && CLUSTER_FLAGS.find(isGiven);
  if (flags.members === undefined && flags.secret === false)
    throw wrongCall('--no-secret is for a cluster, and needs --members');
  if (stray) throw wrongCall(`--${stray} is for a cluster, and needs --members`);
  if (typeof flags.members === 'number' && (flags.metadata === undefined || flags.name === undefined)) {
    throw wrongCall(
      'a count of members needs --metadata, and a --name for each node',
      'Or list their addresses: --members a:7000,b:7000',
    );
  }
  if (Array.isArray(flags.members) && flags.peerListen === undefined && flags.metadata === undefined) {
    throw wrongCall(
      'a list of members needs --peer-listen, or the other nodes cannot reach this one',
      "Give the port that this node has in the list, as in --peer-listen :7000. --listen is only for the endpoint's HTTP.",
    );
  }
}

async function startEngine(flags: ServeFlags, signal: AbortSignal): Promise<Engine> {
  const { Engine } = await import('../../transfer/index.js');
  const { peerListen: listen, advertise, name, metadata } = flags;
  const settings = engineSettings(flags);
  const engine = await Engine.start({ ...settings, listen, advertise, name, metadata, signal });
  printNote(`waiting for the other nodes at ${engine.address}`);
  if (settings.secret === false && !isLocalOnly(engine.address, { listen, advertise })) {
    printNote(
      'Anyone who can reach that port can read the data. Set FARLANE_SECRET on all nodes, in place of --no-secret, to keep others out.',
    );
  }
  return engine;
}

async function serveUntilStopped(flags: ServeFlags, signal: AbortSignal, stopped: Promise<void>): Promise<void> {
  const { members, listen, maxQueries, allowOrigin: allowOrigins, allowHost: allowHosts } = flags;
  await using engine = members === undefined ? undefined : await startEngine(flags, signal);
  const joining = engine && {
    cluster: { engine, members: members!, name: flags.cluster },
    timeoutMs: flags.joinTimeout * 1000,
  };
  await using graph = await openGraph(flags, { ...joining, signal });
  // The endpoint's figures join the engine's once the data is loaded.
  const sources: Pick<SparqlServer, 'metrics'>[] = engine ? [engine] : [];
  const scrape = async (): Promise<string> => (await Promise.all(sources.map((source) => source.metrics()))).join('');
  using metrics = await startMetrics({ metrics: scrape }, flags);
  await loadData(graph, flags, signal);
  const onError = (error: unknown): void => printNote(`failed to answer a query: ${printable(messageOf(error))}`);
  await using server = await serveSparql(graph, { listen, maxQueries, allowOrigins, allowHosts, onError });
  sources.unshift(server);
  const { address, url } = server;
  const { quadCount, nodeCount } = graph.stats();
  if (flags.json) printJson({ address, url, quadCount, nodeCount, metricsUrl: metrics?.url });
  (flags.json ? printNote : printResult)(`listening on ${address}`);
  printNote(
    `Serving ${formatQuantity(quadCount, 'quad')}${engine ? ` of ${formatQuantity(nodeCount, 'node')}` : ''} at ${url}`,
  );
  printNote(
    isLoopback(address)
      ? 'Only this host can connect. To let others in, add --listen :7878.'
      : 'The endpoint has no authentication: anyone who can reach this port can read all the data.',
  );
  await stopped;
}

async function serve(flags: ServeFlags, command: Command): Promise<void> {
  checkFlags(flags, command);
  const { signal, stopped } = stopSignal({ message: 'stopped' });
  await serveUntilStopped(flags, signal, stopped).catch((error: unknown) => {
    if (!signal.aborted) throw error;
  });
}
