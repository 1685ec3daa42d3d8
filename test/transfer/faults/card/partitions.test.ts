import assert from 'node:assert/strict';
import { Engine } from 'farlane';
import { doctor } from 'farlane/diagnose';
import { Client, Server } from 'farlane/rpc';
import { Adapter } from 'farlane/verbs';
import { echoServices } from '#src/cli/rpc/echo-server.js';
import { KiB } from '../../../support/bytes.js';
import type { EngineOptions } from '../../../support/drivers.js';
import type { DeviceOptions } from '../../../support/simulated-fabric.js';
import { describeCard } from './card.js';
import { Pair } from './pair.js';

const devices: DeviceOptions[] = [
  { name: 'cloud0', partitionKeys: [0x7fff, 0, 0x8001, 0x8002] },
  { name: 'cloud1', partitionKeys: [0x7fff, 0x8001, 0x8002] },
  { name: 'storage', partitionKeys: [0xffff] },
  { name: 'limited0', partitionKeys: [0x7fff] },
  { name: 'limited1', partitionKeys: [0x7fff] },
  { name: 'stranger', partitionKeys: [0x8003] },
  { name: 'east', subnet: 1 },
  { name: 'east2', subnet: 1 },
  { name: 'west', subnet: 2 },
];

const on = (device: string, options?: EngineOptions): EngineOptions => ({
  transports: ['rdma'],
  devices: [device],
  ...options,
});

describeCard('partitions and routers', { linkLayer: 'infiniband', network: 'joined', devices }, ({ fabric, test }) => {
  const lastOn = (device: string) => fabric.counters().cards[device]!.lastConnection;

  for (const [title, from, to, options, keys] of [
    ['the first full membership is used', 'cloud0', 'cloud1', {}, [0x8001, 0x8001]],
    ['`partitionKey` chooses, and the peer follows', 'cloud0', 'cloud1', { partitionKey: 2 }, [0x8002, 0x8002]],
    ['a limited member reaches a full one', 'cloud0', 'storage', {}, [0x7fff, 0xffff]],
    ['a full member reaches a limited one', 'storage', 'cloud0', {}, [0xffff, 0x7fff]],
  ] as const) {
    test(`${title}, by an engine`, async () => {
      await using pair = await Pair.start({ initiator: on(from, options), owner: on(to) });
      await (await pair.flow(KiB)).write();
      assert.deepEqual([lastOn(from).partitionKey, lastOn(to).partitionKey], keys);
    });

    test(`${title}, by an adapter`, async () => {
      await using near = await Adapter.open({ device: from, ...options });
      await using far = await Adapter.open({ device: to });
      await near.connect((await far.listen()).address);
      assert.deepEqual([lastOn(from).partitionKey, lastOn(to).partitionKey], keys);
    });
  }

  for (const [from, to, message] of [
    ['limited0', 'limited1', /limited member of partition 0x7fff, which cannot reach a limited member/],
    ['storage', 'stranger', /full member of partition 0x8003, which cannot reach a full member of partition 0xffff/],
  ] as const) {
    test(`the error of ${from} and ${to} names their partitions`, async () => {
      await assert.rejects(Pair.start({ initiator: on(from), owner: on(to) }), { message, hint: /`partitionKey`/ });
    });
  }

  test('so does the doctor', async () => {
    await using owner = await Engine.start({ devices: ['limited1'] });
    const { findings } = await doctor({ peer: owner.address, devices: ['limited0'] });
    const found = findings.find(({ cause }) => cause === 'partition-mismatch');
    assert.match(`${found?.severity}: ${found?.message}`, /^error: .*limited member of partition 0x7fff/);
  });

  test('RPC takes a partition, a traffic class and a service level', async () => {
    const choice = { partitionKey: 0x8002, trafficClass: 106, serviceLevel: 3 };
    await using server = await Server.start({ services: echoServices, device: 'cloud1', ...choice });
    await (await Client.connect(server.address, { rdma: 'required', device: 'cloud0', ...choice })).close();
    for (const { partitionKey, trafficClass, serviceLevel } of ['cloud0', 'cloud1'].map(lastOn)) {
      assert.deepEqual({ partitionKey, trafficClass, serviceLevel }, choice);
    }
  });

  test("RPC, which is not told the peer's partition, names its own when its probe gets no answer", async () => {
    await using server = await Server.start({ services: echoServices, device: 'limited1' });
    await assert.rejects(Client.connect(server.address, { rdma: 'required', device: 'limited0' }), {
      message: /as a limited member of partition 0x7fff/,
      hint: /`partitionKey`/,
    });
  });

  test('a partition that the port is not in is refused at the start', async () => {
    const message = /cloud1:1 is not in partition 0x0009; its keys are 0x7fff, 0x8001, 0x8002/;
    await assert.rejects(Engine.start(on('cloud1', { partitionKey: 9 })), { message });
  });

  for (const [to, isGlobal] of [
    ['west', true],
    ['east2', false],
  ] as const) {
    test(`a peer in ${isGlobal ? 'another subnet gets a' : 'our subnet gets no'} route header`, async () => {
      await using pair = await Pair.start({ initiator: on('east'), owner: on(to) });
      await (await pair.flow(KiB)).write();
      assert.equal(lastOn('east').isGlobal, isGlobal);
    });
  }
});
