import { inspect, types } from 'node:util';
import { FarlaneError } from './errors.js';

/** Errors end up in logs, so memory is shown by its type and size, and any other object by its type. */
function describeValue(value: unknown): string {
  if (ArrayBuffer.isView(value) || types.isAnyArrayBuffer(value)) {
    return `[${value.constructor.name} of ${value.byteLength} bytes]`;
  }
  return inspect(value, { depth: -1, customInspect: false, maxStringLength: 60, breakLength: Infinity });
}

export function invalid(name: string, expected: string, value: unknown, hint?: string): FarlaneError {
  return new FarlaneError('INVALID_ARGUMENT', `${name} must be ${expected}, not ${describeValue(value)}`, { hint });
}

/** For where a Uint8Array is wanted. Tensors come as other kinds of memory, which need only a view. */
export function notBytes(name: string, expected: string, value: unknown): FarlaneError {
  const view = ArrayBuffer.isView(value)
    ? 'new Uint8Array(array.buffer, array.byteOffset, array.byteLength)'
    : types.isAnyArrayBuffer(value) && 'new Uint8Array(buffer)';
  return invalid(name, expected, value, view ? `Pass ${view}, which copies nothing.` : undefined);
}

/** A detached buffer looks empty, and moving nothing would pass for success. */
export function checkAttached(name: string, bytes: ArrayBufferView): void {
  if (bytes.byteLength > 0) return;
  try {
    new Uint8Array(bytes.buffer, 0, 0);
  } catch {
    throw new FarlaneError('INVALID_ARGUMENT', `${name} is a view of a buffer that has been detached`);
  }
}

/** For a message, a request or a reply. */
export function checkPayload(
  name: string,
  value: unknown,
  expected = 'a string or a Uint8Array',
): asserts value is string | Uint8Array {
  if (typeof value === 'string') return;
  if (!types.isUint8Array(value)) throw notBytes(name, expected, value);
  checkAttached(name, value);
}

/** Of a union, the keys of all its members. */
type KeysOf<Options> = Options extends unknown ? keyof Options & string : never;
type NoneMissing<Missing> = [Missing] extends [never] ? unknown : { missing: Missing };

/** The names that an options object may have. A misspelt option would otherwise be a silent default. */
export class OptionNames {
  readonly #names: ReadonlySet<string>;

  private constructor(names: readonly string[]) {
    this.#names = new Set(names);
  }

  /**
   * `OptionNames.of<WaitOptions>()(['signal', 'timeoutMs'])` compiles only if the list has exactly the keys of the type.
   * It takes two calls because TypeScript cannot infer one type argument while another is given.
   */
  static of<Options>() {
    return <Name extends KeysOf<Options>>(
      names: readonly Name[] & NoneMissing<Exclude<KeysOf<Options>, Name>>,
    ): OptionNames => new OptionNames(names);
  }

  check(options: unknown, what = 'the options'): void {
    if (typeof options !== 'object' || options === null || Array.isArray(options)) {
      throw invalid(what, 'an object', options);
    }
    for (const name in options) {
      if (this.#names.has(name)) continue;
      const known = [...this.#names].join(', ');
      throw new FarlaneError('INVALID_ARGUMENT', `unknown option ${JSON.stringify(name)}; the known ones are ${known}`);
    }
  }
}

export function wholeNumber(name: string, value: unknown, minimum = 0, maximum = Number.MAX_SAFE_INTEGER): number {
  if (Number.isInteger(value) && (value as number) >= minimum && (value as number) <= maximum) return value as number;
  const range = maximum === Number.MAX_SAFE_INTEGER ? `${minimum} or more` : `from ${minimum} to ${maximum}`;
  throw invalid(name, `a whole number, ${range}`, value);
}

export function wholeNumberOr(fallback: number, name: string, value: unknown): number {
  return value === undefined ? fallback : wholeNumber(name, value);
}

export function optional<Value>(value: unknown, read: (value: unknown) => Value): Value | undefined {
  return value === undefined ? undefined : read(value);
}

export function flagOr(fallback: boolean, name: string, value: unknown): boolean {
  if (value === undefined) return fallback;
  if (typeof value !== 'boolean') throw invalid(name, 'true or false', value);
  return value;
}

export function checkFunction(name: string, value: unknown): void {
  if (typeof value !== 'function') throw invalid(name, 'a function', value);
}

export function oneOf<const Choice extends string>(name: string, value: unknown, choices: readonly Choice[]): Choice {
  if (choices.includes(value as Choice)) return value as Choice;
  throw invalid(name, choices.map((choice) => `'${choice}'`).join(' or '), value);
}

export function text(name: string, value: unknown, maxLength: number): string {
  if (typeof value === 'string' && value.length > 0 && value.length <= maxLength) return value;
  throw invalid(name, `a string of 1 to ${maxLength} characters`, value);
}

export function listOf<Item>(name: string, value: unknown, readItem: (item: unknown) => Item): Item[] {
  if (!Array.isArray(value) || value.length === 0) throw invalid(name, 'an array that is not empty', value);
  return Array.from(value, readItem);
}

export function checkRange(what: string, offset: number, length: number, byteLength: number): void {
  if (offset + length <= byteLength) return;
  const message = `bytes ${offset} to ${offset + length} lie outside ${what}, which has ${byteLength}`;
  throw new FarlaneError('OUT_OF_RANGE', message);
}
