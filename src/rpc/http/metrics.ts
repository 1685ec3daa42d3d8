import { printable, startScrape, type Sample } from '../../core/index.js';
import type { MethodStats } from '../types.js';

const TRANSPORTS = ['rdma', 'tcp', 'tls', 'unix', 'http', 'https'];
const QUANTILES = [
  ['0.5', 'p50'],
  ['0.9', 'p90'],
  ['0.99', 'p99'],
  ['0.999', 'p999'],
  ['1', 'max'],
] as const;

export interface Figures {
  methods: MethodStats[];
  connections: { peerAddress: string; transport: string; streams: number; unsentBytes: number; spilledBytes: number }[];
}

/** No label holds what a peer chose, so no peer can add a series. */
export async function renderMetrics({ methods, connections }: Figures): Promise<string> {
  const { add, text } = await startScrape('farlane_rpc');
  const byMethod = (read: (method: MethodStats) => number): Sample[] =>
    methods.map((method) => [{ method: printable(method.name) }, read(method)]);
  const byTransport = (read: (connection: Figures['connections'][number]) => number): Sample[] =>
    TRANSPORTS.map((transport) => [
      { transport },
      connections.reduce((total, each) => total + (each.transport === transport ? read(each) : 0), 0),
    ]);
  const quantiles = methods.flatMap(({ name, latencyMicroseconds: latency }) =>
    latency
      ? QUANTILES.map(([quantile, key]): Sample => [{ method: printable(name), quantile }, latency[key] / 1e6])
      : [],
  );
  const limits = methods.flatMap(({ name, maxConcurrency }): Sample[] =>
    maxConcurrency === undefined ? [] : [[{ method: printable(name) }, maxConcurrency]],
  );
  const metrics: [name: string, help: string, samples: Sample[]][] = [
    ['calls_total', 'Calls whose handlers have ended', byMethod(({ calls }) => calls)],
    ['errors_total', 'Calls that failed or were refused', byMethod(({ errors }) => errors)],
    ['running_calls', 'Handlers that are running', byMethod(({ running }) => running)],
    ['max_concurrency', 'Calls that a method with a limit of its own may run at once', limits],
    [
      'handler_seconds_total',
      'Time in handlers',
      byMethod((each) => (each.calls * (each.latencyMicroseconds?.mean ?? 0)) / 1e6),
    ],
    ['latency_seconds', 'Time in a handler, since the server started', quantiles],
    ['connections', 'Open connections', byTransport(() => 1)],
    ['streams', 'Open streams', byTransport(({ streams }) => streams)],
    [
      'unsent_bytes',
      'Bytes that wait in memory for their peers to read',
      byTransport(({ unsentBytes }) => unsentBytes),
    ],
    [
      'spilled_bytes',
      'Bytes that wait in files for their peers to read',
      byTransport(({ spilledBytes }) => spilledBytes),
    ],
  ];
  for (const metric of metrics) add(...metric);
  return await text();
}
