// Closes a client and a server with every kind of wait under way, each of which would outlast the test.
import { connect } from 'node:net';
import { Client, implement, Server } from 'farlane/rpc';
import { EchoService } from '../fixtures/rpc/echo_pb.js';

const HOUR_MS = 3_600_000;
const ignore = () => {};

const service = implement(EchoService, {
  echo(request, context) {
    for (const stream of context.acceptStreams()) stream.read().catch(ignore);
    return request.message === 'hang' && !context.signal.aborted ? new Promise(ignore) : { message: '' };
  },
});
const server = await Server.start({ services: [service], rdma: 'off' });
const gone = await Server.start({ services: [], rdma: 'off' });
await gone.close();
connect(Number(server.address.split(':')[1]), '127.0.0.1').on('error', ignore);

const calls = { timeoutMs: HOUR_MS, backupAfterMs: HOUR_MS };
const client = await Client.connect([server.address, gone.address], { rdma: 'off', calls });
const named = await Client.connect(server.address.replace('127.0.0.1', 'dns://localhost'), { rdma: 'off' });
const { echo } = client.service(EchoService, { idempotent: ['echo'] });
const hanging = echo({ message: 'hang' }).catch(ignore);
const { streams } = await echo({ message: '' }, { streams: 1, compression: 'snappy', checksum: true });
const reading = streams[0]!.read({ timeoutMs: HOUR_MS }).catch(ignore);

await Promise.all([client.close({ timeoutMs: 0 }), named.close(), hanging, reading]);
await server.close({ timeoutMs: 0 });
console.log('closed');
