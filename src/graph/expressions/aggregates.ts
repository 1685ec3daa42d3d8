import type { AggregateName } from '../query/plan.js';
import { addToTotal, divideValues } from './arithmetic.js';
import { Cell, ERROR, Kind } from './cells/cell.js';
import { calculate, orderCells } from './cells/operators.js';
import { checkLength, type Environment } from './environment.js';
import { BLANK, detached, integerOf, stringOf, type Value } from './value.js';

/** The state of one group. DISTINCT and COUNT are the caller's. */
export interface Aggregate {
  /** Gives the bytes of the heap that it now holds more than before. */
  add(cell: Cell): number;
  result(): Cell;
}

/** V8 joins strings by linking them. */
const LINK_BYTES = 96;

class Sum implements Aggregate {
  /** The total, for as long as a cell can hold it exactly. */
  #small: Cell | undefined = new Cell().set(Kind.integer, 0);
  #total: Value | undefined;
  #count = 0;
  #size = 0;

  constructor(
    readonly isAverage: boolean,
    readonly environment: Environment,
  ) {}

  add(cell: Cell): number {
    const small = this.#small;
    this.#count++;
    if (small) {
      if (calculate('+', small, cell, small) === small) return 0;
      this.#total = small.toValue(this.environment);
      this.#small = undefined;
    }
    const value = this.#total && cell.toValue(this.environment);
    this.#total = value && addToTotal(this.#count === 1 ? undefined : this.#total, value);
    const sizeBefore = this.#size;
    this.#size = this.#total?.size ?? 0;
    return this.#size - sizeBefore;
  }

  result(): Cell {
    if (!this.isAverage || this.#count === 0) return this.#small ?? new Cell().setValue(this.#total);
    const count = new Cell().set(Kind.integer, this.#count);
    if (this.#small && calculate('/', this.#small, count, count) === count) return count;
    const total = this.#small?.toValue(this.environment) ?? this.#total;
    return new Cell().setValue(total && divideValues(total, integerOf(this.#count)));
  }
}

/** It passes over errors and unbound variables. */
class Choice implements Aggregate {
  #chosen = ERROR;
  #bytes = 0;

  /** `direction` is 1 for the greatest, -1 for the least and 0 for the first. */
  constructor(
    readonly direction: number,
    readonly environment: Environment,
  ) {}

  add(cell: Cell): number {
    const { direction, environment } = this;
    if (cell.kind === Kind.error) return 0;
    if (this.#chosen !== ERROR && (!direction || direction * orderCells(cell, this.#chosen, environment) <= 0))
      return 0;
    const bytesBefore = this.#bytes;
    this.#chosen = cell.keep(environment);
    this.#bytes = this.#chosen.byteLength;
    return this.#bytes - bytesBefore;
  }

  result(): Cell {
    return this.#chosen;
  }
}

class Concatenation implements Aggregate {
  #text: string | undefined = '';
  #isFirst = true;

  constructor(
    readonly separator: string,
    readonly environment: Environment,
  ) {}

  add(cell: Cell): number {
    const value = cell.toValue(this.environment);
    if (this.#text === undefined || !value || value.kind === BLANK) {
      this.#text = undefined;
      return 0;
    }
    const separator = this.#isFirst ? '' : this.separator;
    checkLength(this.#text.length + separator.length + value.text.length, this.environment);
    const kept = detached(value);
    this.#text += separator + kept.text;
    this.#isFirst = false;
    return LINK_BYTES + 2 * (separator.length + kept.key!.length);
  }

  result(): Cell {
    return this.#text === undefined ? ERROR : new Cell().setValue(stringOf(this.#text));
  }
}

export function createAggregate(
  name: Exclude<AggregateName, 'count'>,
  separator: string,
  environment: Environment,
): Aggregate {
  switch (name) {
    case 'sum':
    case 'avg':
      return new Sum(name === 'avg', environment);
    case 'max':
      return new Choice(1, environment);
    case 'min':
      return new Choice(-1, environment);
    case 'sample':
      return new Choice(0, environment);
    case 'group_concat':
      return new Concatenation(separator, environment);
  }
}
