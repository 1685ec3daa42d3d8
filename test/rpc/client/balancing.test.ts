import assert from 'node:assert/strict';
import { test } from 'node:test';
import type { Balancing } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { balancerOf, type Choice } from '#src/rpc/client/balancers.js';
import { withCode } from '../../support/errors.js';
import { callCountOf, dial, HELLO, serve } from '../rig.js';

const serversOf = (...weights: number[]) =>
  weights.map((weight, index) => ({ address: `127.0.0.1:${8000 + index}`, weight, inFlightCount: 0 }));

/** The index of the server for each of the keys from 0 on. */
function picks(balancing: Balancing, servers: Choice[], count: number, unfit?: number): number[] {
  const balancer = balancerOf(balancing, servers);
  const isFit = (server: Choice) => servers.indexOf(server) !== unfit;
  return Array.from({ length: count }, (_, key) => servers.indexOf(balancer(isFit, String(key))!));
}

const shares = (list: number[]) => [0, 1, 2].map((index) => list.filter((pick) => pick === index).length);

test('round robin shares evenly among the fit, and so does least-loaded among equals', () => {
  for (const balancing of ['round-robin', 'least-loaded'] as const) {
    assert.deepEqual(shares(picks(balancing, serversOf(1, 1, 1), 30)), [10, 10, 10]);
    assert.deepEqual(shares(picks(balancing, serversOf(1, 1, 1), 30, 1)), [15, 0, 15]);
  }
});

test("weighted spreads a heavy server's turns", () => {
  assert.deepEqual(picks('weighted', serversOf(5, 1, 1), 7), [0, 0, 1, 0, 2, 0, 0]);
  assert.deepEqual(shares(picks('weighted', serversOf(5, 2, 1), 30, 0)), [0, 20, 10]);
});

test('no balancer picks a server that is not fit', () => {
  for (const balancing of ['round-robin', 'weighted', 'least-loaded', 'consistent-hash'] as const) {
    assert.deepEqual(picks(balancing, serversOf(1), 2, 0), [-1, -1]);
  }
});

test('consistent hashing moves only the keys of a server that is out', () => {
  const all = picks('consistent-hash', serversOf(1, 1, 1), 900);
  const without = picks('consistent-hash', serversOf(1, 1), 900);
  assert.ok(shares(all).every((share) => share > 200));
  assert.ok(all.every((pick, key) => pick === 2 || pick === without[key]));
  assert.deepEqual(picks('consistent-hash', serversOf(1, 1, 1), 900, 2), without);
});

test('with consistent hashing a key keeps its server, and a call needs one', async (t) => {
  const addresses = [(await serve(t)).address, (await serve(t)).address];
  const [one, other] = await Promise.all(
    [addresses, addresses.toReversed()].map((list) => dial(t, list, { balancing: 'consistent-hash' })),
  );
  for (const key of ['a', 'b', 'c', '', 0, 2 ** 32 - 1]) {
    assert.equal((await one!.echo(HELLO, { key })).server, (await other!.echo(HELLO, { key })).server);
  }
  await assert.rejects(one!.echo(HELLO), withCode('INVALID_ARGUMENT'));
});

test('least-loaded keeps away from a server that is busy', async (t) => {
  const gate = deferred<typeof HELLO>();
  const [busy, free] = [await serve(t, () => gate.promise), await serve(t)];
  const { echo } = await dial(t, [busy.address, free.address], { balancing: 'least-loaded' });
  const first = [echo(HELLO), echo(HELLO)];
  await Promise.race(first);
  for (let count = 0; count < 5; count++) await echo(HELLO);
  gate.resolve(HELLO);
  await Promise.all(first);
  assert.deepEqual([callCountOf(busy), callCountOf(free)], [1, 6]);
});
