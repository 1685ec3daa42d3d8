import {
  closeWithin,
  Closing,
  FarlaneError,
  ignore,
  Semaphore,
  within,
  type AddMetric,
  type Deadline,
} from '../../core/index.js';
import { Service, type Handlers, type Peer, type Subscription } from '../../transfer/index.js';
import type { Backend, Build, Snapshot, Strategy } from '../storage/backend.js';
import { emptyPartition, type Partition, type Statistics } from '../storage/partition.js';
import { Cursors } from './cursors.js';
import { checkEdges, digestSlice } from './edge-check.js';
import { Generation } from './generation.js';
import { Generations } from './generations.js';
import { Loads } from './loads.js';
import type { Member } from './member.js';
import { Membership } from './membership.js';
import { clusterRequests, type ClusterRequests } from './messages.js';
import type { ClusterSettings } from './options.js';
import { ClusterRemote } from './remote.js';
import { answerResolve, answerResolveLong } from './resolving.js';

const closed = (): FarlaneError => new FarlaneError('CLOSED', 'the graph is closed');

/** One node of a cluster. */
export class ClusterBackend implements Backend {
  onNewArrays: () => void = ignore;
  readonly #settings: ClusterSettings;
  readonly #service: Service<ClusterRequests>;
  readonly #membership: Membership;
  readonly #cursors = new Cursors();
  readonly #loadTurn = new Semaphore(1);
  readonly #closing = new Closing();
  readonly #subscriptions: Subscription[];
  /** The opening, or a load. */
  #work: { deadline: Deadline; done: Promise<void> } | undefined;
  /** Both are there before any engine is known as a member. */
  #generations: Generations | undefined;
  #loads: Loads | undefined;
  /** How many loads the others are known to have. */
  #loadsToReplay = 0;

  constructor(settings: ClusterSettings) {
    this.#settings = settings;
    const name = `graph ${JSON.stringify(settings.name)}`;
    this.#service = new Service(settings.engine, name, clusterRequests, this.#handlers());
    this.#membership = new Membership(settings, this.#service, {
      usage: () => this.#generations?.usage ?? { loadCount: 0, pinned: [] },
      onRestart: () => this.#loads?.forgetFailures(),
      onChange: () => this.#generations?.freeUnused(),
    });
    this.#subscriptions = [
      settings.engine.beforeClose((signal) =>
        closeWithin({ signal, timeoutMs: Infinity }, (deadline) => this.close(deadline)),
      ),
      settings.engine.addMetrics((add) => this.#addMetrics(add)),
    ];
  }

  get partition(): Partition {
    return this.#generations!.current.partition;
  }

  get statistics(): Statistics {
    return this.#generations!.current.statistics;
  }

  async join(deadline: Deadline): Promise<void> {
    const [settings, membership] = [this.#settings, this.#membership];
    const prepare = async (): Promise<void> => {
      const empty = emptyPartition(membership.node, settings.memberCount);
      this.#generations = new Generations(
        await Generation.expose(settings, empty, membership.others),
        membership.others,
      );
      this.#loads = new Loads(settings, membership, this.#generations);
    };
    await this.#run(deadline, (own) => membership.meet(prepare, own));
    this.#loadsToReplay = Math.max(0, ...membership.others.map(({ usage }) => usage!.loadCount));
  }

  open(strategy: Strategy, deadline: Deadline): Snapshot {
    if (this.#closing.hasBegun) throw closed();
    const generation = this.#generations!.current;
    const { partition, statistics } = generation;
    // Outside a load, another node is ahead only if a load counted there while we had lost touch with node 0.
    for (const { usage } of this.#work ? [] : this.#membership.others)
      this.#loadsToReplay = Math.max(this.#loadsToReplay, usage?.loadCount ?? 0);
    if (partition.loadCount < this.#loadsToReplay) {
      const message = `${this.#membership.title} has done ${partition.loadCount} of the graph's ${this.#loadsToReplay} loads`;
      throw new FarlaneError('PEER_UNREACHABLE', message, {
        hint: 'Repeat on this node the loads that it lacks. A node that restarts must repeat all the loads.',
      });
    }
    const remote = partition.nodeCount > 1 ? new ClusterRemote(generation, strategy, deadline) : undefined;
    let isPinned = true;
    generation.pinCount++;
    const release = (): void => {
      remote?.close();
      if (isPinned) this.#generations!.unpin(generation);
      isPinned = false;
    };
    return { partition, statistics, remote, [Symbol.dispose]: release };
  }

  async load(build: Build, deadline: Deadline): Promise<void> {
    await this.#loadTurn.acquire(deadline);
    try {
      await this.#run(deadline, (own) => this.#loads!.run(build, own));
      this.onNewArrays();
    } finally {
      this.#loadTurn.release();
    }
  }

  update(): Promise<never> {
    const hint = 'A cluster only takes loads, the same on every node. A graph of one node can be updated.';
    return Promise.reject(new FarlaneError('UNSUPPORTED', 'a graph in a cluster cannot be updated', { hint }));
  }

  async ping(deadline: Deadline): Promise<void> {
    // While a load is committed, a node may be one ahead of the others.
    const neededCount = this.partition.loadCount - (this.#work ? 1 : 0);
    const ask = async (member: Member): Promise<void> => {
      const loadCount = await this.#membership.loadCountOf(member, deadline);
      if (loadCount >= neededCount) return;
      throw new FarlaneError('PEER_UNREACHABLE', `${member.title} has done ${loadCount} of the graph's loads, and lacks the rest`);
    };
    await Promise.all(this.#membership.others.map(ask));
  }

  async check(deadline: Deadline): Promise<string[]> {
    using snapshot = this.open('auto', deadline);
    return await checkEdges(snapshot.partition, this.#membership.others, deadline);
  }

  close(deadline: Deadline): Promise<void> {
    return this.#closing.run(deadline, async () => {
      this.#work?.deadline.expire(closed());
      if (this.#work) await deadline.allow(this.#work.done);
      this.#service.close();
      this.#cursors.clear();
      await Promise.all([this.#membership.leave(deadline), this.#generations?.close()]);
      for (const subscription of this.#subscriptions) subscription.close();
    });
  }

  async #run(parent: Deadline, work: (deadline: Deadline) => Promise<void>): Promise<void> {
    if (this.#closing.hasBegun) throw closed();
    await within(parent, 'the graph', Infinity, (deadline) => {
      this.#work = { deadline, done: work(deadline) };
      return this.#work.done.finally(() => (this.#work = undefined));
    });
  }

  /** docs/monitoring.md lists them. */
  #addMetrics(add: AddMetric): void {
    const partition = this.#generations?.current.partition;
    if (!partition) return;
    const labels = { graph: this.#settings.name };
    const connectedCount = 1 + this.#membership.others.filter(({ isConnected }) => isConnected).length;
    add('graph_members', "The nodes of the graph's cluster", [[labels, partition.nodeCount]]);
    add('graph_connected_members', 'Those that this node is connected to, and itself', [[labels, connectedCount]]);
    add('graph_loads_total', 'Loads that this node has committed', [[labels, partition.loadCount]]);
    add('graph_partition_quads', 'Quads that this node owns', [[labels, partition.statistics.quadCount]]);
    add('graph_cursors', 'Unfinished runs that other nodes have shipped here', [[labels, this.#cursors.size]]);
  }

  #cursorsFor(peer: Peer): Cursors {
    this.#membership.memberAt(peer);
    return this.#cursors;
  }

  #loadsFor(peer: Peer): Loads {
    this.#membership.memberAt(peer);
    return this.#loads!;
  }

  #handlers(): Handlers<ClusterRequests> {
    return {
      hello: (hello, from) => this.#membership.answer(hello, from),
      use: (usage, from) => {
        this.#membership.memberAt(from).usage = usage;
        this.#generations!.freeUnused();
        return {};
      },
      watch: (request, from, { signal }) => this.#loadsFor(from).watch(request, signal),
      withdraw: (request, from) => ({
        isCommitted: this.#loadsFor(from).withdraw(request, this.#membership.memberAt(from)),
      }),
      resolve: (request, from) => ({ bytes: answerResolve(request, this.#loadsFor(from).termsOf(request.version)) }),
      resolveLong: (request, from) => ({
        id: answerResolveLong(request, this.#loadsFor(from).termsOf(request.version)),
      }),
      explore: (request, from) =>
        this.#cursorsFor(from).begin(
          from,
          this.#generations!.find(request.version).partition,
          request,
          this.#settings.processMemoryBytes,
        ),
      digest: ({ version, first }, from) => {
        this.#membership.memberAt(from);
        return digestSlice(this.#generations!.find(version).partition, first);
      },
      more: ({ cursor }, from) => this.#cursorsFor(from).more(from, cursor),
      keep: ({ cursor }, from) => (this.#cursorsFor(from).use(from, cursor), {}),
      drop: ({ cursor }, from) => (this.#cursorsFor(from).delete(from, cursor), {}),
    };
  }
}
