import assert from 'node:assert/strict';
import { test } from 'node:test';
import { overLinks, Pair, type Flow } from '../transfer/faults/card/pair.js';
import { assertBytes, MiB } from '../support/bytes.js';
import { meterTraffic, setMtu, type GuestInterface } from '../support/guest-network.js';

const networks = [
  { title: 'at MTU 1500', linkCount: 1, initiatorMtu: 1500, ownerMtu: 1500, payloadBytes: 1024 },
  { title: "with the owner's MTU lower", linkCount: 1, initiatorMtu: 9000, ownerMtu: 1500, payloadBytes: 1024 },
  { title: "with the initiator's MTU lower", linkCount: 1, initiatorMtu: 1500, ownerMtu: 9000, payloadBytes: 1024 },
  { title: 'with two links at MTU 9000', linkCount: 2, initiatorMtu: 9000, ownerMtu: 9000, payloadBytes: 4096 },
] as const;

async function checkPackets(flow: Flow, initiatorEnds: number[], payloadBytes: number): Promise<void> {
  for (const op of ['write', 'read'] as const) {
    const meters = initiatorEnds.map((end) => meterTraffic(`v${op === 'write' ? end : end + 1}` as GuestInterface));
    await flow[op]();
    const sent = meters.map((meter) => meter());
    const report = `for a ${op} the links carried ${JSON.stringify(sent)}`;
    assert.ok(sent.reduce((sum, { bytes }) => sum + bytes, 0) > flow.memory.byteLength, report);
    for (const { bytes, packets } of sent) {
      assert.ok(bytes > 32 * payloadBytes, report);
      // The margins allow for headers and for acknowledgements.
      assert.ok(bytes / packets > 0.6 * payloadBytes && bytes / packets < 1.2 * payloadBytes, report);
    }
  }
}

async function checkLengthsAround(flow: Flow, payloadBytes: number): Promise<void> {
  for (const length of [payloadBytes - 1, payloadBytes, payloadBytes + 1, 3 * payloadBytes + 1]) {
    const bytes = flow.refill();
    const expected = Buffer.from(flow.memory);
    bytes.copy(expected, 7, 0, length);
    await flow.remote.write(flow.local, { remoteOffset: 7, length });
    assertBytes(flow.memory, expected);

    expected.copy(bytes, 3, 0, length);
    await flow.remote.read(flow.local, { localOffset: 3, length });
    assertBytes(flow.local.view(), bytes);
  }
}

export default function (): void {
  for (const { title, linkCount, initiatorMtu, ownerMtu, payloadBytes } of networks) {
    test(`${title}, the bytes cross every link in packets of ${payloadBytes}`, async () => {
      setMtu('v0', initiatorMtu);
      setMtu('v1', ownerMtu);
      const initiatorEnds = [0, 2].slice(0, linkCount);
      await using pair = await Pair.start(overLinks('rxe', linkCount));
      // One link alone can hold the first megabytes of a call.
      await checkPackets(await pair.flow(linkCount === 1 ? MiB / 4 : 8 * MiB), initiatorEnds, payloadBytes);
      await checkLengthsAround(await pair.flow(4 * payloadBytes), payloadBytes);

      const used = pair.engine.stats().peers[0]!.paths.filter((path) => path.bytes > 0);
      assert.deepEqual(
        used.map((path) => `${path.local} to ${path.remote}`).sort(),
        initiatorEnds.map((end) => `rxe${end}:1 to rxe${end + 1}:1`),
      );
    });
  }
}
