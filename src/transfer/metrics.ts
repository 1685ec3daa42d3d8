// An engine's figures in Prometheus's text format. docs/monitoring.md lists them.
import {
  FarlaneError,
  LATENCY_BOUNDS_SECONDS,
  printable,
  startScrape,
  type AddHistogram,
  type AddMetric,
  type DiagnosticKind,
} from '../core/index.js';
import type { EngineStats, Latencies, PathStats } from './stats.js';

/** Is called for each scrape. A name gets `farlane_` before it, and is a counter if it ends in `_total`, or else a gauge. */
export type MetricsSource = (add: AddMetric, addHistogram: AddHistogram) => void;

export interface EngineFigures {
  stats: EngineStats;
  latencies: Latencies;
  eventCounts: ReadonlyMap<DiagnosticKind, number>;
  sources: Iterable<MetricsSource>;
}

const CALL_COUNTS = [
  ['bytesRead', 'read_bytes_total', 'Bytes that this engine read from peers'],
  ['bytesWritten', 'written_bytes_total', 'Bytes that this engine wrote to peers'],
  ['bytesServed', 'served_bytes_total', 'Bytes that peers read and wrote here over tcp'],
  ['requests', 'requests_total', 'Reads, writes, batch items and requests that succeeded'],
  ['retries', 'retries_total', 'Calls that were started again'],
  ['errors', 'errors_total', 'Calls that began and were rejected'],
] as const;

const PATH_FIGURES: [name: string, help: string, read: (path: PathStats) => number][] = [
  ['up', 'Whether the path works', (path) => Number(path.up)],
  ['bytes_total', 'Bytes that calls of this engine moved, by path', (path) => path.bytes],
  ['requests_total', 'Slices of calls, by path', (path) => path.requests],
  ['retries_total', 'Slices that were lost, by path', (path) => path.retries],
  ['errors_total', 'Connections or queue pairs that broke, by path', (path) => path.errors],
  ['queue_seconds_total', 'How long calls waited for their turn, by path', (path) => path.queueTimeMs / 1000],
];

export async function renderMetrics({ stats, latencies, eventCounts, sources }: EngineFigures): Promise<string> {
  const { add: addAny, addHistogram, text } = await startScrape('farlane');
  const ownNames = new Set<string>();
  const add: AddMetric = (name, help, samples) => {
    ownNames.add(name);
    addAny(name, help, samples);
  };
  // Peers choose these texts. prom-client escapes quotes and backslashes, but of the control characters only one.
  const peers = stats.peers.map((peer) => ({
    peer,
    labels: { peer: printable(peer.address), peer_id: printable(peer.id), peer_name: printable(peer.name ?? '') },
  }));
  const paths = peers.flatMap(({ peer, labels }) =>
    peer.paths.map((path) => ({
      path,
      labels: { ...labels, transport: path.transport, local: printable(path.local), remote: printable(path.remote) },
    })),
  );

  add('regions', 'Open regions', [[{}, stats.regions]]);
  add('grants', 'Open grants', [[{}, stats.grants]]);
  add('peers', 'Connected peers', [[{}, peers.length]]);
  add(
    'events_total',
    'Events on the diagnostics channels',
    [...eventCounts].map(([kind, count]) => [{ kind }, count]),
  );
  for (const [field, name, help] of CALL_COUNTS) {
    add(name, help, [[{}, stats[field]]]);
    add(
      `peer_${name}`,
      `${help}, by peer`,
      peers.map(({ peer, labels }) => [labels, peer[field]]),
    );
  }
  for (const [name, help, read] of PATH_FIGURES) {
    add(
      `path_${name}`,
      help,
      paths.map(({ path, labels }) => [labels, read(path)]),
    );
  }
  addHistogram(
    'call_duration_seconds',
    'How long the calls that succeeded took',
    LATENCY_BOUNDS_SECONDS,
    Object.entries(latencies).map(([op, { counts, totalMs }]) => ({ labels: { op }, counts, sum: totalMs / 1000 })),
  );
  ownNames.add('call_duration_seconds');
  const checked = (name: string): string => {
    if (ownNames.has(name)) throw new FarlaneError('NAME_IN_USE', `the engine has a metric farlane_${name} of its own`);
    return name;
  };
  const addForSource: AddMetric = (name, ...rest) => addAny(checked(name), ...rest);
  for (const source of sources) source(addForSource, (name, ...rest) => addHistogram(checked(name), ...rest));
  return text();
}
