import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { Command } from 'commander';
import {
  AllowedHosts,
  formatAddress,
  listenOn,
  parseAddress,
  PROMETHEUS_CONTENT_TYPE,
  reachableAddress,
  type Address,
} from '../core/index.js';
import { allowHostOption, type AllowHostFlags } from './options.js';
import { printBesideJson } from './output.js';

const MAX_CONNECTIONS = 64;
const IDLE_LIMIT_MS = 10_000;

export interface MetricsServer extends Disposable {
  readonly url: string;
}

export interface MetricsFlags extends AllowHostFlags {
  readonly metrics?: string;
  readonly json?: boolean;
}

interface MetricsSource {
  metrics(): Promise<string>;
}

export const addMetricsOptions = (command: Command): Command =>
  command
    .option('--metrics <address>', 'serve Prometheus metrics at http://ADDRESS/metrics')
    .addOption(allowHostOption());

/** Does what `--metrics` asks for, if it was given, and prints the URL. */
export async function startMetrics(source: MetricsSource, flags: MetricsFlags): Promise<MetricsServer | undefined> {
  if (flags.metrics === undefined) return undefined;
  const server = await serveMetrics(source, parseAddress('--metrics', flags.metrics), flags.allowHost);
  printBesideJson(`metrics at ${server.url}`, flags);
  return server;
}

/** Serves the source's figures at `/metrics`, in Prometheus's text format. */
export async function serveMetrics(
  source: MetricsSource,
  address: Address,
  allowHosts?: string[],
): Promise<MetricsServer> {
  const allowedHosts = new AllowedHosts(allowHosts, address);

  async function answer({ method, url, headers }: IncomingMessage, response: ServerResponse): Promise<void> {
    const refusal = checkHost(headers.host);
    if (refusal) {
      response.writeHead(403, { 'content-type': 'text/plain' }).end(`${refusal}\n`);
    } else if (url?.split('?')[0] !== '/metrics') {
      response.writeHead(404, { 'content-type': 'text/plain' }).end('The metrics are at /metrics.\n');
    } else if (method !== 'GET' && method !== 'HEAD') {
      response.writeHead(405, { allow: 'GET, HEAD' }).end();
    } else {
      const text = await source.metrics();
      response.writeHead(200, { 'content-type': PROMETHEUS_CONTENT_TYPE }).end(text);
    }
  }

  const server = createServer((request, response) => void answer(request, response).catch(() => response.destroy()));
  server.maxConnections = MAX_CONNECTIONS;
  await listenOn(server.setTimeout(IDLE_LIMIT_MS), address);
  const checkHost = allowedHosts.checkFor(server);

  return {
    url: `http://${formatAddress(reachableAddress(server))}/metrics`,
    [Symbol.dispose]: () => {
      server.close().closeAllConnections();
    },
  };
}
