import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { FarlaneError } from 'farlane';
import { Deadline } from '#src/core/deadline.js';
import { Queue } from '#src/core/queue.js';
import { Semaphore } from '#src/core/semaphore.js';
import { settings } from '../support/properties.js';

test('a queue behaves like an array', () => {
  const property = fc.property(fc.array(fc.boolean(), { maxLength: 200, size: 'max' }), (pushes) => {
    const queue = new Queue<number>();
    const model: number[] = [];
    for (const [item, isPush] of pushes.entries()) {
      if (isPush) {
        queue.push(item);
        model.push(item);
      } else {
        assert.equal(queue.shift(), model.shift());
      }
      assert.deepEqual([queue.length, queue.peek(), [...queue]], [model.length, model[0], model]);
    }
  });
  fc.assert(property, settings);
});

test('a semaphore admits in order, as soon as there is room, and passes over those who gave up', async () => {
  const CAPACITY = 5;
  const actions = fc.constantFrom('acquire', 'acquire', 'try', 'release', 'give up');
  const steps = fc.array(fc.tuple(actions, fc.integer({ min: 1, max: CAPACITY })), { maxLength: 40, size: 'max' });
  const property = fc.asyncProperty(steps, async (script) => {
    const semaphore = new Semaphore(CAPACITY);
    const waiting: { id: number; amount: number; deadline: Deadline }[] = [];
    const held: number[] = [];
    const [events, expected]: [string[], string[]] = [[], []];
    const free = () => held.reduce((rest, amount) => rest - amount, CAPACITY);

    for (const [id, [action, amount]] of script.entries()) {
      if (action === 'acquire') {
        const deadline = new Deadline('a test');
        waiting.push({ id, amount, deadline });
        semaphore.acquire(deadline, amount).then(
          () => events.push(`${id} admitted`),
          () => events.push(`${id} rejected`),
        );
      } else if (action === 'try') {
        const fits = waiting.length === 0 && amount <= free();
        assert.equal(semaphore.tryAcquire(amount), fits);
        if (fits) held.push(amount);
      } else if (action === 'release') {
        semaphore.release(held.shift() ?? 0);
      } else if (waiting.length > 0) {
        const [waiter] = waiting.splice(amount % waiting.length, 1);
        waiter!.deadline.expire(new FarlaneError('TIMEOUT', 'it gave up'));
        expected.push(`${waiter!.id} rejected`);
      }
      while (waiting[0] && waiting[0].amount <= free()) {
        held.push(waiting[0].amount);
        expected.push(`${waiting.shift()!.id} admitted`);
      }
      await nextTurn();
      assert.deepEqual(events, expected);
    }
  });
  await fc.assert(property, settings);
});
