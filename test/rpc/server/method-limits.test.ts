import assert from 'node:assert/strict';
import { describe, test, type TestContext } from 'node:test';
import { implement, RpcError, Status, type MethodLimits } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { AdaptiveLimit } from '#src/rpc/server/adaptive-limit.js';
import { Shop } from '../../fixtures/rpc/shop_pb.js';
import { waitUntil } from '../../support/waiting.js';
import { dial, failureOf, serve } from '../rig.js';

async function openShop(t: TestContext, maxMethodConcurrency: MethodLimits) {
  const release = deferred<object>();
  const services = [implement(Shop, { buy: () => release.promise, getItem: () => ({}) })];
  const server = await serve(t, undefined, { services, maxMethodConcurrency });
  const limits = () => server.stats().methods.map(({ maxConcurrency }) => maxConcurrency);
  return { server, release, limits, shop: (await dial(t, server.address)).client.service(Shop) };
}

test('a method at its limit refuses, over HTTP too, while the others go on', async (t) => {
  const { server, release, shop } = await openShop(t, { 'Shop/Buy': 2 });
  const running = [shop.buy({}), shop.buy({})];
  const { status, mayHaveRun, message } = await failureOf(shop.buy({}));
  assert.deepEqual([status, mayHaveRun], [Status.overLimit, false]);
  assert.match(message, /shop.v1.Shop\/Buy is at its limit of 2 calls/);
  assert.equal((await fetch(`http://${server.address}/Shop/Buy`, { method: 'POST', body: '{}' })).status, 503);
  await shop.getItem({});
  assert.match(await server.metrics(), /max_concurrency\{method="shop.v1.Shop\/Buy"\} 2/);
  assert.match(await (await fetch(`http://${server.address}/status`)).text(), /concurrency: 2\nmax_concurrency: 2/);
  release.resolve({});
  await Promise.all(running);
  await shop.buy({});
});

test('limits are given for all methods, or by name', async (t) => {
  const cases: [MethodLimits, unknown[]][] = [
    [5, [5, 5]],
    ['auto', [40, 40]],
    [{ '*': 3, 'shop.v1.Shop.Buy': 'auto' }, [3, 40]],
    [{ '*': 3, '/shop.v1.Shop/GetItem': Infinity }, [undefined, 3]],
  ];
  for (const [option, expected] of cases) assert.deepEqual((await openShop(t, option)).limits(), expected);
  const bad = [0, 1.5, '8', null, [1], new Map(), { 'Shop/Buy': 0 }, { 'Shop/Buy': 1, 'Shop.Buy': 2 }];
  for (const option of bad) {
    await assert.rejects(openShop(t, option as MethodLimits), {
      code: 'INVALID_ARGUMENT',
      message: /maxMethodConcurrency/,
    });
  }
  await assert.rejects(openShop(t, { buy: 1 }), { code: 'INVALID_ARGUMENT', message: /it has .*shop.v1.Shop\/Buy/ });
});

test("a server's adaptive limit refuses, and learns from the calls that end", async (t) => {
  const { server, release, limits, shop } = await openShop(t, 'auto');
  const running = Array.from({ length: 40 }, () => shop.buy({}).catch(() => 'failed'));
  assert.equal((await failureOf(shop.buy({}))).status, Status.overLimit);
  release.resolve(Promise.reject(new RpcError(7, 'sold out')));
  await Promise.all(running);
  await waitUntil('calls that all fail halve the limit', async () => {
    await Promise.allSettled(Array.from({ length: 30 }, () => shop.buy({})));
    return limits()[1] === 20;
  });
  assert.equal(server.stats().methods[0]!.maxConcurrency, 40);
});

describe('the adaptive limit, on a clock of its own', () => {
  interface Load {
    /** The method has this many workers, and a call takes one for `workMs`. */
    workers: number;
    workMs: number;
    callsPerSecond: number;
    seconds: number;
    /** Calls that arrive together. */
    burst?: number;
  }

  /** Each load follows the one before. The figures are of its second half. */
  function simulation() {
    const limit = new AdaptiveLimit(() => 0.5);
    const running: { startMs: number; endMs: number }[] = [];
    let nowMs = 0;
    return ({ workers, workMs, callsPerSecond, seconds, burst = 1 }: Load) => {
      const [halfMs, stopMs] = [nowMs + seconds * 500, nowMs + seconds * 1000];
      let [served, refused, totalMs] = [0, 0, 0];
      for (; nowMs < stopMs; nowMs += (1000 * burst) / callsPerSecond) {
        while (running[0] && running[0].endMs <= nowMs) limit.noteEnd(running[0].startMs, running.shift()!.endMs, true);
        for (let index = 0; index < burst; index++) {
          if (running.length >= limit.maxConcurrency) {
            limit.noteRefusal();
            if (nowMs > halfMs) refused++;
            continue;
          }
          const endMs = (running.at(-workers)?.endMs ?? nowMs) + workMs;
          running.push({ startMs: nowMs, endMs });
          if (nowMs > halfMs) [served, totalMs] = [served + 1, totalMs + endMs - nowMs];
        }
      }
      const useOfWorkers = (served * workMs) / (workers * seconds * 500);
      return { refused, useOfWorkers, slowdown: totalMs / served / workMs, limit: limit.maxConcurrency };
    };
  }

  function assertBusyWithoutQueue(figures: { useOfWorkers: number; slowdown: number }) {
    assert.ok(figures.useOfWorkers > 0.95 && figures.slowdown < 1.4, JSON.stringify(figures));
  }

  test('under overload it keeps the workers busy and the queue short', () => {
    assertBusyWithoutQueue(simulation()({ workers: 200, workMs: 50, callsPerSecond: 12_000, seconds: 20 }));
    const run = simulation();
    assert.equal(run({ workers: 16, workMs: 20, callsPerSecond: 400, seconds: 10 }).refused, 0);
    assertBusyWithoutQueue(run({ workers: 16, workMs: 20, callsPerSecond: 2400, seconds: 200 }));
  });

  test('it follows a method that becomes slower, and one that loses workers', () => {
    const run = simulation();
    run({ workers: 100, workMs: 20, callsPerSecond: 6000, seconds: 10 });
    assertBusyWithoutQueue(run({ workers: 100, workMs: 80, callsPerSecond: 3000, seconds: 200 }));
    assertBusyWithoutQueue(run({ workers: 50, workMs: 80, callsPerSecond: 1500, seconds: 1000 }));
  });

  test('it rises for a method that ends few calls a second', () => {
    assertBusyWithoutQueue(simulation()({ workers: 128, workMs: 5000, callsPerSecond: 60, seconds: 600 }));
  });

  test('it refuses nothing after a quiet time, nor bursts that cause no queue', () => {
    const run = simulation();
    run({ workers: 100, workMs: 10, callsPerSecond: 6000, seconds: 5 });
    const { limit } = run({ workers: 100, workMs: 10, callsPerSecond: 100, seconds: 600 });
    assert.ok(limit >= 60, String(limit));
    assert.equal(run({ workers: 500, workMs: 0.3, callsPerSecond: 2000, burst: 200, seconds: 100 }).refused, 0);
  });
});
