import { signalOf, type Body, type Deadline, type Reply } from '../../core/index.js';
import { askHandler, ServiceClient, type Peer, type Region, type RemoteRegion } from '../../transfer/index.js';
import type { KeyList } from '../keys.js';
import { holderRequests, NO_SUCH_HOLDER } from '../protocol/messages.js';
import {
  Found,
  FREED_MARK_BYTES,
  handlerNameOf,
  Listing,
  LookupFlag,
  packForNow,
  readFreedMark,
  regionNameOf,
  serviceNameOf,
  unpack,
  type Packet,
  type PacketType,
} from '../protocol/packets.js';
import { Placement } from './placement.js';

type Requests = typeof holderRequests;

const MARK_RANGE = Float64Array.of(0, 0, FREED_MARK_BYTES);

/** The requests and reads by which one engine uses a holder. */
export class HolderConnection {
  readonly peer: Peer;
  readonly #service: ServiceClient<Requests>;
  readonly #handlerNames: Record<PacketType, string>;
  readonly #regionName: string;
  #pool: RemoteRegion | undefined;
  #view: Placement | undefined;

  constructor(peer: Peer, holderId: string) {
    this.peer = peer;
    this.#service = new ServiceClient(serviceNameOf(holderId), holderRequests, NO_SUCH_HOLDER);
    this.#regionName = regionNameOf(holderId);
    const [lookup, put, offer] = (['lookup', 'put', 'offer'] as const).map((type) => handlerNameOf(holderId, type));
    this.#handlerNames = { lookup: lookup!, put: put!, offer: offer! };
  }

  ask<Type extends keyof Requests>(
    type: Type,
    body: Body<Requests, Type>,
    deadline: Deadline,
  ): Promise<Reply<Requests, Type>> {
    return this.#service.ask(this.peer, type, body, signalOf(deadline));
  }

  async send(type: PacketType, packet: Buffer, deadline: Deadline): Promise<Packet> {
    return unpack(await askHandler(this.peer, this.#handlerNames[type], packet, signalOf(deadline), NO_SUCH_HOLDER));
  }

  async lookUp(keys: KeyList, flags: number, deadline: Deadline): Promise<Listing> {
    const { numbers } = await this.send('lookup', packForNow([flags], keys), deadline);
    return new Listing(numbers, keys.count, (flags & LookupFlag.wantsPieces) !== 0);
  }

  /** The holders that it knows, which it has said to have that digest. */
  async view(digest: number, deadline: Deadline): Promise<Placement> {
    if (this.#view?.digest !== digest) this.#view = new Placement((await this.ask('view', {}, deadline)).holders);
    return this.#view;
  }

  /** The bytes count only once `findChanged` has passed them. */
  async read(local: Region | Uint8Array, ranges: Float64Array, deadline: Deadline, background = false): Promise<void> {
    const signal = signalOf(deadline);
    const pool = (this.#pool ??= await this.peer.region(this.#regionName, { follow: false, signal }));
    if (ranges.length > 3) return pool.readRanges(local, { ranges, background, signal });
    return pool.read(local, { localOffset: ranges[0], remoteOffset: ranges[1], length: ranges[2], background, signal });
  }

  /** After the listing's values at these positions have been read: those that did not stand throughout. */
  async findChanged(keys: KeyList, listing: Listing, positions: number[], deadline: Deadline): Promise<number[]> {
    const mark = Buffer.allocUnsafe(FREED_MARK_BYTES);
    await this.read(mark, MARK_RANGE, deadline);
    if (readFreedMark(mark) < listing.stamp) return [];
    const now = await this.lookUp(keys.pick(positions), 0, deadline);
    return positions.filter(
      (position, index) => now.foundOf(index) !== Found.value || now.versionOf(index) !== listing.versionOf(position),
    );
  }
}
