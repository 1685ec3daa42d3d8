// The ways in which RDMA libraries are known to fail their users.
import assert from 'node:assert/strict';
import { Engine } from 'farlane';
import { assertBytes, KiB, MiB } from '../../../support/bytes.js';
import { Inbox } from '../../../support/inbox.js';
import { freshBytes } from '../../../support/rig.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard, failedRequests, oneLink, twoLinks } from './card.js';
import { ChangingOwner } from './changing-owner.js';
import { openFlow, Pair } from './pair.js';

describeCard('five failures that must be impossible', { maxSendDepth: 64 }, ({ fabric, test }) => {
  test('"general error" and a dead queue pair under load, after the peer registered its memory again', async () => {
    const [count, length] = [1024, 256];
    fabric.setStaleKeyStatus(21);
    await using owner = new ChangingOwner(twoLinks.owner, count * length);
    await using engine = await Engine.start(twoLinks.initiator);
    const remote = await (await engine.connect(await owner.address)).region('data');
    const local = await engine.allocate(count * length);
    await remote.read(local);
    local.view().set(freshBytes(count * length));
    const bystanderBytes = Buffer.from(owner.data.bystander);

    owner.changeWhileBlocked('the memory is registered again');
    const offsets = Array.from({ length: count }, (_, index) => index * length);
    await Promise.all(
      offsets.map((offset) => remote.write(local, { localOffset: offset, remoteOffset: offset, length })),
    );
    assert.ok(failedRequests(fabric) > 0, 'the stale key was never used');
    assertBytes(owner.data.first, local.view());
    assertBytes(owner.data.bystander, bystanderBytes, 'the region that has the old key');
  });

  test('"Invalid argument" at connect, with a stale errno', async () => {
    // The GID that works is at another index on each of the two cards, and nobody names either.
    await using pair = await Pair.start(oneLink);
    await (await pair.flow(KiB)).write();

    await assert.rejects(Engine.start({ ...oneLink.initiator, gidIndex: 15 }), {
      message: /sim0:1 has no GID at index 15/,
      hint: /GID/i,
    });
    fabric.failCall('modify_qp', { device: 'sim1', nth: 2, errno: 'EINVAL', times: Infinity });
    await assert.rejects(Pair.start(oneLink), {
      code: 'PEER_UNREACHABLE',
      message: /sim1:1 to RTR from GID 7 \(.+\) to .+ with MTU 4096: .*ibv_modify_qp.*(EINVAL|invalid argument)/i,
      hint: /GID/i,
    });
    fabric.heal();
    fabric.limitLockedMemory(0);
    await assert.rejects(Pair.start(oneLink), {
      code: 'LIMIT_EXCEEDED',
      message: /cannot register \d+ bytes with sim0: .*ibv_reg_mr.*the limit on locked memory is/,
      hint: /\w/,
    });
  });

  test('a second connection fails with status 12', async () => {
    const engines = await Promise.all(
      [0, 1, 0, 1].map((number) => Engine.start({ transports: ['rdma'], devices: [`sim${number}`] })),
    );
    try {
      const ends = engines.flatMap((from) => engines.filter((to) => to !== from).map((to) => ({ from, to })));
      for (let round = 0; round < 2; round++) {
        // A close may cut off the other side's probe of a lane, which the card counts as a failure.
        await waitUntil('the earlier lanes are gone', () => fabric.counters().queuePairs === 0);
        const failedBefore = failedRequests(fabric);
        const peers = await Promise.all(ends.map(({ from, to }) => from.connect(to.address)));
        const flows = await Promise.all(ends.map(({ from, to }, index) => openFlow(from, peers[index]!, to, 64 * KiB)));
        await Promise.all(flows.map((flow) => flow.write().then(() => flow.read())));
        assert.equal(failedRequests(fabric), failedBefore);
        await Promise.all(peers.map((peer) => peer.close()));
      }
    } finally {
      await Promise.all(engines.map((engine) => engine.close()));
    }
  });

  test('the first write on RoCE fails with status 12', async () => {
    fabric.setMtu('sim1', 1024);
    await using pair = await Pair.start(oneLink);
    await (await pair.flow(MiB)).write();
    assert.equal(failedRequests(fabric), 0);

    // A switch that drops what the ports agreed on fails connect, and not a later write.
    fabric.dropAbove('sim0', 512);
    await assert.rejects(Pair.start(oneLink), {
      code: 'PEER_UNREACHABLE',
      message: /a full-size write from sim0:1 .* at MTU 1024 failed/,
      hint: /MTU/,
    });
  });

  test('a stream is corrupt after hours, because a refused send counted as sent', async () => {
    const [count, length, refusalCount] = [400, 100, 20];
    await using pair = await Pair.start(twoLinks);
    const flow = await pair.flow(count * length);
    const stream = flow.refill();
    const inbox = new Inbox(pair.owner, () => Buffer.from(flow.memory));
    for (const position of [0, 1]) {
      fabric.failCall('post_send', {
        position,
        errno: 'ENOMEM',
        share: 0.1,
        seed: position + 1,
        times: refusalCount / 2,
      });
    }
    for (let offset = 0; offset < stream.byteLength; offset += length) {
      await flow.remote.write(flow.local, { localOffset: offset, remoteOffset: offset, length, notify: `${offset}` });
    }
    assert.equal(fabric.counters().faultsInjected, refusalCount);
    for (const [index, { message, snapshot }] of (await inbox.take(count)).entries()) {
      assert.equal(message.toString(), `${index * length}`);
      const endOffset = (index + 1) * length;
      assertBytes(snapshot!.subarray(0, endOffset), stream.subarray(0, endOffset), 'the stream so far');
    }
  });
});
