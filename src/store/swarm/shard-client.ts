import {
  FarlaneError,
  hasCode,
  ignore,
  protocolError,
  STALL_LIMIT_MS,
  type Body,
  type Deadline,
} from '../../core/index.js';
import type { Engine, Peer } from '../../transfer/index.js';
import type { Layout } from '../manifest/layout.js';
import { Manifest, versionOf } from '../manifest/manifest.js';
import { PeerTimeout, talkTo } from '../peer-timeout.js';
import type { Contact, StoreReply, storeRequests, StoreService } from './messages.js';

type Requests = typeof storeRequests;
type Question = 'manifest' | 'watch' | 'lease' | 'recheck';

/** A holder to try: one that is connected, or one that we have been told of. */
export interface Holder extends Contact {
  peer?: Peer;
}

export interface Caller {
  engine: Engine;
  service: StoreService;
}

/** What a reader tells a holder of itself. */
export interface Reader {
  /** Then the holder tells others of it. */
  isServing?: boolean;
  selection?: string | undefined;
  slices?: Layout['slices'];
}

function talkToHolder<Result>(
  engine: Engine,
  holder: Holder,
  timeout: PeerTimeout,
  talk: (peer: Peer) => Promise<Result>,
): Promise<Result> {
  return talkTo(engine, holder.peer ?? holder.address, timeout, (peer) => {
    if (peer.id === holder.engineId) return talk(peer);
    throw new FarlaneError('PEER_UNREACHABLE', `another engine runs at ${holder.address} now`);
  });
}

/** One request that does no harm if it is repeated, to a holder that we know, or to one that a user has named. */
export function askHolder<Type extends keyof Requests>(
  { engine, service }: Caller,
  holder: Holder | string | Peer,
  type: Type,
  body: Body<Requests, Type>,
  parent: Deadline,
  limitMs = STALL_LIMIT_MS,
): Promise<StoreReply<Type>> {
  const subject = `a request to ${typeof holder === 'string' ? holder : holder.address}`;
  return PeerTimeout.run(parent, subject, limitMs, (timeout) => {
    const ask = (peer: Peer): Promise<StoreReply<Type>> => service.ask(peer, type, body, timeout);
    const isKnown = typeof holder !== 'string' && 'engineId' in holder;
    return isKnown ? talkToHolder(engine, holder, timeout, ask) : talkTo(engine, holder, timeout, ask);
  });
}

export async function readInPieces(
  byteLength: number,
  readAt: (offset: number) => Promise<{ bytes: Uint8Array }>,
): Promise<Buffer> {
  const bytes = Buffer.alloc(byteLength);
  for (let offset = 0; offset < bytes.length;) {
    const piece = (await readAt(offset)).bytes.subarray(0, bytes.length - offset);
    if (piece.length === 0) break;
    bytes.set(piece, offset);
    offset += piece.length;
  }
  return bytes;
}

/** The reader's side of an upload: its requests to one holder, for one version. */
export class ShardClient implements Disposable {
  private constructor(
    readonly peer: Peer,
    private readonly service: StoreService,
    readonly upload: StoreReply<'begin'>,
  ) {}

  static begin(
    { engine, service }: Caller,
    holder: Holder,
    version: string,
    { isServing, selection, slices = new Map() }: Reader,
    timeout: PeerTimeout,
  ): Promise<ShardClient> {
    return talkToHolder(engine, holder, timeout, (peer) => {
      const asked = service.ask(peer, 'begin', {
        version,
        address: isServing ? engine.address : undefined,
        holdingId: holder.holdingId,
        selection,
        slices: [...slices].map(([tensor, { dim, start, end }]) => [tensor, dim, start, end]),
      });
      const client = asked.then((upload) => new ShardClient(peer, service, upload));
      return timeout.race(client).catch((error: unknown) => {
        client.then((late) => late[Symbol.dispose](), ignore);
        throw error;
      });
    });
  }

  /**
   * Whether the error means only that this upload is over: its connection has ended, or the holder has forgotten it, as
   * it does when we are paused for long. The next upload tells whether anything is wrong with the holder.
   */
  wasCutOffBy(error: unknown): boolean {
    return !hasCode(error, 'PROTOCOL_ERROR') && (this.peer.isClosed || hasCode(error, 'CHECKPOINT_NOT_FOUND'));
  }

  ask<Type extends Question>(
    type: Type,
    body: Omit<Body<Requests, Type>, 'uploadId'>,
    parent: Deadline,
  ): Promise<StoreReply<Type>> {
    const request = { ...body, uploadId: this.upload.uploadId } as Body<Requests, Type>;
    return PeerTimeout.run(parent, `a request to ${this.peer.address}`, STALL_LIMIT_MS, (deadline) =>
      this.service.ask(this.peer, type, request, deadline),
    );
  }

  release(leaseId: number): void {
    this.service.ask(this.peer, 'release', { uploadId: this.upload.uploadId, leaseId }).catch(ignore);
  }

  async readManifest(version: string, deadline: Deadline): Promise<Manifest> {
    const bytes = await readInPieces(this.upload.manifestBytes, (offset) => this.ask('manifest', { offset }, deadline));
    if (versionOf(bytes) !== version) throw protocolError('a manifest that is not that of its version');
    return Manifest.decode(bytes);
  }

  [Symbol.dispose](): void {
    this.service.ask(this.peer, 'end', { uploadId: this.upload.uploadId }).catch(ignore);
  }
}
