import { after, describe } from 'node:test';
import type { Transport } from 'farlane';
import type { EngineOptions } from '../../../../support/drivers.js';
import { SimulatedFabric } from '../../../../support/simulated-fabric.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../../../support/simulation.js';

export interface TransportCase {
  transport: Transport;
  initiator: EngineOptions;
  owner: EngineOptions;
}

const fabric = SimulatedFabric.isBuilt ? installFabric() : undefined;

// Registered memory needs tcp beside shm.
const sameHost: EngineOptions = { transports: ['shm', 'tcp'] };
export const shm: TransportCase = { transport: 'shm', initiator: sameHost, owner: sameHost };
export const tcp: TransportCase = {
  transport: 'tcp',
  initiator: { transports: ['tcp'] },
  owner: { transports: ['tcp'] },
};
const rdma: TransportCase = {
  transport: 'rdma',
  initiator: { transports: ['rdma'], devices: ['sim0', 'sim2'] },
  owner: { transports: ['rdma'], devices: ['sim1', 'sim3'] },
};

/** The three suites run side by side, since most of their time is spent waiting out grace periods. `concurrency` is for the tests of one. */
export function onEveryTransport(title: string, defineTests: (setup: TransportCase) => void, concurrency = 1): void {
  describe(title, { concurrency: true }, () => {
    for (const setup of [shm, tcp]) describe(setup.transport, { concurrency }, () => defineTests(setup));
    describe('the simulated card', { ...needsSimulation, concurrency }, () => {
      defineTests(rdma);
      after(() => assertNoMisuse(fabric!));
    });
  });
}
