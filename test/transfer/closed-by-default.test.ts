import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { inspect } from 'node:util';
import { Engine, type EngineOptions } from 'farlane';
import type { EngineDriver } from '../support/drivers.js';
import { withCode } from '../support/errors.js';
import { assertReaches } from '../support/exchange.js';
import { HostProcess } from '../support/host-process.js';
import { Inbox } from '../support/inbox.js';
import { needs } from '../support/requirements.js';

const PRIVATE = Buffer.from('private');

async function startOwner(options?: EngineOptions): Promise<Engine> {
  const owner = await Engine.start(options);
  (await owner.allocate(PRIVATE.length, { name: 'data' })).view().set(PRIVATE);
  return owner;
}

describe('a process of another user', needs('root'), () => {
  const host = new HostProcess();
  after(() => host.close());
  const startStranger = (options?: EngineOptions) =>
    host.startDriver<EngineDriver>(new URL('./other-user.js', import.meta.url), options);

  for (const options of [{}, { secret: false }] as const) {
    test(`with ${inspect(options)} is kept out of an engine that has no secret`, async () => {
      await using owner = await startOwner();
      const stranger = await startStranger(options);
      await assert.rejects(stranger.connect(owner.address), { code: 'ACCESS_DENIED', message: /only its own user/ });
      assert.deepEqual(owner.stats().peers, []);
      await stranger.close();
    });
  }

  for (const [ours, theirs] of [
    [{ secret: false }, {}],
    [{ secret: false }, { secret: false }],
    [{ secret: 'shared' }, { secret: 'shared' }],
    [{ mooncake: true }, {}],
  ] as const) {
    test(`with ${inspect(theirs)} gets into an engine with ${inspect(ours)}`, async () => {
      await using owner = await startOwner(ours);
      const stranger = await startStranger(theirs);
      assert.deepEqual(await (await stranger.connect(owner.address)).read('data'), PRIVATE);
      await stranger.close();
    });
  }

  test('that we dial serves us, and reaches nothing of ours', async () => {
    await using engine = await startOwner();
    const stranger = await startStranger({ secret: false });
    await stranger.allocate(8, { name: 'theirs' });
    const inbox = await stranger.listen();
    const peer = await engine.connect(stranger.address);
    assert.equal((await peer.region('theirs')).byteLength, 8);
    await peer.notify('hello');
    await assert.rejects((await inbox.takeSender()).read('data'), { code: 'ACCESS_DENIED' });
    await stranger.close();
  });
});

test('an engine of our own user that we dial reaches our regions, whatever it lets in', async () => {
  await using engine = await Engine.start();
  await using open = await Engine.start({ secret: false });
  const inbox = new Inbox(open);
  await (await engine.connect(open.address)).notify('hello');
  await assertReaches((await inbox.take(1))[0]!.from, engine);
});

for (const listen of [':0', '0.0.0.0:0']) {
  test(`listening on "${listen}" with no secret is refused, with the fix`, async () => {
    await assert.rejects(Engine.start({ listen }), {
      code: 'INVALID_ARGUMENT',
      message: /with no secret/,
      hint: /`secret: false`/,
    });
  });
}

test('an error shows the type and size of a wrong buffer, and none of its bytes', async () => {
  await using engine = await Engine.start();
  const bytes = Buffer.alloc(64, 0xab);
  const values = [bytes, new Uint16Array(bytes.buffer), bytes.buffer, new DataView(bytes.buffer), [bytes], { bytes }];
  for (const value of values) {
    for (const method of ['register', 'connect'] as const) {
      await assert.rejects(engine[method](value as never), (error: Error) => {
        assert.doesNotMatch(error.message, /ab ab|171|43947/);
        return withCode('INVALID_ARGUMENT')(error);
      });
    }
  }
  await assert.rejects(engine.register(bytes), /Buffer of 64 bytes/);
});
