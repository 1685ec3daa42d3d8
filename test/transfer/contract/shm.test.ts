import { after, describe } from 'node:test';
import type { EngineOptions } from '../../support/drivers.js';
import { HostProcess } from '../../support/host-process.js';
import { engineContract } from './suite.js';

// Registered memory cannot use shm, so it needs tcp beside it.
const options: EngineOptions = { transports: ['shm', 'tcp'] };

describe('shm', () => {
  const host = new HostProcess();
  after(() => host.close());

  engineContract({ host, transport: 'shm', initiator: options, owner: options });
});
