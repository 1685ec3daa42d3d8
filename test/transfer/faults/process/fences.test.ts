import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { MiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { HostProcess } from '../../../support/host-process.js';
import { Inbox } from '../../../support/inbox.js';
import { waitUntil } from '../../../support/waiting.js';
import { onEveryTransport, shm, tcp } from './support/cases.js';
import { assertFilled, FLOOD_VALUES, LOAD_BYTES } from './support/load.js';
import { startSender, stop } from './support/processes.js';

const pages = { name: 'pages', access: 'read-write' } as const;

onEveryTransport('a receiver fences its sender', (setup) => {
  const sharedHost = new HostProcess();
  after(() => sharedHost.close());

  test('no late byte lands in the pages that it reuses', async () => {
    await using scene = await startSender(setup, sharedHost);
    const { engine, actor } = scene;
    let { caller, peer } = scene;
    const inbox = new Inbox(engine);
    const view = (await engine.allocate(LOAD_BYTES, pages)).view();
    for (let round = 0; round < 5; round++) {
      const writes = await caller.flood('pages');
      await writes.advance();
      await peer.close();
      view.fill(0);
      assert.deepEqual(await writes.failures(), ['PEER_UNREACHABLE']);
      assertFilled(view, 0, 'the reused memory');
      assert.equal(await peer.closed, undefined);
      caller = await actor.call(engine.address);
      peer = (await inbox.take(1))[0]!.from;
    }
  });

  test('a close that is aborted from the start still fences a healthy sender, and resolves', async () => {
    await using scene = await startSender(setup, sharedHost);
    const view = (await scene.engine.allocate(LOAD_BYTES, pages)).view();
    const writes = await scene.caller.flood('pages');
    await writes.advance();
    await scene.peer.close({ signal: AbortSignal.abort() });
    view.fill(0);
    assert.deepEqual(await writes.failures(), ['PEER_UNREACHABLE']);
    assertFilled(view, 0, 'the reused memory');
  });
});

test('a tcp sender that is stopped in mid-write is fenced without its help', async () => {
  await using scene = await startSender(tcp);
  const view = (await scene.engine.allocate(LOAD_BYTES, pages)).view();
  const writes = await scene.caller.flood('pages');
  await writes.advance();
  await stop(scene.host);
  await scene.peer.close();
  view.fill(0);
  scene.host.signal('SIGCONT');
  assert.deepEqual(await writes.failures(), ['PEER_UNREACHABLE']);
  assertFilled(view, 0, 'the reused memory');
});

describe('a same-host writer that is stopped in mid-copy', () => {
  /** The copies follow one another on one thread, so two values at once mean that one of them is under way. */
  async function stopInMidCopy({ engine, caller, host }: Awaited<ReturnType<typeof startSender>>) {
    const region = await engine.allocate(MiB, pages);
    const view = region.view();
    const writes = await caller.flood('pages', 'buffers');
    await waitUntil('the writer is caught in a copy', async () => {
      host.signal('SIGCONT');
      await writes.advance(1);
      await stop(host);
      return FLOOD_VALUES.every((value) => view.includes(value));
    });
    return { region, view, writes };
  }

  test('makes close reject, until it has continued', async () => {
    await using scene = await startSender(shm);
    const { view, writes } = await stopInMidCopy(scene);
    await assert.rejects(scene.peer.close({ timeoutMs: 50 }), withCode('TIMEOUT'));
    await assert.rejects(scene.peer.close({ timeoutMs: 50 }), withCode('TIMEOUT'));
    scene.host.signal('SIGCONT');
    await scene.peer.close();
    view.fill(0);
    assert.deepEqual(await writes.failures(), ['PEER_UNREACHABLE']);
    assertFilled(view, 0, 'the reused memory');
  });

  test('makes close reject, until it has died', async () => {
    await using scene = await startSender(shm);
    await stopInMidCopy(scene);
    await assert.rejects(scene.peer.close({ timeoutMs: 50 }), withCode('TIMEOUT'));
    await scene.host.kill();
    await scene.peer.close();
  });

  test('is fenced by closing the region', async () => {
    await using scene = await startSender(shm);
    const { region, view, writes } = await stopInMidCopy(scene);
    await region.close({ timeoutMs: 50 });
    const successor = await scene.engine.allocate(MiB);
    scene.host.signal('SIGCONT');
    assert.deepEqual(await writes.failures(), ['REGION_GONE']);
    assertFilled(view, 0, 'the closed region');
    assertFilled(successor.view(), 0, 'the next region');
  });

  test('does not keep the engine from closing', async () => {
    await using scene = await startSender(shm);
    const { view, writes } = await stopInMidCopy(scene);
    await scene.engine.close({ timeoutMs: 50 });
    scene.host.signal('SIGCONT');
    assert.deepEqual(await writes.failures(), ['PEER_UNREACHABLE']);
    assertFilled(view, 0, 'the closed region');
  });
});
