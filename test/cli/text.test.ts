import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { test } from 'node:test';
import { printable } from '#src/core/errors.js';
import { Progress } from '#src/cli/progress.js';
import { formatCount, formatDuration, formatSize, formatThroughput, parseSize } from '#src/cli/units.js';
import { projectRoot } from '../support/requirements.js';
import { farlane } from './run-command.js';

test('sizes are read as people type them', () => {
  const sizes = {
    '4096': 4096,
    '64B': 64,
    '64k': 65_536,
    '64K': 65_536,
    '64Ki': 65_536,
    '64 KiB': 65_536,
    '64 kb': 64_000,
    '64kB': 64_000,
    '.5m': 2 ** 19,
    '1.5GB': 1.5e9,
    '1.5g': 1.5 * 2 ** 30,
    '2TiB': 2 ** 41,
  };
  for (const [text, bytes] of Object.entries(sizes)) assert.equal(parseSize(text), bytes, text);
  for (const text of ['', 'k', '-1', '1.5', '1e3', '0x10', '4kk', '4ib', '1.2.3k', '99999999T']) {
    assert.equal(parseSize(text), undefined, text);
  }
});

test('figures are printed with three digits and a unit', () => {
  assert.deepEqual([64, 65_536, 1023, 1.5 * 2 ** 30].map(formatSize), ['64 B', '64 KiB', '1023 B', '1.5 GiB']);
  assert.deepEqual([0, 62.44e6, 12.345e9].map(formatThroughput), ['0 B/s', '62.4 MB/s', '12.3 GB/s']);
  assert.deepEqual([12, 6_100_000].map(formatCount), ['12', '6.1 M']);
  assert.deepEqual([0.4321, 1500, 2e6].map(formatDuration), ['0.432 µs', '1.5 ms', '2 s']);
});

test('control characters are spelled out, in a way that keeps JSON valid', () => {
  const text = 'né\x1b[2J\r\n\x9b\x7f\u202e\u200f\u061c\u2028';
  assert.equal(printable(text), 'né\\u001b[2J\\u000d\\u000a\\u009b\\u007f\\u202e\\u200f\\u061c\\u2028');
  assert.equal(JSON.parse(printable(JSON.stringify(text))), text);
});

test('progress is drawn only on a terminal, fits its width and is erased', () => {
  process.env.TERM = 'xterm';
  const drawn = (isTTY: boolean) => {
    const writes: string[] = [];
    using progress = new Progress({ isTTY, columns: 28, write: (text) => writes.push(text) });
    progress.show('12.3 GB/s', 0.5);
    return writes;
  };
  assert.deepEqual(drawn(false), []);
  assert.deepEqual(drawn(true), ['\r\x1b[K[##########----------] 12.3\r', '\r\x1b[K']);
});

test("a peer's text cannot command the terminal or forge a line", () => {
  const script = `import { reportFailure } from '#src/cli/failure.js';
    reportFailure(Object.assign(new Error('a\\x1b[2J\\nb'), { hint: 'c\\x9b' }));`;
  const { stderr } = spawnSync(process.execPath, ['--input-type=module', '-e', script], { cwd: projectRoot });
  assert.equal(stderr.toString(), 'error: a\\u001b[2J\\u000ab\nhint: c\\u009b\n');
});

test("a file's name stays text in a refused call and in a line of progress", async () => {
  const { stderr } = await farlane(['explain', '--\x1b[2J\nb']);
  assert.equal(stderr, `error: unknown option '--\\u001b[2J\\u000ab'\nSee "farlane explain --help".\n`);

  process.env.TERM = 'xterm';
  const writes: string[] = [];
  new Progress({ isTTY: true, write: (text) => writes.push(text) }).show('a\x1b[2J');
  assert.deepEqual(writes, ['\r\x1b[Ka\\u001b[2J\r']);
});
