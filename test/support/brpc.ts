// Runs brpc's own example programs as peers. Tests that do so need `BRPC_BIN`, and a network that is cut off.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo } from 'node:net';
import { join } from 'node:path';
import { isCutOff } from './own-network.js';
import { Program, runProgram } from './programs.js';

const LOOPBACK = '127.0.0.1';

export interface BrpcOptions {
  /** The RDMA device to use. Without it, TCP. Only the `perf` programs have RDMA. */
  readonly device?: string;
  readonly flags?: readonly string[];
}

export interface PerfOptions extends BrpcOptions {
  readonly attachmentBytes: number;
  readonly inFlight: number;
  /** One by default. */
  readonly seconds?: number;
}

function commandLine(name: string, flags: readonly string[]): string[] {
  assert.ok(process.env.BRPC_BIN, 'BRPC_BIN is not set');
  assert.ok(isCutOff(), 'brpc listens on every interface: run it in a network of its own, or in the guest');
  return [join(process.env.BRPC_BIN, name), ...flags];
}

/** 1.17.0 loses wake-ups unless it polls, and keeps a pooled queue pair's old completions. Its pool is 1 GiB by default. */
function transportFlags(device: string | undefined): string[] {
  if (device === undefined) return ['-use_rdma=false'];
  return [
    ...['-use_rdma=true', `-rdma_device=${device}`, '-rdma_trace_verbose'],
    ...['-rdma_prepared_qp_cnt=0', '-rdma_use_polling', '-rdma_poller_yield'],
    ...['-rdma_memory_pool_initial_size_mb=64', '-rdma_memory_pool_increase_size_mb=64'],
  ];
}

async function unusedPort(): Promise<number> {
  const listener = createServer().listen(0, LOOPBACK);
  await once(listener, 'listening');
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), 'close');
  return port;
}

async function isListening(port: number): Promise<true | undefined> {
  const socket = connect(port, LOOPBACK);
  const hasConnected = await once(socket, 'connect').catch(() => undefined);
  socket.destroy();
  return hasConnected && true;
}

export class BrpcServer implements AsyncDisposable {
  private constructor(
    readonly program: Program,
    /** On every interface. */
    readonly port: number,
  ) {}

  static async start(kind: 'echo' | 'perf' | 'stream', { device, flags = [] }: BrpcOptions = {}): Promise<BrpcServer> {
    const port = await unusedPort();
    const own = { echo: [`-listen_addr=${LOOPBACK}:${port}`], perf: transportFlags(device), stream: [] }[kind];
    const program = new Program(commandLine(`${kind}_server`, [`-port=${port}`, ...own, ...flags]));
    try {
      await program.until(() => isListening(port));
      return new BrpcServer(program, port);
    } catch (error) {
      await program.stop('SIGKILL');
      throw error;
    }
  }

  get address(): string {
    return `${LOOPBACK}:${this.port}`;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.program.stop('SIGKILL');
  }
}

/** Sends "hello world" until it is stopped, and logs each outcome to stderr. */
export function startEchoClient(address: string, flags: readonly string[] = []): Program {
  const patient = ['-interval_ms=20', '-timeout_ms=20000'];
  return new Program(commandLine('echo_client', [`-server=${address}`, ...patient, ...flags]));
}

/** Calls helloworld.Greeter over gRPC until it is stopped, and logs each outcome to stderr. */
export function startGrpcClient(address: string, flags: readonly string[] = []): Program {
  return new Program(
    commandLine('grpc_client', [`-server=${address}`, '-interval_ms=20', '-timeout_ms=20000', ...flags]),
  );
}

/** Opens a stream, and writes the alphabet and the digits to it once a second. */
export function startStreamClient(address: string): Program {
  return new Program(commandLine('stream_client', [`-server=${address}`, '-timeout_ms=20000']));
}

export interface PerfResult {
  readonly log: string;
  readonly callsPerSecond: number;
  /** Of the whole seconds of the run. */
  readonly p99Microseconds: number;
}

/** Asks for its attachments back. It rejects if a call fails, which the program's status does not tell. */
export async function runPerfClient(address: string, options: PerfOptions): Promise<PerfResult> {
  const { attachmentBytes, inFlight, seconds = 1, device, flags = [] } = options;
  const { stdout, stderr } = await runProgram(
    commandLine('perf_client', [
      ...[`-servers=${address}`, `-dummy_port=${await unusedPort()}`, '-rpc_timeout_ms=20000'],
      ...['-thread_num=1', `-queue_depth=${inFlight}`, `-test_seconds=${seconds}`],
      ...[`-attachment_size=${attachmentBytes}`, '-echo_attachment=true', ...transportFlags(device), ...flags],
    ]),
  );
  const log = stdout + stderr;
  // After its report it closes its RDMA device under the calls that are still in flight, and those get EBADF. The calls
  // that follow them get EHOSTDOWN. A real fault would show first in a call that was in flight, with its own code.
  assert.ok(
    !/RPC call failed: (?!\[E(9|112)\])/.test(log) && log.includes('Avg-Latency'),
    `brpc's calls failed:\n${log}`,
  );
  // It cuts its rate to whole thousands, but not its throughput, which is in MiB.
  const callsPerSecond = (Number(/Throughput: ([\d.e+-]+)MB/.exec(log)?.[1]) * 2 ** 20) / attachmentBytes;
  return { log, callsPerSecond, p99Microseconds: Number(/ 99th-Latency: (\d+)/.exec(log)?.[1]) };
}
