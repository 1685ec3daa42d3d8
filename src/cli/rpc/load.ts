import { randomBytes } from 'node:crypto';
import type { LatencySummary } from '../../core/index.js';
import { RpcError, Status, type CallOptions, type Client, type Reply, type RpcTransport } from '../../rpc/index.js';
import { CommandError } from '../failure.js';
import { runCalls, warmUpSecondsFor, type RunProgress } from '../load/run-calls.js';
import { EchoService, PerfTestService } from './echo-server.js';

/** A prime number of them, so that a lane's calls differ from one another and from those of its neighbours. */
const WINDOW_COUNT = 251;
const WINDOW_STEP_BYTES = 64;
/** A smaller attachment comes in one chunk with others, and `into` would only add a copy. */
const LANDING_BYTES = 64 * 1024;

export const ECHO_METHODS = ['test', 'echo'] as const;
export type EchoMethod = (typeof ECHO_METHODS)[number];

export interface Load {
  readonly method: EchoMethod;
  readonly sizeBytes: number;
  readonly inFlight: number;
  readonly seconds: number;
  /** Compare one reply in this many with what was sent. By default, each. */
  readonly checkEvery?: number;
  readonly onProgress?: (progress: RunProgress) => void;
}

export interface LoadResult extends Pick<Load, 'sizeBytes' | 'seconds'> {
  readonly server: string;
  readonly transport: RpcTransport;
  readonly method: string;
  readonly concurrency: number;
  readonly calls: number;
  readonly callsPerSecond: number;
  /** Of attachments, in one direction. */
  readonly bytesPerSecond: number;
  readonly latencyMicroseconds: LatencySummary;
  readonly checkedBytes: number;
}

function senderOf(client: Client, method: EchoMethod): [name: string, send: (options: CallOptions) => Promise<Reply>] {
  const [{ echo }, { test }] = [client.service(EchoService), client.service(PerfTestService)];
  return method === 'echo'
    ? [`${EchoService.typeName}/Echo`, (options) => echo({ message: '' }, options)]
    : [`${PerfTestService.typeName}/Test`, (options) => test({ echoAttachment: true }, options)];
}

function mismatch(sent: Buffer, { attachment, server }: Reply): CommandError {
  const what =
    attachment.length === sent.length
      ? `byte ${attachment.findIndex((byte, index) => byte !== sent[index])} of an attachment came back changed`
      : `an attachment of ${sent.length} bytes came back with ${attachment.length}`;
  return new CommandError({ message: `the check failed: ${what} from ${server}` });
}

/** Warms up, and then measures. Replies are compared with what their calls sent, within the measured time. */
export async function runLoad(client: Client, load: Load): Promise<LoadResult> {
  const { sizeBytes, inFlight, checkEvery = 1 } = load;
  const [method, send] = senderOf(client, load.method);
  const noise = randomBytes(sizeBytes + WINDOW_COUNT * WINDOW_STEP_BYTES);
  const windows = Array.from({ length: WINDOW_COUNT }, (_, index) =>
    noise.subarray(index * WINDOW_STEP_BYTES, index * WINDOW_STEP_BYTES + sizeBytes),
  );
  const lanes = Array.from({ length: inFlight }, (_, turn) => ({
    turn,
    into: sizeBytes >= LANDING_BYTES ? Buffer.alloc(sizeBytes) : undefined,
  }));

  let replyCount = 0;
  let checkedBytes = 0;
  async function call(index: number): Promise<Reply> {
    const lane = lanes[index]!;
    const attachment = windows[(lane.turn = (lane.turn + 1) % WINDOW_COUNT)]!;
    const reply = await send({ attachment, into: lane.into });
    if (replyCount++ % checkEvery !== 0) return reply;
    if (!attachment.equals(reply.attachment)) throw mismatch(attachment, reply);
    checkedBytes += sizeBytes;
    return reply;
  }

  const { server, transport } = await call(0).catch((error: unknown) => {
    if (!(error instanceof RpcError && error.status === Status.noMethod)) throw error;
    const hint = `Try --method ${load.method === 'test' ? 'echo' : 'test'}.`;
    throw new CommandError({ message: error.message, code: error.code, hint });
  });
  await runCalls(call, { seconds: warmUpSecondsFor(load.seconds), concurrency: inFlight });
  checkedBytes = 0;
  const run = await runCalls(call, { seconds: load.seconds, concurrency: inFlight, onProgress: load.onProgress });
  const rates = { callsPerSecond: run.calls / run.seconds, bytesPerSecond: (run.calls * sizeBytes) / run.seconds };
  return { server, transport, method, sizeBytes, concurrency: inFlight, ...run, ...rates, checkedBytes };
}
