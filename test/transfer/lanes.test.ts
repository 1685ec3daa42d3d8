import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { addon } from '#src/core/addon.js';
import { Connection } from '#src/core/control/connection.js';
import { listen, reachableAddress } from '#src/core/listener.js';
import { Runtime } from '#src/core/runtime.js';

test('a lane that failed between its probe and its adoption is refused, not kept as if it worked', async (context) => {
  const runtime = Runtime.open();
  const server = await listen({ host: '127.0.0.1', port: 0 }, (socket) => socket.on('data', () => socket.destroy()));
  context.after(() => {
    server.close();
    runtime.close();
  });
  const connection = Connection.dial(reachableAddress(server));
  await once(connection.socket, 'connect');
  connection.socket.write('hang up');
  const [probing, working] = [addon.createChannel(runtime.handle, 0), addon.createChannel(runtime.handle, 0)];
  const lane = connection.handOver((descriptor) => addon.createTcpLane(probing, descriptor));
  await new Promise((resolve) => runtime.listen(lane, resolve));

  assert.throws(() => addon.moveLane(lane, working), { step: 'recvmsg' });
});
