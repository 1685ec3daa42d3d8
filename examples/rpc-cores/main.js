// A server on several cores: node:cluster runs a process for each, and hands them the connections of one port in turn.
// Run it with: node examples/rpc-cores/main.js
import assert from 'node:assert/strict';
import cluster from 'node:cluster';
import { pbkdf2Sync } from 'node:crypto';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { Client, implement, loadProto, Server } from 'farlane/rpc';

const Hasher = (await loadProto(new URL('hasher.proto', import.meta.url))).service('Hasher');
// A real server takes every core.
const PROCESS_COUNT = Math.min(Math.max(availableParallelism(), 2), 4);
const CLIENT_COUNT = 16;

const digestOf = (password) => pbkdf2Sync(password, 'salt', 1000, 32, 'sha256');

async function serve() {
  const hasher = implement(Hasher, {
    derive: ({ password }) => ({ digest: digestOf(password), processId: process.pid }),
  });
  // In a cluster, every worker that asks for a free port gets the same one.
  const server = await Server.start({ services: [hasher], listen: '127.0.0.1:0' });
  process.once('SIGTERM', () => server.close().finally(() => process.disconnect()));
  process.send(server.address);
}

/** A client has one connection, which stays with one process. So it takes many clients to load them all. */
async function callFrom(client, index) {
  const passwords = [1, 2, 3, 4].map((count) => `password ${index}.${count}`);
  const replies = await Promise.all(passwords.map((password) => client.service(Hasher).derive({ password })));
  replies.forEach(({ message }, at) => assert.ok(digestOf(passwords[at]).equals(message.digest)));
  await client.close();
  return replies.map(({ message }) => message.processId);
}

async function lead() {
  const workers = Array.from({ length: PROCESS_COUNT }, () => cluster.fork());
  const [[address]] = await Promise.all(workers.map((worker) => once(worker, 'message')));

  const clients = await Promise.all(Array.from({ length: CLIENT_COUNT }, () => Client.connect(address)));
  const processIds = (await Promise.all(clients.map(callFrom))).flat();
  console.log(`${processIds.length} calls to one port were served by ${new Set(processIds).size} processes`);

  // Each worker finishes its calls before it ends.
  for (const worker of workers) worker.process.kill('SIGTERM');
}

await (cluster.isPrimary ? lead() : serve());
