import type { Server } from 'node:net';
import {
  causeIdOf,
  Deadline,
  FarlaneError,
  finishAll,
  formatAddress,
  ignore,
  listenForPeers,
  parseAddress,
  randomId,
  reachableAddress,
  Runtime,
  STALL_LIMIT_MS,
  within,
  type Address,
} from '../../core/index.js';
import { Cluster, loadStore, type Answerer, type EngineRequests, type OpenStore } from '../../metadata/index.js';
import { Exposures } from '../exposures.js';
import type { Settings } from '../options.js';
import type { Link, LinkHost } from '../peer/link.js';
import type { SessionLink } from '../peer/session-link.js';
import type { AdapterHost, ProtocolAdapter } from '../protocol-adapter.js';
import { addCalls, noCalls, noLatencies, type CallCounts } from '../stats.js';
import { openDrivers, type Drivers } from '../transports/drivers.js';
import { Directory } from './directory.js';
import { FallbackWarning } from './fallback-warning.js';
import { SessionManager } from './session-manager.js';

/** What must be opened or loaded before there can be an engine. */
export interface EngineParts {
  engineId: string;
  settings: Settings;
  runtime: Runtime;
  drivers: Drivers;
  openStore: OpenStore | undefined;
  createAdapter: ((host: AdapterHost) => ProtocolAdapter) | undefined;
}

export async function openEngineParts(settings: Settings): Promise<EngineParts> {
  const engineId = randomId();
  const adapter = await settings.loadAdapter?.(settings.rdma);
  const openStore = settings.metadata && (await loadStore(settings.metadata));
  const runtime = Runtime.open();
  try {
    const drivers = await openDrivers(settings.transports, adapter?.rdma ?? settings.rdma);
    return {
      engineId,
      settings,
      runtime,
      drivers,
      openStore,
      createAdapter: adapter && ((host) => adapter.create(host)),
    };
  } catch (error) {
    runtime.close();
    throw error;
  }
}

/** How the program hears from its peers. */
export type NetworkUser = Pick<LinkHost, 'owner' | 'onNotification' | 'findHandler'> & Pick<EngineRequests, 'handle'>;

/** The side of an engine that faces its peers: its port, its name in a cluster, and its links. */
export class Network {
  readonly exposures: Exposures;
  readonly directory: Directory;
  readonly fallbackWarning: FallbackWarning;
  readonly cluster: Cluster | undefined;
  readonly latencies = noLatencies();
  address = '';
  readonly #parts: EngineParts;
  readonly adapter: ProtocolAdapter | undefined;
  readonly #sessions: SessionManager;
  /** Expires when the engine begins to leave. */
  readonly #life = new Deadline('the engine');
  #server: Server | undefined;
  /** To the head of the embedded service. */
  #headLink: SessionLink | undefined;
  #endedCalls = noCalls();

  constructor(parts: EngineParts, user: NetworkUser) {
    this.#parts = parts;
    const { engineId, settings, runtime } = parts;
    const { drivers, rdmaProblem } = parts.drivers;
    const { name, listen, admission, metadata } = settings;
    const store = parts.openStore?.({ handle: user.handle, connect: this.#connectToHead.bind(this) });
    const cluster = (this.cluster = store && new Cluster(metadata!, engineId, store));
    const host: LinkHost = {
      ...user,
      engineId,
      runtime,
      latencies: this.latencies,
      onRdmaFallback: (link, reason) => this.fallbackWarning.give(link, reason),
      onLinkEnded: (link) => (this.#endedCalls = addCalls(this.#endedCalls, link.stats())),
    };
    this.fallbackWarning = new FallbackWarning(parts.drivers);
    const adapterHost = { ...host, name, listen, drivers: parts.drivers, cluster, metadataPrefix: metadata?.prefix };
    const adapter = (this.adapter = parts.createAdapter?.(adapterHost));
    this.exposures = new Exposures(adapter ? [...drivers, adapter.exposureHooks] : drivers);
    this.#sessions = new SessionManager({
      ...host,
      admission,
      exposures: this.exposures,
      drivers,
      introduce: () => ({
        engineId,
        name,
        address: this.address,
        transports: drivers.map((driver) => driver.name),
        rdmaProblem: rdmaProblem?.message.slice(0, 500),
        rdmaCauseId: causeIdOf(rdmaProblem),
      }),
    });
    this.directory = new Directory({ metadata, sessions: this.#sessions, cluster, adapter });
  }

  async open(deadline: Deadline): Promise<void> {
    const { settings } = this.#parts;
    const { listen: wanted, advertise, name, labels } = settings;
    const adapter = this.adapter;
    const otherProtocol = adapter?.answer.bind(adapter);
    const listenOn = (port: number): Promise<Server> =>
      listenForPeers({ host: wanted.host, port }, settings.admission, (socket) =>
        this.#sessions.accept(socket, otherProtocol),
      );
    this.#server = await (adapter?.listen(listenOn) ?? listenOn(wanted.port));
    const { host, port } = reachableAddress(this.#server);
    const address = { host: advertise?.host ?? host, port: advertise?.port || port };
    this.address = formatAddress(address);
    if (advertise) this.#sessions.detour = { from: this.address, to: { host, port } };
    await adapter?.open(port, address);
    // Only now can the embedded service be asked, since the head is told our address when we connect.
    await this.cluster?.check(deadline);
    await this.cluster?.join(
      name,
      { address: this.address, labels, whoAnswers: this.#whoAnswers.bind(this) },
      deadline,
    );
    await adapter?.publish(address, deadline);
  }

  /** If the caller gives up, the lookup ends. A handshake goes on, since other callers may share it. */
  connect(target: string, caller: Deadline): Promise<Link> {
    return within(this.#life, `looking for ${target}`, STALL_LIMIT_MS, async (lookup) => {
      try {
        return await caller.race(this.directory.connect(target, lookup));
      } finally {
        // As a timeout, so that a client of etcd moves on from an endpoint that has kept it waiting.
        lookup.expire(caller.reason ?? new FarlaneError('TIMEOUT', 'the lookup is no longer needed'));
      }
    });
  }

  links(): Link[] {
    return [...this.#sessions.links, ...(this.adapter?.links ?? [])];
  }

  /** What no link accounts for: peers that have gone, and an adapter's initiators, which cannot be told apart. */
  otherCalls(): CallCounts {
    return addCalls(this.#endedCalls, { ...noCalls(), bytesServed: this.adapter?.bytesServed ?? 0 });
  }

  /** Lets calls finish until the deadline, and ends every link. */
  async leave(deadline: Deadline): Promise<void> {
    const reason = new FarlaneError('CLOSED', 'the engine is closed');
    this.#life.expire(reason);
    const hasLeftCluster = this.cluster?.close(deadline);
    // A peer that cannot be shut out does no harm here: the regions are closed next, and each fences its own memory.
    const closeLink = (link: Link): Promise<void> => link.close(deadline, true).catch(ignore);
    if (this.cluster?.store.kind === 'embedded') {
      // Leaving takes a link to the head, but a head that is slow must not hold up the other peers.
      for (const link of this.links())
        if (this.#headLink && link.peerId !== this.#headLink.peerId) void closeLink(link);
      await hasLeftCluster;
    }
    this.#sessions.stop(reason);
    this.adapter?.stop(reason);
    await Promise.all([...this.links().map(closeLink), hasLeftCluster]);
    this.#server?.close();
    this.#sessions.close();
  }

  /** After the regions are closed. */
  async close(): Promise<void> {
    const { drivers, runtime } = this.#parts;
    try {
      await this.adapter?.close();
    } finally {
      await finishAll(drivers.drivers.map(async (driver) => driver.close())).finally(() => runtime.close());
    }
  }

  async #whoAnswers(member: { engineId: string; address: string }): Promise<Answerer> {
    const engineId = await this.#sessions.engineAt(parseAddress('its address', member.address));
    if (engineId === undefined) return 'nobody';
    return engineId === member.engineId ? 'member' : 'another';
  }

  /** A link that the program is closing serves until it ends, since its calls may take longer to finish than a lease lasts. */
  async #connectToHead(address: Address): Promise<SessionLink> {
    if (!this.#headLink?.isConnected) this.#headLink = await this.#sessions.connect(address);
    if (this.#headLink.session.hasEnded) this.#headLink.checkOpen();
    return this.#headLink;
  }
}
