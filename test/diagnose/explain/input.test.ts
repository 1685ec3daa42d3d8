import assert from 'node:assert/strict';
import { PassThrough, Readable } from 'node:stream';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { explain } from '#src/diagnose/explain/index.js';

const lines = ['démarrage', 'ibv_modify_qp failed: No such device', 'cqe error: Work Request Flushed Error'];
const log = `${lines.join('\n')}\n`;
const each = (wrap: (line: string) => string): string => lines.map(wrap).join('\n');

const forms: Record<string, string | Buffer> = {
  CRLF: lines.join('\r\n'),
  'lone CR': lines.join('\r'),
  'a byte order mark': `\ufeff${log}`,
  'UTF-16 LE with a mark': Buffer.from(`\ufeff${log}`, 'utf16le'),
  'UTF-16 BE with a mark': Buffer.from(`\ufeff${log}`, 'utf16le').swap16(),
  'zeros left by log rotation': '\0'.repeat(400) + log,
  'no-break spaces': log.replaceAll(' ', '\u00a0'),
  gzip: gzipSync(log),
  'gzipped UTF-16': gzipSync(Buffer.from(`\ufeff${log}`, 'utf16le')),
  colour: each((line) => line.replace(/\w+/g, '\x1b[1;31m$&\x1b[0m')),
  'JSON lines': each((line) => JSON.stringify({ log: `\x1b[31m${line}\x1b[0m\n`, stream: 'stderr', time: 12 })),
};
for (const [name, form] of Object.entries(forms)) {
  test(`${name} makes no difference, whole or byte by byte`, async () => {
    const expected = await explain(log);
    assert.equal(expected.causes[0]?.id, 'gid-index-empty');
    assert.deepEqual(await explain(form), expected);
    const trickle = Readable.from([...Buffer.from(form)].map((byte) => Uint8Array.of(byte)));
    assert.deepEqual(await explain(trickle), expected);
  });
}

test('a CRLF that is split between chunks ends one line', async () => {
  assert.equal((await explain(Readable.from([`${'x'.repeat(500)}\r`, '\nlast']))).lineCount, 2);
});

test('an error is found anywhere in a huge line', async () => {
  for (const offset of [2030, 65_520, 327_660, 900_000]) {
    const { causes, lineCount } = await explain(`${'.'.repeat(offset)} ${lines[1]} ${'.'.repeat(600_000)}`);
    assert.equal(causes[0]?.id, 'gid-index-empty');
    assert.ok(causes[0].evidence[0]!.length <= 2048);
    assert.equal(lineCount, 1);
  }
});

test('a stream that stalls ends at the timeout or the abort', async () => {
  await assert.rejects(explain(new PassThrough(), { timeoutMs: 10 }), { code: 'TIMEOUT' });
  const controller = new AbortController();
  const explaining = explain(new PassThrough(), { signal: controller.signal });
  controller.abort(new Error('enough'));
  await assert.rejects(explaining, /enough/);
});

test('input that cannot be read is refused with the reason', async () => {
  await assert.rejects(explain(gzipSync(log).subarray(0, 40)), /gzip data is cut short/);
  await assert.rejects(explain(Buffer.from('28b52ffd0000', 'hex')), /packed with zstd/);
  await assert.rejects(explain(12 as never), { code: 'INVALID_ARGUMENT' });
  await assert.rejects(explain(log, { timeout: 1 } as never), { code: 'INVALID_ARGUMENT' });
});
