import {
  closeWithin,
  Closing,
  FarlaneError,
  ignore,
  Deadline,
  STALL_LIMIT_MS,
  within,
  type AddMetric,
} from '../../core/index.js';
import { Service, type Handlers, type Peer, type Subscription } from '../../transfer/index.js';
import type { Backend, Build, Snapshot, Strategy } from '../storage/backend.js';
import {
  EMPTY_GENERATION,
  emptyPartition,
  type Partition,
  type Statistics,
  type Version,
} from '../storage/partition.js';
import { Cursors } from './cursors.js';
import { checkEdges, digestSlice } from './edge-check.js';
import type { Generation } from './generation.js';
import { CATCH_UP_HINT, Generations } from './generations.js';
import { answerCopy, answerNewcomers, answerRead } from './layer-answers.js';
import { Loads } from './loads.js';
import type { Member } from './member.js';
import { Membership } from './membership.js';
import { clusterRequests, type ClusterRequests } from './messages.js';
import type { NodeFolder } from './node-folder.js';
import type { ClusterSettings } from './options.js';
import { OwnPart } from './own-part.js';
import { OwnRegions } from './regions.js';
import { ClusterRemote } from './remote.js';
import { answerResolve, answerResolveLong } from './resolving.js';
import { answerStatistics } from './statistics.js';

const closed = (): FarlaneError => new FarlaneError('CLOSED', 'the graph is closed');

const lacksLoads = (title: string, doneCount: number, loadCount: number): FarlaneError =>
  new FarlaneError('PEER_UNREACHABLE', `${title} has done ${doneCount} of the graph's ${loadCount} loads`, {
    hint: CATCH_UP_HINT,
  });

/** One node of a cluster. */
export class ClusterBackend implements Backend {
  onNewArrays: () => void = ignore;
  readonly #settings: ClusterSettings;
  readonly #service: Service<ClusterRequests>;
  readonly #membership: Membership;
  readonly #cursors = new Cursors();
  readonly #folder: NodeFolder | undefined;
  /** Ends what goes on in the background. */
  readonly #lifetime = new Deadline('the graph');
  readonly #settling = new Set<Promise<void>>();
  readonly #closing = new Closing();
  readonly #subscriptions: Subscription[];
  /** The opening, or a load. */
  #work: { deadline: Deadline; done: Promise<void> } | undefined;
  /** All three are there before any engine is known as a member. */
  #generations: Generations | undefined;
  #own: OwnPart | undefined;
  #loads: Loads | undefined;
  /** How many loads the others are known to have. */
  #loadsToReplay = 0;
  #hasMet = false;

  constructor(settings: ClusterSettings, folder: NodeFolder | undefined) {
    this.#folder = folder;
    this.#settings = settings;
    const name = `graph ${JSON.stringify(settings.name)}`;
    this.#service = new Service(settings.engine, name, clusterRequests, this.#handlers());
    this.#membership = new Membership(settings, this.#service, {
      usage: () => this.#generations?.usage ?? { loadCount: 0, pinned: [], epoch: '' },
      versionUpTo: (loadCount) =>
        this.#generations?.versionUpTo(loadCount) ?? { loadCount: 0, generation: EMPTY_GENERATION },
      onRestart: () => this.#loads?.forgetFailures(),
      onChange: () => void this.#onChange(),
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
    await this.#run(deadline, async (own) => {
      await this.#membership.meet(() => this.#restore(), own);
      this.#hasMet = true;
      await this.#loads!.settle(own);
      await this.#generations!.announce(own);
    });
    this.#loadsToReplay = Math.max(0, ...this.#membership.others.map(({ usage }) => usage!.loadCount));
  }

  open(strategy: Strategy, deadline: Deadline): Snapshot {
    if (this.#closing.hasBegun) throw closed();
    const generation = this.#generations!.current;
    const { partition, statistics } = generation;
    // Outside a load, another node is ahead only if a load counted there while we had lost touch with node 0.
    for (const { usage } of this.#work ? [] : this.#membership.others)
      this.#loadsToReplay = Math.max(this.#loadsToReplay, usage?.loadCount ?? 0);
    if (partition.loadCount < this.#loadsToReplay)
      throw lacksLoads(this.#membership.title, partition.loadCount, this.#loadsToReplay);
    if (!generation.isSummed) throw this.#explainUnsummed(partition.loadCount);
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
    await this.#own!.turn.acquire(deadline);
    try {
      await this.#run(deadline, (own) => this.#loads!.run(build, own));
    } finally {
      this.#own!.turn.release();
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
      if (loadCount < neededCount) throw lacksLoads(member.title, loadCount, neededCount);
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
      this.#lifetime.expire(closed());
      const ended = Promise.allSettled([this.#work?.done, ...this.#settling]);
      // The folder must not be closed under a write.
      await (this.#folder ? ended : deadline.allow(ended));
      this.#service.close();
      this.#cursors.clear();
      await Promise.all([this.#membership.leave(deadline), this.#own?.close(deadline), this.#generations?.close()]);
      for (const subscription of this.#subscriptions) subscription.close();
      await this.#folder?.close();
    });
  }

  async #restore(): Promise<void> {
    const [{ name: graphName, memberCount: nodeCount }, { node, others }] = [this.#settings, this.#membership];
    const restored = this.#folder?.claim({ graph: graphName, node, nodeCount }) ?? {
      partition: emptyPartition(node, nodeCount),
      loads: [],
    };
    const regions = new OwnRegions(this.#settings);
    const setup = { graphName, others, regions, onNewArrays: () => this.onNewArrays() };
    this.#generations = await Generations.open(setup, restored.partition, restored.loads);
    if (restored.undecided) await this.#generations.offer(restored.undecided.partition);
    this.#own = new OwnPart(restored, this.#folder, regions);
    this.#loads = new Loads(this.#own, this.#membership, this.#generations);
  }

  async #run(parent: Deadline, work: (deadline: Deadline) => Promise<void>): Promise<void> {
    if (this.#closing.hasBegun) throw closed();
    await within(parent, 'the graph', Infinity, (deadline) => {
      this.#work = { deadline, done: work(deadline) };
      return this.#work.done.finally(() => (this.#work = undefined));
    });
  }

  /** A member has come, gone or told what it has, which may be what this node was waiting for. It never rejects. */
  async #onChange(): Promise<void> {
    const generations = this.#generations;
    generations?.freeUnused();
    if (!this.#hasMet || (generations!.current.isSummed && !generations!.pending)) return;
    const settled = within(this.#lifetime, 'settling', STALL_LIMIT_MS, (limit) => this.#loads!.settle(limit)).catch(
      ignore,
    );
    this.#settling.add(settled);
    await settled;
    this.#settling.delete(settled);
  }

  #explainUnsummed(loadCount: number): FarlaneError {
    if (this.#settling.size === 0) void this.#onChange();
    const { others, title } = this.#membership;
    const behind = others.find(({ usage }) => usage!.loadCount < loadCount);
    if (behind) return lacksLoads(behind.title, behind.usage!.loadCount, loadCount);
    const silent = others.find(({ isConnected }) => !isConnected)?.title ?? 'all nodes';
    return new FarlaneError(
      'PEER_UNREACHABLE',
      `${title} has started, and has not had the statistics of ${silent} yet`,
    );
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

  #generationFor(peer: Peer, { version }: { version: Version }): Generation {
    this.#membership.memberAt(peer);
    return this.#generations!.find(version);
  }

  #handlers(): Handlers<ClusterRequests> {
    return {
      hello: (hello, from) => this.#membership.answer(hello, from),
      use: async (usage, from) => {
        this.#membership.memberAt(from).usage = usage;
        // So that a load, or a start, has reached this node too when it resolves on that one.
        await this.#loads!.ended(usage.loadCount);
        await this.#onChange();
        return {};
      },
      watch: (request, from, { signal }) => this.#loadsFor(from).watch(request, signal),
      withdraw: async (request, from) => ({
        isCommitted: await this.#loadsFor(from).withdraw(request, this.#membership.memberAt(from)),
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
      statistics: (request, from) => answerStatistics(request, this.#generationFor(from, request)),
      layout: (request, from) => this.#generationFor(from, request).lease.layout,
      copy: (request, from) => answerCopy(request, this.#generationFor(from, request).partition),
      read: (request, from) => answerRead(request, this.#generationFor(from, request).partition),
      newcomers: (request, from) => answerNewcomers(request, this.#generationFor(from, request)),
      digest: (request, from) => digestSlice(this.#generationFor(from, request).partition, request.first),
      more: ({ cursor }, from) => this.#cursorsFor(from).more(from, cursor),
      keep: ({ cursor }, from) => (this.#cursorsFor(from).use(from, cursor), {}),
      drop: ({ cursor }, from) => (this.#cursorsFor(from).delete(from, cursor), {}),
    };
  }
}
