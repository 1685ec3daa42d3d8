import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test, type TestContext } from 'node:test';
import { Engine, type EngineOptions } from 'farlane';
import { Status, type Client } from 'farlane/rpc';
import { waitUntil } from '../../support/waiting.js';
import { dial, failureOf, HELLO, serve } from '../rig.js';

const labels = { role: 'echo' };

async function startEngine(t: TestContext, options: EngineOptions = {}) {
  const engine = await Engine.start({ listen: '127.0.0.1:0', transports: ['tcp'], ...options });
  t.after(() => engine.close());
  return engine;
}

async function startCluster(t: TestContext) {
  const head = await startEngine(t, { name: 'head', metadata: 'embedded' });
  const join = (own: Record<string, string>) => startEngine(t, { metadata: `farlane://${head.address}`, labels: own });
  return { head, join };
}

const listed = (client: Client) =>
  client
    .servers()
    .map(({ address }) => address)
    .sort();
const comesToList = (client: Client, addresses: string[]) =>
  waitUntil('the list follows', () => String(listed(client)) === String(addresses.toSorted()));

test('a client follows the members that have its labels, down to none and back', async (t) => {
  const { head, join } = await startCluster(t);
  const [one, two] = [(await serve(t)).address, (await serve(t)).address];
  const first = await join({ ...labels, rpc: one });
  await Promise.all([join({ role: 'other', rpc: two }), join(labels)]);
  const { client, echo } = await dial(t, { engine: await join({}), labels });
  assert.deepEqual(listed(client), [one]);

  const second = await join({ ...labels, rpc: `:${two.split(':')[1]}` });
  await comesToList(client, [one, two]);
  assert.deepEqual(new Set([(await echo(HELLO)).server, (await echo(HELLO)).server]), new Set([one, two]));

  await second.close();
  await first.setLabels({ role: 'draining', rpc: one });
  await comesToList(client, []);
  const { status, mayHaveRun, message } = await failureOf(echo(HELLO));
  assert.deepEqual([status, mayHaveRun], [Status.serverDown, false]);
  assert.match(message, /"role":"echo".*it lists none/);

  await head.setLabels({ ...labels, rpc: two });
  await comesToList(client, [two]);
  assert.equal((await echo(HELLO)).server, two);
  await client.close();
});

test('a bad address costs only its member, and a closed engine leaves the last list', async (t) => {
  const { join } = await startCluster(t);
  const { address } = await serve(t);
  const engine = await join({ echoAt: `${address} 3` });
  const { client, echo } = await dial(t, { engine, addressLabel: 'echoAt' });
  const [complaint, bad] = await Promise.all([waitForWarning(/echoAt/), join({ echoAt: 'no port' })]);
  assert.match(complaint.message, new RegExp(`the label echoAt of the member ${bad.address}`));
  assert.deepEqual(
    client.servers().map(({ weight }) => weight),
    [3],
  );
  const other = await join({});
  const second = await dial(t, { engine: other, addressLabel: 'echoAt' });
  const [ending] = await Promise.all([waitForWarning(/the engine has closed/), other.close()]);
  assert.equal(ending.code, 'FARLANE_BAD_SERVER_LIST');
  assert.deepEqual([(await echo(HELLO)).server, (await second.echo(HELLO)).server], [address, address]);
  await client.close();
});

async function waitForWarning(pattern: RegExp) {
  for (;;) {
    const [warning] = (await once(process, 'warning')) as [Error & { code: string }];
    if (pattern.test(warning.message)) return warning;
  }
}

test('with no member a client fails to connect, unless it is lazy', async (t) => {
  const { head: engine } = await startCluster(t);
  await assert.rejects(dial(t, { engine, labels }), { code: 'PEER_UNREACHABLE', message: /lists no server/ });
  const { client } = await dial(t, { engine, labels }, { lazy: true });
  const { address } = await serve(t);
  await engine.setLabels({ ...labels, rpc: address });
  await comesToList(client, [address]);
  await client.close();
  await assert.rejects(dial(t, { engine: await startEngine(t) }), { code: 'UNSUPPORTED' });
  for (const wrong of [{ engine: {} }, { engine, labels: { role: 1 } }, { engine, label: 'x' }]) {
    await assert.rejects(dial(t, wrong as never), { code: 'INVALID_ARGUMENT' });
  }
});
