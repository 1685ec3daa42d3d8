import assert from 'node:assert/strict';
import { test } from 'node:test';
import { farlane } from './run-command.js';

test('help lists the commands, and each command its options', async () => {
  const overview = await farlane('--help');
  assert.equal(overview.status, 0);
  assert.match(overview.stdout, /serve[^]*bench/);
  for (const words of ['bench --help', 'help bench']) {
    const { status, stdout } = await farlane(words);
    assert.equal(status, 0);
    assert.match(stdout, /--block <size>[^]*FARLANE_SECRET/);
  }
});

test('help prints the help of a subcommand', async () => {
  for (const words of ['graph query', 'rpc echo', 'graph', 'pull']) {
    const { status, stdout } = await farlane(`help ${words}`);
    assert.deepEqual([status, stdout], [0, (await farlane(`${words} --help`)).stdout]);
  }
  assert.equal((await farlane('help graph nonsense')).status, 2);
});

test('--version prints the version', async () => {
  assert.match((await farlane('--version')).stdout, /^\d+\.\d+\.\d+\n$/);
});

const wrongCalls: [words: string, complaint: RegExp][] = [
  ['', /Usage/],
  ['bnch', /Did you mean bench/],
  ['bench --blocks 4k', /unknown option/],
  ['bench --block lots', /64KiB/],
  ['bench --block 0', /at least one byte/],
  ['bench --batch 1.5', /whole number/],
  ['bench --concurrency 0', /whole number/],
  ['bench --seconds soon', /above 0/],
  ['bench --op copy', /read, write/],
  ['bench --transport pigeon', /shm, rdma, tcp/],
  ['bench --size 1MiB', /128 x 64 KiB does not fit[^]*hint: lower --block/],
  ['serve extra', /too many arguments/],
  ['serve --size 1MiB --listen 127.0.0.1:99999', /99999/],
];

for (const [words, complaint] of wrongCalls) {
  test(`"farlane ${words}" is a wrong call`, async () => {
    const { status, stdout, stderr } = await farlane(words);
    assert.match(stderr, complaint);
    assert.deepEqual({ status, stdout }, { status: 2, stdout: '' });
  });
}
