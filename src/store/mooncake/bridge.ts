import { FarlaneError, hasCode, quote, type Deadline } from '../../core/index.js';
import type { Entry, MetadataStore } from '../../metadata/index.js';
import type { AddressSpace } from '../../transfer/index.js';
import type { Sink } from '../copies/copy.js';
import { FolderTarget } from '../copies/folder-target.js';
import { MemoryCopy } from '../copies/memory-copy.js';
import { arrange, fitInto } from '../copies/buffers.js';
import { WorkFolder } from '../copies/work-folder.js';
import { fetched, type MemoryRequest } from '../fetch-memory.js';
import type { HoldsLog } from '../holds.js';
import { record } from '../manifest/digests.js';
import type { Layout } from '../manifest/layout.js';
import { Manifest, RECORD_BYTES, VERSION_DIGITS } from '../manifest/manifest.js';
import { selectFiles } from '../manifest/select.js';
import type { FetchContext } from '../retrieval.js';
import type { Inventory } from '../swarm/inventory.js';
import type { Checkpoint, Fetched, Holds, Part, Receipt } from '../types.js';
import { layoutOf, PayloadDownload } from './payload-download.js';
import { KEY_PREFIX, PayloadKeys } from './payload-keys.js';
import { decodePayload, hasOnlyGainedReplicas, type Payload } from './payload.js';

const MAX_ATTEMPTS = 5;

interface Found {
  payload: Payload;
  revision: bigint;
  checkpoint: Checkpoint;
}

/** `fill` resolves once the files have arrived, and the key shows that they are all of one payload. */
type Attempt<Result> = (
  layout: Layout,
  fill: (copy: Sink, files: readonly number[]) => Promise<Receipt>,
) => Promise<Result>;

/** A key that still has our mark lists only a Farlane engine, which is in our own catalogue for as long as it lives. */
function foundIn({ key, value, revision }: Entry): Found | undefined {
  const payload = decodePayload(key, value);
  if (payload.farlane) return undefined;
  const checkpoint: Checkpoint = {
    name: key.slice(KEY_PREFIX.length),
    version: BigInt(revision!).toString(16).padStart(VERSION_DIGITS, '0'),
    publishedAtMs: 0,
    byteLength: payload.size_list.reduce((total, size) => total + size, 0),
    fileCount: payload.size_list.length,
    isUnchecked: true,
  };
  return { payload, revision: BigInt(revision!), checkpoint };
}

/** A store's way to and from Mooncake's P2P Store. */
export class Bridge {
  readonly keys: PayloadKeys;
  readonly #etcd: MetadataStore;
  readonly #addressSpace: AddressSpace;

  constructor(etcd: MetadataStore, addressSpace: AddressSpace, inventory: Inventory) {
    this.#etcd = etcd;
    this.#addressSpace = addressSpace;
    this.keys = new PayloadKeys(etcd, inventory, addressSpace);
  }

  async describe(name: string, deadline: Deadline): Promise<Checkpoint | undefined> {
    return (await this.#find(name, deadline))?.checkpoint;
  }

  /** Adds the payloads whose names are not among ours. One that cannot be read does not hide the others. */
  async extend(ours: Checkpoint[], prefix: string, deadline: Deadline): Promise<Checkpoint[]> {
    const byName = new Map<string, Checkpoint>();
    const entries = await this.#etcd.list(KEY_PREFIX + prefix, deadline).catch((error: unknown) => {
      // As for our own catalogue, an outage does not hide what the holders have told.
      if (ours.length === 0 || deadline.expired) throw error;
      return [];
    });
    for (const entry of entries) {
      try {
        const found = foundIn(entry);
        if (found) byName.set(found.checkpoint.name, found.checkpoint);
      } catch (error) {
        if (!hasCode(error, 'PROTOCOL_ERROR')) throw error;
      }
    }
    for (const checkpoint of ours) byName.set(checkpoint.name, checkpoint);
    return [...byName.keys()].sort().map((name) => byName.get(name)!);
  }

  async fetch(context: FetchContext, name: string, log: HoldsLog, request: MemoryRequest): Promise<Fetched> {
    return this.#retrieve(context, name, async (layout, fill) => {
      const files = selectFiles(layout, request.only, name);
      const entries = files.map((file) => layout.files[file]!);
      const { parts, allocated } = await arrange(context.engine, entries, fitInto(entries, request.into));
      const copy = new MemoryCopy(layout, { files: new Map(files.map((file, index) => [file, parts[index]!])) });
      const written = new Set<Part>();
      const noting: Sink = {
        window: (shards, slots, deadline) => {
          for (const shard of shards) written.add(copy.partOf(shard));
          return copy.window(shards, slots, deadline);
        },
        save: (places) => copy.save(places),
      };
      const note = (holds: Holds): void => log.note(new Map([...written].map((part) => [part, holds])));
      const receipt = await fill(noting, files).catch(async (error: unknown) => {
        note({ state: 'mixed' });
        await allocated?.close();
        throw error;
      });
      note({ state: 'whole', version: receipt.version });
      const buffers = new Map(entries.map(({ path }, index) => [path, parts[index]!]));
      return fetched(receipt, buffers, async () => allocated?.close());
    });
  }

  async pull(context: FetchContext, name: string, root: string, only: readonly string[] | undefined): Promise<Receipt> {
    const { slots, meter, deadline } = context;
    return this.#retrieve(context, name, async (layout, fill) => {
      const files = selectFiles(layout, only, name);
      const records = Buffer.alloc(layout.shardCount * RECORD_BYTES);
      const hashless = Manifest.create({ name, publishedAtMs: 0 }, layout, records);
      const work = await WorkFolder.open(root, name);
      const target = new FolderTarget(work, hashless, files, { layout, slots, deadline });
      try {
        await target.reuseNothing();
        // The hashes check nothing. They let a later pull tell which files are still as this one left them.
        const hashing: Sink = {
          window: (...request) => target.copy.window(...request),
          save: (places) => record(places, records).then(() => target.copy.save(places)),
        };
        const receipt = await fill(hashing, files);
        await target.finish(meter, Manifest.create({ name, publishedAtMs: 0 }, layout, records));
        return receipt;
      } finally {
        await target.copy.close().finally(() => work.close());
      }
    });
  }

  async #find(name: string, deadline: Deadline): Promise<Found | undefined> {
    const entry = await this.#etcd.get(KEY_PREFIX + name, deadline);
    return entry && foundIn(entry);
  }

  async #retrieve<Result>(context: FetchContext, name: string, attempt: Attempt<Result>): Promise<Result> {
    const { deadline, meter } = context;
    const changed = new FarlaneError('SHARD_UNAVAILABLE', `Mooncake's payload ${quote(name)} keeps changing`, {
      hint: `It was replaced, or lost a holder, during each of ${MAX_ATTEMPTS} tries. Fetch it once it stands still.`,
    });
    for (let count = 1; ; count++) {
      const found = await this.#find(name, deadline);
      if (!found) throw context.finder.notFound(name);
      const { payload, revision, checkpoint } = found;
      const layout = layoutOf(payload);
      const fill = async (copy: Sink, files: readonly number[]): Promise<Receipt> => {
        const download = new PayloadDownload(context, this.#addressSpace, payload, revision, layout);
        const failure = await download.run(copy, files).catch((error: unknown) => {
          if (!hasCode(error, 'SHARD_UNAVAILABLE')) throw error;
          return error;
        });
        const after = await this.#find(name, deadline);
        const isUntouched = after?.checkpoint.version === checkpoint.version;
        if (failure) throw isUntouched ? failure : changed;
        if (!isUntouched && !(after && hasOnlyGainedReplicas(payload, after.payload))) throw changed;
        return { ...checkpoint, ...meter.totals() };
      };
      try {
        return await attempt(layout, fill);
      } catch (error) {
        if (error !== changed || count === MAX_ATTEMPTS) throw error;
      }
    }
  }
}
