import assert from 'node:assert/strict';
import { Engine, type Peer, type Region, type RemoteRegion } from 'farlane';
import { assertBytes } from '../../../support/bytes.js';
import type { EngineOptions } from '../../../support/drivers.js';
import { freshBytes } from '../../../support/rig.js';

export interface PairOptions {
  initiator: EngineOptions;
  owner: EngineOptions;
  /** On a simulated fabric of several hosts. */
  initiatorHost?: number;
  ownerHost?: number;
}

type CallOptions = Parameters<RemoteRegion['write']>[1];

/** The initiator has the even devices and the owner the odd ones: traffic within one device would not cross a link. */
export function overLinks(prefix: 'sim' | 'rxe', linkCount: number, fallback?: 'tcp'): PairOptions {
  const side = (first: number): EngineOptions => ({
    transports: fallback ? ['rdma', fallback] : ['rdma'],
    devices: Array.from({ length: linkCount }, (_, link) => `${prefix}${first + 2 * link}`),
    // Further ones are probed in the background, and would take the faults that a test means for its calls.
    ...(prefix === 'sim' && { queuePairsPerPath: 1 }),
  });
  return { initiator: side(0), owner: side(1) };
}

export const sharedBytes = (byteLength: number): Buffer => Buffer.from(new SharedArrayBuffer(byteLength));

/** A local region and an owner's region of one size. Its calls move fresh bytes, and check them. */
export class Flow {
  constructor(
    readonly local: Region,
    readonly remote: RemoteRegion,
    readonly region: Region,
    /** The owner's memory, which stays readable after its region has closed. */
    readonly memory: Buffer,
  ) {}

  /** Gives the local region new bytes, and returns a copy. */
  refill(): Buffer {
    const bytes = freshBytes(this.local.byteLength);
    this.local.view().set(bytes);
    return bytes;
  }

  async write(options?: CallOptions): Promise<Buffer> {
    const bytes = this.refill();
    await this.remote.write(this.local, options);
    assertBytes(this.memory, bytes, "the owner's memory");
    return bytes;
  }

  async read(): Promise<void> {
    const bytes = freshBytes(this.memory.byteLength);
    this.memory.set(bytes);
    await this.remote.read(this.local);
    assertBytes(this.local.view(), bytes, 'the local memory');
  }

  /** In reverse order, so that no two pages merge and each is a work request of its own. */
  async movePages(method: 'readPages' | 'writePages', pageCount: number): Promise<void> {
    const pageSize = this.memory.byteLength / pageCount;
    const localPages = Array.from({ length: pageCount }, (_, index) => index);
    const remotePages = localPages.map((page) => pageCount - 1 - page);
    const [from, to] = method === 'readPages' ? [this.memory, this.local.view()] : [this.local.view(), this.memory];
    const bytes = freshBytes(from.byteLength);
    from.set(bytes);
    await this.remote[method](this.local, { pageSize, localPages, remotePages });
    assertBytes(to, Buffer.concat(remotePages.map((page) => bytes.subarray(page * pageSize, (page + 1) * pageSize))));
  }
}

let flowCount = 0;

export async function openFlow(engine: Engine, peer: Peer, owner: Engine, byteLength: number): Promise<Flow> {
  const name = `flow-${++flowCount}`;
  const memory = sharedBytes(byteLength);
  const region = await owner.register(memory, { name, access: 'read-write' });
  return new Flow(await engine.allocate(byteLength), await peer.region(name), region, memory);
}

async function startOn(host: number | undefined, options: EngineOptions): Promise<Engine> {
  if (host === undefined) return Engine.start(options);
  process.env.FARLANE_SIMULATED_HOST = String(host);
  return Engine.start(options).finally(() => delete process.env.FARLANE_SIMULATED_HOST);
}

/** Two connected engines in this process, so that a test sees both memories at the moment a call settles. */
export class Pair {
  private constructor(
    readonly engine: Engine,
    readonly owner: Engine,
    readonly peer: Peer,
  ) {}

  static async start(options: PairOptions): Promise<Pair> {
    const owner = await startOn(options.ownerHost, options.owner);
    let engine: Engine | undefined;
    try {
      engine = await startOn(options.initiatorHost, options.initiator);
      const peer = await engine.connect(owner.address);
      assert.equal(peer.transport, 'rdma');
      return new Pair(engine, owner, peer);
    } catch (error) {
      await Promise.all([engine?.close(), owner.close()]);
      throw error;
    }
  }

  flow(byteLength: number): Promise<Flow> {
    return openFlow(this.engine, this.peer, this.owner, byteLength);
  }

  /** The initiator's figures for the path that starts at this device, or for all of tcp. */
  path(deviceOrTcp: string): { up: boolean; bytes: number; errors: number } {
    const paths = this.engine
      .stats()
      .peers.flatMap((peer) => peer.paths)
      .filter(({ transport, local }) => transport === deviceOrTcp || local === `${deviceOrTcp}:1`);
    const sum = (key: 'bytes' | 'errors') => paths.reduce((total, path) => total + path[key], 0);
    return { up: paths.some(({ up }) => up), bytes: sum('bytes'), errors: sum('errors') };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([this.engine.close(), this.owner.close()]);
  }
}
