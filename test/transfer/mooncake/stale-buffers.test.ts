import assert from 'node:assert/strict';
import { test } from 'node:test';
import { readSegment } from '#src/transfer/mooncake/descriptor.js';
import { StaleBuffers } from '#src/transfer/mooncake/stale-buffers.js';

function liveBuffersOf(
  staleBuffers: StaleBuffers,
  dataPort: number,
  addresses: number[],
  isFromStore = true,
): number[] {
  const buffers = addresses.map((addr) => ({ addr, length: 1, name: 'peer' }));
  const segment = readSegment({ name: 'peer', protocol: 'tcp', tcp_data_port: dataPort, buffers });
  const address = { host: '127.0.0.1', port: 1 };
  return staleBuffers.liveBuffersOf({ segment, address, isFromStore }).map((buffer) => Number(buffer.address));
}

test('the buffers that a Mooncake process inherits from killed ones are passed over', () => {
  const staleBuffers = new StaleBuffers();
  assert.deepEqual(liveBuffersOf(staleBuffers, 1, [10, 20]), [10, 20]);
  assert.deepEqual(liveBuffersOf(staleBuffers, 2, [10, 20]), []);
  assert.deepEqual(liveBuffersOf(staleBuffers, 2, [10, 20, 30]), [30]);
  assert.deepEqual(liveBuffersOf(staleBuffers, 3, [10, 20, 30, 40]), [40]);
  assert.deepEqual(liveBuffersOf(staleBuffers, 4, [10, 20, 30, 40, 40]), [40], 'registered again at the same address');
});

test('nothing is inherited from a withdrawn entry, or peer to peer', () => {
  const staleBuffers = new StaleBuffers();
  liveBuffersOf(staleBuffers, 1, [10]);
  staleBuffers.clear();
  assert.deepEqual(liveBuffersOf(staleBuffers, 2, [10]), [10]);
  assert.deepEqual(liveBuffersOf(staleBuffers, 3, [10], false), [10]);
});
