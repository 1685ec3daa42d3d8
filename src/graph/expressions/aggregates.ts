import type { AggregateName } from '../model/expression.js';
import { compareForOrder } from './compare.js';
import { checkLength, type Environment } from './environment.js';
import { quotient, sum } from './numbers.js';
import { BLANK, integerOf, stringOf, type Value } from './value.js';

/** The state of one group. DISTINCT and COUNT(*) are the caller's. */
export interface Aggregate {
  add(value: Value | undefined): void;
  result(): Value | undefined;
}

const ZERO = integerOf(0);

class Count implements Aggregate {
  #count = 0;

  add(value: Value | undefined): void {
    if (value) this.#count++;
  }

  result(): Value {
    return integerOf(this.#count);
  }
}

class Sum implements Aggregate {
  #total: Value | undefined = ZERO;
  #count = 0;

  constructor(readonly isAverage: boolean) {}

  add(value: Value | undefined): void {
    this.#total &&= value && sum(this.#total, value);
    this.#count++;
  }

  result(): Value | undefined {
    if (!this.isAverage || this.#count === 0) return this.#total;
    return this.#total && quotient(this.#total, integerOf(this.#count));
  }
}

/** It passes over errors and unbound variables. */
class Choice implements Aggregate {
  #chosen: Value | undefined;

  /** 1 for the greatest, -1 for the least and 0 for the first. */
  constructor(readonly direction: number) {}

  add(value: Value | undefined): void {
    if (value && (!this.#chosen || this.direction * compareForOrder(value, this.#chosen) > 0)) this.#chosen = value;
  }

  result(): Value | undefined {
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

  add(value: Value | undefined): void {
    if (this.#text === undefined || !value || value.kind === BLANK) {
      this.#text = undefined;
      return;
    }
    const separator = this.#isFirst ? '' : this.separator;
    checkLength(this.#text.length + separator.length + value.text.length, this.environment);
    this.#text += separator + value.text;
    this.#isFirst = false;
  }

  result(): Value | undefined {
    return this.#text === undefined ? undefined : stringOf(this.#text);
  }
}

export function createAggregate(name: AggregateName, separator: string, environment: Environment): Aggregate {
  switch (name) {
    case 'count':
      return new Count();
    case 'sum':
    case 'avg':
      return new Sum(name === 'avg');
    case 'max':
      return new Choice(1);
    case 'min':
      return new Choice(-1);
    case 'sample':
      return new Choice(0);
    case 'group_concat':
      return new Concatenation(separator, environment);
  }
}
