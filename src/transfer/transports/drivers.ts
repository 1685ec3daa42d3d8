import { FarlaneError, hasCode, inContext, STAGING_HINT, systemError } from '../../core/index.js';
import { hostHasRdma } from '../../rdma/index.js';
import { transportNames, type Transport } from '../types.js';
import { RdmaDriver, type RdmaOptions } from './rdma/driver.js';
import { ShmDriver } from './shm/transport.js';
import { TcpDriver } from './tcp/transport.js';
import type { TransportDriver } from './transport.js';

export interface Drivers {
  /** Best first. */
  drivers: TransportDriver[];
  /** Why there is no RDMA, if it was allowed. */
  rdmaProblem: FarlaneError | undefined;
  /** The host has RDMA devices or the options name some, so doing without deserves a warning. */
  expectsRdma: boolean;
}

export function driverForDeviceMemory({ drivers, rdmaProblem }: Drivers): RdmaDriver {
  const driver = drivers.find((each) => each instanceof RdmaDriver);
  if (driver) return driver;
  const reason = rdmaProblem ? `the engine ${rdmaProblem.message}` : "the engine's `transports` leave that out";
  const options = { hint: STAGING_HINT, cause: rdmaProblem };
  throw new FarlaneError('UNSUPPORTED', `only RDMA reaches a dma-buf, and ${reason}`, options);
}

/** Opens the transports that are allowed and that this host has. Throws if that is none. */
export async function openDrivers(allowed: readonly Transport[], rdma: RdmaOptions): Promise<Drivers> {
  const open: Record<Transport, () => TransportDriver | Promise<TransportDriver>> = {
    shm: () => new ShmDriver(),
    rdma: () => RdmaDriver.open(rdma),
    tcp: () => new TcpDriver(),
  };
  const drivers: TransportDriver[] = [];
  const problems = new Map<Transport, FarlaneError>();
  for (const name of transportNames.filter((each) => allowed.includes(each))) {
    try {
      drivers.push(await open[name]());
    } catch (error) {
      problems.set(name, inContext(`cannot use ${name}`, systemError('setting up', error)));
    }
  }
  // A host may lack a transport, but a device that is named and absent is a mistake.
  const fatal = [...problems.values()].find((problem) => drivers.length === 0 || hasCode(problem, 'INVALID_ARGUMENT'));
  const expectsRdma = rdma.devices !== undefined || hostHasRdma();
  if (!fatal) return { drivers, rdmaProblem: problems.get('rdma'), expectsRdma };
  for (const driver of drivers) await driver.close();
  throw fatal;
}
