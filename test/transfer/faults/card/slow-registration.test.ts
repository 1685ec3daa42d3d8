import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { stat } from 'node:fs/promises';
import { KiB, MiB } from '../../../support/bytes.js';
import { HostWorker } from '../../../support/host-worker.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard } from './card.js';
import { overLinks, Pair } from './pair.js';

const CARDS = 8;
const eightLinks = overLinks('sim', CARDS);

describeCard('registrations that take long', { deviceCount: 2 * CARDS }, ({ fabric, test }) => {
  const allAreHeld = () => waitUntil('all cards register', () => fabric.counters().callsUnderWay.reg_mr === CARDS);

  test('files and new connections do not wait for them', async () => {
    await using pair = await Pair.start(eightLinks);
    const flow = await pair.flow(64 * KiB);
    await flow.write();
    await pair.peer.close();
    fabric.slowCall('reg_mr', Infinity);
    const exposing = pair.owner.allocate(32 * MiB, { name: 'large' });
    try {
      await allAreHeld();
      assert.ok((await stat('.')).isDirectory());
      const peer = await pair.engine.connect(pair.owner.address);
      await (await peer.region(flow.region.name!)).read(flow.local);
      assert.equal(fabric.counters().callsUnderWay.reg_mr, CARDS);
    } finally {
      fabric.slowCall('reg_mr', 0);
      await exposing;
    }
  });

  test('a worker that is ended meanwhile leaves nothing behind', async () => {
    await using worker = new HostWorker();
    const engine = await worker.startEngine(eightLinks.owner);
    fabric.slowCall('reg_mr', Infinity);
    const exposing = assert.rejects(engine.register(32 * MiB, { name: 'large' }));
    let ending;
    try {
      await allAreHeld();
      ending = worker.terminate();
    } finally {
      fabric.slowCall('reg_mr', 0);
    }
    await Promise.all([ending, exposing]);
  });

  test('process.exit does not wait for them', async () => {
    fabric.slowCall('reg_mr', Infinity);
    const program = `
      const { Engine } = await import(${JSON.stringify(import.meta.resolve('farlane'))});
      const engine = await Engine.start(${JSON.stringify(eightLinks.owner)});
      process.stdin.on('data', () => process.exit(7));
      await engine.allocate(${32 * MiB}, { name: 'large' });`;
    const child = execFile(process.execPath, ['--input-type=module', '--eval', program]);
    try {
      await allAreHeld();
      child.stdin!.write('now');
      assert.deepEqual(await once(child, 'exit'), [7, null]);
    } finally {
      child.kill('SIGKILL');
    }
  });
});
