import {
  FarlaneError,
  finishAll,
  hasCode,
  ignore,
  inContext,
  protocolError,
  signalOf,
  type Deadline,
} from '../../core/index.js';
import { ServiceClient, type Grant, type Peer, type Region, type RemoteRegion } from '../../transfer/index.js';
import type { Pieces } from '../pieces.js';
import { MAX_STAGED_PIECES, schemas, SERVICE_NAME } from './messages.js';
import { Table, type Registration } from './table.js';

/** Up to this size, copying the bytes into a request costs less than the round trip in which the owner would fetch them. */
const CARRIED_BYTES = 64 * 2 ** 10;

const client = new ServiceClient(SERVICE_NAME, schemas, { code: 'UNSUPPORTED', what: 'TransferEngine' });

/** The pieces of a transfer at their owner. */
export interface RemotePieces extends Pieces {
  readonly isWrite: boolean;
}

/** Where pieces lie at their owner, as of one version of its table. */
export interface Found {
  readonly version: number;
  readonly registrations: readonly Registration[];
}

/** And where they lie here: for each, the index of its region, its offset and its length. */
export interface LocalPieces {
  readonly regions: readonly Region[];
  readonly ranges: Float64Array;
  readonly isSlot: boolean;
}

/** One run of another agent, as the target of our client's transfers. */
export class Target {
  readonly peer: Peer;
  /** A promise while it is being fetched. */
  #table: Table | Promise<Table> | undefined;
  /** By the id of the registration. */
  readonly #opened = new Map<number, Promise<RemoteRegion | undefined>>();
  /** A slot keeps its grant from one transfer to the next. The client never uses one again whose transfer has failed. */
  readonly #slotGrants = new Map<Region, Promise<Grant>>();

  constructor(peer: Peer) {
    this.peer = peer;
    void peer.closed.then(() =>
      this.#slotGrants.forEach((grant) => void grant.then((each) => each.close()).catch(ignore)),
    );
  }

  forgetTable(): void {
    this.#table = undefined;
  }

  /** As it is now. */
  fetchTable(): Promise<Table> {
    const fetching = client.ask(this.peer, 'list', {}, undefined).then(({ registrations }) => {
      const ids = new Set(registrations.map(({ id }) => id));
      for (const [id, remote] of this.#opened) {
        if (!ids.has(id) && this.#opened.delete(id)) remote.then((each) => each?.close()).catch(ignore);
      }
      return new Table(registrations);
    });
    fetching.then(
      (table) => this.#table === fetching && (this.#table = table),
      () => this.#table === fetching && this.forgetTable(),
    );
    return (this.#table = fetching);
  }

  /** Throws unless all are registered. A later step of a transfer gives the version that its first has found. */
  async find(pieces: RemotePieces, version: number | undefined, deadline: Deadline): Promise<Found> {
    const { isWrite, addresses, lengths } = pieces;
    const findIn = (table: Table): Found => {
      const asOf = version ?? table.version;
      const registrations = addresses.map((address, piece) => table.find(address, lengths[piece]!, isWrite, asOf));
      return { version: asOf, registrations };
    };
    deadline.throwIfExpired();
    const known = this.#table instanceof Promise ? await deadline.race(this.#table) : this.#table;
    try {
      if (known) return findIn(known);
    } catch {
      // The owner tells us only of what leaves its table.
    }
    const table = await deadline.race(this.fetchTable());
    try {
      return findIn(table);
    } catch (error) {
      throw inContext(`at ${this.peer.address}`, error);
    }
  }

  /**
   * It settles once nothing of ours runs any more. An owner that is stopped in mid-copy cannot be fenced, so it is let into
   * nothing but a slot, which can be dropped. Gives false if the pieces must first be put in one.
   */
  async move(pieces: RemotePieces, local: LocalPieces, found: Found, deadline: Deadline): Promise<boolean> {
    const granted = [...new Set(found.registrations.filter(({ token }) => token !== undefined))];
    const open = async (each: Registration) => [each, await this.#open(each)] as const;
    const remotes = new Map(granted.length > 0 ? await deadline.race(Promise.all(granted.map(open))) : []);
    const direct = new Map<RemoteRegion, Map<number, number[]>>();
    const staged: number[] = [];
    found.registrations.forEach((registration, piece) => {
      const offset = local.ranges[3 * piece + 1]!;
      const length = pieces.lengths[piece]!;
      const address = pieces.addresses[piece]!;
      const remote = remotes.get(registration);
      if (!remote) return void staged.push(offset, address, length);
      const byRegion = entryOf(direct, remote, () => new Map<number, number[]>());
      entryOf(byRegion, local.ranges[3 * piece]!, () => []).push(offset, address - registration.address, length);
    });
    if (staged.length > 0 && !local.isSlot) return false;
    const moves = [...direct].flatMap(([remote, byRegion]) =>
      [...byRegion].map(async ([index, ranges]) => {
        const options = { ranges, signal: signalOf(deadline) };
        await remote[pieces.isWrite ? 'writeRanges' : 'readRanges'](local.regions[index]!, options);
      }),
    );
    for (let first = 0; first < staged.length; first += 3 * MAX_STAGED_PIECES) {
      const some = new Float64Array(staged.slice(first, first + 3 * MAX_STAGED_PIECES));
      moves.push(this.#stage(local.regions[0]!, some, pieces.isWrite, found.version, deadline));
    }
    try {
      await finishAll(moves);
      return true;
    } catch (error) {
      // Our own memory is a GPU's, and the peer is not reached by RDMA.
      if (!local.isSlot && hasCode(error, 'UNSUPPORTED')) return false;
      throw error;
    }
  }

  /** Gives nothing for a GPU's memory that no card of ours reaches, which its owner then stages. */
  #open({ id, token }: Registration): Promise<RemoteRegion | undefined> {
    return entryOf(this.#opened, id, () =>
      this.peer.open(token!).catch((error: unknown) => {
        if (hasCode(error, 'UNSUPPORTED')) return undefined;
        this.#opened.delete(id);
        throw error;
      }),
    );
  }

  async #stage(
    slot: Region,
    pieces: Float64Array,
    isWrite: boolean,
    version: number,
    deadline: Deadline,
  ): Promise<void> {
    const count = pieces.length / 3;
    const list = new Uint8Array(pieces.buffer);
    const request = { isWrite, version, count, bytes: list };
    const signal = signalOf(deadline);
    let byteLength = 0;
    for (let at = 2; at < pieces.length; at += 3) byteLength += pieces[at]!;
    const isOneRun = pieces.at(-3)! + pieces.at(-1)! === pieces[0]! + byteLength;
    if (!isOneRun || byteLength > CARRIED_BYTES) {
      const { token } = await this.#grantOf(slot);
      return void (await client.ask(this.peer, 'stage', { ...request, token }, signal));
    }
    const run = slot.view(pieces[0], byteLength);
    const { bytes } = await client.ask(
      this.peer,
      'stage',
      isWrite ? { ...request, bytes: Buffer.concat([list, run]) } : request,
      signal,
    );
    if (isWrite) return;
    if (bytes?.length !== byteLength) throw protocolError(`${bytes?.length} bytes for a read of ${byteLength}`);
    run.set(bytes);
  }

  #grantOf(slot: Region): Promise<Grant> {
    for (const [region, grant] of this.#slotGrants) {
      if (!region.isClosed) continue;
      this.#slotGrants.delete(region);
      grant.then(({ token }) => client.ask(this.peer, 'drop', { token }, undefined)).catch(ignore);
    }
    return entryOf(this.#slotGrants, slot, () => {
      if (this.peer.isClosed) throw new FarlaneError('PEER_UNREACHABLE', `${this.peer.address} has ended`);
      return slot.grant({ access: 'read-write', to: this.peer });
    });
  }
}

function entryOf<Key, Value>(map: Map<Key, Value>, key: Key, make: () => Value): Value {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}
