import {
  Backoff,
  Deadline,
  FarlaneError,
  finishAll,
  hasCode,
  ignore,
  inContext,
  messageOf,
  protocolError,
  quote,
  STALL_LIMIT_MS,
  within,
} from '../../core/index.js';
import type { Peer } from '../../transfer/index.js';
import type { Original } from '../copies/originals.js';
import { RECORD_BYTES, type Manifest } from '../manifest/manifest.js';
import type { PublishSettings } from '../options.js';
import { showVersion, type StoreContext } from '../store-context.js';
import { Holding } from '../swarm/holding.js';
import type { PartListing } from '../swarm/messages.js';
import { askHolder } from '../swarm/shard-client.js';
import { makeVersion, mayPass, type Joining, type OwnPart } from './assembler.js';
import { describeMissing, wholeSetOf } from './listings.js';
import { WholeIndex, type PartManifest } from './part-manifest.js';

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 2000;
/** For a question that is asked again if it goes unanswered. */
const QUESTION_LIMIT_MS = 3000;

export interface PartHost {
  readonly context: StoreContext;
  /** Those of this store's parts that wait. */
  listings(name: string): PartListing[];
  /** Those of that step that other ranks have brought to this store. */
  brought(listing: PartListing): PartListing[];
  onEnd(part: PendingPart, isRevealed: boolean): void;
}

/** A part that this store has published, from then until its version appears. */
export class PendingPart implements OwnPart {
  readonly listing: PartListing;
  /** Why the parts that are there make no version. A rank may still mend that by publishing its part again. */
  refusal: string | undefined;
  /** Another rank has restarted while it waited, so it joins no version. */
  isOfEarlierRun = false;
  readonly #createdAtMs = performance.now();
  /** The engines that made the step before with us. It is empty if we have withdrawn that, or gone back. */
  readonly #formerEngines: ReadonlySet<string>;
  /** Why the last meeting failed. */
  #failure: unknown;
  readonly #host: PartHost;
  readonly #context: StoreContext;
  readonly #life = new Deadline('waiting for the other parts');
  #known: PartListing[] = [];
  /** Its shards of a version that does not show yet. */
  #joined: Holding | undefined;
  #isRevealed = false;
  /** What changes `#joined` takes turns. */
  #turn: Promise<unknown> = Promise.resolve();
  /** For part 0: the last set of parts that it was asked to make a version of. */
  #assembly: { key: string; done: Promise<void> } | undefined;

  constructor(
    host: PartHost,
    readonly manifest: PartManifest,
    private readonly original: Original,
    private readonly settings: PublishSettings,
    private readonly meetingPlaces: readonly (string | Peer)[],
  ) {
    this.#host = host;
    this.#context = host.context;
    const { name, step, index, count } = manifest.head;
    const { id: engineId, address } = host.context.engine;
    this.listing = { name, step, index, count, id: manifest.id, holder: { engineId, address } };
    const former = host.context.inventory
      .named(name, 'original')
      .findLast(({ owner, isHidden, isRetired }) => owner === this.owner && !isHidden && !isRetired);
    const isBefore = former && (former.manifest.checkpoint.step ?? step) < step;
    this.#formerEngines = new Set(isBefore ? former.partHolders.map((holder) => holder.engineId) : []);
  }

  get owner(): string | undefined {
    return this.settings.owner;
  }

  get whatIsMissing(): string {
    const missing = describeMissing(this.listing, [...this.#known, this.listing]);
    return this.#failure ? `${missing}: ${messageOf(this.#failure)}` : missing;
  }

  /** Lists the part, and has the version made if it is the last. If it rejects, the part has gone. */
  async offer(deadline: Deadline): Promise<void> {
    try {
      await this.#meet(deadline, true).catch((error: unknown) => {
        if (deadline.expired && hasCode(error, 'TIMEOUT'))
          throw new FarlaneError('TIMEOUT', `${error.message}: ${this.whatIsMissing}`, {
            hint: 'A rank or the metadata service is slow or stopped. Publish this part again.',
            cause: error,
          });
        if (deadline.expired || !mayPass(error)) throw error;
        this.#failure = error;
      });
      void this.#keepMeeting();
    } catch (error) {
      if (this.#isRevealed) return;
      await this.drop(deadline).catch(ignore);
      throw error;
    }
  }

  assemble(listings: readonly PartListing[]): Promise<void> {
    const key = listings.map(({ id }) => id).join();
    if (this.#assembly?.key === key) return this.#assembly.done;
    // Our own part's life ends when the version shows here, which is before the others have been told.
    const make = (): Promise<void> =>
      within(this.#context.life, 'joining the parts', Infinity, (deadline) => {
        this.#life.throwIfExpired();
        return makeVersion(this.#context, listings, this, deadline);
      });
    const assembly = { key, done: this.#assembly?.done.then(make, make) ?? make() };
    this.#assembly = assembly;
    assembly.done.catch((error: unknown) => mayPass(error) && (assembly.key = ''));
    return assembly.done;
  }

  join(manifest: Manifest, { plannedCount, holders }: Joining): Promise<void> {
    const { inventory, grants, tallies } = this.#context;
    return this.#inTurn(async () => {
      this.#life.throwIfExpired();
      if (this.#joined?.manifest.checkpoint.version === manifest.checkpoint.version) return;
      this.#noteRestarts(holders);
      this.throwIfOfEarlierRun();
      const whole = new WholeIndex(manifest.layout, plannedCount);
      const shards = this.manifest.shardsIn(whole);
      const records = shards.map((shard) =>
        manifest.records.subarray(shard * RECORD_BYTES, (shard + 1) * RECORD_BYTES),
      );
      if (!Buffer.concat(records).equals(this.manifest.records)) throw protocolError('a version without our part');
      await this.#leave(this.#life);
      const { path } = this.original;
      const copy = await this.original.copyFor(manifest.layout, plannedCount);
      const partHolders = holders.map(({ engineId, address }) => ({ engineId, address }));
      const holding = new Holding(manifest, copy, 'original', { path, partHolders });
      holding.add(path === undefined ? [...shards, ...whole.framingShards] : shards);
      holding.isHidden = true;
      holding.owner = this.owner;
      inventory.add((this.#joined = holding));
      tallies.openForParts(manifest.checkpoint, partHolders);
      await copy.share?.(grants);
    });
  }

  /** With `version`, only if it has joined that one. */
  reveal(version?: string): Promise<void> {
    return this.#inTurn(async () => {
      const holding = this.#joined;
      this.#life.throwIfExpired();
      if (!holding || (version && holding.manifest.checkpoint.version !== version)) return;
      this.#joined = undefined;
      this.#isRevealed = true;
      holding.isHidden = false;
      holding.isFirstHand = true;
      holding.onClosed = (deadline) => this.#release(deadline);
      using deadline = new Deadline('listing the version', {}, STALL_LIMIT_MS);
      showVersion(this.#context, holding, this.settings.keepSteps);
      // The other parts show it too, so it stays whatever the catalogue says.
      await Promise.all([this.#end(deadline), this.#context.inventory.announce(holding.name, deadline).catch(ignore)]);
    });
  }

  noteRefusal(reason: string): void {
    const { name, step } = this.listing;
    const refusal = `the parts of step ${step} of ${quote(name)} make no version: ${reason}`;
    if (this.refusal === refusal) return;
    this.refusal = refusal;
    this.#context.inventory.changes.announce();
    process.emitWarning(`Farlane: ${refusal}`, { code: 'FARLANE_PARTS_REFUSED' });
  }

  throwIfOfEarlierRun(): void {
    if (this.isOfEarlierRun)
      throw new FarlaneError('CHECKPOINT_NOT_FOUND', 'it is from before a restart, and must be published again');
  }

  async drop(deadline: Deadline): Promise<void> {
    if (this.#life.expired) return;
    const ended = this.#end(deadline);
    await this.#inTurn(() => this.#leave(deadline).finally(() => this.#release(deadline)));
    await ended;
  }

  /** A rank that has restarted repeats the step with other weights, which must not be mixed with those that wait here. */
  #noteRestarts(holders: Joining['holders']): void {
    const waitedMs = performance.now() - this.#createdAtMs;
    const restarted = holders.find(
      ({ engineId, storeAgeMs }) => !this.#formerEngines.has(engineId) && storeAgeMs < waitedMs,
    );
    if (!restarted || this.#formerEngines.size === 0) return;
    this.isOfEarlierRun = true;
    const what = `the rank at ${restarted.address} has restarted since part ${this.listing.index} was published`;
    this.noteRefusal(`${what}, so they may be of two runs. Publish that part again`);
  }

  #inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#turn.then(work);
    this.#turn = done.catch(ignore);
    return done;
  }

  async #end(deadline: Deadline): Promise<void> {
    this.#life.expire(new FarlaneError('CHECKPOINT_NOT_FOUND', 'that part no longer waits here'));
    this.#host.onEnd(this, this.#isRevealed);
    await this.#context.catalogue?.withdrawPart(this.listing, deadline).catch(ignore);
  }

  async #leave(deadline: Deadline): Promise<void> {
    const joined = this.#joined;
    this.#joined = undefined;
    if (joined) await this.#context.inventory.drop([joined], deadline);
  }

  #release(deadline: Deadline): Promise<void> {
    return this.original.copy.close(deadline).finally(this.settings.onRelease);
  }

  /** The last part to come makes the version at once. This makes up for outages, and for ranks that start late. */
  async #keepMeeting(): Promise<void> {
    for (const backoff = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS); !this.#life.expired && !this.isOfEarlierRun;) {
      this.#failure = await this.#life
        .sleep(backoff.nextMs())
        .then(() => this.#meet(this.#life, false))
        .then(ignore, (error: unknown) => error);
    }
  }

  async #meet(deadline: Deadline, isNew: boolean): Promise<void> {
    const { listing } = this;
    const { catalogue } = this.#context;
    if (await this.#hasMissedReveal(deadline)) return this.reveal();
    if (isNew && catalogue) {
      const earlier = await catalogue.findPart(listing, listing.index, deadline).catch(ignore);
      await this.#refuseRivals(earlier ? [earlier] : [], deadline);
      this.#life.throwIfExpired();
      await catalogue.publishPart(listing, deadline);
    }
    const met = this.meetingPlaces.map(async (place) => {
      try {
        return (await askHolder(this.#context, place, 'meet', { listing }, deadline, QUESTION_LIMIT_MS)).listings;
      } catch (error) {
        deadline.throwIfExpired();
        throw inContext('the parts cannot meet', error);
      }
    });
    const found = await finishAll([...met, ...(catalogue ? [catalogue.findParts(listing, deadline)] : [])]);
    this.#known = [...this.#host.brought(listing), ...found.flat(), ...this.#host.listings(listing.name)];
    if (isNew) await this.#refuseRivals(this.#known, deadline);
    this.#life.throwIfExpired();
    const listings = wholeSetOf(listing, [...this.#known, listing]);
    if (listings) await askHolder(this.#context, listings[0]!.holder, 'assemble', { listings }, deadline);
  }

  async #hasMissedReveal(deadline: Deadline): Promise<boolean> {
    if (!this.#joined) return false;
    const { name, version } = this.#joined.manifest.checkpoint;
    const asked = askHolder(this.#context, this.#joined.partHolders[0]!, 'describe', { name, version }, deadline);
    const reply = await asked.catch(ignore);
    return reply?.checkpoint !== undefined && reply.checkpoint.version === this.#joined?.manifest.checkpoint.version;
  }

  /** A listing outlives its rank for a while, so only one whose holder still has the part counts. */
  async #refuseRivals(listings: readonly PartListing[], deadline: Deadline): Promise<void> {
    const { step, index, count, id } = this.listing;
    const rivals = listings.filter(
      (other) => other.step === step && other.id !== id && (other.index === index || other.count !== count),
    );
    const refuse = async (rival: PartListing): Promise<void> => {
      const question = { id: rival.id, offset: Number.MAX_SAFE_INTEGER };
      if (!(await askHolder(this.#context, rival.holder, 'part', question, deadline, QUESTION_LIMIT_MS).catch(ignore)))
        return;
      const theirs = `${rival.holder.address} has published part ${rival.index} of ${rival.count}`;
      throw new FarlaneError('INVALID_ARGUMENT', `this is part ${index} of ${count} of step ${step}, and ${theirs}`, {
        hint: 'Give each rank its own index, and all the same count.',
      });
    };
    await finishAll(rivals.map(refuse));
  }
}
