import type { Command } from 'commander';
import { wrongCall } from '../failure.js';
import { readTextFile } from '../files.js';
import { addMetricsOptions, startMetrics, type MetricsFlags } from '../metrics.js';
import { printBesideJson, printJson, printNote } from '../output.js';
import { addConnectionOptions, connectionOptions, secretToken, type ConnectionFlags } from '../rpc/connecting.js';
import { startEchoServer } from '../rpc/echo-server.js';
import { adviseOnReach, stopRequested } from '../server.js';

interface EchoFlags extends ConnectionFlags, MetricsFlags {
  readonly listen?: string;
  readonly tlsCert?: string;
  readonly tlsKey?: string;
}

export function defineEcho(command: Command): void {
  command
    .description('Serve example.EchoService/Echo and test.PerfTestService/Test, until stopped.')
    .option(
      '--listen <address>',
      'HOST:PORT, :PORT for all interfaces, or unix:PATH (default: a free port on loopback)',
    )
    .option('--tls-cert <file>', 'use TLS, with this certificate in PEM')
    .option('--tls-key <file>', "the certificate's key (default: in the same file)");
  addConnectionOptions(addMetricsOptions(command)).option('--json', 'print the address as JSON').action(echo);
}

async function echo(flags: EchoFlags): Promise<void> {
  const { listen, tlsCert, tlsKey } = flags;
  if (tlsKey !== undefined && tlsCert === undefined) throw wrongCall('--tls-key needs --tls-cert');
  const tls =
    tlsCert === undefined
      ? undefined
      : { cert: await readTextFile(tlsCert), key: await readTextFile(tlsKey ?? tlsCert) };
  const stopped = stopRequested();
  const token = secretToken();
  await using server = await startEchoServer({
    ...connectionOptions(flags),
    listen,
    allowHosts: flags.allowHost,
    tls,
    token,
  });
  using metrics = await startMetrics(server, flags);
  const { address } = server;
  if (flags.json) printJson({ address, metricsUrl: metrics?.url });
  printBesideJson(`listening on ${address}`, flags);
  printNote(`Measure it with: farlane rpc bench ${address}${tls ? ' --tls' : ''}`);
  adviseOnReach(address, { secret: token });
  await stopped;
}
