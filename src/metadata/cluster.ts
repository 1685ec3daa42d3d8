import {
  allowBriefly,
  Closing,
  FarlaneError,
  ignore,
  isLoopback,
  isLoopbackHost,
  printable,
  randomId,
  report,
  type Deadline,
  type DiagnosticKind,
} from '../core/index.js';
import { closed, serviceError, unsupported } from './failures.js';
import { MemberWatch, type Watcher } from './member-watch.js';
import {
  compareMembers,
  hasLabels,
  keyPartOf,
  parseMember,
  parseRecord,
  type Labels,
  type Member,
  type MemberRecord,
} from './members.js';
import type { MetadataSettings } from './options.js';
import { hasEnded, ownIdentity } from './process-identity.js';
import { Publisher } from './publisher.js';
import type { EngineRequests, Entry, Holder, MetadataStore } from './store.js';
import { urlToShow } from './url.js';

/** Who answers at a member's address: that very engine, another engine, or nobody that says who it is. */
export type Answerer = 'member' | 'another' | 'nobody';

export interface JoinOptions {
  address: string;
  labels?: Labels;
  whoAnswers: (member: MemberRecord) => Promise<Answerer>;
}

/** The engine's record has gone from the service while it was stopped or cut off, or because the service lost it. */
export interface Lapse {
  /** The service has lost all that it held, as in a restart. */
  readonly serviceWasReset: boolean;
  /** Some engine has called `recallLabel` for one of the labels, since they were added or last lapsed. */
  readonly wasRecalled: boolean;
}

interface LapseWatch {
  readonly listener: (lapse: Lapse) => void;
  /** By their keys in the service: the marks of its labels' recalls, as they were last seen. */
  recalls: Map<string, string | undefined>;
}

export type OpenStore = (engine: EngineRequests) => MetadataStore;

type Verdict = 'alive' | 'dead' | 'unknown';

const POLL_MS = 200;
/** Longer than a holder has for its answer. */
const ASK_AGAIN_MS = 1_500;
/** An expiry that moves by more than this has been renewed. etcd tells it in whole seconds. */
const EXPIRY_PRECISION_MS = 1_100;

function describeHolder({ value }: Holder): string {
  const member = parseRecord(value);
  return member ? `the engine at ${printable(member.address.slice(0, 300))}` : 'another program';
}

/** Stays pending for `'unknown'`. */
function onceKnown(verdict: Promise<Verdict>): Promise<void> {
  return new Promise((resolve) => void verdict.then((found) => found !== 'unknown' && resolve(), ignore));
}

/** Each client is loaded only when it is asked for. */
export async function loadStore(settings: MetadataSettings): Promise<OpenStore> {
  const loaders = {
    etcd: async () => (await import('./etcd-store.js')).EtcdStore,
    redis: async () => (await import('./redis-store.js')).RedisStore,
    http: async () => (await import('./http-store.js')).HttpStore,
    embedded: async () => (await import('./embedded-store.js')).EmbeddedStore,
  };
  const Store = await loaders[settings.kind]();
  return (engine) => new Store(settings, engine);
}

/** One engine's part in a metadata service: its record, the entries that go when it goes, and its view of the others. */
export class Cluster {
  readonly store: MetadataStore;
  /** How long entries outlive a killed process. */
  readonly leaseMs: number;
  readonly #settings: MetadataSettings;
  readonly #engineId: string;
  readonly #process = ownIdentity();
  /** Of the members' records. Mooncake's HTTP servers refuse to overwrite a key with `rpc_meta` in it, which settles a race for a name. */
  readonly #folder: string;
  readonly #publisher: Publisher;
  readonly #closing = new Closing();
  readonly #lapseWatches = new Set<LapseWatch>();
  /** A random value that stays in the service with no lease, so that its loss tells of a reset. */
  #era: string | undefined;
  #name: string | undefined;
  #address = '';
  #watch: MemberWatch | undefined;

  constructor(settings: MetadataSettings, engineId: string, store: MetadataStore) {
    this.store = store;
    this.leaseMs = settings.leaseMs;
    this.#settings = settings;
    this.#engineId = engineId;
    this.#folder = this.keyOf('rpc_meta', '');
    this.#publisher = new Publisher(store.createLease(this.keyOf('leases', engineId)), settings.leaseMs, {
      isOwn: (value) => parseRecord(value)?.engineId === engineId,
      beforeRepublishing: (deadline) => this.#checkForLapse(deadline),
      onTrouble: (reason) => this.#report('retry', reason),
      onRecovery: () => this.#report('recover', 'the metadata service answers again'),
      onNameLost: (holder) => this.#warnOfLostName(holder),
    });
  }

  /** What other engines give as `metadata`, without a user and a password. */
  get url(): string {
    const { isHead, shown, prefix } = this.#settings;
    return urlToShow(isHead ? `farlane://${this.#address}` : shown, prefix);
  }

  /** Rejects unless the service answers, and lets us in. */
  async check(deadline: Deadline): Promise<void> {
    await this.store.get(this.#folder, deadline);
  }

  keyOf(...parts: string[]): string {
    const { prefix } = this.#settings;
    return ['farlane', ...(prefix === undefined ? [] : [prefix]), ...parts].join('/');
  }

  /** Rejects with `NAME_IN_USE` if the name's holder lives. Unless that is provably dead, it waits for its lease to end. */
  async join(name: string | undefined, options: JoinOptions, deadline: Deadline): Promise<void> {
    const { address, labels = {}, whoAnswers } = options;
    this.#name = name;
    this.#address = address;
    if (name === undefined) await this.setLabels(labels, deadline);
    else await this.#takeName(this.#recordWith(labels), whoAnswers, deadline);
  }

  /** An engine without a name is a member only while it has a label, or is the head. */
  async setLabels(labels: Labels, deadline: Deadline): Promise<void> {
    // Nobody could read them there, and a killed engine's would stay for ever.
    if (this.store.kind === 'http') return;
    const { key, value } = this.#recordWith(labels);
    const isMember = this.#name !== undefined || this.#settings.isHead || Object.keys(labels).length > 0;
    await (isMember ? this.publish(key, value, deadline) : this.withdraw(key, deadline));
  }

  /** The listener is called before the engine is listed again. Resolves to what takes the listener away. */
  async watchForLapses(labelKeys: string[], listener: (lapse: Lapse) => void, deadline: Deadline): Promise<() => void> {
    this.#checkCanList();
    this.#era ??= await this.#readEra(deadline);
    const watch = {
      listener,
      recalls: await this.#readAll(
        labelKeys.map((key) => this.#recallKeyOf(key)),
        deadline,
      ),
    };
    this.#lapseWatches.add(watch);
    return () => void this.#lapseWatches.delete(watch);
  }

  async recallLabel(labelKey: string, deadline: Deadline): Promise<void> {
    this.#checkCanList();
    await this.store.put(this.#recallKeyOf(labelKey), randomId(), deadline);
  }

  /** Each label has one signature, with no lease, which the next replaces. */
  async signLabels(labelKeys: string[], signature: string, deadline: Deadline): Promise<void> {
    this.#checkCanList();
    await Promise.all(labelKeys.map((key) => this.store.put(this.#signatureKeyOf(key), signature, deadline)));
  }

  async signaturesOf(labelKeys: string[], deadline: Deadline): Promise<(string | undefined)[]> {
    this.#checkCanList();
    const keys = labelKeys.map((key) => this.#signatureKeyOf(key));
    return [...(await this.#readAll(keys, deadline)).values()];
  }

  async find(name: string, deadline: Deadline): Promise<MemberRecord | undefined> {
    const entry = await this.store.get(this.#folder + keyPartOf(name, ''), deadline);
    const record = entry && parseRecord(entry.value);
    if (record || !entry) return record;
    throw serviceError(this.#settings, 'PROTOCOL_ERROR', `holds no engine's record under ${entry.key}`);
  }

  async members(labels: Labels, deadline: Deadline): Promise<Member[]> {
    this.#checkCanList();
    return (await this.store.list(this.#folder, deadline))
      .flatMap(({ key, value }) => parseMember(key.slice(this.#folder.length), value)?.member ?? [])
      .filter((member) => hasLabels(member, labels))
      .sort(compareMembers);
  }

  /** It ends when the cluster closes, and rejects at the deadline. */
  async *watchMembers(watcher: Watcher, deadline: Deadline): AsyncGenerator<Member[], void> {
    this.#checkCanList();
    if (!this.#watch || this.#watch.hasEnded) this.#watch = new MemberWatch(this.store, this.#folder, this.leaseMs);
    yield* this.#watch.follow(watcher, deadline);
  }

  /**
   * Resolves once the service has the value, or is found to be down. It rejects if the name is lost, or if the service
   * refuses this entry. Either way the value is remembered, until it is replaced or withdrawn.
   */
  async publish(key: string, value: string, deadline?: Deadline): Promise<void> {
    if (this.#closing.hasBegun) throw closed(this.#settings);
    const written = this.#publisher.set(key, value);
    await (deadline?.race(written) ?? written);
  }

  async withdraw(key: string, deadline?: Deadline): Promise<void> {
    const removed = this.#publisher.set(key, undefined);
    await (deadline?.race(removed) ?? removed);
  }

  /** Removes our entries, if the service answers in time. It never rejects. */
  close(deadline: Deadline): Promise<void> {
    this.#watch?.close();
    return this.#closing.run(deadline, () => this.#publisher.close(deadline).finally(() => this.store.close()));
  }

  #checkCanList(): void {
    if (this.#closing.hasBegun) throw closed(this.#settings);
    if (this.store.kind === 'http')
      throw unsupported(this.#settings, 'list members', 'etcd, Redis or the embedded service');
  }

  #recallKeyOf(labelKey: string): string {
    return this.keyOf('recalls', keyPartOf(labelKey, ''));
  }

  #signatureKeyOf(labelKey: string): string {
    return this.keyOf('signatures', keyPartOf(labelKey, ''));
  }

  async #readAll(keys: string[], deadline: Deadline): Promise<Map<string, string | undefined>> {
    const entries = await Promise.all(keys.map((key) => this.store.get(key, deadline)));
    return new Map(keys.map((key, index) => [key, entries[index]?.value]));
  }

  async #readEra(deadline: Deadline): Promise<string | undefined> {
    const key = this.keyOf('era');
    if (!(await this.store.get(key, deadline))) await this.store.put(key, randomId(), deadline);
    return (await this.store.get(key, deadline))?.value;
  }

  async #checkForLapse(deadline: Deadline): Promise<void> {
    if (this.#lapseWatches.size === 0) return;
    const listed = await this.store.get(this.#recordWith({}).key, deadline);
    if (listed && parseRecord(listed.value)?.engineId === this.#engineId) return;
    const era = await this.#readEra(deadline);
    const watches = [...this.#lapseWatches];
    const marks = await Promise.all(watches.map(({ recalls }) => this.#readAll([...recalls.keys()], deadline)));
    const serviceWasReset = era !== this.#era;
    this.#era = era;
    for (const [index, watch] of watches.entries()) {
      const wasRecalled = [...marks[index]!].some(
        ([key, mark]) => mark !== undefined && mark !== watch.recalls.get(key),
      );
      watch.recalls = marks[index]!;
      // In a microtask, since what a listener throws is the program's own fault and no outage.
      queueMicrotask(() => watch.listener({ serviceWasReset, wasRecalled }));
    }
  }

  #recordWith(labels: Labels): Entry {
    const [engineId, address] = [this.#engineId, this.#address];
    const forListing = this.store.kind !== 'http' && { labels };
    const record: MemberRecord = { engineId, address, ...forListing, leaseMs: this.leaseMs, process: this.#process };
    return { key: this.#folder + keyPartOf(this.#name, engineId), value: JSON.stringify(record) };
  }

  async #takeName(entry: Entry, whoAnswers: JoinOptions['whoAnswers'], deadline: Deadline): Promise<void> {
    let watched: { value: string; expiresAtMs: number; askedAtMs: number; verdict: Promise<Verdict> } | undefined;
    for (let dead: string | undefined, lastLeftMs = 0; ;) {
      const askedAtMs = performance.now();
      const holder = await this.#publisher.claim(entry, dead, deadline);
      if (!holder) return;
      const { value, expiresInMs } = holder;
      const judge = (): Promise<Verdict> => this.#judge(parseRecord(value), whoAnswers);
      if (expiresInMs === undefined) {
        // With no lease to go by, it is asked twice, since one question may go unanswered by chance.
        const isAlive = async (): Promise<boolean> => (await deadline.race(judge())) === 'alive';
        if ((await isAlive()) || (await isAlive())) throw this.#nameInUse(holder);
        dead = value;
        continue;
      }
      if (watched?.value !== value) {
        watched = { value, expiresAtMs: performance.now() + Math.max(0, expiresInMs), askedAtMs, verdict: judge() };
      } else if (askedAtMs > watched.askedAtMs + ASK_AGAIN_MS) {
        watched = { ...watched, askedAtMs, verdict: judge() };
      }
      // A holder that does not answer may only be out of our reach, so its lease decides.
      const hasRenewed = expiresInMs > 0 && askedAtMs + expiresInMs > watched.expiresAtMs + EXPIRY_PRECISION_MS;
      // A head that stands still moves the expiry too, but then the time that is left goes on falling.
      if (hasRenewed && expiresInMs >= lastLeftMs) throw this.#nameInUse(holder);
      lastLeftMs = expiresInMs;
      if (!(await allowBriefly(onceKnown(watched.verdict), POLL_MS, deadline))) continue;
      if ((await watched.verdict) === 'alive') throw this.#nameInUse(holder);
      dead = value;
    }
  }

  async #judge(holder: MemberRecord | undefined, whoAnswers: JoinOptions['whoAnswers']): Promise<Verdict> {
    if (!holder) return 'unknown';
    if (hasEnded(holder.process, this.#process)) return 'dead';
    const answerer = await whoAnswers(holder);
    if (answerer === 'member') return 'alive';
    return answerer === 'another' && this.#isOnOurNetwork(holder) ? 'dead' : 'unknown';
  }

  /** Whether its address means the same to us. Every host has its own 127.0.0.1, so who answers there may prove nothing. */
  #isOnOurNetwork({ address, process }: MemberRecord): boolean {
    if (!isLoopback(address)) return true;
    if (process) return process.networkScope === this.#process?.networkScope;
    const { endpoints, isHead } = this.#settings;
    return !isHead && endpoints.every(({ host }) => isLoopbackHost(host));
  }

  #nameInUse(holder: Holder): FarlaneError {
    const message = `the name ${JSON.stringify(this.#name)} in ${this.#settings.shown} is held by ${describeHolder(holder)}`;
    return new FarlaneError('NAME_IN_USE', message, { hint: 'Stop that engine, or choose another name or prefix.' });
  }

  #report(kind: DiagnosticKind, reason: string): void {
    report(kind, { engineId: this.#engineId, peer: this.#settings.shown, reason });
  }

  #warnOfLostName(holder: Holder): void {
    const reason = `this engine has lost its name: ${this.#nameInUse(holder).message}`;
    this.#report('refuse', reason);
    process.emitWarning(`Farlane: ${reason}`, {
      code: 'FARLANE_NAME_LOST',
      detail: 'It publishes nothing from now on. Connected peers go on, and others can connect by address.',
    });
  }
}
