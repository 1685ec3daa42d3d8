import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { projectRoot } from '../support/requirements.js';
import { SimulatedFabric } from '../support/simulated-fabric.js';
import { needsSimulation } from '../support/simulation.js';
import { PATIENCE_MS } from '../support/waiting.js';

/** Rejects unless the program ends by itself, with status 0. */
function runProgram(body: string, env = {}): Promise<{ stdout: string; stderr: string }> {
  const program = `import { Engine } from 'farlane';\n${body}`;
  return promisify(execFile)(process.execPath, ['--input-type=module', '--eval', program], {
    cwd: projectRoot,
    env: { ...process.env, ...env },
    timeout: PATIENCE_MS,
    killSignal: 'SIGKILL',
  });
}

for (const transport of ['shm', 'tcp', 'rdma']) {
  test(
    `closed engines let the process exit, after ${transport}`,
    transport === 'rdma' ? needsSimulation : {},
    async () => {
      using fabric = transport === 'rdma' ? SimulatedFabric.create() : undefined;
      const output = await runProgram(
        `const options = { transports: ['${transport}'] };
      const [owner, engine] = [await Engine.start(options), await Engine.start(options)];
      await owner.allocate(2 ** 23, { name: 'inbox', access: 'read-write' });
      const remote = await (await engine.connect(owner.address)).region('inbox');
      await remote.write(await engine.allocate(2 ** 23), { notify: 'never heard', timeoutMs: 600_000 });
      await engine.close();
      await owner.close();
      console.log(remote.transport);`,
        fabric?.env,
      );
      assert.deepEqual({ ...output }, { stdout: `${transport}\n`, stderr: '' });
    },
  );
}

test('a failed start or connect leaves nothing that holds the process', async () => {
  const { stdout } = await runProgram(
    `const engine = await Engine.start();
    await Engine.start({ listen: engine.address }).catch(() => console.log('not started'));
    const departed = await Engine.start();
    await departed.close();
    await engine.connect(departed.address).catch((error) => console.log(error.code));
    await engine.close();`,
  );
  assert.equal(stdout, 'not started\nPEER_UNREACHABLE\n');
});

test('an open engine keeps the process alive', async () => {
  const { stdout } = await runProgram(
    `const engine = await Engine.start();
    setTimeout(() => engine.close().then(() => console.log('still serving')), 200).unref();`,
  );
  assert.equal(stdout, 'still serving\n');
});
