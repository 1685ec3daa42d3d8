import { allowBriefly, FarlaneError, finishAll, type Deadline, signalOf } from '../../core/index.js';
import type { Grant, Peer, Region } from '../../transfer/index.js';
import type { CopyQueue } from './copies.js';
import { MAX_REGISTRATIONS } from './messages.js';
import { showRange, Table, type Registration } from './table.js';

/** A peer that has not heard of a change by then only fails a transfer that it could have made. */
const FORGET_LIMIT_MS = 1000;

export interface Range extends Omit<Registration, 'id' | 'token'> {
  /** Where it lies, if the agent has that memory too. */
  readonly shared?: { region: Region; offset: number };
}

/** What the client has registered, and the fence that unregistering is. */
export class Registry {
  table = new Table([]);
  /** By address. One stays until its close has succeeded. */
  readonly #grants = new Map<number, Grant>();
  /** Those that have had the table since something last left it. */
  readonly #readers = new Set<Peer>();
  readonly #copies: CopyQueue;
  readonly #tellToForget: (peer: Peer) => Promise<unknown>;
  #lastId = 0;

  constructor(copies: CopyQueue, tellToForget: (peer: Peer) => Promise<unknown>) {
    this.#copies = copies;
    this.#tellToForget = tellToForget;
  }

  listFor(peer: Peer): Registration[] {
    for (const reader of this.#readers) if (reader.isClosed) this.#readers.delete(reader);
    this.#readers.add(peer);
    return [...this.table.registrations];
  }

  /** All of them, or none. */
  async register(ranges: readonly Range[]): Promise<void> {
    const grants: (Grant | undefined)[] = [];
    try {
      for (const { shared, length } of ranges) {
        grants.push(await shared?.region.grant({ access: 'read-write', offset: shared.offset, length, ownKey: true }));
      }
      const added = ranges.map(({ address, length, isReadOnly }, index) => {
        return { id: ++this.#lastId, address, length, isReadOnly, token: grants[index]?.token };
      });
      this.table = checked(new Table([...this.table.registrations, ...added]));
    } catch (error) {
      await Promise.allSettled(grants.map(async (grant) => grant?.close()));
      throw error;
    }
    grants.forEach((grant, index) => grant && this.#grants.set(ranges[index]!.address, grant));
  }

  /** Once it resolves, no peer touches that memory. If it rejects, it can be called again. */
  async unregister(addresses: readonly number[], deadline: Deadline): Promise<void> {
    const leaving = new Set(addresses);
    this.table = new Table(this.table.registrations.filter(({ address }) => !leaving.has(address)));
    const told = Promise.allSettled([...this.#readers].map(this.#tellToForget));
    this.#readers.clear();
    const closeGrant = async (address: number): Promise<void> => {
      await this.#grants.get(address)?.close({ signal: signalOf(deadline) });
      this.#grants.delete(address);
    };
    await finishAll<unknown>([
      ...addresses.map(closeGrant),
      deadline.race(this.#copies.drained()),
      allowBriefly(told, FORGET_LIMIT_MS, deadline),
    ]);
  }
}

function checked(table: Table): Table {
  if (table.registrations.length > MAX_REGISTRATIONS) {
    throw new FarlaneError('LIMIT_EXCEEDED', `at most ${MAX_REGISTRATIONS} buffers can be registered at once`);
  }
  const overlap = table.findOverlap();
  if (!overlap) return table;
  throw new FarlaneError(
    'NAME_IN_USE',
    `${showRange(overlap.address, overlap.length)} overlap another registered buffer`,
  );
}
