import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { Engine } from 'farlane';
import { withCode } from '../support/errors.js';
import { assertReaches } from '../support/exchange.js';

const secret = 'correct horse battery staple';

for (const transport of ['shm', 'tcp'] as const) {
  test(`engines with the same secret work over ${transport}`, async () => {
    await using owner = await Engine.start({ secret, transports: [transport] });
    await using engine = await Engine.start({ secret, transports: [transport] });
    assert.equal(await assertReaches(await engine.connect(owner.address), owner), transport);
    assert.equal(await assertReaches(await owner.connect(engine.address), engine), transport);
  });
}

for (const [title, options] of Object.entries({ 'another secret': { secret: `${secret}!` }, 'no secret': {} })) {
  test(`an engine with ${title} is denied in both directions, and others are still served`, async () => {
    await using owner = await Engine.start({ secret });
    await using stranger = await Engine.start(options);
    for (const [from, to] of [
      [stranger, owner],
      [owner, stranger],
    ] as const) {
      await assert.rejects(from.connect(to.address), (error) => {
        assert.ok(!inspect(error).includes(secret), 'the error gives the secret away');
        return withCode('ACCESS_DENIED')(error);
      });
    }
    assert.deepEqual([owner.stats().peers, stranger.stats().peers], [[], []]);

    await using friend = await Engine.start({ secret });
    await assertReaches(await friend.connect(owner.address), owner);
  });
}
