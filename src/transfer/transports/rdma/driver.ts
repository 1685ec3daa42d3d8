import { inContext, Memory, type Deadline, type DmabufPart } from '../../../core/index.js';
import { RdmaContext, type RdmaContextOptions } from '../../../rdma/index.js';
import type { Exposure } from '../../exposures.js';
import type { LinkContext, TransportDriver } from '../transport.js';
import { RdmaLink, type RdmaHost } from './link.js';
import { RemoteKeys } from './memory.js';

export interface RdmaOptions extends RdmaContextOptions {
  /** For the doctor, which tries the paths one by one. */
  opensNoLanes?: boolean;
  queuePairsPerPath?: number;
}

export class RdmaDriver implements TransportDriver {
  readonly name = 'rdma';
  readonly reachesDevices = true;
  readonly rdma: RdmaContext;
  readonly #host: RdmaHost;

  private constructor(rdma: RdmaContext, { opensNoLanes = false, queuePairsPerPath }: RdmaOptions) {
    this.rdma = rdma;
    this.#host = {
      rdma,
      keys: new RemoteKeys(rdma),
      opensNoLanes,
      queuePairsPerPath,
      keyHolders: new Map(),
      closing: new Map(),
    };
  }

  static async open(options: RdmaOptions): Promise<RdmaDriver> {
    return new RdmaDriver(await RdmaContext.open(options), options);
  }

  adopt(owner: object, part: DmabufPart): Memory {
    return Memory.adopt(owner, part, this.rdma.registrations.findOnBus(part.pciAddress)?.numaNode ?? -1);
  }

  /** Nothing else reaches device memory, so its owner should hear at once if no card takes it. */
  async registerNow(memory: Memory): Promise<void> {
    try {
      await this.rdma.registrations.local(memory).ensure(true);
    } catch (error) {
      memory.checkOpen();
      throw inContext('no card takes the dma-buf', error, 'UNSUPPORTED');
    }
  }

  admit(exposure: Exposure): Promise<void> {
    return this.#host.keys.admit(exposure);
  }

  async revoke(exposure: Exposure, deadline: Deadline): Promise<void> {
    const holders = this.#host.keyHolders.get(exposure.id);
    this.#host.keyHolders.delete(exposure.id);
    if (holders) await Promise.all([...holders].map((link) => link.endGrant(exposure.grant!, deadline)));
    return this.#host.keys.revoke(exposure);
  }

  attach(context: LinkContext): RdmaLink {
    return new RdmaLink(context, this.#host);
  }

  close(): Promise<void> {
    return this.rdma.close();
  }
}
