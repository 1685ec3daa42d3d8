import { engineContract } from '../transfer/contract/suite.js';
import { overLinks } from '../transfer/faults/card/pair.js';
import { MiB } from '../support/bytes.js';
import type { Guest } from '../support/guest-main.js';

export default function ({ host }: Guest): void {
  engineContract(
    { host, transport: 'rdma', ...overLinks('rxe', 2) },
    { largeBytes: 2 * MiB, manyCount: 100, propertyRuns: 3 },
  );
}
