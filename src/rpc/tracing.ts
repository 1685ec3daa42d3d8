import { tracingChannel } from 'node:diagnostics_channel';
import type { Message } from '@bufbuild/protobuf';
import type { RpcError } from './errors.js';
import type { CallContext, CallOptions, OutgoingCall, Reply } from './types.js';

/** What the tracing channel `farlane:rpc:client` publishes. All events of a call have the same object. */
export interface ClientCallTrace extends OutgoingCall {
  /** A subscriber to `start` may replace it, as to add a field. */
  options: CallOptions;
  result?: Reply;
  error?: unknown;
}

/** What the tracing channel `farlane:rpc:server` publishes. All events of a call have the same object. */
export interface ServerCallTrace {
  readonly context: CallContext;
  readonly request: Message;
  /** What the handler returned. */
  result?: unknown;
  /** What the caller gets. */
  error?: RpcError;
}

/** @internal */
export const clientCalls = tracingChannel<unknown, ClientCallTrace>('farlane:rpc:client');
/** @internal */
export const serverCalls = tracingChannel<unknown, ServerCallTrace>('farlane:rpc:server');

/** @internal Runs the interceptors and all tries inside the stores that are bound to `start`. */
export function traceCall(trace: ClientCallTrace, send: (call: OutgoingCall) => Promise<Reply>): Promise<Reply> {
  return clientCalls.tracePromise(() => send(trace), trace);
}

/** @internal Runs the handler inside the stores that are bound to `start`. */
export function traceHandler(trace: ServerCallTrace, run: () => void): void {
  serverCalls.start.runStores(trace, () => {
    run();
    serverCalls.end.publish(trace);
  });
}

/** @internal It waits a turn, so that a handler that returns no promise has the same order of events as one that does. */
export function traceOutcome(trace: ServerCallTrace, outcome: Pick<ServerCallTrace, 'result' | 'error'>): void {
  queueMicrotask(() => {
    Object.assign(trace, outcome);
    if (trace.error) serverCalls.error.publish(trace);
    serverCalls.asyncStart.publish(trace);
    serverCalls.asyncEnd.publish(trace);
  });
}
