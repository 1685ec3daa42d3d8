import { FarlaneError } from '../../core/index.js';

/** A range of a client's addresses that peers may reach. */
export interface Registration {
  /** Each is higher than all before it, also for the same address. */
  readonly id: number;
  readonly address: number;
  readonly length: number;
  readonly isReadOnly?: boolean;
  /** Of a grant for exactly this range, if the agent has that memory too. Without one the memory is staged. */
  readonly token?: string;
}

export const showRange = (address: number, length: number): string =>
  `the ${length} bytes at 0x${address.toString(16)}`;

/** What one client has registered at one moment. */
export class Table {
  readonly #sorted: Registration[];
  /** The id of the latest registration. */
  readonly version: number;
  /** Most pieces lie where the one before them did. */
  #lastFound: Registration | undefined;

  /** The oldest comes first. */
  constructor(readonly registrations: readonly Registration[]) {
    this.#sorted = registrations.toSorted((left, right) => left.address - right.address);
    this.version = registrations.at(-1)?.id ?? 0;
  }

  /** A transfer gives the version that it began with, so that it never reaches an address that was registered again. */
  find(address: number, length: number, isWrite: boolean, version: number): Registration {
    const holds = (each: Registration | undefined): each is Registration =>
      each !== undefined && address >= each.address && address + length <= each.address + each.length;
    const found = holds(this.#lastFound) ? this.#lastFound : this.#lastBefore(address);
    if (!holds(found) || !Number.isInteger(address) || !Number.isInteger(length) || length < 0) {
      throw new FarlaneError('OUT_OF_RANGE', `${showRange(address, length)} do not lie within one registered buffer`);
    }
    if (found.id > version) {
      throw new FarlaneError('REGION_GONE', `${showRange(address, length)} were unregistered during the transfer`);
    }
    if (isWrite && found.isReadOnly) {
      throw new FarlaneError('ACCESS_DENIED', `${showRange(address, length)} lie in memory that is read-only`);
    }
    return (this.#lastFound = found);
  }

  /** Gives a registration that runs into the next. */
  findOverlap(): Registration | undefined {
    return this.#sorted.find(
      ({ address, length }, index) => address + length > (this.#sorted[index + 1]?.address ?? Infinity),
    );
  }

  #lastBefore(address: number): Registration | undefined {
    let [low, high] = [0, this.#sorted.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#sorted[middle]!.address <= address) low = middle + 1;
      else high = middle;
    }
    return this.#sorted[low - 1];
  }
}
