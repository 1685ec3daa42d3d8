import {
  Backoff,
  FarlaneError,
  finishAll,
  hasCode,
  ignore,
  messageOf,
  protocolError,
  quote,
  STALL_LIMIT_MS,
  type Deadline,
} from '../core/index.js';
import type { Peer } from '../transfer/index.js';
import type { Catalogue, Listing } from './catalogue.js';
import { storeLimits } from './limits.js';
import { isNewer, newerOf } from './manifest/manifest.js';
import { mayPass } from './parts/assembler.js';
import { describeMissing, wholeSetOf } from './parts/listings.js';
import { mayBeBusy, PeerTimeout, talkTo } from './peer-timeout.js';
import { contactOf } from './swarm/contacts.js';
import { passes, type Filter } from './swarm/inventory.js';
import { CHECKPOINTS_PER_PAGE, type PartListing } from './swarm/messages.js';
import { askHolder, type Caller, type Holder } from './swarm/shard-client.js';
import type { Checkpoint } from './types.js';

/** Once one place has answered, the others get this long. */
const STRAGGLER_MS = 1000;
/** They get this long if only replicas have answered, since the publisher may be busy with a later version. */
const BUSY_PUBLISHER_MS = 5000;
/** A holder that has no room for a question is asked again after this long. */
const RETRY_MS = 250;

/** The latest version of a name, and some who hold it. */
export interface FoundVersion {
  checkpoint: Checkpoint;
  holders: Holder[];
  /** One of them is the store that made it. */
  isFromPublisher: boolean;
  /** That store, also if only the catalogue says so. */
  publisher?: Holder | undefined;
}

/** What one holder has. Its times are those of our `performance.now()`. */
export interface Answer {
  checkpoint: Checkpoint;
  holder: Holder;
  existedAtMs: number;
  /** Only the store that made the version can tell when that was. */
  publication?: { notBeforeMs: number; ageMs: number };
  /** For an answer from the catalogue. */
  listing?: Listing;
}

export interface Survey {
  /** The newest version that we know of. Holders are told of it. */
  known?: Checkpoint;
  /** An older version is no reason to stop waiting for the other holders. */
  awaitsKnown?: boolean;
  isPolling?: boolean;
  /** Gets the newest version that each holder knows of. With it, replicas in the catalogue are asked in person. */
  onNewest?(checkpoint: Checkpoint): void;
  /** Whether the caller may have had a later version than this. If so, replicas are not believed while a holder is silent. */
  mayGoBack?: (checkpoint: Checkpoint) => boolean;
}

/** The catalogue, and holders that a call has named. */
interface Places {
  catalogue?: Catalogue;
  from: readonly (string | Peer)[];
}

interface Replies<Item> {
  items: Item[];
  /** The named holders that have neither answered nor refused. */
  silent: (string | Peer)[];
  failures: unknown[];
}

const addressOf = (holder: string | Peer): string => (typeof holder === 'string' ? holder : holder.address);
const isOfPublisher = ({ listing, publication }: Answer): boolean => listing?.isFirstHand ?? publication !== undefined;

/** A place that fails is an error only if the others have found nothing. */
function itemsOf<Item>({ items, failures }: Replies<Item>, deadline: Deadline): Item[] {
  deadline.throwIfExpired();
  if (failures.length > 0 && items.length === 0) throw failures[0];
  return items;
}

export function latestOf(answers: Answer[]): FoundVersion | undefined {
  if (answers.length === 0) return undefined;
  const { checkpoint } = answers.reduce((best, next) => (isNewer(next.checkpoint, best.checkpoint) ? next : best));
  const same = answers.filter((answer) => answer.checkpoint.version === checkpoint.version);
  const isFromPublisher = same.some(({ publication }) => publication);
  return {
    checkpoint,
    holders: same.map(({ holder }) => holder),
    isFromPublisher,
    publisher: same.find(isOfPublisher)?.holder,
  };
}

/** Looks for checkpoints in the catalogue, and at the holders that a call has named. */
export class Finder {
  readonly #caller: Caller;
  readonly #places: Places;
  readonly #timeoutMs: number | undefined;
  /** The parts that holders have told of in the last survey, and why they make no version. */
  #parts: PartListing[] = [];
  #partsProblem: string | undefined;

  /** `timeoutMs` is the call's. If it has one, that alone bounds the wait for a silent holder. */
  constructor(
    caller: Caller,
    catalogue: Catalogue | undefined,
    from: readonly (string | Peer)[],
    timeoutMs?: number,
    readonly filter: Filter = {},
  ) {
    if (!catalogue && from.length === 0) {
      throw new FarlaneError('INVALID_ARGUMENT', 'there is nowhere to look for checkpoints', {
        hint: 'Name a holder with `from`, or start the engine with `metadata`.',
      });
    }
    this.#caller = caller;
    this.#places = { catalogue, from };
    this.#timeoutMs = timeoutMs;
  }

  /** The caller has named a step or a version, and so may go back. */
  get isExact(): boolean {
    return this.filter.step !== undefined || this.filter.version !== undefined;
  }

  /** What the parts that were seen in the last survey lack. */
  get whatIsPending(): string | undefined {
    const { step } = this.filter;
    const waiting = this.#parts.findLast((listing) => step === undefined || listing.step === step);
    return this.#partsProblem ?? (waiting && describeMissing(waiting, this.#parts));
  }

  narrowedTo(filter: Filter): Finder {
    return new Finder(this.#caller, this.#places.catalogue, this.#places.from, this.#timeoutMs, filter);
  }

  /** Calls `onNews` whenever a place may have something new under the name, until `life` expires. */
  follow(name: string, onNews: () => void, life: Deadline): void {
    const keepUp = async (watch: () => Promise<never>): Promise<void> => {
      for (const backoff = new Backoff(RETRY_MS / 5, STRAGGLER_MS); !life.expired;) {
        await watch().catch(() => life.sleep(backoff.nextMs()).catch(ignore));
      }
    };
    const watchHolder = async (holder: string | Peer): Promise<never> => {
      for (let seen: string | undefined; ; onNews())
        seen = (await askHolder(this.#caller, holder, 'news', { name, seen }, life)).state;
    };
    const { catalogue, from } = this.#places;
    if (catalogue) void keepUp(() => catalogue.follow(name, onNews, life));
    for (const holder of from) void keepUp(() => watchHolder(holder));
  }

  async latest(name: string, parent: Deadline): Promise<FoundVersion | undefined> {
    return latestOf(itemsOf(await this.#askFor(this.#places, name, { isPolling: true }, parent), parent));
  }

  /** Asks some holders again, in person: a publisher whose version is not the newest must learn the date to get past. */
  async survey(name: string, survey: Survey, parent: Deadline): Promise<Answer[]> {
    this.#parts = [];
    this.#partsProblem = undefined;
    let answers = await this.#hearOut(name, survey, parent);
    if (await this.#introduceParts(parent)) answers = await this.#hearOut(name, survey, parent);
    const newest = answers.reduce((best, { checkpoint }) => newerOf(best, checkpoint), survey.known);
    const isVouchedFor = answers.some(
      (answer) => answer.checkpoint.version === newest!.version && isOfPublisher(answer),
    );
    const complete = async (answer: Answer): Promise<Answer> => {
      const { checkpoint, holder, listing, publication } = answer;
      const isUninformed = listing?.isOriginal ?? (publication && newest !== survey.known);
      const mayKnowMore = listing && survey.onNewest && !isVouchedFor;
      if (!mayKnowMore && !(isUninformed && isNewer(newest!, checkpoint))) return answer;
      const limitMs = mayKnowMore ? BUSY_PUBLISHER_MS : STRAGGLER_MS;
      const again = await PeerTimeout.run(parent, `asking ${holder.address}`, limitMs, (timeout) =>
        talkTo(this.#caller.engine, holder.peer ?? holder.address, timeout, (peer) =>
          this.#describe(peer, name, { ...survey, known: newest }, timeout),
        ),
      ).catch(ignore);
      parent.throwIfExpired();
      return again?.[0] ?? answer;
    };
    return finishAll(answers.map(complete));
  }

  async list(prefix: string, parent: Deadline): Promise<Checkpoint[]> {
    const inCatalogue = async (catalogue: Catalogue, deadline: Deadline): Promise<Checkpoint[]> =>
      (await catalogue.list(prefix, deadline)).map(({ checkpoint }) => checkpoint);
    const atPeer = async (peer: Peer, deadline: Deadline): Promise<Checkpoint[]> => {
      for (const all: Checkpoint[] = []; all.length <= storeLimits.entries;) {
        const after = all.at(-1)?.name ?? '';
        const { checkpoints } = await this.#caller.service.ask(peer, 'list', { prefix, after }, deadline);
        all.push(...checkpoints);
        if (checkpoints.length < CHECKPOINTS_PER_PAGE) return all;
      }
      throw protocolError('a list with no end');
    };
    const latest = new Map<string, Checkpoint>();
    const replies = await this.#askAll(
      this.#places,
      'listing checkpoints',
      parent,
      inCatalogue,
      atPeer,
      () => STRAGGLER_MS,
    );
    for (const checkpoint of itemsOf(replies, parent)) {
      const known = latest.get(checkpoint.name);
      if (!known || isNewer(checkpoint, known)) latest.set(checkpoint.name, checkpoint);
    }
    return [...latest.keys()].sort().map((name) => latest.get(name)!);
  }

  /** Asks in person, since the catalogue goes on listing a publisher for a while after its death. */
  hasPublisherAmong(holders: readonly Holder[], checkpoint: Checkpoint, parent: Deadline): Promise<boolean> {
    const { name } = checkpoint;
    return PeerTimeout.run(parent, `looking for ${quote(name)}`, STALL_LIMIT_MS, async (timeout) => {
      const ask = async ({ peer, address }: Holder): Promise<true> => {
        const [answer] = await talkTo(this.#caller.engine, peer ?? address, timeout, (holder) =>
          this.#describe(holder, name, {}, timeout),
        );
        if (answer?.publication && !isNewer(checkpoint, answer.checkpoint)) return true;
        throw this.notFound(name);
      };
      const isFound = await Promise.any(holders.map(ask)).catch(() => false);
      parent.throwIfExpired();
      timeout.expire(new FarlaneError('CLOSED', 'the search is over'));
      return isFound;
    });
  }

  notFound(name: string): FarlaneError {
    const { catalogue, from } = this.#places;
    const places = [...(catalogue ? ['in the catalogue'] : []), ...from.map((holder) => `at ${addressOf(holder)}`)];
    const { step, version } = this.filter;
    const which = `${step === undefined ? '' : ` with step ${step}`}${version === undefined ? '' : ` of version ${version}`}`;
    const why = this.whatIsPending;
    const message = `no checkpoint${which} is named ${quote(name)} ${places.join(' or ')}${why ? `: ${why}` : ''}`;
    const hint =
      version === undefined
        ? 'Listing shows what there is, and waitFor() or --wait waits for a name to appear.'
        : 'It has been replaced, or its holders have gone. Begin again with the latest, or publish with a larger keepSteps.';
    return new FarlaneError('CHECKPOINT_NOT_FOUND', message, { hint });
  }

  /** Ranks that know nothing of one another meet through a reader that has named them all. Returns whether some have. */
  async #introduceParts(deadline: Deadline): Promise<boolean> {
    const parts = [...this.#parts];
    let hasMadeOne = false;
    for (const first of parts.filter(({ index }) => index === 0)) {
      const listings = wholeSetOf(first, parts);
      try {
        if (listings)
          hasMadeOne = Boolean(await askHolder(this.#caller, first.holder, 'assemble', { listings }, deadline));
      } catch (error) {
        deadline.throwIfExpired();
        // Another reader may have been quicker.
        if (mayPass(error)) hasMadeOne = true;
        else this.#partsProblem = `the parts of step ${first.step} make no version: ${messageOf(error)}`;
      }
    }
    return hasMadeOne;
  }

  /** A silent holder may be the publisher, busy with a later version than the replicas have. So it is asked again. */
  async #hearOut(name: string, survey: Survey, parent: Deadline): Promise<Answer[]> {
    const replies = await this.#askFor(this.#places, name, survey, parent);
    const answers = [...replies.items];
    let { silent } = replies;
    const isInDoubt = (): boolean => {
      const latest = silent.length > 0 && !answers.some(isOfPublisher) ? latestOf(answers) : undefined;
      return latest !== undefined && (survey.mayGoBack?.(latest.checkpoint) ?? false);
    };
    if (isInDoubt() && !parent.expired) {
      await PeerTimeout.run(
        parent,
        `looking for ${quote(name)}`,
        this.#timeoutMs === undefined ? STALL_LIMIT_MS : Infinity,
        async (timeout) => {
          while (isInDoubt() && !timeout.expired) {
            const late = await this.#askFor({ from: silent }, name, survey, timeout);
            answers.push(...late.items);
            silent = late.silent;
            if (isInDoubt()) await timeout.sleep(RETRY_MS).catch(ignore);
          }
        },
      );
    }
    const isAborted = parent.expired && !hasCode(parent.reason, 'TIMEOUT');
    if (isAborted || !isInDoubt()) return itemsOf({ ...replies, items: answers }, parent);
    const what = `${silent.map(addressOf).join(' and ')} did not answer in time`;
    const message = `${what}, and may have a later version of ${quote(name)} than the replicas, so none was taken`;
    throw new FarlaneError('TIMEOUT', message, {
      hint: "Try again. To take the replicas' version, leave that holder out, or pass allowOlder or --allow-older.",
    });
  }

  #askFor(places: Places, name: string, survey: Survey, parent: Deadline): Promise<Replies<Answer>> {
    const { known, awaitsKnown, isPolling } = survey;
    const inCatalogue = async (catalogue: Catalogue, deadline: Deadline): Promise<Answer[]> =>
      (await catalogue.find(name, deadline, this.filter)).map((listing) => {
        return { checkpoint: listing.checkpoint, holder: listing.holder, existedAtMs: performance.now(), listing };
      });
    const atPeer = (peer: Peer, deadline: Deadline): Promise<Answer[]> => this.#describe(peer, name, survey, deadline);
    const graceMsAfter = ({ checkpoint, listing, publication }: Answer): number => {
      if (isPolling) return STRAGGLER_MS;
      if (known && awaitsKnown && isNewer(known, checkpoint)) return Infinity;
      return listing || publication ? STRAGGLER_MS : BUSY_PUBLISHER_MS;
    };
    return this.#askAll(places, `looking for ${quote(name)}`, parent, inCatalogue, atPeer, graceMsAfter);
  }

  async #describe(peer: Peer, name: string, survey: Survey, deadline: Deadline): Promise<Answer[]> {
    const askedAtMs = performance.now();
    const reply = await this.#caller.service.ask(
      peer,
      'describe',
      { name, known: survey.known, ...this.filter },
      deadline,
    );
    const { checkpoint, ageMs, isFirstHand, newest, parts } = reply;
    this.#parts.push(...parts.map((part) => ({ ...part, holder: contactOf(peer) })));
    if (newest?.name === name) survey.onNewest?.(newest);
    if (checkpoint?.name !== name || !passes(checkpoint, this.filter)) return [];
    const publication = isFirstHand ? { notBeforeMs: askedAtMs - ageMs, ageMs } : undefined;
    return [{ checkpoint, holder: { ...contactOf(peer), peer }, existedAtMs: performance.now() - ageMs, publication }];
  }

  /** `graceMsAfter` says how long the others are still waited for, once an item has come. */
  #askAll<Item>(
    { catalogue, from }: Places,
    subject: string,
    parent: Deadline,
    inCatalogue: (catalogue: Catalogue, deadline: Deadline) => Promise<Item[]>,
    atPeer: (peer: Peer, deadline: Deadline) => Promise<Item[]>,
    graceMsAfter: (item: Item) => number,
  ): Promise<Replies<Item>> {
    return PeerTimeout.run(parent, subject, STALL_LIMIT_MS, async (timeout) => {
      const startedAtMs = performance.now();
      const silent: (string | Peer)[] = [];
      const answers = from.map((holder) =>
        talkTo(this.#caller.engine, holder, timeout, (peer) => atPeer(peer, timeout)).catch((error: unknown) => {
          if (timeout.expired || mayBeBusy(error, performance.now() - startedAtMs)) silent.push(holder);
          throw error;
        }),
      );
      if (catalogue) answers.push(timeout.despitePauses(() => inCatalogue(catalogue, timeout)));
      const hurry = (items: Item[]): void => {
        for (const item of items) timeout.shortenTo(graceMsAfter(item));
      };
      for (const answer of answers) answer.then(hurry, ignore);
      const results = await Promise.allSettled(answers);
      const items = results.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
      const failures = results.flatMap((result): unknown[] => (result.status === 'rejected' ? [result.reason] : []));
      return { items, silent, failures };
    });
  }
}
