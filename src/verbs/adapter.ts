import {
  checkWaitOptions,
  closeWithin,
  Closing,
  controlLimits,
  FarlaneError,
  finishAll,
  flagOr,
  listOf,
  Memory,
  oneOf,
  optional,
  OptionNames,
  parseAddress,
  quote,
  readAdmission,
  sharedBytesOf,
  text,
  wholeNumber,
  type Deadline,
  type WaitOptions,
} from '../core/index.js';
import {
  AccessFlag,
  RdmaContext,
  freshAddressBase,
  gidClass,
  noManagerOnInfiniBand,
  portName,
  Registration,
  rdmaError,
  type PortOffer,
} from '../rdma/index.js';
import { PendingConnection } from './by-hand.js';
import { AdapterState } from './adapter-state.js';
import type { Connection } from './connection.js';
import { DatagramSocket, QUEUE_KEY, ROUTE_HEADER_BYTES } from './datagram-socket.js';
import { dial, openReliable, type Connector } from './connecting.js';
import { Listener } from './listener.js';
import { mesh } from './mesh.js';
import {
  connectionOptionNames,
  linkOptionNames,
  queueOptionNames,
  readQueueSettings,
  type ConnectionOptions,
  type LinkOptions,
  type QueueOptions,
} from './options.js';
import { Region } from './region.js';

export interface AdapterOptions extends WaitOptions {
  /** Such as `mlx5_0`, or `mlx5_0:2` for one port. By default the active port with the best address. */
  device?: string;
  /** By default the best entry of the GID table is looked up for each connection. */
  gidIndex?: number;
  /** The InfiniBand partition, such as `0x8001`. By default the first of which the port is a full member, and the peer is in. */
  partitionKey?: number;
}

/** With none of `name`, `access` and `atomics` a region is private. */
export interface RegionOptions extends WaitOptions {
  /** Publishes it to connected peers. */
  name?: string;
  /** `read-only` unless it says otherwise. */
  access?: 'read-only' | 'read-write';
  /** Allows compare-and-swap and fetch-and-add. */
  atomics?: boolean;
}

export interface MeshOptions extends LinkOptions {
  /** The address of every node, in the same order on each. */
  nodes: readonly string[];
  /** This node's place in the list. */
  index: number;
  /** By default its own address in the list. */
  listen?: string;
}

const names = {
  adapter: OptionNames.of<AdapterOptions>()(['device', 'gidIndex', 'partitionKey', 'signal', 'timeoutMs']),
  region: OptionNames.of<RegionOptions>()(['name', 'access', 'atomics', 'signal', 'timeoutMs']),
  queue: OptionNames.of<QueueOptions>()([...queueOptionNames]),
  connection: OptionNames.of<ConnectionOptions>()([...connectionOptionNames]),
  link: OptionNames.of<LinkOptions>()([...linkOptionNames]),
  mesh: OptionNames.of<MeshOptions>()([...linkOptionNames, 'nodes', 'index', 'listen']),
};

/** The card's way of saying "until the peer has a receive". */
const RETRY_FOR_EVER = 7;

/** One port of an RDMA card. It and all that it makes belong to one thread, which it keeps alive until it is closed. */
export class Adapter implements AsyncDisposable {
  readonly #state: AdapterState;
  readonly #closing = new Closing();

  private constructor(state: AdapterState) {
    this.#state = state;
  }

  static async open(options: AdapterOptions = {}): Promise<Adapter> {
    names.adapter.check(options);
    checkWaitOptions(options);
    const devices = optional(options.device, (device) => [text('device', device, 64)]);
    const gidIndex = optional(options.gidIndex, (value) => wholeNumber('gidIndex', value, 0, 255));
    const partitionKey = optional(options.partitionKey, (value) => wholeNumber('partitionKey', value, 1, 0xffff));
    const candidates = await RdmaContext.open({ devices, gidIndex, partitionKey });
    const rank = ({ isEthernet, gids }: PortOffer): number => (isEthernet ? gidClass(gids[0]!) : 0);
    let best: string;
    try {
      best = portName(candidates.offers().sort((left, right) => rank(left) - rank(right))[0]!);
    } finally {
      await candidates.close();
    }
    const rdma = await RdmaContext.open({ devices: [best], gidIndex, partitionKey });
    try {
      options.signal?.throwIfAborted();
      return new Adapter(new AdapterState(rdma));
    } catch (error) {
      await rdma.close();
      throw error;
    }
  }

  get device(): string {
    return this.#state.device.name;
  }

  get port(): number {
    return this.#state.port;
  }

  /** New memory, filled with zeros. */
  async allocate(byteLength: number, options: RegionOptions = {}): Promise<Region> {
    wholeNumber('byteLength', byteLength, 1);
    return this.#addRegion(() => Memory.allocate(this.#state.device, byteLength), options);
  }

  /** A region over a SharedArrayBuffer or a view of one. Adapters of several threads can register the same. */
  async register(memory: ArrayBufferView | SharedArrayBuffer, options: RegionOptions = {}): Promise<Region> {
    const bytes = sharedBytesOf(memory);
    return this.#addRegion(() => Memory.borrow(this.#state.device, bytes), options);
  }

  /** `address` is a TCP address, such as `:7000` for all interfaces. By default a free port on loopback. */
  async listen(address = '127.0.0.1:0', options: LinkOptions = {}): Promise<Listener> {
    const parsed = parseAddress('the address', address);
    names.link.check(options);
    return this.#link(`listening on ${address}`, options, (connector) => Listener.open(connector, parsed));
  }

  /** A new connection each time. It resolves once a probe has crossed that very connection. */
  async connect(address: string, options: LinkOptions = {}): Promise<Connection> {
    const parsed = parseAddress('the address', address);
    names.link.check(options);
    return this.#link(`connecting to ${address}`, options, (connector, deadline) => dial(connector, parsed, deadline));
  }

  /** Every node calls this. It resolves with a connection to each other node, by its place in the list. */
  async mesh(options: MeshOptions): Promise<(Connection | undefined)[]> {
    names.mesh.check(options);
    const nodes = listOf('nodes', options.nodes, (node) => parseAddress('each node', node));
    const index = wholeNumber('index', options.index, 0, nodes.length - 1);
    const listenAt = optional(options.listen, (value) => parseAddress('listen', value)) ?? nodes[index]!;
    return this.#link('meshing', options, (connector, deadline) => mesh(connector, nodes, index, listenAt, deadline));
  }

  /** One end of a connection whose parameters are exchanged by other means. */
  async prepare(options: ConnectionOptions = {}): Promise<PendingConnection> {
    names.connection.check(options);
    const state = this.#state;
    if (state.device.isIwarp) throw rdmaError('UNSUPPORTED', `${state.name} is in iWARP mode`, 'needs-rdma-cm');
    const settings = readQueueSettings(options, state.device);
    return state.setUp('preparing a connection', options, async () => {
      const queue = await openReliable(
        state,
        state.offer().gids[0]!,
        settings,
        'the pending connection',
        RETRY_FOR_EVER,
      );
      return state.keep(new PendingConnection(state, queue, settings), queue);
    });
  }

  async openDatagramSocket(options: QueueOptions = {}): Promise<DatagramSocket> {
    names.queue.check(options);
    const state = this.#state;
    if (state.device.isIwarp) throw rdmaError('UNSUPPORTED', 'iWARP has no datagrams', 'feature-unsupported');
    const given = readQueueSettings(options, state.device);
    return state.setUp('opening a datagram socket', options, async () => {
      // Its slots must hold a datagram of today's MTU.
      state.device.forgetPort(state.port);
      const settings = { ...given, messageBytes: ROUTE_HEADER_BYTES + state.device.port(state.port).activeMtuBytes };
      const queue = await state.openQueue(
        state.offer().gids[0]!,
        { ...settings, access: 0, queueKey: QUEUE_KEY },
        'the datagram socket',
      );
      return state.keep(new DatagramSocket(queue, settings), queue);
    });
  }

  /** Closes all that it has made. */
  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, (deadline) => this.#closing.run(deadline, () => this.#close(deadline)));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #link<Result>(
    subject: string,
    options: LinkOptions,
    work: (connector: Connector, deadline: Deadline) => Promise<Result>,
  ): Promise<Result> {
    const state = this.#state;
    const [settings, admission] = [readQueueSettings(options, state.device), readAdmission(options.secret)];
    return state.setUp(subject, options, async (deadline) => {
      if (settings.usesManager && !state.offer().isEthernet) throw noManagerOnInfiniBand(state.name);
      const scratch = await deadline.race(state.rdma.scratch.on(state.device.slot));
      return work({ state, settings, admission, scratch }, deadline);
    });
  }

  #addRegion(makeMemory: () => Memory, options: RegionOptions): Promise<Region> {
    names.region.check(options);
    const state = this.#state;
    const name = optional(options.name, (value) => text('name', value, controlLimits.nameLength));
    const atomics = flagOr(false, 'atomics', options.atomics);
    const access = optional(options.access ?? (name !== undefined || atomics ? 'read-only' : undefined), (value) =>
      oneOf('access', value, ['read-only', 'read-write']),
    );
    if (atomics && !state.device.limits.hasAtomics)
      throw rdmaError('UNSUPPORTED', `${state.device.name} has no atomics`, 'feature-unsupported');
    if (name !== undefined && state.regionsByName.has(name)) {
      throw new FarlaneError('NAME_IN_USE', `another region is published as ${quote(name)}`);
    }
    const { localWrite, remoteRead, remoteWrite, remoteAtomic } = AccessFlag;
    const rights =
      localWrite |
      (access ? remoteRead : 0) |
      (access === 'read-write' ? remoteWrite : 0) |
      (atomics ? remoteAtomic : 0);
    const unpublish = (): unknown => name !== undefined && state.regionsByName.delete(name);
    return state.setUp('registering memory', options, async (deadline) => {
      const memory = makeMemory();
      if (name !== undefined) state.regionsByName.set(name, undefined);
      try {
        const { byteLength } = memory;
        const registration = await Registration.create(
          state.device,
          memory,
          rights,
          access && { base: freshAddressBase(byteLength) },
        );
        memory.beforeRelease(() => registration.close());
        // Locking much memory can outlast the usual limit on a set-up, and that is no failure.
        if (options.timeoutMs !== undefined || options.signal?.aborted || state.closed) deadline.throwIfExpired();
        const remote = access && {
          address: registration.address,
          key: registration.remoteKey,
          byteLength,
          access,
          atomics,
        };
        const region: Region = new Region(memory, registration, name, remote, {
          began: unpublish,
          ended: () => state.regions.delete(region),
        });
        state.regions.add(region);
        if (name !== undefined) state.regionsByName.set(name, region);
        return region;
      } catch (error) {
        unpublish();
        await memory.release();
        throw error;
      }
    });
  }

  async #close(deadline: Deadline): Promise<void> {
    const state = this.#state;
    state.closed = true;
    for (const setUp of state.setUps) setUp.expire(new FarlaneError('CLOSED', 'the adapter is closed'));
    await state.setUps.emptied();
    const hurry = new AbortController();
    if (deadline.expired) hurry.abort();
    deadline.addListener(() => hurry.abort());
    const options = { signal: hurry.signal, timeoutMs: Infinity };
    try {
      await finishAll([...state.users].map((user) => user.close(options)));
      await finishAll([...state.queues].map(({ closed }) => closed));
      await finishAll([...state.regions].map((region) => region.close(options)));
    } finally {
      await state.rdma.close();
    }
  }
}
