import { createHash } from 'node:crypto';
import { FarlaneError, PinTable, protocolError, quote, within, type Body } from '../../core/index.js';
import type { Handlers, Peer } from '../../transfer/index.js';
import { problemWithSlice } from '../manifest/boxes.js';
import type { Layout } from '../manifest/layout.js';
import { isNewer } from '../manifest/manifest.js';
import type { StoreContext } from '../store-context.js';
import type { Holding } from './holding.js';
import type { Inventory } from './inventory.js';
import type { Pools } from './leasing.js';
import {
  CHECKPOINTS_PER_PAGE,
  MANIFEST_PIECE_BYTES,
  type Contact,
  type PartListing,
  type shardRequests,
  type StoreReply,
} from './messages.js';
import { Upload } from './upload.js';

type Request<Type extends keyof typeof shardRequests> = Body<typeof shardRequests, Type>;

/** A reader that waits for a version asks again after this long. */
const NEWS_WAIT_MS = 10_000;
const MAX_UPLOADS_PER_PEER = 256;

function layoutFor({ manifest: { layout } }: Holding, slices: Request<'begin'>['slices']): Layout {
  const pairs = slices.map(([number, dim, start, end]) => {
    const [tensor, slice] = [layout.tensors[number], { dim, start, end }];
    if (!tensor || problemWithSlice(tensor, slice)) throw protocolError('a slice that no tensor has');
    return [number, slice] as const;
  });
  return layout.withSlices(new Map(pairs));
}

/** Answers readers. */
export class ShardServer {
  leasedBytes = 0;
  readonly #inventory: Inventory;
  readonly #uploads = new PinTable<Upload>();

  constructor(
    private readonly context: StoreContext,
    private readonly pools: Pools,
    private readonly partsOf: (name: string) => PartListing[],
  ) {
    this.#inventory = context.inventory;
  }

  get uploadCount(): number {
    return this.#uploads.size;
  }

  handlers(): Handlers<typeof shardRequests> {
    return {
      describe: (request) => this.#describe(request),
      news: (request, _, { signal }) => this.#news(request, signal),
      list: ({ prefix, after }) => this.#list(prefix, after),
      begin: (request, peer) => this.#begin(peer, request),
      manifest: ({ uploadId, offset }, peer) => ({
        bytes: this.#upload(peer, uploadId).holding.manifest.bytes.subarray(offset, offset + MANIFEST_PIECE_BYTES),
      }),
      watch: (request, peer, { signal }) => this.#upload(peer, request.uploadId).watch(request, signal),
      lease: ({ uploadId, shards, limitBytes, released }, peer) => {
        const upload = this.#upload(peer, uploadId);
        for (const leaseId of released) upload.release(leaseId);
        return upload.lease(shards, limitBytes);
      },
      release: ({ uploadId, leaseId }, peer) => {
        this.#upload(peer, uploadId).release(leaseId);
        return {};
      },
      recheck: ({ uploadId, shards }, peer) => this.#upload(peer, uploadId).recheck(shards),
      end: ({ uploadId }, peer) => {
        this.#uploads.delete(peer, uploadId);
        return {};
      },
    };
  }

  close(): void {
    this.#uploads.clear();
  }

  #describe({ name, known, ...filter }: Request<'describe'>): StoreReply<'describe'> {
    const { history } = this.context;
    const holding = this.#inventory.listed(name, filter);
    if (known?.name === name) history.noteHeard(known);
    return {
      checkpoint: holding?.manifest.checkpoint,
      ageMs: holding ? performance.now() - holding.createdAtMs : 0,
      isFirstHand: holding?.isFirstHand ?? false,
      // What a program has published on purpose is not put in question by what a reader says.
      newest: history.newest(name, { includesHeard: holding?.role !== 'original' }),
      parts: this.partsOf(name),
    };
  }

  /** A long poll, which ends once what we have under the name is not what the reader has seen. */
  async #news({ name, seen }: Request<'news'>, signal: AbortSignal): Promise<StoreReply<'news'>> {
    const stateNow = (): string => {
      const shown = this.#inventory.named(name).filter(({ isHidden }) => !isHidden);
      const ids = [...shown, ...this.partsOf(name)].map(({ id }) => id);
      return createHash('sha256').update(ids.join()).digest('base64');
    };
    await within(this.context.life, 'waiting for news', NEWS_WAIT_MS, async (wait) => {
      signal.addEventListener('abort', () => wait.expire(signal.reason));
      while (stateNow() === seen && (await wait.allow(this.#inventory.changes.next())));
    });
    return { state: stateNow() };
  }

  #list(prefix: string, after: string): StoreReply<'list'> {
    const names = this.#inventory.names().filter((name) => name.startsWith(prefix) && name > after);
    const listed = names.sort().flatMap((name) => this.#inventory.listed(name)?.manifest.checkpoint ?? []);
    return { checkpoints: listed.slice(0, CHECKPOINTS_PER_PAGE) };
  }

  #begin(peer: Peer, { version, address, holdingId, selection, slices }: Request<'begin'>): StoreReply<'begin'> {
    const copies = this.#inventory.copiesOf(version);
    const holding =
      holdingId === undefined
        ? this.#inventory.withVersion(version, selection)
        : copies.find(({ id }) => id === holdingId);
    if (!holding) throw new FarlaneError('CHECKPOINT_NOT_FOUND', 'it does not hold that version');
    if (this.#uploads.countOf(peer) >= MAX_UPLOADS_PER_PEER) {
      throw new FarlaneError('LIMIT_EXCEEDED', `a peer can make at most ${MAX_UPLOADS_PER_PEER} fetches at once`);
    }
    // Ranks that share this engine each have their own copy, which the reader takes for another holder.
    const siblings = holding.isWhole || holdingId !== undefined ? [] : copies.filter((copy) => copy !== holding);
    const engine = { engineId: this.context.engine.id, address: this.context.engine.address };
    const others: Contact[] = [...holding.partHolders, ...siblings.map(({ id }) => ({ ...engine, holdingId: id }))];
    const upload = new Upload(
      holding,
      { peer, layout: layoutFor(holding, slices), selection },
      {
        pools: this.pools,
        others,
        onLease: (byteLength) => (this.leasedBytes += byteLength),
        onLoss: (damaged, reason) => this.#warn(damaged, reason),
        onDropped: () => this.#uploads.delete(peer, uploadId),
      },
    );
    const uploadId = this.#uploads.add(peer, upload);
    if (address !== undefined) holding.remember(peer, { engineId: peer.id, address }, selection);
    const keeper = this.context.tallies.keeperOf(version);
    return { uploadId, manifestBytes: holding.manifest.bytes.length, selection: holding.selection, keeper };
  }

  #upload(peer: Peer, uploadId: number): Upload {
    const upload = this.#uploads.use(peer, uploadId);
    if (!upload) throw new FarlaneError('CHECKPOINT_NOT_FOUND', 'the upload has ended');
    return upload;
  }

  /** A version that is being replaced in place is expected to change. */
  #warn({ name, manifest, isRetired, role }: Holding, reason: string): void {
    const others = this.#inventory.named(name);
    if (isRetired || others.some((other) => isNewer(other.manifest.checkpoint, manifest.checkpoint))) return;
    process.emitWarning(`Farlane: a part of ${quote(name)} can no longer be served: ${reason}`, {
      code: 'FARLANE_SHARD_LOST',
      detail: `Peers get that part from other holders, or fail. ${role === 'original' ? 'Publish' : 'Fetch'} it again.`,
    });
  }
}
