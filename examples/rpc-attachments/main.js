// A blob service whose bytes travel as attachments, beside small typed messages, and so are never encoded.
// Run it with: node examples/rpc-attachments/main.js
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Client, implement, loadProto, RpcError, Server } from 'farlane/rpc';

const Blobs = (await loadProto(new URL('blobs.proto', import.meta.url))).service('Blobs');
const MIB = 2 ** 20;
const NOT_FOUND = 404;

async function serve() {
  const stored = new Map();
  const blobs = implement(Blobs, {
    put({ key }, { attachment }) {
      // An attachment is the handler's to keep, with no copy.
      stored.set(key, attachment);
      return { byteLength: attachment.length };
    },
    get({ key }, { reply }) {
      if (!stored.has(key)) throw new RpcError(NOT_FOUND, `there is no blob ${key}`);
      reply.attachment = stored.get(key);
      return { byteLength: reply.attachment.length };
    },
  });
  const server = await Server.start({ services: [blobs] });
  process.once('disconnect', () => server.close());
  process.send(server.address);
}

async function call() {
  const child = fork(import.meta.filename, ['serve']);
  const [address] = await once(child, 'message');
  const client = await Client.connect(address);
  const blobs = client.service(Blobs);

  // Calls share one connection, and run at once.
  const originals = Object.entries({ small: randomBytes(MIB), large: randomBytes(32 * MIB) });
  await Promise.all(originals.map(([key, attachment]) => blobs.put({ key }, { attachment })));

  // With `into`, every reply lands in the same memory.
  const into = Buffer.alloc(32 * MIB);
  for (const [key, original] of originals) {
    const { message, attachment, transport } = await blobs.get({ key }, { into, timeoutMs: 10_000 });
    assert.ok(original.equals(attachment));
    console.log(`${key}: ${message.byteLength / MIB} MiB came back intact over ${transport}`);
  }

  // The status that a handler chooses reaches its caller.
  await assert.rejects(blobs.get({ key: 'missing' }), { status: NOT_FOUND });

  await client.close();
  child.disconnect();
}

await (process.argv[2] === 'serve' ? serve() : call());
