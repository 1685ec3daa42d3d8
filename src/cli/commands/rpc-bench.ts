import { Option, type Command } from 'commander';
import { wrongCall } from '../failure.js';
import { randomSecret, SecondProcess } from '../load/second-process.js';
import { countValue, secondsValue, sizeOrNothing } from '../options.js';
import { printJson, printTable } from '../output.js';
import { Progress } from '../progress.js';
import {
  addClientOptions,
  connect,
  connectionOptions,
  explainRefusal,
  frameLimitOf,
  type ClientFlags,
} from '../rpc/connecting.js';
import { ECHO_METHODS, runLoad, type EchoMethod, type LoadResult } from '../rpc/load.js';
import { formatCount, formatLatencies, formatSize, formatThroughput, GIB, KIB } from '../units.js';

const MAX_IN_FLIGHT = 4096;
const MAX_BYTES_IN_FLIGHT = 4 * GIB;
/** The room that a frame needs besides its attachment. */
const HEAD_BYTES = 256;

interface BenchFlags extends ClientFlags {
  readonly size: number;
  readonly concurrency: number;
  readonly seconds: number;
  readonly method: EchoMethod;
  readonly json?: boolean;
}

export function defineBench(command: Command): void {
  command
    .description('Have attachments echoed on one connection, compare each, and print rate and latency.')
    .argument(
      '[server]',
      'a "farlane rpc echo" or a brpc example server (default: start a second process on this host)',
    )
    .addOption(new Option('--size <size>', 'bytes in an attachment').argParser(sizeOrNothing).default(KIB, '1KiB'))
    .option('--concurrency <count>', 'calls at once', countValue(MAX_IN_FLIGHT), 64)
    .option('--seconds <seconds>', 'how long to measure', secondsValue, 3)
    .addOption(
      new Option('--method <name>', "test for brpc's benchmark server, echo for its echo server")
        .choices(ECHO_METHODS)
        .default('test'),
    );
  addClientOptions(command).option('--json', 'print the result as JSON').action(bench);
}

function checkFlags(address: string | undefined, flags: BenchFlags): void {
  const { size, concurrency: inFlight } = flags;
  if (size + HEAD_BYTES > frameLimitOf(flags)) {
    const message = `an attachment of ${formatSize(size)} does not fit in a frame of ${formatSize(frameLimitOf(flags))}`;
    throw wrongCall(message, 'Lower --size, or raise --max-frame on both sides.');
  }
  if (size * inFlight > MAX_BYTES_IN_FLIGHT) {
    const message = `${inFlight} x ${formatSize(size)} is more than the ${formatSize(MAX_BYTES_IN_FLIGHT)} that can be in flight`;
    throw wrongCall(message, 'Lower --concurrency or --size.');
  }
  if (address === undefined && (flags.tls || flags.tlsCa !== undefined)) {
    throw wrongCall(
      'TLS needs a server',
      'Start "farlane rpc echo --tls-cert FILE --tls-key FILE", and give its address.',
    );
  }
}

async function bench(address: string | undefined, flags: BenchFlags): Promise<void> {
  checkFlags(address, flags);
  const result = await (address === undefined ? measureOnThisHost(flags) : measure(address, flags));
  if (flags.json) printJson(result);
  else printSummary(result);
}

async function measureOnThisHost(flags: BenchFlags): Promise<LoadResult> {
  const token = randomSecret();
  await using second = await SecondProcess.start({ echo: { ...connectionOptions(flags), token } });
  return await measure(second.address, flags, token);
}

async function measure(address: string, flags: BenchFlags, credentials?: string): Promise<LoadResult> {
  const { size: sizeBytes, concurrency: inFlight, seconds, method } = flags;
  using progress = new Progress();
  progress.show('connecting');
  await using client = await connect(address, flags, { credentials });
  progress.show('warming up');
  return await runLoad(client, {
    method,
    sizeBytes,
    inFlight,
    seconds,
    onProgress: (done) =>
      progress.show(`${formatCount(done.calls / done.seconds)} calls a second`, done.seconds / seconds),
  }).catch(explainRefusal);
}

function printSummary(result: LoadResult): void {
  printTable([
    ['path', `${result.method} at ${result.server} over ${result.transport}`],
    ['load', `${formatSize(result.sizeBytes)} each way, ${result.concurrency} in flight`],
    ['calls', `${formatCount(result.callsPerSecond)} a second`],
    ['throughput', `${formatThroughput(result.bytesPerSecond)} each way`],
    ['latency', formatLatencies(result.latencyMicroseconds)],
    ['check', `ok: all ${result.calls} replies compared, ${formatSize(result.checkedBytes)}`],
  ]);
}
