import { Condition, WorkSet, type Deadline } from '../../core/index.js';
import type { Peer } from '../../transfer/index.js';
import type { Copy } from '../copies/copy.js';
import type { Layout } from '../manifest/layout.js';
import type { Manifest } from '../manifest/manifest.js';
import { MAX_CONTACTS, type Contact } from './messages.js';

export type Role = 'original' | 'replica';

/** The fetch that fills a holding. */
export interface ActiveDownload {
  readonly isFetching: boolean;
  addContact(contact: Contact): void;
}

export interface HoldingOptions {
  /** The real path of its file or folder. */
  path?: string | undefined;
  /** Only some of its files or tensors were asked for. Such a holding is served, but not listed for those who want all. */
  isExcerpt?: boolean;
  /** For tensors: what ranks that want the same ones know it by. */
  selection?: string | undefined;
  /** For slices: the layout that has them, and records that will have those of the shards that they cut. */
  sliced?: { layout: Layout; records: Buffer };
  /** For a part of a version: all who have published one. */
  partHolders?: readonly Contact[];
}

let lastHoldingId = 0;

/** One version of a checkpoint as this node offers it: the shards that it has checked, and those that it has lost. */
export class Holding {
  readonly id = ++lastHoldingId;
  readonly layout: Layout;
  readonly records: Buffer;
  readonly path: string | undefined;
  readonly isExcerpt: boolean;
  readonly selection: string | undefined;
  readonly partHolders: readonly Contact[];
  /** The fetches that peers are making of it. */
  readonly uploads = new WorkSet<{ cutOff(): void }>();
  /** Shards have been added, or it has been dropped. */
  readonly news = new Condition();
  /** In the order in which they came, so that a reader asks only for what is new. A whole original has none. */
  readonly arrivals: number[] = [];
  /** How often each shard has been leased. */
  readonly leaseCounts: Uint16Array;
  /** The shards that have failed our own check, and why. */
  readonly losses = new Map<number, string>();
  /** A shard has been lost, or could not be read. */
  isDamaged = false;
  /** This store has made the version. An original may also be a folder that was pulled, and is published again. */
  isFirstHand = false;
  readonly createdAtMs = performance.now();
  /** The call that fetches it has not ended. */
  isFilling: boolean;
  download: ActiveDownload | undefined;
  /** A later one has taken its place. It stays for those who are in the middle of it. */
  isRetired = false;
  /** A part that is served, but of which no reader is told until all parts are. */
  isHidden = false;
  /** That of the call that has put it on offer. */
  owner: string | undefined;
  /** Follows the closing of its copy. */
  onClosed: ((deadline: Deadline) => Promise<void> | void) | undefined;
  readonly #isWholeOriginal: boolean;
  readonly #held: Uint8Array;
  /** The latest comes last. */
  readonly #contacts = new Map<string, { peer: Peer; contact: Contact; selection: string | undefined }>();

  constructor(
    readonly manifest: Manifest,
    readonly copy: Copy,
    readonly role: Role,
    { path, isExcerpt = false, selection, sliced, partHolders = [] }: HoldingOptions = {},
  ) {
    const { shardCount } = manifest.layout;
    ({ layout: this.layout, records: this.records } = sliced ?? manifest);
    this.path = path;
    this.isExcerpt = isExcerpt;
    this.selection = selection;
    this.partHolders = partHolders;
    this.#isWholeOriginal = role === 'original' && partHolders.length === 0;
    this.isFilling = role === 'replica';
    this.leaseCounts = new Uint16Array(shardCount);
    this.#held = new Uint8Array(shardCount).fill(this.#isWholeOriginal ? 1 : 0);
  }

  get name(): string {
    return this.manifest.checkpoint.name;
  }

  get isWhole(): boolean {
    return this.#isWholeOriginal || (this.arrivals.length === this.#held.length && this.layout.slices.size === 0);
  }

  has(shard: number): boolean {
    return this.#held[shard] === 1 && !this.losses.has(shard);
  }

  /** A peer that serves this version too. It is not forgotten when it has finished, since it has the most to give then. */
  remember(peer: Peer, contact: Contact, selection: string | undefined): void {
    const key = `${peer.id}/${selection}`;
    this.#contacts.delete(key);
    this.#contacts.set(key, { peer, contact, selection });
    if (this.#contacts.size > MAX_CONTACTS) this.#contacts.delete(this.#contacts.keys().next().value!);
    if (!selection || selection === this.selection) this.download?.addContact(contact);
  }

  /** Those that are of use to a reader with this selection. */
  contacts(selection: string | undefined): Contact[] {
    for (const [key, { peer }] of this.#contacts) if (peer.isClosed) this.#contacts.delete(key);
    const useful = [...this.#contacts.values()].filter((entry) => !entry.selection || entry.selection === selection);
    return useful.map(({ contact }) => contact);
  }

  /** Whether writing the one leaves the other as it is. */
  isApartFrom(other: Holding): boolean {
    return this.path !== other.path || (this.copy.isApartFrom?.(other.copy) ?? false);
  }

  add(shards: readonly number[]): void {
    for (const shard of shards) {
      this.#held[shard] = 1;
      this.arrivals.push(shard);
    }
    this.news.announce();
  }
}
