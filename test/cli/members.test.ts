import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine, type Member } from 'farlane';
import { waitUntil } from '../support/waiting.js';
import { farlane, RunningCommand } from './run-command.js';

const membersIn = (line: string) => (JSON.parse(line) as { members: Member[] }).members;

test('members lists what serve has joined, with labels', async () => {
  await using head = new RunningCommand(
    'serve --size 1MiB --metadata embedded --name head --label role=head --label url=a=b',
  );
  const address = await head.address();
  const metadata = `farlane://${address}`;
  await using node = await Engine.start({ metadata, labels: { role: 'decode', note: 'two words\u001b' } });
  const { status, stdout } = await farlane(`members --metadata ${metadata}`);
  const rows = stdout
    .trimEnd()
    .split('\n')
    .map((line) => line.split(/ {2,}/));
  assert.equal(status, 0);
  assert.deepEqual(rows, [
    ['name', 'address', 'id', 'labels'],
    ['head', address, (await node.connect('head')).id, 'role=head url="a=b"'],
    ['-', node.address, node.id, 'role=decode note="two words\\u001b"'],
  ]);
  const selected = await farlane('members --json --label role=decode', { env: { FARLANE_METADATA: metadata } });
  assert.deepEqual(membersIn(selected.stdout), [{ id: node.id, address: node.address, labels: node.labels }]);
  assert.ok((await head.stop('SIGTERM')).stderr.includes(`--metadata ${metadata}`));
});

test('members --watch prints each change until it is stopped', async () => {
  await using head = await Engine.start({ name: 'head', metadata: 'embedded' });
  await using watcher = new RunningCommand(`members --watch --json --metadata farlane://${head.address}`);
  let output = '';
  watcher.child.stdout!.on('data', (text: string) => (output += text));
  await waitUntil('it prints', () => output.includes('head'));
  await head.setLabels({ role: 'draining' });
  await waitUntil('it prints again', () => output.includes('draining'));
  const { status, stdout } = await watcher.stop('SIGINT');
  assert.equal(status, 0);
  assert.deepEqual(
    stdout
      .trimEnd()
      .split('\n')
      .map((line) => membersIn(line)[0]!.labels),
    [{}, { role: 'draining' }],
  );
});

test('a service of its own and a malformed label are mistakes in the call', async () => {
  const mistakes = {
    'members --metadata embedded': /nowhere to look/,
    'members --label role': /KEY=VALUE/,
    'serve --label a=1 --label a=2': /given twice/,
    'serve --label a=1': /needs --metadata/,
    'agent --label a=1': /needs --metadata/,
  };
  for (const [words, message] of Object.entries(mistakes)) {
    const { status, stderr } = await farlane(words);
    assert.equal(status, 2, stderr);
    assert.match(stderr, message);
  }
});
