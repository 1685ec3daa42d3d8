import { hasCode, ignore, inContext, quote, STALL_LIMIT_MS, type Deadline } from '../core/index.js';
import type { Target } from './copies/copy.js';
import type { Scan } from './copies/scan.js';
import type { Finder, FoundVersion } from './finder.js';
import type { Layout } from './manifest/layout.js';
import { isNewer, type Manifest } from './manifest/manifest.js';
import { namingHolders, PeerTimeout } from './peer-timeout.js';
import type { CallContext } from './store-context.js';
import { sample } from './swarm/contacts.js';
import { CONNECT_LIMIT_MS, Download, type DownloadPlan } from './swarm/download.js';
import { Holding } from './swarm/holding.js';
import { ShardClient, type Caller, type Holder } from './swarm/shard-client.js';
import type { Checkpoint, Receipt } from './types.js';

/** What a fetch needs of its store, and of the call. */
export interface FetchContext extends CallContext {
  finder: Finder;
  /** Finds a payload of Mooncake's P2P Store, if this store works with those. */
  describePayload(name: string): Promise<Checkpoint | undefined> | undefined;
  allowOlder: boolean;
  /** The manifest that this store has read last. A stream of tensors makes many calls that name one version. */
  lastRead: { manifest?: WeakRef<Manifest> };
}

/** The version that a call takes, and some who hold it. */
export interface Choice extends Pick<FoundVersion, 'checkpoint' | 'holders' | 'publisher'> {
  /** For one that this node has, and no other offers. `failure` is the error if some of it is missing after all. */
  kept?: { manifest: Manifest; failure: unknown };
}

/** What a call takes of a version. */
export interface Wanted {
  /** With its slices. */
  layout: Layout;
  shards: readonly number[];
  /** Each shard is served as soon as it is checked, and from then on. */
  isShared: boolean;
  isExcerpt: boolean;
  /** The real path of its folder. */
  path?: string;
}

/** A manifest takes a few requests, so an upload that is cut off again and again is given up. */
const MAX_ATTEMPTS = 8;

/** `keeper` is where the workers that take the version are counted. */
export async function readManifestAt(
  caller: Caller,
  holder: Holder,
  version: string,
  limitMs: number,
  deadline: Deadline,
): Promise<{ manifest: Manifest; keeper: Holder }> {
  for (let count = 1; ; count++) {
    using client = await PeerTimeout.run(deadline, `reaching ${holder.address}`, limitMs, (timeout) =>
      ShardClient.begin(caller, holder, version, {}, timeout),
    );
    try {
      return { manifest: await client.readManifest(version, deadline), keeper: client.upload.keeper ?? holder };
    } catch (error) {
      if (count === MAX_ATTEMPTS || !client.wasCutOffBy(error)) throw error;
    }
  }
}

export async function readManifest(context: FetchContext, choice: Choice): Promise<Manifest> {
  const { checkpoint, holders, publisher, kept } = choice;
  if (kept) return kept.manifest;
  const { version, name } = checkpoint;
  const { tallies, lastRead } = context;
  if (publisher) tallies.open(checkpoint, publisher, true);
  const last = lastRead.manifest?.deref();
  if (last && last.checkpoint.version === context.finder.filter.version && last.checkpoint.name === name) return last;
  let failure: unknown;
  for (const [index, holder] of sample(holders, holders.length).entries()) {
    const limitMs = index < holders.length - 1 ? CONNECT_LIMIT_MS : STALL_LIMIT_MS;
    try {
      const { manifest, keeper } = await readManifestAt(context, holder, version, limitMs, context.deadline);
      if (manifest.checkpoint.name !== name) throw context.finder.notFound(name);
      tallies.open(checkpoint, keeper);
      lastRead.manifest = new WeakRef(manifest);
      return manifest;
    } catch (error) {
      if (context.deadline.expired) throw namingHolders(context.deadline.reason, [holder.address]);
      failure = error;
    }
  }
  throw inContext(`cannot get the manifest of ${quote(name)}`, failure);
}

/** One attempt at one version. */
export class Retrieval {
  readonly scan: Scan;

  private constructor(
    readonly context: FetchContext,
    readonly choice: Choice,
    readonly manifest: Manifest,
  ) {
    this.scan = { layout: manifest.layout, slots: context.slots, deadline: context.deadline };
  }

  /** Runs `attempt` on the latest version, and again if that goes away and a later one has come. */
  static async run<Result>(
    context: FetchContext,
    first: Choice,
    attempt: (retrieval: Retrieval) => Promise<Result>,
  ): Promise<Result> {
    for (let choice = first; ;) {
      try {
        const result = await attempt(new Retrieval(context, choice, await readManifest(context, choice)));
        const { step, version } = context.finder.filter;
        // A call that names a version only keeps to one that was chosen before.
        if (step !== undefined && version === undefined) context.history.forgetAfter(choice.checkpoint);
        context.history.noteTaken(choice.checkpoint);
        return result;
      } catch (error) {
        if (!hasCode(error, 'SHARD_UNAVAILABLE', 'CHECKPOINT_NOT_FOUND', 'PEER_UNREACHABLE')) throw error;
        if (choice.kept) throw choice.kept.failure;
        const next = await PeerTimeout.run(context.deadline, 'looking again', CONNECT_LIMIT_MS, (deadline) =>
          context.finder.latest(choice.checkpoint.name, deadline),
        ).catch(ignore);
        context.deadline.throwIfExpired();
        if (!next || !isNewer(next.checkpoint, choice.checkpoint)) throw error;
        choice = next;
      }
    }
  }

  receipt(): Receipt {
    return { ...this.manifest.checkpoint, ...this.context.meter.totals() };
  }

  wantedOf(files: readonly number[], isShared: boolean): Wanted {
    const { layout } = this.manifest;
    const shards = files.flatMap((file) => layout.shardsOf(file));
    return { layout, shards, isShared, isExcerpt: files.length < layout.files.length };
  }

  async fill(target: Target, { layout, shards, isShared, isExcerpt, path }: Wanted): Promise<Holding | undefined> {
    const { inventory, grants, finder, meter, deadline } = this.context;
    const { manifest } = this;
    const { selection } = finder.filter;
    const sliced = { layout, records: layout.slices.size > 0 ? Buffer.from(manifest.records) : manifest.records };
    const holding = isShared
      ? new Holding(manifest, target.copy, 'replica', { path, isExcerpt, selection, sliced })
      : undefined;
    try {
      const reused = await target.reuse(meter);
      const here = new Set(reused);
      const missing = shards.filter((shard) => !here.has(shard));
      if (holding) {
        await target.copy.share?.(grants);
        holding.add(reused);
        holding.owner = this.context.owner;
        inventory.add(holding);
        if (missing.length > 0) inventory.announce(holding.name, deadline).catch(ignore);
      }
      meter.noteReused(layout.bytesOf(reused));
      await this.#download({ ...sliced, selection, target, shards: missing, holding });
      await target.finish?.(meter);
      if (holding) {
        holding.isFilling = false;
        inventory.retireOthers(holding);
        // What has arrived is the caller's, whatever the catalogue says.
        await inventory.announce(holding.name, deadline).catch(ignore);
      } else await target.copy.close(deadline);
      return holding;
    } catch (error) {
      if (holding) await inventory.drop([holding], deadline).catch(ignore);
      await target.copy.close(deadline).catch(ignore);
      throw error;
    }
  }

  async #download(
    plan: Pick<DownloadPlan, 'layout' | 'records' | 'selection' | 'target' | 'shards' | 'holding'>,
  ): Promise<void> {
    const { engine, service, slots, meter, finder, deadline } = this.context;
    const { manifest } = this;
    const { checkpoint } = manifest;
    const { layout, shards } = plan;
    const search = async (searching: Deadline): Promise<FoundVersion['holders'] | undefined> => {
      const found = await finder.latest(checkpoint.name, searching);
      if (found && isNewer(found.checkpoint, checkpoint)) return undefined;
      return found?.checkpoint.version === checkpoint.version ? found.holders : [];
    };
    meter.begin('fetching', meter.reusedBytes + layout.bytesOf(shards), meter.reusedBytes);
    const { holders, kept } = this.choice;
    if (kept && holders.length === 0 && shards.length > 0) throw kept.failure;
    await Download.run({ ...plan, engine, service, manifest, slots, meter, holders, search }, deadline);
  }
}
