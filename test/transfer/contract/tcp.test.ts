import { after, describe } from 'node:test';
import type { EngineOptions } from '../../support/drivers.js';
import { HostProcess } from '../../support/host-process.js';
import { engineContract } from './suite.js';

const options: EngineOptions = { transports: ['tcp'] };

describe('tcp', () => {
  const host = new HostProcess();
  after(() => host.close());

  engineContract({ host, transport: 'tcp', initiator: options, owner: options });
});
