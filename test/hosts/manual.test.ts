// The manual's steps for several hosts. On loopback, a wrong address or a missing secret would go unnoticed.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { manualBlock, manualText } from '../support/manual.js';
import { needs, projectRoot, python } from '../support/requirements.js';
import { TwoHosts, type Host } from './two-hosts.js';

const SECRET = { FARLANE_SECRET: 'the secret of both hosts' };
const HEAD = 'head:7400';
const KEYS = 64;

/** The manual's command that starts so, lending little. */
function commandOf(block: string, start: RegExp): string {
  const line = block.split('\n').find((each) => start.test(each));
  assert.ok(line, `the manual has no command that matches ${start}`);
  return line.replace(/\s+#.*/, '').replace(/\d+GiB/, '64MiB');
}

const cacheSteps = manualBlock('cache.md', 'sh', 'On several hosts');
const pythonSteps = manualBlock('python.md', 'sh', 'Several hosts');
const SERVE = commandOf(pythonSteps, /^farlane cache serve/);
const AGENT = commandOf(pythonSteps, /^farlane agent/);
const JOIN = commandOf(cacheSteps, /^farlane cache serve .*--metadata/);
const STATS = commandOf(cacheSteps, /^farlane cache stats/);
const CONNECT = `import farlane\n${manualBlock('python.md', 'python', 'Several hosts').replace('2**34', '2**26')}`;

const setUpStore = (host: string, master = HEAD) => `
from mooncake.store import MooncakeDistributedStore
cache = MooncakeDistributedStore()
if cache.setup("${host}", "P2PHANDSHAKE", 2**26, 2**24, "tcp", "", "${master}") != 0:
    raise SystemExit(1)
else:
`;

/** Goes on in the block in which a program has opened `cache`. Each line is a call, and the prefix of its keys. */
const OBEY = `
    import random, sys
    print("ready", flush=True)
    for line in sys.stdin:
        call, prefix = line.split()
        for key in (f"{prefix}-{index}" for index in range(${KEYS})):
            value = random.Random(key).randbytes(70_000)
            if call == "put":
                cache.put(key, value)
            else:
                assert cache.get(key) == value, key
        print("done", line, end="", flush=True)
`;

describe("the manual's steps for several hosts", needs('root', 'iproute2', 'python3'), () => {
  let hosts: TwoHosts;
  let standIn: NodeJS.ProcessEnv;

  async function serve(host: Host, command: string) {
    const server = hosts.start(host, command.split(' '), SECRET);
    const where = await server.until(({ stdout }) => /^(?:listening on|agent at) (\S+)\n/m.exec(stdout)?.[1]);
    return { server, where };
  }

  async function startClient(host: Host, opening: string, env: NodeJS.ProcessEnv) {
    const program = hosts.start(host, [python, '-c', opening + OBEY], env);
    const printed = (line: string) => program.until(({ stdout }) => stdout.includes(`${line}\n`) || undefined);
    await printed('ready');
    return (line: string) => {
      program.sendLine(line);
      return printed(`done ${line}`);
    };
  }

  /** What a program that has to fail says. One that goes on serving is stopped, and has said no error. */
  async function complaintOf(host: Host, command: string[], env: NodeJS.ProcessEnv): Promise<string> {
    const program = hosts.start(host, ['timeout', '60', ...command], env);
    await assert.rejects(program.succeeded(), /ended with status [12]\b/);
    return program.output.stderr;
  }

  before(async () => {
    hosts = new TwoHosts();
    await hosts.connect();
    const [, { stdout }] = await Promise.all([
      serve('head', SERVE),
      hosts.start('worker', [python, '-m', 'farlane.mooncake']).succeeded(),
    ]);
    standIn = { PYTHONPATH: `${stdout.trim()}:${join(projectRoot, 'python')}` };
  });
  after(() => hosts[Symbol.asyncDispose]());

  test('values cross both ways, between every kind of client and every kind of holder', async () => {
    const [, agent] = await Promise.all([serve('worker', JOIN), serve('worker', AGENT)]);
    const clients = await Promise.all([
      startClient('head', CONNECT, SECRET),
      startClient('worker', CONNECT, SECRET),
      startClient('worker', CONNECT, { FARLANE_AGENT: agent.where }),
      startClient('worker', setUpStore('worker'), { ...SECRET, ...standIn }),
    ]);
    await Promise.all(clients.map((tell, index) => tell(`put ${index}`)));
    for (const index of clients.keys()) await Promise.all(clients.map((tell) => tell(`get ${index}`)));

    const { stdout } = await hosts.start('head', [...STATS.split(' '), '--json'], SECRET).succeeded();
    const { holders } = JSON.parse(stdout) as { holders: { address: string; keys: number }[] };
    // On the head its server and a program. On the worker a holder, the agent, a program and the stand-in.
    assert.deepEqual(holders.map(({ address }) => address.replace(/:\d+$/, '').replace('worker', '10.0.0.2')).sort(), [
      ...Array<string>(2).fill('10.0.0.1'),
      ...Array<string>(4).fill('10.0.0.2'),
    ]);
    for (const { address, keys } of holders) assert.ok(keys > 0, `${address} holds nothing`);
  });

  test("values cross both ways through the stand-in, with the serving programs' settings", async () => {
    const steps = manualText('serving.md', 'On several hosts');
    const [master, own] = ['MASTER', 'LOCAL_HOSTNAME'].map(
      (name) => RegExp(`MOONCAKE_${name}=([^\`]+)`).exec(steps)![1]!,
    );
    await serve('head', commandOf(steps, /^farlane cache serve --listen/));
    await serve('worker', commandOf(steps, /^farlane cache serve --metadata/));
    const clients = await Promise.all([
      startClient('head', setUpStore('head', master), { ...SECRET, ...standIn }),
      startClient('worker', setUpStore(own!, master), { ...SECRET, ...standIn }),
    ]);
    await Promise.all(clients.map((tell, index) => tell(`put ${index}`)));
    await Promise.all(clients.map((tell, index) => tell(`get ${1 - index}`)));
  });

  async function assertAllSay(cause: RegExp, env: NodeJS.ProcessEnv, head = HEAD) {
    const commands = [JOIN, `${AGENT} --socket ${join(hosts.folder, 'other.sock')}`].map((each) => each.split(' '));
    const programs = [CONNECT, `${setUpStore('worker')}    pass`].map((source) => [python, '-c', source]);
    const complaints = [...commands, ...programs].map((command) =>
      complaintOf(
        'worker',
        command.map((word) => word.replace(HEAD, head)),
        { ...env, ...standIn },
      ),
    );
    for (const complaint of await Promise.all(complaints)) assert.match(complaint, cause);
  }

  test('with no secret, each is told to set one', async () => {
    await assertAllSay(/(needs a|with no) secret[^]*FARLANE_SECRET/, {});
    const complaint = await complaintOf('head', SERVE.replace('7400', '7401').split(' '), {});
    assert.match(complaint, /with no secret[^]*FARLANE_SECRET/);
  });

  test('with another secret, each is told that they differ', () =>
    assertAllSay(/different secrets[^]*FARLANE_SECRET/, { FARLANE_SECRET: 'the secret of another cluster' }));

  test('with a wrong name for the head, each is told that it is not found', () =>
    assertAllSay(/ENOTFOUND haed/, SECRET, 'haed:7400'));

  test('a head that listens on loopback says so, and the others are told what refused them', async () => {
    const { server } = await serve('head', SERVE.replace(':7400', '127.0.0.1:7402'));
    await server.until(({ stderr }) => /Only this host can connect.*--listen/.exec(stderr) ?? undefined);
    await assertAllSay(/ECONNREFUSED 10\.0\.0\.1:7402/, SECRET, 'head:7402');
  });

  test("the stand-in, given another host's name as its own, says so", async () => {
    const program = [python, '-c', `${setUpStore('head')}    pass`];
    const complaint = await complaintOf('worker', program, { ...SECRET, ...standIn });
    assert.match(complaint, /cannot listen on head:.*an address of this host/);
  });

  test('a program that would lend on loopback, where the head cannot reach it, is told so', async () => {
    const sources = [
      CONNECT.replace(`${HEAD}"`, `${HEAD}", listen="127.0.0.1:0"`),
      `${setUpStore('localhost')}    pass`,
    ];
    for (const source of sources) {
      assert.match(
        await complaintOf('worker', [python, '-c', source], { ...SECRET, ...standIn }),
        /cannot lend memory at the loopback address/,
      );
    }
  });
});
