import {
  FarlaneError,
  finishAll,
  ignore,
  inContext,
  protocolError,
  signalOf,
  type Deadline,
} from '../../core/index.js';
import { ServiceClient, type Grant, type Peer, type Region, type RemoteRegion } from '../../transfer/index.js';
import { MAX_STAGED_PIECES, schemas, SERVICE_NAME } from './messages.js';
import { Table, type Registration } from './table.js';

/** Up to this size, copying the bytes into a request costs less than the round trip in which the owner would fetch them. */
const CARRIED_BYTES = 64 * 2 ** 10;

const client = new ServiceClient(SERVICE_NAME, schemas, { code: 'UNSUPPORTED', what: 'TransferEngine' });

/** The pieces of a transfer at their owner. */
export interface RemotePieces {
  readonly isWrite: boolean;
  readonly addresses: readonly number[];
  readonly lengthAt: (piece: number) => number;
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
}

/** One run of another agent, as the target of our client's transfers. */
export class Target {
  readonly peer: Peer;
  #table: Promise<Table> | undefined;
  /** By the id of the registration. */
  readonly #opened = new Map<number, Promise<RemoteRegion>>();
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
        if (!ids.has(id) && this.#opened.delete(id)) remote.then((each) => each.close()).catch(ignore);
      }
      return new Table(registrations);
    });
    fetching.catch(() => this.#table === fetching && this.forgetTable());
    return (this.#table = fetching);
  }

  /** Throws unless all are registered. A later step of a transfer gives the version that its first has found. */
  async find(pieces: RemotePieces, version: number | undefined, deadline: Deadline): Promise<Found> {
    const { isWrite, addresses, lengthAt } = pieces;
    const findIn = (table: Table): Found => {
      const asOf = version ?? table.version;
      const registrations = addresses.map((address, piece) => table.find(address, lengthAt(piece), isWrite, asOf));
      return { version: asOf, registrations };
    };
    const known = this.#table && (await deadline.race(this.#table));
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

  /** Pieces that are staged at their owner must lie in one slot here. It settles once nothing of ours runs any more. */
  async move(pieces: RemotePieces, local: LocalPieces, found: Found, deadline: Deadline): Promise<void> {
    const direct = new Map<Registration, Map<number, number[]>>();
    const staged: number[] = [];
    found.registrations.forEach((registration, piece) => {
      const [offset, length] = [local.ranges[3 * piece + 1]!, local.ranges[3 * piece + 2]!];
      const address = pieces.addresses[piece]!;
      if (registration.token === undefined) return void staged.push(offset, address, length);
      const byRegion = entryOf(direct, registration, () => new Map<number, number[]>());
      entryOf(byRegion, local.ranges[3 * piece]!, () => []).push(offset, address - registration.address, length);
    });
    const moves = [...direct].flatMap(([registration, byRegion]) =>
      [...byRegion].map(async ([index, ranges]) => {
        const remote = await deadline.race(this.#open(registration));
        const options = { ranges, signal: signalOf(deadline) };
        await remote[pieces.isWrite ? 'writeRanges' : 'readRanges'](local.regions[index]!, options);
      }),
    );
    for (let first = 0; first < staged.length; first += 3 * MAX_STAGED_PIECES) {
      const some = new Float64Array(staged.slice(first, first + 3 * MAX_STAGED_PIECES));
      moves.push(this.#stage(local.regions[0]!, some, pieces.isWrite, found.version, deadline));
    }
    await finishAll(moves);
  }

  #open({ id, token }: Registration): Promise<RemoteRegion> {
    return entryOf(this.#opened, id, () => {
      const opening = this.peer.open(token!);
      opening.catch(() => this.#opened.delete(id));
      return opening;
    });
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
    return entryOf(this.#slotGrants, slot, () => {
      if (this.peer.isClosed) throw new FarlaneError('PEER_UNREACHABLE', `${this.peer.address} has ended`);
      for (const region of this.#slotGrants.keys()) if (region.isClosed) this.#slotGrants.delete(region);
      return slot.grant({ access: 'read-write', to: this.peer });
    });
  }
}

function entryOf<Key, Value>(map: Map<Key, Value>, key: Key, make: () => Value): Value {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}
