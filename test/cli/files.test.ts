import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { readTextFile } from '#src/cli/files.js';

const QUERY = '# who\nASK { ?s ?p "José" }\n';

test('a query file is read however it was saved, and a byte that is no text is never guessed at', async (context) => {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-'));
  context.after(() => rmSync(folder, { recursive: true }));
  const read = (content: string | Buffer) => {
    writeFileSync(join(folder, 'Q.RQ'), content);
    return readTextFile(join(folder, 'Q.RQ'));
  };
  const fromWindows = `\ufeff${QUERY.replaceAll('\n', '\r\n')}`;
  const wide = () => Buffer.from(fromWindows, 'utf16le');
  for (const form of [QUERY, fromWindows, wide(), wide().swap16()]) {
    assert.equal(await read(form), QUERY);
  }
  assert.equal(await read('"\ufffd"'), '"\ufffd"');
  await assert.rejects(read(Buffer.from(QUERY, 'latin1')), /Q\.RQ, line 2: the text is not valid UTF-8$/);
  const afterStandIn = Buffer.concat([Buffer.from('"\ufffd"\r\r'), Buffer.of(0xe9)]);
  await assert.rejects(read(afterStandIn), /line 3: the text is not valid UTF-8$/);
  await assert.rejects(read(wide().subarray(0, -1)), /line 3: the text is not valid UTF-16LE$/);
});
