import { allowBriefly, Deadline, hasCode, ignore, messageOf, quote, STALL_LIMIT_MS } from '../../core/index.js';
import type { MetadataStore } from '../../metadata/index.js';
import type { AddressSpace } from '../../transfer/index.js';
import { MemoryCopy } from '../copies/memory-copy.js';
import { isNewer } from '../manifest/manifest.js';
import type { Holding } from '../swarm/holding.js';
import type { Inventory } from '../swarm/inventory.js';
import { countLocations, decodePayload, encodePayload, ownPayload, withoutSegment } from './payload.js';

/** Whatever the cluster id is. */
export const KEY_PREFIX = 'mooncake/checkpoint/';
/** etcd takes 1.5 MiB in a request, by default. */
const MAX_VALUE_BYTES = 2 ** 20;
/** No lease would remove the key, so a call that is out of time still spends this on it. */
const LAST_TRY_MS = 500;

/** Keeps Mooncake's keys equal to the buffers that this store has published. */
export class PayloadKeys {
  readonly #etcd: MetadataStore;
  readonly #inventory: Inventory;
  readonly #addressSpace: AddressSpace;
  /** The names whose keys may list us, each with the version that is known to have been written. */
  readonly #offered = new Map<string, Holding | undefined>();
  readonly #tooLarge = new WeakSet<Holding>();
  readonly #lastUpdates = new Map<string, Promise<void>>();

  constructor(etcd: MetadataStore, inventory: Inventory, addressSpace: AddressSpace) {
    this.#etcd = etcd;
    this.#inventory = inventory;
    this.#addressSpace = addressSpace;
  }

  /**
   * Takes our segment out of the keys that an earlier run of it has left. One-time addresses are random, so this comes
   * before the store makes any, and leaves no chance of a second use. It never rejects.
   */
  async clearEarlierRuns(): Promise<void> {
    using deadline = new Deadline("clearing Mooncake's keys", {}, STALL_LIMIT_MS);
    const entries = (await this.#etcd.list(KEY_PREFIX, deadline).catch(ignore)) ?? [];
    const mention = `"segment_name":${JSON.stringify(this.#addressSpace.segmentName)}`;
    for (const { key, value } of entries) if (value.includes(mention)) await this.#withdraw(key, deadline);
  }

  /** The updates of a name take turns, so that an old version is never written over a new one. */
  async update(name: string, deadline: Deadline): Promise<void> {
    const earlier = this.#lastUpdates.get(name) ?? Promise.resolve();
    const update = earlier.catch(ignore).then(() => this.#update(name, deadline));
    this.#lastUpdates.set(name, update);
    await update.finally(() => this.#lastUpdates.get(name) === update && this.#lastUpdates.delete(name));
  }

  async #update(name: string, deadline: Deadline): Promise<void> {
    const [holding] = this.#inventory
      .named(name, 'original')
      .filter(({ isRetired, isHidden }) => !isRetired && !isHidden)
      .sort((one, other) => (isNewer(one.manifest.checkpoint, other.manifest.checkpoint) ? -1 : 1));
    if (holding && this.#offered.get(name) === holding) return;
    const value = holding && (await this.#valueOf(holding, deadline));
    if (value !== undefined) {
      this.#offered.set(name, undefined);
      await this.#etcd.put(KEY_PREFIX + name, value, deadline);
      this.#offered.set(name, holding);
    } else if (this.#offered.has(name)) {
      using own = new Deadline('withdrawing from Mooncake', {}, STALL_LIMIT_MS);
      const withdrawn = this.#withdraw(KEY_PREFIX + name, own);
      if (!(await deadline.allow(withdrawn))) await allowBriefly(withdrawn, LAST_TRY_MS, own);
      own.expire(deadline.reason);
      await withdrawn;
      this.#offered.delete(name);
    }
  }

  /** Undefined for what Mooncake cannot read: files, tensors, a part, and a checkpoint without a byte. */
  async #valueOf(holding: Holding, deadline: Deadline): Promise<string | undefined> {
    const { name, copy, manifest } = holding;
    if (!(copy instanceof MemoryCopy) || copy.tensors.size > 0 || !holding.isWhole) return undefined;
    if (this.#tooLarge.has(holding) || manifest.layout.byteLength === 0) return undefined;
    const encodeAt = (addressOf: (file: number) => number): string => {
      const buffers = [...copy.files].map(([file, { byteLength }]) => ({
        address: BigInt(addressOf(file)),
        byteLength,
      }));
      return encodePayload(ownPayload(name, this.#addressSpace.segmentName, buffers));
    };
    // The longest addresses stand in for the real ones, so that nothing is listed for a key that cannot be written.
    if (Buffer.byteLength(encodeAt(() => Number.MAX_SAFE_INTEGER)) > MAX_VALUE_BYTES)
      return this.#refuse(holding, `its ${copy.files.size} buffers need a key of over 1 MiB`);
    const places = await copy.grantFiles();
    if (!places) return this.#refuse(holding, 'its memory cannot be granted');
    try {
      const addresses = await deadline.race(
        this.#addressSpace.listGrants([...places.values()].map(({ token }) => token)),
      );
      if (!addresses) return undefined;
      return encodeAt((file) => {
        const place = places.get(file);
        return place ? addresses.get(place.token)! + place.offset : 0;
      });
    } catch (error) {
      if (!hasCode(error, 'LIMIT_EXCEEDED')) throw error;
      return this.#refuse(holding, error.message);
    }
  }

  #refuse(holding: Holding, reason: string): undefined {
    this.#tooLarge.add(holding);
    process.emitWarning(`Farlane cannot publish ${quote(holding.name)} for Mooncake: ${reason}`, {
      code: 'FARLANE_NOT_PUBLISHED',
      detail: 'Publish fewer and larger buffers.',
    });
  }

  /** Never rejects. Mooncake's replicas write the key too, and keep their places. */
  async #withdraw(key: string, deadline: Deadline): Promise<void> {
    try {
      for (let entry; (entry = await this.#etcd.get(key, deadline));) {
        const payload = decodePayload(key, entry.value);
        const rest = withoutSegment(payload, this.#addressSpace.segmentName);
        if (countLocations(rest) === countLocations(payload)) return;
        const value = countLocations(rest) > 0 ? encodePayload(rest) : undefined;
        if (await this.#etcd.swap(key, entry.revision, value, deadline)) return;
      }
    } catch (error) {
      if (hasCode(error, 'PROTOCOL_ERROR')) return;
      const message = `Farlane cannot remove this engine from the key ${quote(key)}: ${messageOf(error)}`;
      process.emitWarning(message, { code: 'FARLANE_NOT_PUBLISHED', detail: 'Delete it, or publish the name again.' });
    }
  }
}
