import { FarlaneError } from '../../core/index.js';

/** `units / 10 ** scale`, where `scale` is as small as it can be, and never negative. */
export interface Decimal {
  readonly units: bigint;
  readonly scale: number;
}

const MAX_DIGITS = 10_000;
/** Reading takes more than linear time, and nothing can interrupt it. */
const MAX_READ_DIGITS = 100_000;
const TOO_LARGE = 10n ** BigInt(MAX_DIGITS);
const TOO_SMALL = -TOO_LARGE;
const QUOTIENT_DIGITS = 18;
const smallPowers = Array.from({ length: 64 }, (_, exponent) => 10n ** BigInt(exponent));

const power = (exponent: number): bigint => smallPowers[exponent] ?? 10n ** BigInt(exponent);
const unitsAt = ({ units, scale }: Decimal, wanted: number): bigint =>
  scale === wanted ? units : units * power(wanted - scale);
const digitsOf = (units: bigint): string => String(units < 0n ? -units : units);

function limited(units: bigint, scale: number): Decimal {
  if (units >= TOO_LARGE || units <= TOO_SMALL || scale > MAX_DIGITS) {
    throw new FarlaneError('LIMIT_EXCEEDED', `the request computes a number of more than ${MAX_DIGITS} digits`, {
      hint: 'Cast an operand to xsd:double.',
    });
  }
  // A quotient that comes out even has many zeros.
  for (; scale >= 8 && units % 100_000_000n === 0n; scale -= 8) units /= 100_000_000n;
  for (; scale > 0 && units % 10n === 0n; scale--) units /= 10n;
  return { units, scale };
}

export function withoutTrailingZeros(digits: string): string {
  let end = digits.length;
  while (digits[end - 1] === '0') end--;
  return digits.slice(0, end);
}

export const wholeOf = (units: bigint): Decimal => ({ units, scale: 0 });

/** `digits` may have a sign. */
export function parseWhole(digits: string): bigint {
  if (digits.length <= MAX_READ_DIGITS) return BigInt(digits);
  throw new FarlaneError('LIMIT_EXCEEDED', `the request reads a number of more than ${MAX_READ_DIGITS} digits`);
}

/** `text` is a valid xsd:decimal, perhaps with an exponent as JavaScript writes it. */
export function parseDecimal(text: string): Decimal {
  const [mantissa = '', exponent = '0'] = text.split('e');
  const [whole = '', padded = ''] = mantissa.replace(/^[+-]/, '').split('.');
  const fraction = withoutTrailingZeros(padded);
  const units = text[0] === '-' ? -parseWhole(whole + fraction) : parseWhole(whole + fraction);
  const scale = fraction.length - Number(exponent);
  return scale < 0 ? { units: units * power(-scale), scale: 0 } : { units, scale };
}

export function formatDecimal({ units, scale }: Decimal): string {
  if (scale === 0) return String(units);
  const digits = digitsOf(units).padStart(scale + 1, '0');
  return `${units < 0n ? '-' : ''}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}

/** At least as many as it has, and quickly found. */
export function digitCountOf({ units, scale }: Decimal): number {
  const isShort = units < smallPowers[20]! && units > -smallPowers[20]!;
  return Math.max(scale, isShort ? 20 : Math.ceil(units.toString(16).length * Math.log10(16)));
}

/** The nearest double. */
export function approximate({ units, scale }: Decimal): number {
  const whole = Number(units);
  if (scale === 0) return whole;
  return scale <= 22 && Number.isSafeInteger(whole) ? whole / Number(power(scale)) : Number(`${units}e-${scale}`);
}

/** All the digits of a finite double. */
export function expand(number: number): Decimal {
  let scale = 0;
  for (; !Number.isInteger(number); scale++) number *= 2;
  return { units: BigInt(number) * 5n ** BigInt(scale), scale };
}

export function compareDecimals(one: Decimal, other: Decimal): number {
  const scale = Math.max(one.scale, other.scale);
  return Math.sign(Number(unitsAt(one, scale) - unitsAt(other, scale)));
}

export const negate = ({ units, scale }: Decimal): Decimal => ({ units: -units, scale });
export const truncate = ({ units, scale }: Decimal): Decimal => ({ units: units / power(scale), scale: 0 });

export function floor(decimal: Decimal): Decimal {
  if (decimal.scale === 0) return decimal;
  return { units: truncate(decimal).units - (decimal.units < 0n ? 1n : 0n), scale: 0 };
}

export function add(one: Decimal, other: Decimal): Decimal {
  const scale = Math.max(one.scale, other.scale);
  return limited(unitsAt(one, scale) + unitsAt(other, scale), scale);
}

/** A half goes up, also below zero. */
export const round = (decimal: Decimal): Decimal => floor(add(decimal, { units: 5n, scale: 1 }));

export const multiply = (one: Decimal, other: Decimal): Decimal =>
  limited(one.units * other.units, one.scale + other.scale);

/** Keeps at least 18 digits after the point, and 18 that are significant. */
export function divide(one: Decimal, other: Decimal): Decimal | undefined {
  if (other.units === 0n) return undefined;
  const magnitude = ({ units, scale }: Decimal): number => digitsOf(units).length - scale;
  const scale = Math.max(one.scale, QUOTIENT_DIGITS) + Math.max(0, magnitude(other) - magnitude(one));
  return limited(unitsAt(one, scale + other.scale) / other.units, scale);
}
