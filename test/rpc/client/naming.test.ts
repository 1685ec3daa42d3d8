import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtempSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { pathToFileURL } from 'node:url';
import type { Client, Servers } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { withCode } from '../../support/errors.js';
import { waitUntil } from '../../support/waiting.js';
import { dial, HELLO, runningAt, serve } from '../rig.js';

const listed = (client: Client) => client.servers().map(({ address, weight }) => `${address} ${weight}`);

/** A lazy client dials nothing until it is called. */
const read = async (t: TestContext, servers: Servers) => listed((await dial(t, servers, { lazy: true })).client);

function listFile(t: TestContext, content: string | Buffer, name = 'servers') {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-rpc-'));
  t.after(() => rmSync(folder, { recursive: true }));
  const path = join(folder, name);
  const replace = (next: string | Buffer) => {
    writeFileSync(`${path}.new`, next);
    renameSync(`${path}.new`, path);
  };
  replace(content);
  return { path, url: `file://${path}`, replace };
}

test('a list may be a string or an array, with weights and tags', async (t) => {
  const lists = [
    'list://127.0.0.1:1 3, [::1]:2 blue,',
    '127.0.0.1:1 3,[::1]:2',
    [{ address: '127.0.0.1:1', weight: 3 }, '[::1]:2'],
  ];
  for (const list of lists) assert.deepEqual(await read(t, list), ['127.0.0.1:1 3', '[::1]:2 1']);
  const misspelt = [{ address: '127.0.0.1:1', wieght: 3 }];
  for (const list of ['', [], '127.0.0.1', '127.0.0.1:0', '127.0.0.1:1 0', 'consul://x', misspelt]) {
    await assert.rejects(read(t, list), withCode('INVALID_ARGUMENT'));
  }
});

test('a file is read in any usual encoding and line ending', async (t) => {
  const text = '127.0.0.1:1\t3 # größer\n\n# 127.0.0.1:9\n  127.0.0.1:2';
  const wide = () => Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}\r\n`, 'utf16le');
  const forms = [text, `\ufeff${text}`, text.replaceAll('\n', '\r')];
  for (const form of [...forms, wide(), wide().swap16()]) {
    assert.deepEqual(await read(t, listFile(t, form).url), ['127.0.0.1:1 3', '127.0.0.1:2 1']);
  }
  const { url, path } = listFile(t, Buffer.from(text, 'latin1'));
  await assert.rejects(dial(t, url), { message: `${path}, line 1: the text is not valid UTF-8` });
});

test('a file is found by its path as it stands, or by its URL', async (t) => {
  for (const name of ['my servers', '100%', 'a%20b']) {
    const { path, url } = listFile(t, '127.0.0.1:1', name);
    for (const form of [url, pathToFileURL(path).href]) assert.deepEqual(await read(t, form), ['127.0.0.1:1 1']);
  }
});

test('a bad file is refused with its path and line', async (t) => {
  const { url, path, replace } = listFile(t, '');
  await assert.rejects(dial(t, url), /lists no server/);
  for (const line of ['127.0.0.1', '127.0.0.1:1 1.5', '127.0.0.1:1 127.0.0.1:2', '127.0.0.1:1,127.0.0.1:2']) {
    replace(`# first\n${line}\n`);
    await assert.rejects(dial(t, url), ({ message }: Error) => message.startsWith(`${path}, line 2: `));
  }
  await assert.rejects(dial(t, `${url}-missing`), { code: 'INVALID_ARGUMENT', message: /cannot read .*ENOENT/ });
});

test('when a file is replaced new calls follow it, and running ones finish', async (t) => {
  const gate = deferred<typeof HELLO>();
  const [first, second] = [await serve(t, () => gate.promise), await serve(t)];
  const file = listFile(t, first.address);
  const { client, echo } = await dial(t, file.url, { refreshMs: 2 });
  const running = echo(HELLO);
  await waitUntil('it runs', () => runningAt(first) === 1);
  file.replace(second.address);
  await waitUntil('the list changes', () => client.servers()[0]!.address === second.address);
  assert.equal((await echo(HELLO)).server, second.address);
  gate.resolve(HELLO);
  assert.equal((await running).server, first.address);
  await waitUntil('the old connection closes', () => first.stats().connections.length === 0);
});

test('when a file is emptied, spoilt or removed the servers stay, with a warning', async (t) => {
  const file = listFile(t, (await serve(t)).address);
  const { echo } = await dial(t, file.url, { refreshMs: 2 });
  for (const spoil of [() => file.replace(''), () => file.replace('junk'), () => rmSync(file.path)]) {
    spoil();
    const [warning] = (await once(process, 'warning')) as [{ code: string }];
    assert.equal(warning.code, 'FARLANE_BAD_SERVER_LIST');
    await echo(HELLO);
  }
});

test('DNS gives the addresses of a name', async (t) => {
  const { address } = await serve(t);
  const { echo } = await dial(t, address.replace('127.0.0.1', 'dns://localhost'));
  assert.equal((await echo(HELLO)).server, address);
});
