import type { LatencySummary } from '../core/index.js';

export const KIB = 2 ** 10;
export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

/** Reads `64k` and `64KiB` as powers of 1024 and `64kB` as powers of 1000, like `dd`. Undefined if it is no size. */
export function parseSize(text: string): number | undefined {
  const match = /^(\d+(?:\.\d+)?|\.\d+) ?(?:([kmgt])(i|ib|b)?|b)?$/.exec(text.trim().toLowerCase());
  if (!match) return undefined;
  const [, digits, prefix, suffix] = match;
  const power = prefix ? 'kmgt'.indexOf(prefix) + 1 : 0;
  const bytes = Number(digits) * (suffix === 'b' ? 1000 : 1024) ** power;
  if (power === 0 && !Number.isInteger(bytes)) return undefined;
  const wholeBytes = Math.round(bytes);
  return Number.isSafeInteger(wholeBytes) ? wholeBytes : undefined;
}

/** Three significant digits, without an exponent. */
export function formatNumber(value: number): string {
  // The first use of a locale takes as long as connecting does.
  if (value >= 0.001 && value < 999) return String(Number(value.toPrecision(3)));
  return value === 0 ? '0' : value.toLocaleString('en-US', { maximumSignificantDigits: 3 });
}

function scale(value: number, step: number, units: readonly string[]): string {
  let power = 0;
  while (power < units.length - 1 && value >= step ** (power + 1)) power++;
  const scaled = value / step ** power;
  const digits = scaled >= 100 ? Math.round(scaled).toString() : formatNumber(scaled);
  return `${digits} ${units[power]}`.trimEnd();
}

export function formatSize(bytes: number): string {
  return scale(bytes, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB']);
}

export function formatThroughput(bytesPerSecond: number): string {
  return scale(bytesPerSecond, 1000, ['B/s', 'kB/s', 'MB/s', 'GB/s']);
}

export function formatCount(count: number): string {
  return scale(count, 1000, ['', 'k', 'M', 'G']);
}

export function formatDuration(microseconds: number): string {
  return scale(microseconds, 1000, ['µs', 'ms', 's']);
}

export function formatLatencies({ p50, p90, p99, p999, max }: LatencySummary): string {
  const percentiles = Object.entries({ p50, p90, p99, 'p99.9': p999, max });
  return percentiles.map(([name, value]) => `${name} ${formatDuration(value)}`).join(', ');
}

export function formatTimeLeft(seconds: number): string {
  const whole = Math.ceil(seconds);
  const pad = (count: number): string => String(Math.floor(count) % 60).padStart(2, '0');
  const minutes = whole < 3600 ? Math.floor(whole / 60) : `${Math.floor(whole / 3600)}:${pad(whole / 60)}`;
  return `${minutes}:${pad(whole)}`;
}

export function formatQuantity(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
