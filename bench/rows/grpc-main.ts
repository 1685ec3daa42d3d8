// The second process of the rows for gRPC, an echo server: node grpc-main.js farlane|grpc-js
// It answers each line of its input with the CPU time that it has used.
import { createInterface } from 'node:readline';
import { cpuSeconds } from '../usage.js';

export type GrpcServerKind = 'farlane' | 'grpc-js';

async function startFarlane(): Promise<string> {
  const { implement, Server } = await import('farlane/rpc');
  const { Notes } = await import('../../test/fixtures/rpc/notes_pb.js');
  return (await Server.start({ services: [implement(Notes, { one: ({ data }) => ({ data }) })] })).address;
}

const isOurs = (process.argv[2] as GrpcServerKind) === 'farlane';
console.log(
  `listening on ${await (isOurs ? startFarlane() : (await import('../references/grpc.js')).startGrpcEcho())}`,
);
createInterface(process.stdin).on('line', (label) => console.log(`${label} ${cpuSeconds()}`));
