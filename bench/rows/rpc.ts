import { fileURLToPath } from 'node:url';
import { Client } from 'farlane/rpc';
import { runLoad, type Load } from '#src/cli/rpc/load.js';
import { BrpcServer, runPerfClient } from '../../test/support/brpc.js';
import { KiB, MiB } from '../../test/support/bytes.js';
import { IN_OWN_NETWORK } from '../../test/support/own-network.js';
import { Program } from '../../test/support/programs.js';
import type { Report, Series } from '../report.js';
import type { Row } from '../row.js';
import type { ServerKind } from './rpc-main.js';

const SERVER = fileURLToPath(new URL('./rpc-main.js', import.meta.url));
/** brpc's client checks no bytes, so ours checks a sample. A prime, so that it falls on every lane. */
export const CHECK_EVERY = 101;

interface Case extends Pick<Load, 'sizeBytes' | 'inFlight'> {
  readonly name: string;
  readonly title: string;
  /** Of our rate to brpc's. */
  readonly leastRatio: number;
  /** Of our 99th percentile to brpc's. */
  readonly mostTailRatio?: number;
}

const cases: readonly Case[] = [
  { name: 'many', title: '1 KiB, 64 in flight', sizeBytes: KiB, inFlight: 64, leastRatio: 2.5, mostTailRatio: 1 },
  { name: 'single', title: '1 KiB, one at a time', sizeBytes: KiB, inFlight: 1, leastRatio: 1.3 },
  { name: 'large', title: '1 MiB, 8 in flight', sizeBytes: MiB, inFlight: 8, leastRatio: 1.3 },
];

interface Sample {
  readonly callsPerSecond: number;
  readonly p99Microseconds: number;
}

const startServer = (kind: ServerKind): Program => new Program([process.execPath, SERVER, kind]);
const addressOf = (server: Program): Promise<string> =>
  server.until(({ stdout }) => /listening on (\S+)\n/.exec(stdout)?.[1]);

export async function sampleFarlane(kind: ServerKind, load: Load): Promise<Sample> {
  await using server = startServer(kind);
  await using client = await Client.connect(await addressOf(server), { rdma: 'off' });
  const { callsPerSecond, latencyMicroseconds } = await runLoad(client, load);
  return { callsPerSecond, p99Microseconds: latencyMicroseconds.p99 };
}

async function sampleGrpc(load: Load): Promise<Sample> {
  const { runGrpcLoad } = await import('../references/grpc.js');
  await using server = startServer('grpc');
  const { calls, seconds, latencyMicroseconds } = await runGrpcLoad(await addressOf(server), load);
  return { callsPerSecond: calls / seconds, p99Microseconds: latencyMicroseconds.p99 };
}

async function sampleBrpc({ sizeBytes, inFlight, seconds }: Load): Promise<Sample> {
  await using server = await BrpcServer.start('perf');
  return await runPerfClient(server.address, { attachmentBytes: sizeBytes, inFlight, seconds });
}

async function run(report: Report, { sizeBytes, inFlight, leastRatio, mostTailRatio }: Case): Promise<void> {
  const seconds = Math.ceil(report.settings.seconds);
  const load: Load = { method: 'test', sizeBytes, inFlight, seconds, checkEvery: CHECK_EVERY };
  function enter(label: string, method: string, sample: () => Promise<Sample>): { rate: Series; tail: Series } {
    const rate = report.series({ label, unit: 'calls/s', method });
    const tail = report.series({ label: `${label}, p99`, unit: 'µs', method: 'the 99th percentile of the same calls' });
    report.everyRound(async () => {
      const { callsPerSecond, p99Microseconds } = await sample();
      rate.samples.push(callsPerSecond);
      tail.samples.push(p99Microseconds);
    });
    return { rate, tail };
  }

  const ours = enter('Farlane', 'the handler calls releaseAttachment()', () => sampleFarlane('releasing', load));
  const brpc = process.env.BRPC_BIN && enter('brpc', 'rdma_performance over TCP', () => sampleBrpc(load));
  const keeping = sizeBytes >= MiB && enter('no release', 'the handler does not', () => sampleFarlane('keeping', load));
  const grpc = enter('grpc-js', 'unary calls of raw bytes', () => sampleGrpc(load));
  await report.runRounds();

  if (brpc) {
    report.ratio(ours.rate, brpc.rate, { atLeast: leastRatio });
    report.ratio(ours.tail, brpc.tail, mostTailRatio === undefined ? undefined : { atMost: mostTailRatio });
    if (keeping) report.ratio(keeping.rate, brpc.rate, { atLeast: 1 });
  } else report.note('set BRPC_BIN to compare with brpc');
  report.ratio(ours.rate, grpc.rate);
  report.note('each against itself, in two processes and on one connection, with a new server for each sample');
  report.note(`Farlane and grpc-js warm up first, and compare one reply in ${CHECK_EVERY}; brpc does neither`);
}

export const rpcOverTcp: readonly Row[] = cases.map((each) => ({
  name: `rpc-tcp-${each.name}`,
  title: `RPC over TCP: ${each.title}`,
  // brpc works out its percentiles once a second.
  leastSeconds: 2,
  launcher: process.env.BRPC_BIN ? IN_OWN_NETWORK : undefined,
  run: (report) => run(report, each),
}));
