// Servers and clients on loopback that close with their test.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import type { TestContext } from 'node:test';
import { inspect } from 'node:util';
import { Client, implement, RpcError, Server } from 'farlane/rpc';
import type { ClientOptions, Handlers, ServerOptions, Servers } from 'farlane/rpc';
import { rpcLimits } from '#src/rpc/limits.js';
import { EchoService } from '../fixtures/rpc/echo_pb.js';

export type EchoHandler = NonNullable<Handlers<typeof EchoService>['echo']>;

export const HELLO = { message: 'hello world' };

export const echoBack: EchoHandler = ({ message }, { attachment, fields, reply }) => {
  Object.assign(reply, { attachment, fields });
  return { message };
};

/** Fails once its caller has given up. */
export const hang: EchoHandler = async (_, { signal }) => {
  if (!signal.aborted) await once(signal, 'abort');
  throw signal.reason;
};

export async function serve(t: TestContext, echo = echoBack, options: Partial<ServerOptions> = {}) {
  const server = await Server.start({ services: [implement(EchoService, { echo })], rdma: 'off', ...options });
  t.after(() => server.close({ timeoutMs: 0 }));
  return server;
}

/** `echo` is not idempotent, and `safeEcho` is. */
export async function dial(t: TestContext, servers: Servers, options: ClientOptions = {}) {
  const client = await Client.connect(servers, { rdma: 'off', ...options });
  t.after(() => client.close({ timeoutMs: 0 }));
  const [{ echo }, safe] = [client.service(EchoService), client.service(EchoService, { idempotent: ['echo'] })];
  return { client, echo, safeEcho: safe.echo };
}

export async function pair(
  t: TestContext,
  handler = echoBack,
  serverOptions: Partial<ServerOptions> = {},
  clientOptions: ClientOptions = {},
) {
  const server = await serve(t, handler, serverOptions);
  return { server, ...(await dial(t, server.address, clientOptions)) };
}

/** For one test, which then reaches them quickly. */
export function lowerLimits(t: TestContext, limits: Partial<Record<keyof typeof rpcLimits, number>>): void {
  const usual = { ...rpcLimits };
  Object.assign(rpcLimits, limits);
  t.after(() => Object.assign(rpcLimits, usual));
}

export const callCountOf = (server: Server) => server.stats().methods[0]!.calls;
export const runningAt = (server: Server) => server.stats().methods[0]!.running;

export async function failureOf(call: Promise<unknown>): Promise<RpcError> {
  const error = await call.then(
    () => assert.fail('the call succeeded'),
    (reason: unknown) => reason,
  );
  assert.ok(error instanceof RpcError, `expected an RpcError, got ${inspect(error)}`);
  return error;
}

export function detach(bytes: Uint8Array): void {
  structuredClone(bytes.buffer, { transfer: [bytes.buffer as ArrayBuffer] });
}
