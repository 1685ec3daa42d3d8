// An echo over @grpc/grpc-js. Its one message is encoded beforehand, so it pays nothing for protobuf.
import { promisify } from 'node:util';
import { create, toBinary } from '@bufbuild/protobuf';
import { Client, credentials, Server, ServerCredentials, type handleUnaryCall } from '@grpc/grpc-js';
import { runCalls, type RunResult } from '#src/cli/load/run-calls.js';
import type { Load } from '#src/cli/rpc/load.js';
import { NoteSchema } from '../../test/fixtures/rpc/notes_pb.js';
import { assertBytes, pattern } from '../../test/support/bytes.js';

const PATH = '/notes.v1.Notes/One';
const asItIs = (bytes: Buffer): Buffer => bytes;

/** Resolves with its address. */
export async function startGrpcEcho(): Promise<string> {
  const server = new Server();
  const echo: handleUnaryCall<Buffer, Buffer> = ({ request }, answer) => answer(null, request);
  server.register(PATH, echo, asItIs, asItIs, 'unary');
  const port = await promisify(server.bindAsync.bind(server))('127.0.0.1:0', ServerCredentials.createInsecure());
  return `127.0.0.1:${port}`;
}

/** Warms up, and then measures, on one connection. */
export async function runGrpcLoad(address: string, load: Load, onWarm?: () => Promise<void>): Promise<RunResult> {
  const { sizeBytes, inFlight, seconds, checkEvery = 1 } = load;
  const client = new Client(address, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
  const sent = Buffer.from(toBinary(NoteSchema, create(NoteSchema, { data: pattern(sizeBytes, 1) })));
  let replyCount = 0;
  async function call(): Promise<void> {
    const reply = await new Promise<Buffer>((resolve, reject) => {
      client.makeUnaryRequest(PATH, asItIs, asItIs, sent, (error, bytes) => (error ? reject(error) : resolve(bytes!)));
    });
    if (replyCount++ % checkEvery === 0) assertBytes(reply, sent, 'the echo');
  }
  try {
    // Connecting is no part of the warm-up.
    await call();
    await runCalls(call, { seconds: Math.min(seconds / 4, 0.5), concurrency: inFlight });
    await onWarm?.();
    return await runCalls(call, { seconds, concurrency: inFlight });
  } finally {
    client.close();
  }
}
