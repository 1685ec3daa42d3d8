import assert from 'node:assert/strict';
import { networkInterfaces } from 'node:os';
import { test } from 'node:test';
import { Engine, FarlaneError } from 'farlane';
import { withCode } from '../support/errors.js';
import { assertReaches } from '../support/exchange.js';
import { runProgram } from '../support/programs.js';
import { needs } from '../support/requirements.js';

const hasIpv6 = networkInterfaces().lo?.some(({ address }) => address === '::1');
const needsIpv6 = hasIpv6 ? {} : { skip: 'needs IPv6 on the loopback interface' };
const portOf = (engine: Engine) => engine.address.split(':').at(-1)!;

const routes = [
  { listen: '127.0.0.1:0', dial: '127.0.0.1' },
  { listen: '127.0.0.2:0', dial: '127.0.0.2' },
  { listen: '127.0.0.1:0', dial: 'localhost' },
  { listen: 'localhost:0', dial: 'localhost' },
  { listen: ':0', dial: '127.0.0.1' },
  { listen: '[::1]:0', dial: '[::1]' },
  { listen: ':0', dial: '[::1]' },
];

for (const transport of ['shm', 'tcp'] as const) {
  for (const { listen, dial } of routes) {
    test(`${transport} reaches an engine on "${listen}" at ${dial}`, dial === '[::1]' ? needsIpv6 : {}, async () => {
      await using owner = await Engine.start({
        listen,
        transports: [transport],
        secret: listen === ':0' ? false : undefined,
      });
      await using engine = await Engine.start({ transports: [transport] });
      const peer = await engine.connect(`${dial}:${portOf(owner)}`);
      assert.equal(peer.id, owner.id);
      assert.equal(await assertReaches(peer, owner), transport);
    });
  }
}

test('an engine listens on a free port of loopback by default', async () => {
  await using engine = await Engine.start();
  assert.match(engine.address, /^127\.0\.0\.1:[1-9]\d*$/);
});

test('an IPv6 address is given in brackets', needsIpv6, async () => {
  await using engine = await Engine.start({ listen: '[::1]:0' });
  assert.match(engine.address, /^\[::1\]:[1-9]\d*$/);
});

test('a port alone is on loopback, and is never taken for a host', async () => {
  await using owner = await Engine.start({ listen: '0' });
  assert.match(owner.address, /^127\.0\.0\.1:[1-9]\d*$/);
  await using engine = await Engine.start();
  assert.equal(await engine.connect(portOf(owner)), await engine.connect(owner.address));
  await assert.rejects(Engine.start({ advertise: '7000' }), withCode('INVALID_ARGUMENT'));
  await assert.rejects(Engine.start({ listen: '65536' }), withCode('INVALID_ARGUMENT'));
});

test('advertise sets the address that peers are told', async () => {
  await using engine = await Engine.start({ advertise: 'localhost:7000' });
  assert.equal(engine.address, 'localhost:7000');
});

test('a port in use is an error that names it, and it is free again after close', async () => {
  await using first = await Engine.start();
  const listen = first.address;
  await assert.rejects(
    Engine.start({ listen }),
    (error) => error instanceof FarlaneError && error.message.includes(listen),
  );
  await first.close();
  await using second = await Engine.start({ listen });
  assert.equal(second.address, listen);
  assert.notEqual(second.id, first.id);
});

test('a malformed address is refused', async () => {
  await using engine = await Engine.start();
  for (const address of ['', '127.0.0.1:65536', '127.0.0.1:-1', '127.0.0.1:http', '[::1:7000', 7000 as never]) {
    await assert.rejects(engine.connect(address), withCode('INVALID_ARGUMENT'));
    await assert.rejects(Engine.start({ listen: address }), withCode('INVALID_ARGUMENT'));
  }
});

test('data connections within a host are not paced', needs('iproute2'), async () => {
  await using owner = await Engine.start({ transports: ['tcp'] });
  await using engine = await Engine.start({ transports: ['tcp'] });
  await engine.connect(owner.address);
  const port = portOf(owner);
  const { stdout } = await runProgram(['ss', '--tcp', '--info', `( sport = :${port} or dport = :${port} )`]);
  // Both ends of at least two lanes.
  assert.ok((stdout.match(/\breno\b/g)?.length ?? 0) >= 4, stdout);
});
