import { printable, PROMETHEUS_CONTENT_TYPE } from '../../core/index.js';
import type { Dispatcher } from '../server/dispatcher.js';
import type { ServerSettings } from '../server/options.js';
import type { MethodStats, ServerStats } from '../types.js';
import { renderMetrics, type Figures } from './metrics.js';

const SHORTEST_WINDOW_MS = 1000;

const paths = ['/health', '/status', '/metrics', '/brpc_metrics'] as const;
type Path = (typeof paths)[number];

export const isPage = (path: string): path is Path => paths.includes(path as Path);

/** What HTTP needs of its server. */
export interface HttpHost {
  readonly settings: ServerSettings;
  readonly dispatcher: Dispatcher;
  readonly startedAtMs: number;
  /** Gives the text of a refusal, if the server does not answer to that `Host` header. */
  readonly checkHost: (header: string | undefined) => string | undefined;
  stats(): ServerStats;
}

export interface Page {
  readonly httpStatus?: number;
  readonly contentType?: string;
  readonly headers?: Record<string, string>;
  readonly body: string | Uint8Array;
}

interface StatusReport extends Figures {
  isStopping: boolean;
  uptimeSeconds: number;
  running: number;
  maxConcurrency: number | undefined;
  /** What the rates are taken over. */
  rateSeconds: number;
  methods: (MethodStats & { callsPerSecond: number; errorsPerSecond: number })[];
}

interface Snapshot {
  readonly atMs: number;
  readonly methods: readonly MethodStats[];
}

/** The names are brpc's, and so is the unit of a latency: microseconds. */
function statusText(report: StatusReport): string {
  const round = (value = 0): number => Math.round(value * 10) / 10;
  const methods = report.methods.flatMap(({ latencyMicroseconds: latency, ...method }) => [
    '',
    `[${method.name}]`,
    `count: ${method.calls}`,
    `qps: ${round(method.callsPerSecond)}`,
    `error: ${method.errors}`,
    `eps: ${round(method.errorsPerSecond)}`,
    `latency: ${round(latency?.mean)}`,
    `latency_50: ${round(latency?.p50)}`,
    `latency_90: ${round(latency?.p90)}`,
    `latency_99: ${round(latency?.p99)}`,
    `latency_999: ${round(latency?.p999)}`,
    `max_latency: ${round(latency?.max)}`,
    `concurrency: ${method.running}`,
    ...(method.maxConcurrency === undefined ? [] : [`max_concurrency: ${method.maxConcurrency}`]),
  ]);
  const connections = report.connections.map(
    (each) => `${each.peerAddress} ${each.transport} streams=${each.streams} unsent_bytes=${each.unsentBytes}`,
  );
  const lines = [
    `state: ${report.isStopping ? 'stopping' : 'serving'}`,
    `uptime_seconds: ${round(report.uptimeSeconds)}`,
    `rate_seconds: ${round(report.rateSeconds)}`,
    `connection_count: ${connections.length}`,
    `max_concurrency: ${report.maxConcurrency ?? 'unlimited'}`,
    `concurrency: ${report.running}`,
  ];
  return [...lines, ...methods, '', '[connections]', ...connections, ''].map(printable).join('\n');
}

/** What a server says of itself. */
export class Pages {
  readonly #host: HttpHost;
  readonly #figures: () => Figures;
  #earlier: Snapshot;
  #latest: Snapshot;

  constructor(host: HttpHost, figures: () => Figures) {
    this.#host = host;
    this.#figures = figures;
    this.#earlier = this.#latest = { atMs: host.startedAtMs, methods: [] };
  }

  async render(path: Path, wantsJson: boolean): Promise<Page> {
    if (path === '/health')
      return this.#host.dispatcher.isStopping ? { httpStatus: 503, body: 'stopping' } : { body: 'OK' };
    if (path !== '/status') return { contentType: PROMETHEUS_CONTENT_TYPE, body: await renderMetrics(this.#figures()) };
    const report = this.#status();
    return wantsJson ? { contentType: 'application/json', body: JSON.stringify(report) } : { body: statusText(report) };
  }

  /** Rates run from an earlier request for this page, so that an idle server needs no timer. */
  #status(): StatusReport {
    const { dispatcher, settings, startedAtMs } = this.#host;
    const { methods, connections } = this.#figures();
    const atMs = performance.now();
    if (atMs - this.#latest.atMs >= SHORTEST_WINDOW_MS)
      [this.#earlier, this.#latest] = [this.#latest, { atMs, methods }];
    const rateSeconds = (atMs - this.#earlier.atMs) / 1000;
    return {
      isStopping: dispatcher.isStopping,
      uptimeSeconds: (atMs - startedAtMs) / 1000,
      running: dispatcher.runningCount,
      maxConcurrency: settings.maxConcurrency === Infinity ? undefined : settings.maxConcurrency,
      rateSeconds,
      methods: methods.map((method, index) => {
        const { calls = 0, errors = 0 } = this.#earlier.methods[index] ?? {};
        const callsPerSecond = (method.calls - calls) / rateSeconds;
        return { ...method, callsPerSecond, errorsPerSecond: (method.errors - errors) / rateSeconds };
      }),
      connections,
    };
  }
}
