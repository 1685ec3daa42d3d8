import assert from 'node:assert/strict';
import { test } from 'node:test';
import { readSegment } from '#src/transfer/mooncake/descriptor.js';
import { Leftovers } from '#src/transfer/mooncake/leftovers.js';

function sift(leftovers: Leftovers, dataPort: number, addresses: number[], isFromStore = true): number[] {
  const buffers = addresses.map((addr) => ({ addr, length: 1, name: 'peer' }));
  const segment = readSegment({ name: 'peer', protocol: 'tcp', tcp_data_port: dataPort, buffers });
  const address = { host: '127.0.0.1', port: 1 };
  return leftovers.sift({ segment, address, isFromStore }).map((buffer) => Number(buffer.address));
}

test('the buffers that a Mooncake process inherits from killed ones are passed over', () => {
  const leftovers = new Leftovers();
  assert.deepEqual(sift(leftovers, 1, [10, 20]), [10, 20]);
  assert.deepEqual(sift(leftovers, 2, [10, 20]), []);
  assert.deepEqual(sift(leftovers, 2, [10, 20, 30]), [30]);
  assert.deepEqual(sift(leftovers, 3, [10, 20, 30, 40]), [40]);
  assert.deepEqual(sift(leftovers, 4, [10, 20, 30, 40, 40]), [40], 'registered again at the same address');
});

test('nothing is inherited from a withdrawn entry, or peer to peer', () => {
  const leftovers = new Leftovers();
  sift(leftovers, 1, [10]);
  leftovers.clear();
  assert.deepEqual(sift(leftovers, 2, [10]), [10]);
  assert.deepEqual(sift(leftovers, 3, [10], false), [10]);
});
