import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { withCode } from '../support/errors.js';

test('the histograms of several sources are one metric, with buckets that add up', async () => {
  await using engine = await Engine.start();
  const addQueue = (queue: string, counts: number[]) =>
    engine.addMetrics((_, addHistogram) =>
      addHistogram('wait_seconds', 'Waits', [0.5, 2], [{ labels: { queue }, counts, sum: 9.5 }]),
    );
  const linesNow = async () =>
    (await engine.metrics()).split('\n').filter((line) => line.includes('farlane_wait_seconds'));
  const first = addQueue('a', [1, 0, 2]);
  const alone = await linesNow();
  assert.deepEqual(alone, [
    '# HELP farlane_wait_seconds Waits',
    '# TYPE farlane_wait_seconds histogram',
    'farlane_wait_seconds_bucket{queue="a",le="0.5"} 1',
    'farlane_wait_seconds_bucket{queue="a",le="2"} 1',
    'farlane_wait_seconds_bucket{queue="a",le="+Inf"} 3',
    'farlane_wait_seconds_sum{queue="a"} 9.5',
    'farlane_wait_seconds_count{queue="a"} 3',
  ]);
  addQueue('b"', [1, 0, 2]);
  const others = alone.slice(2).map((line) => line.replace('"a"', '"b\\""'));
  assert.deepEqual(await linesNow(), [...alone, ...others]);
  first.close();
  assert.deepEqual(await linesNow(), [...alone.slice(0, 2), ...others]);
});

test('no source can add to a metric of the engine', async () => {
  await using engine = await Engine.start();
  for (const name of ['call_duration_seconds', 'requests_total']) {
    const histogram = engine.addMetrics((_, addHistogram) =>
      addHistogram(name, 'Mine', [], [{ labels: {}, counts: [1], sum: 1 }]),
    );
    await assert.rejects(engine.metrics(), withCode('NAME_IN_USE'));
    histogram.close();
    const gauge = engine.addMetrics((add) => add(name, 'Mine', [[{}, 1]]));
    await assert.rejects(engine.metrics(), withCode('NAME_IN_USE'));
    gauge.close();
  }
});
