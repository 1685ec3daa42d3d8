import { fileURLToPath } from 'node:url';
import { KiB, MiB } from '../../test/support/bytes.js';
import { Program } from '../../test/support/programs.js';
import type { Report, Series } from '../report.js';
import type { Row } from '../row.js';
import type { GrpcServerKind } from './grpc-main.js';

const SERVER = fileURLToPath(new URL('./grpc-main.js', import.meta.url));
/** A prime, so that the check falls on every lane. */
const CHECK_EVERY = 101;

const cases = [
  { name: 'many', title: '1 KiB, 64 in flight', sizeBytes: KiB, inFlight: 64 },
  { name: 'single', title: '1 KiB, one at a time', sizeBytes: KiB, inFlight: 1 },
  { name: 'large', title: '1 MiB, 8 in flight', sizeBytes: MiB, inFlight: 8 },
];

async function cpuSecondsOf(server: Program, label: string): Promise<number> {
  server.sendLine(label);
  return Number(await server.until(({ stdout }) => new RegExp(`${label} (\\S+)\n`).exec(stdout)?.[1]));
}

async function run(report: Report, { sizeBytes, inFlight }: (typeof cases)[number]): Promise<void> {
  const { runGrpcLoad } = await import('../references/grpc.js');
  const load = {
    method: 'test',
    sizeBytes,
    inFlight,
    seconds: report.settings.seconds,
    checkEvery: CHECK_EVERY,
  } as const;
  function enter(label: string, kind: GrpcServerKind, method: string): { rate: Series; cost: Series } {
    const rate = report.series({ label, unit: 'calls/s', method });
    const cost = report.series({
      label: `${label}, CPU`,
      unit: 'µs',
      method: "the server's time for each of the same calls",
    });
    report.everyRound(async () => {
      await using server = new Program([process.execPath, SERVER, kind]);
      const address = await server.until(({ stdout }) => /listening on (\S+)\n/.exec(stdout)?.[1]);
      let warmSeconds = 0;
      const { calls, seconds } = await runGrpcLoad(address, load, async () => {
        warmSeconds = await cpuSecondsOf(server, 'warm');
      });
      rate.samples.push(calls / seconds);
      cost.samples.push((((await cpuSecondsOf(server, 'done')) - warmSeconds) * 1e6) / calls);
    });
    return { rate, cost };
  }

  const ours = enter('Farlane', 'farlane', 'its handler gets a decoded message, and returns one to encode');
  const theirs = enter('grpc-js', 'grpc-js', 'its handler gets and returns raw bytes, so it pays nothing for protobuf');
  await report.runRounds();
  report.ratio(ours.rate, theirs.rate, { atLeast: 1 });
  report.ratio(ours.cost, theirs.cost);
  report.note('the same client and bytes, on one connection, with default settings and a new server for each sample');
}

export const grpcRows: readonly Row[] = cases.map((each) => ({
  name: `grpc-${each.name}`,
  title: `gRPC, with grpc-js as the client: ${each.title}`,
  leastSeconds: 2,
  run: (report) => run(report, each),
}));
