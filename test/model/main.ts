// `npm run simulate -- [--minutes N] [--transport NAME] [--subject engine|cache]`.
// With FARLANE_SEED it plays that seed, for N minutes or once.
import assert from 'node:assert/strict';
import { parseArgs } from 'node:util';
import { SimulatedFabric } from '../support/simulated-fabric.js';
import { installFabric } from '../support/simulation.js';
import { freshSeed, requestedSeed } from './random.js';
import { simulate, simulateCache } from './simulate.js';

const { values } = parseArgs({
  options: { minutes: { type: 'string' }, transport: { type: 'string' }, subject: { type: 'string' } },
});
const minutes = Number(values.minutes ?? 0);
assert.ok(minutes >= 0, '--minutes must be a number');
const { subject } = values;
assert.ok([undefined, 'engine', 'cache'].includes(subject), '--subject must be engine or cache');
const fabric = SimulatedFabric.isBuilt ? installFabric() : undefined;
const available = fabric ? (['shm', 'tcp', 'rdma'] as const) : (['shm', 'tcp'] as const);
const transports = available.filter((name) => name === (values.transport ?? name));
assert.ok(transports.length > 0, `--transport must be one of ${available.join(', ')}`);

async function show(title: string, run: () => Promise<Record<string, number>>): Promise<void> {
  // The seed comes first, so that even a crash leaves it on the screen.
  process.stdout.write(`${title}: `);
  const totals = Object.entries(await run()).map(([name, count]) => `${count} ${name}`);
  console.log(totals.join(', '));
}

const endMs = performance.now() + minutes * 60_000;
try {
  do {
    const seed = requestedSeed() ?? freshSeed();
    for (const transport of transports) {
      const options = { seed, transport, fabric };
      if (subject !== 'cache') await show(`seed ${seed}, engine on ${transport}`, () => simulate(options));
      for (const phase of subject === 'engine' ? [] : (['crowded', 'roomy'] as const)) {
        await show(`seed ${seed}, ${phase} cache on ${transport}`, () => simulateCache({ ...options, phase }));
      }
    }
  } while (performance.now() < endMs);
} catch (error) {
  console.error(`FAILED\n${(error as Error).message}`);
  process.exit(1);
}
