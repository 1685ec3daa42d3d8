import assert from 'node:assert/strict';
import { closeSync, fstatSync, openSync } from 'node:fs';
import { Engine, FarlaneError, type EngineOptions } from 'farlane';
import { Store } from 'farlane/store';
import { probeDeviceMemory } from '#src/agent/device-probe.js';
import { addon } from '#src/core/addon.js';
import { StandIn } from '../../mooncake/stand-in.js';
import { assertBytes, KiB, MiB, pattern } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard, oneLink } from './card.js';
import { GpuMemory } from './gpu.js';
import { overLinks, Pair } from './pair.js';

const LARGEST_REGISTRATION_BYTES = MiB;
const writable = { name: 'gpu', access: 'read-write' } as const;

const refusedFor = (reason: RegExp) => (error: unknown) => {
  withCode('UNSUPPORTED')(error);
  assert.match((error as FarlaneError).message, reason);
  return true;
};

describeCard('device memory', { maxRegionBytes: LARGEST_REGISTRATION_BYTES }, ({ fabric, test }) => {
  test('is both sides of reads and writes, in pieces, and not a byte beyond its bounds', async () => {
    await using pair = await Pair.start(oneLink);
    await using here = await GpuMemory.allocate(4 * MiB);
    await using there = await GpuMemory.allocate(4 * MiB);
    const byteLength = 3 * MiB + 77;
    const local = await here.register(pair.engine, { offset: 512, byteLength });
    await there.register(pair.owner, { offset: 4097, byteLength }, writable);
    const remote = await pair.peer.region('gpu');
    const only = (bytes: Buffer, offset: number): Buffer => Buffer.concat([Buffer.alloc(offset), bytes], 4 * MiB);

    here.bytes.set(pattern(byteLength, 1), 512);
    await remote.write(local);
    assertBytes(there.bytes, only(pattern(byteLength, 1), 4097));
    there.bytes.set(pattern(byteLength, 2), 4097);
    await remote.read(local);
    assertBytes(here.bytes, only(pattern(byteLength, 2), 512));

    // Host memory of this size would go inline.
    await remote.write(local, { localOffset: 1000, length: 8 });
    assertBytes(there.bytes.subarray(4097, 4105), pattern(byteLength, 2).subarray(1000, 1008));
    await assert.rejects(remote.write(local, { remoteOffset: 1 }), withCode('OUT_OF_RANGE'));
    assert.equal(fabric.counters().cards.sim1!.largestRegistrationBytes, LARGEST_REGISTRATION_BYTES);
    assert.deepEqual([local.isDeviceMemory, fabric.counters().relaxedRegistrations], [true, 0]);
  });

  test('has its bytes when a write resolves, as has host memory that is written at the same time', async () => {
    await using pair = await Pair.start(oneLink);
    await using gpu = await GpuMemory.allocate(16 * MiB);
    await gpu.register(pair.owner, {}, writable);
    const host = await pair.owner.allocate(KiB, { name: 'host', access: 'read-write' });
    const [remoteHost, remoteGpu] = [await pair.peer.region('host'), await pair.peer.region('gpu')];
    const [local, sink] = [await pair.engine.allocate(KiB), await pair.engine.allocate(16 * MiB)];
    await Promise.all([remoteHost.read(local), remoteGpu.read(sink)]);
    const source = local.view().fill(pattern(KiB, 3));
    fabric.deferPlacement(60_000);
    await remoteGpu.write(local);
    assertBytes(gpu.bytes.subarray(0, KiB), source);

    // A read that fills the lane makes the two writes wait, so that they could share a chain.
    fabric.blackHole('sim1');
    const postedBefore = fabric.counters().devices.sim0!.postCalls;
    const calls = [remoteGpu.read(sink)];
    await waitUntil('the read is on its way', () => fabric.counters().devices.sim0!.postCalls > postedBefore + 1);
    calls.push(remoteHost.write(local), remoteGpu.write(local, { remoteOffset: KiB }));
    fabric.blackHole('sim1', false);
    await Promise.all(calls);
    assertBytes(host.view(), source);
    assertBytes(gpu.bytes.subarray(KiB, 2 * KiB), source);
  });

  for (const ownKey of [false, true]) {
    test(`is granted in part with ownKey ${ownKey}, until the grant is closed`, async () => {
      await using pair = await Pair.start(oneLink);
      await using gpu = await GpuMemory.allocate(4 * MiB);
      const region = await gpu.register(pair.owner, { offset: 100 });
      const grant = await region.grant({ access: 'read-write', offset: MiB - 5, length: 2 * MiB, ownKey });
      const remote = await pair.peer.open(grant.token);
      await remote.write(pattern(2 * MiB, 4));
      const expected = Buffer.concat([Buffer.alloc(MiB + 95), pattern(2 * MiB, 4)], 4 * MiB);
      await grant.close();
      await assert.rejects(remote.write(pattern(KiB, 5)), withCode('REGION_GONE'));
      assertBytes(gpu.bytes, expected);
    });
  }

  test('is mapped only by the card, and closing it is a fence that leaves no descriptor', async () => {
    await using pair = await Pair.start(oneLink);
    await using gpu = await GpuMemory.allocate(MiB);
    const before = gpu.uses();
    const region = await gpu.register(pair.owner, {}, writable);
    assert.deepEqual(gpu.uses(), { descriptors: before.descriptors + 1, mappings: before.mappings + 1 });
    const remote = await pair.peer.region('gpu');
    await remote.write(Buffer.alloc(KiB));
    const posted = (): number => fabric.counters().devices.sim0!.postCalls;
    const postedBefore = posted();
    fabric.blackHole('sim1');
    const writing = assert.rejects(remote.write(pattern(KiB, 6)), withCode('REGION_GONE'));
    await waitUntil('the write is on its way', () => posted() > postedBefore);
    await region.close({ timeoutMs: 0 });
    fabric.heal();
    await writing;
    assertBytes(gpu.bytes, Buffer.alloc(MiB));
    assert.deepEqual(gpu.uses(), before);
  });

  for (const target of ['a peer on this host', 'the engine itself']) {
    test(`goes over rdma to ${target}, while host memory stays on shm`, async () => {
      await using engine = await Engine.start({ devices: ['sim0'] });
      await using other = await Engine.start({ devices: ['sim1'] });
      const owner = target === 'the engine itself' ? engine : other;
      await using gpu = await GpuMemory.allocate(8 * KiB);
      gpu.bytes.set(pattern(8 * KiB, 7));
      const local = await gpu.register(engine, { byteLength: 4 * KiB });
      await gpu.register(owner, { offset: 4 * KiB }, writable);
      const host = await owner.allocate(4 * KiB, { name: 'host', access: 'read-write' });
      const peer = await engine.connect(owner.address);
      const [remoteHost, remoteGpu] = [await peer.region('host'), await peer.region('gpu')];
      const buffer = Buffer.alloc(4 * KiB);
      for (let round = 0; round < 2; round++) {
        await remoteHost.write(buffer);
        assert.equal(remoteHost.transport, 'shm');
        await remoteHost.write(local);
        assertBytes(host.view(), gpu.bytes.subarray(0, 4 * KiB));
        assert.equal(remoteHost.transport, 'rdma');
      }
      await remoteGpu.read(buffer);
      assertBytes(buffer, gpu.bytes.subarray(4 * KiB));
      assert.deepEqual([peer.transport, remoteGpu.transport], ['shm', 'rdma']);
    });
  }

  const beyondRdma: Record<string, EngineOptions> = {
    'has only shm and tcp': { transports: ['shm', 'tcp'] },
    'has only tcp': { transports: ['tcp'] },
    'is on another rail': { devices: ['sim3'] },
  };
  for (const [title, options] of Object.entries(beyondRdma)) {
    test(`is refused, on either side, with a peer that ${title}`, async () => {
      await using engine = await Engine.start({ devices: ['sim0'] });
      await using other = await Engine.start(options);
      await using gpu = await GpuMemory.allocate(KiB);
      const region = await gpu.register(engine, {}, writable);
      await other.allocate(KiB, { name: 'host', access: 'read-write' });
      const remoteHost = await (await engine.connect(other.address)).region('host');
      const peer = await other.connect(engine.address);
      for (let round = 0; round < 2; round++) {
        await assert.rejects(remoteHost.read(region), refusedFor(/^the local region is device memory/));
        await assert.rejects(peer.region('gpu'), refusedFor(/^"gpu" is device memory/));
        await remoteHost.write(pattern(KiB, 8));
      }
      assertBytes(gpu.bytes, Buffer.alloc(KiB));
    });
  }

  test('is refused while its link is down, if staging could use tcp, and works again afterwards', async () => {
    await using pair = await Pair.start(overLinks('sim', 1, 'tcp'));
    await using gpu = await GpuMemory.allocate(KiB);
    await gpu.register(pair.owner, {}, writable);
    const remote = await pair.peer.region('gpu');
    await remote.write(pattern(KiB, 9));
    fabric.linkDown('sim0');
    await assert.rejects(remote.write(pattern(KiB, 10)), refusedFor(/no rdma path/));
    fabric.linkUp('sim0');
    const works = (): Promise<boolean> =>
      remote.write(pattern(KiB, 11)).then(
        () => true,
        (error) => !withCode('UNSUPPORTED')(error),
      );
    await waitUntil('the path is back', works);
    assertBytes(gpu.bytes, pattern(KiB, 11));
  });

  test('has no view, no path and no place in the store, and no Mooncake peer meets it', async () => {
    await using engine = await Engine.start({ mooncake: true, listen: '127.0.0.1:0' });
    await using gpu = await GpuMemory.allocate(KiB);
    const region = await gpu.register(engine, {}, writable);
    assert.throws(() => region.view(0, 0), refusedFor(/device memory/));
    assert.throws(() => region.share(), refusedFor(/device memory/));
    assert.equal(region.mooncakeAddress, undefined);
    assert.equal(typeof (await engine.allocate(KiB, { name: 'host' })).mooncakeAddress, 'bigint');
    using target = await StandIn.start([0x1000n, Buffer.alloc(KiB)]);
    const remote = await (await engine.connect(target.address)).region('0');
    await assert.rejects(remote.write(region), refusedFor(/between Farlane engines/));

    await using head = await Engine.start({ metadata: 'embedded' });
    await using store = await Store.open(head);
    const weights = await gpu.register(head);
    await assert.rejects(store.publish('model', { weights }), refusedFor(/device memory/));
  });

  test('is refused by native code too, wherever the processor would touch it', async () => {
    await using gpu = await GpuMemory.allocate(KiB);
    const descriptor = openSync(gpu.path, 'r+');
    const whole = addon.adoptDmabuf(descriptor, 0, KiB, -1);
    closeSync(descriptor);
    const [slice, server] = [addon.sliceMemory(whole, 1, 8), addon.createTcpServer()];
    for (const memory of [whole, slice]) {
      const uses = [
        () => addon.viewMemory(memory, 0, 1),
        () => addon.shareMemory(memory),
        () => addon.sealMemory(memory, true),
        () => addon.exposeOverTcp(server, 1, memory, true, false),
        () => addon.digestRanges(memory, Float64Array.of(0, 1)),
      ];
      await assert.rejects(addon.touchShare(memory, 0, 1), { step: /device memory/ });
      for (const use of uses) assert.throws(use, { step: /device memory/ }, String(use));
    }
    for (const handle of [slice, whole, server]) addon.release(handle);
  });

  test('is refused at once, with the reason, where no card takes it', async () => {
    await using gpu = await GpuMemory.allocate(MiB);
    const before = gpu.uses();
    await using plain = await Engine.start({ transports: ['shm', 'tcp'] });
    await assert.rejects(gpu.register(plain), refusedFor(/only RDMA reaches a dma-buf/));
    await using engine = await Engine.start();
    fabric.dmabuf({ isSupported: false });
    await assert.rejects(gpu.register(engine), refusedFor(/takes no dma-bufs/));
    fabric.dmabuf({ windowBytes: MiB - 1 });
    await assert.rejects(gpu.register(engine, {}, writable), refusedFor(/BAR1 is full/));
    assert.deepEqual([engine.stats().regions, gpu.uses()], [0, before]);
    // All cards and all uses share one window.
    fabric.dmabuf({ windowBytes: MiB });
    await gpu.register(engine, {}, writable);
    assert.equal(fabric.counters().memoryRegions, 8);
  });

  test("must be described rightly, and the caller's descriptor stays open", async () => {
    await using engine = await Engine.start();
    await using gpu = await GpuMemory.allocate(KiB);
    await assert.rejects(gpu.register(engine, { offset: 1, byteLength: KiB }), withCode('OUT_OF_RANGE'));
    await assert.rejects(gpu.register(engine, { offset: KiB }), withCode('OUT_OF_RANGE'));
    await assert.rejects(gpu.register(engine, { byteLength: 0 }), withCode('INVALID_ARGUMENT'));
    await assert.rejects(gpu.register(engine, { pciAddress: '../0000:3b:00.0' }), withCode('INVALID_ARGUMENT'));
    await assert.rejects(engine.register({ dmabufFd: 2 ** 30 }), withCode('INVALID_ARGUMENT'));
    const dmabufFd = openSync(gpu.path, 'r+');
    await (await engine.register({ dmabufFd })).close();
    assert.equal(fstatSync(dmabufFd).size, KiB);
    closeSync(dmabufFd);
  });

  test("is read and inverted by the agent's probe, which shows a card that drops writes", async () => {
    await using engine = await Engine.start();
    await using gpu = await GpuMemory.allocate(8 * KiB);
    const region = await gpu.register(engine);
    const bytes = pattern(8 * KiB, 12);
    for (const dropsWrites of [false, true]) {
      fabric.dmabuf({ dropsWrites });
      gpu.bytes.set(bytes);
      assertBytes(await probeDeviceMemory(engine, region, {}), bytes);
      assertBytes(gpu.bytes, dropsWrites ? bytes : bytes.map((byte) => byte ^ 0xff));
    }
    await assert.rejects(probeDeviceMemory(engine, await engine.allocate(KiB), {}), withCode('INVALID_ARGUMENT'));
    assert.equal(engine.stats().grants, 0);
  });
});
