import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { tracingChannel } from 'node:diagnostics_channel';
import { test, type TestContext } from 'node:test';
import { setImmediate as turn } from 'node:timers/promises';
import { RpcError, Status, type ClientCallTrace, type ServerCallTrace } from 'farlane/rpc';
import { dial, failureOf, HELLO, pair, serve, type EchoHandler } from './rig.js';

const clientCalls = tracingChannel<string, ClientCallTrace>('farlane:rpc:client');
const serverCalls = tracingChannel<string, ServerCallTrace>('farlane:rpc:server');

/** The names of each call's events, in order. */
function record<Trace extends object>(t: TestContext, calls: ReturnType<typeof tracingChannel<string, Trace>>) {
  const events = new Map<Trace, string[]>();
  const note = (name: string) => (trace: Trace) => void events.set(trace, [...(events.get(trace) ?? []), name]);
  const [start, end, asyncStart, asyncEnd, error] = ['start', 'end', 'asyncStart', 'asyncEnd', 'error'].map(note);
  const subscribers = { start: start!, end: end!, asyncStart: asyncStart!, asyncEnd: asyncEnd!, error: error! };
  calls.subscribe(subscribers);
  t.after(() => calls.unsubscribe(subscribers));
  return events;
}

const handler: EchoHandler = ({ message }) => {
  if (message === 'fail') throw new RpcError(77, 'no');
  if (message === 'unsendable') return {};
  return message === 'later' ? turn({ message }) : { message };
};

test('both ends publish each call with its outcome, also for a subscriber that came after them', async (t) => {
  const { server, echo } = await pair(t, handler, { onError() {} });
  await echo(HELLO);
  const [sent, served] = [record(t, clientCalls), record(t, serverCalls)];
  const replies = [await echo(HELLO), await echo({ message: 'later' })];
  const errors = [await failureOf(echo({ message: 'fail' })), await failureOf(echo({ message: 'unsendable' }))];
  const [good, bad] = ['start end asyncStart asyncEnd', 'start end error asyncStart asyncEnd'];
  for (const events of [sent, served]) {
    assert.deepEqual(
      [...events.values()].map((names) => names.join(' ')),
      [good, good, bad, bad],
    );
  }
  assert.deepEqual(
    [...sent.keys()].map(({ result, error }) => result ?? error),
    [...replies, ...errors],
  );
  assert.deepEqual(
    [...served.keys()].map(({ result, error }) => result ?? error!.status),
    [HELLO, { message: 'later' }, 77, Status.internal],
  );
  await fetch(`http://${server.address}/EchoService/Echo`, { method: 'POST', body: JSON.stringify(HELLO) });
  const { context, request } = [...served.keys()].at(-1)!;
  assert.deepEqual(
    [context.transport, context.method.name, request.$typeName],
    ['http', 'Echo', 'example.EchoRequest'],
  );
});

test('a bound store carries a trace through a handler to the calls that it makes', async (t) => {
  const store = new AsyncLocalStorage<string>();
  const inject = (message: unknown) => {
    const trace = message as ClientCallTrace;
    trace.options = { ...trace.options, fields: { path: `${store.getStore()}>` } };
  };
  serverCalls.start.bindStore(store, ({ context }) => `${context.fields.path}server`);
  clientCalls.start.subscribe(inject);
  t.after(() => (serverCalls.start.unbindStore(store), clientCalls.start.unsubscribe(inject)));
  const back = await dial(t, (await serve(t, () => ({ message: store.getStore()! }))).address);
  const { echo } = await pair(t, async () => (await turn(), (await back.echo(HELLO)).message));
  const replies = await Promise.all(['a', 'b'].map((name) => store.run(name, () => echo(HELLO))));
  assert.deepEqual(
    replies.map(({ message }) => message.message),
    ['a>server>server', 'b>server>server'],
  );
});
