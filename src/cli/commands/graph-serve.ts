import type { Command } from 'commander';
import { isLoopback, messageOf, parseAddress } from '../../core/index.js';
import {
  readServerSettings,
  serveSparql,
  type Graph,
  type SparqlServer,
  type SparqlServerOptions,
} from '../../graph/index.js';
import { wrongCall } from '../failure.js';
import { addNodeOptions, checkNodeFlags, joining, startEngine, type NodeFlags } from '../graph/cluster.js';
import { addDataOptions, addLimitOptions, loadData, openGraph, withFiles, type LimitFlags } from '../graph/data.js';
import { checkIsStored, storeOption, type SourceFlags } from '../graph/store.js';
import { tokenFileOption, tokenOf, type TokenFlags } from '../graph/token.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import { addToList, countValue, sizeValue } from '../options.js';
import { printBesideJson, printJson, printNote } from '../output.js';
import { stopSignal } from '../server.js';
import { formatQuantity } from '../units.js';

interface ServeFlags extends SourceFlags, LimitFlags, NodeFlags, MetricsFlags, TokenFlags {
  readonly listen?: string;
  readonly maxQueries?: number;
  readonly allowOrigin?: string[];
  readonly allowUpdates?: boolean;
  readonly maxUpload?: number;
}

export function defineServe(command: Command): void {
  command
    .description('Answer queries from programs and browsers at http://ADDRESS/sparql until stopped.')
    .argument('[data...]', 'the same as --data');
  addDataOptions(command)
    .addOption(storeOption('keeps the graph; the data is read only to fill a new one'))
    .option('--allow-updates', 'take SPARQL updates, and writes of graphs at /store')
    .addOption(tokenFileOption())
    .option('--max-upload <size>', 'for one write at /store, unpacked (default: 1GiB)', sizeValue)
    .option('--listen <address>', 'for HTTP: HOST:PORT, or :PORT for all interfaces (default: a free port on loopback)')
    .option('--max-queries <count>', 'queries at once (default: 64)', countValue(65_536))
    .option(
      '--allow-origin <origin>',
      'let web pages of this origin, or * for any, read answers; may be repeated',
      addToList,
    );
  addLimitOptions(addMetricsOptions(command)).option('--json', 'print the address as JSON');
  addNodeOptions(command).action(serve);
}

/** Finds wrong flags before the load, which may take long. */
async function checkedOptions(flags: ServeFlags, command: Command): Promise<SparqlServerOptions> {
  const { data, store, listen, maxQueries, allowUpdates } = flags;
  if (listen !== undefined) parseAddress('--listen', listen);
  if (flags.metrics !== undefined) parseAddress('--metrics', flags.metrics);
  checkNodeFlags(flags, command);
  if (!allowUpdates && (flags.tokenFile ?? flags.maxUpload) !== undefined)
    throw wrongCall('--token-file and --max-upload are for changes, and need --allow-updates');
  if (allowUpdates && flags.members !== undefined)
    throw wrongCall('a cluster takes no updates', 'Leave out --allow-updates, and add data with "farlane graph load".');
  if (data === undefined && !allowUpdates) {
    if (store === undefined) throw wrongCall('give --data, --store, or both');
    await checkIsStored(store);
  }
  const options = {
    listen,
    maxQueries,
    allowOrigins: flags.allowOrigin,
    allowHosts: flags.allowHost,
    allowUpdates,
    token: allowUpdates ? await tokenOf(flags) : undefined,
    maxUploadBytes: flags.maxUpload,
    onError: (error: unknown) => printNote(`failed to answer a request: ${messageOf(error)}`),
  };
  readServerSettings(options);
  return options;
}

/** To load the data into a graph that has a history would double its blank nodes, and bring back what was deleted. */
async function fill(graph: Graph, flags: ServeFlags, signal: AbortSignal): Promise<void> {
  if (flags.data === undefined) return;
  const { loadCount, quadCount } = graph.stats();
  if (loadCount === 0 && quadCount === 0) return void (await loadData(graph, flags, signal));
  printNote(
    `${flags.store} holds a graph already, so the data was not read. To add files to it, use "farlane graph load".`,
  );
}

function adviseOnAccess(
  address: string,
  { allowUpdates, token }: SparqlServerOptions,
  store: string | undefined,
): void {
  if (isLoopback(address)) printNote('Only this host can connect. To let others in, add --listen :7878.');
  else printNote('Reading needs no authentication: anyone who can reach this port can read all the data.');
  if (!allowUpdates) return;
  const who = token ? 'Clients that have the token' : 'All programs on this host';
  const fate =
    store === undefined ? 'Without --store, changes are lost when it stops.' : `Changes are kept in ${store}.`;
  printNote(`${who} can change the graph. ${fate}`);
}

async function serveUntilStopped(
  flags: ServeFlags,
  options: SparqlServerOptions,
  signal: AbortSignal,
  stopped: Promise<void>,
): Promise<void> {
  await using engine = await startEngine(flags, signal);
  await using graph = await openGraph(flags, { path: flags.store, ...joining(engine, flags), signal });
  // The endpoint's figures join the engine's once the data is loaded.
  const sources: Pick<SparqlServer, 'metrics'>[] = engine ? [engine] : [];
  const scrape = async (): Promise<string> => (await Promise.all(sources.map((source) => source.metrics()))).join('');
  using metrics = await startMetrics({ metrics: scrape }, flags);
  await fill(graph, flags, signal);
  await using server = await serveSparql(graph, options);
  sources.unshift(server);
  const { address, url } = server;
  const { quadCount, nodeCount } = graph.stats();
  if (flags.json) printJson({ address, url, quadCount, nodeCount, metricsUrl: metrics?.url });
  printBesideJson(`listening on ${address}`, flags);
  printNote(
    `Serving ${formatQuantity(quadCount, 'quad')}${engine ? ` of ${formatQuantity(nodeCount, 'node')}` : ''} at ${url}`,
  );
  adviseOnAccess(address, options, flags.store);
  await stopped;
}

async function serve(files: string[], given: ServeFlags, command: Command): Promise<void> {
  const flags = withFiles(given, files);
  const options = await checkedOptions(flags, command);
  const { signal, stopped } = stopSignal({ message: 'stopped' });
  await serveUntilStopped(flags, options, signal, stopped).catch((error: unknown) => {
    if (!signal.aborted) throw error;
  });
}
