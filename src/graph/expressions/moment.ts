import { withoutTrailingZeros } from './decimal.js';

/** An xsd:dateTime, or the start of an xsd:date. */
export interface Moment {
  readonly year: number;
  readonly month: number;
  readonly day: number;
  readonly hours: number;
  readonly minutes: number;
  readonly seconds: number;
  /** The digits after the point, without zeros at the end. */
  readonly fraction: string;
  /** As written, or empty. */
  readonly zone: string;
  readonly zoneMinutes: number;
  /** Without a zone, as if it were UTC. */
  readonly epochSeconds: number;
}

// With years of at most eight digits, the seconds are safe integers.
const PATTERN =
  /^(-?(?:[1-9]\d{4,7}|\d{4}))-(\d\d)-(\d\d)(?:T(\d\d):([0-5]\d):([0-5]\d)(?:\.(\d+))?)?(Z|[+-](?:(?:0\d|1[0-3]):[0-5]\d|14:00))?$/;
const DAY_SECONDS = 86_400;
const WIDEST_ZONE_SECONDS = 14 * 3600;
/** The calendar repeats after 400 years, which brings any year within the reach of Date. */
const CYCLE_YEARS = 400;
const CYCLE_SECONDS = 146_097 * DAY_SECONDS;

export function parseMoment(text: string, hasTime: boolean): Moment | undefined {
  const match = PATTERN.exec(text);
  if (!match || (match[4] !== undefined) !== hasTime) return undefined;
  const field = (index: number): number => Number(match[index] ?? 0);
  const [month, day, hours, minutes, seconds] = [field(2), field(3), field(4), field(5), field(6)];
  const fraction = withoutTrailingZeros(match[7] ?? '');
  if (hours > 24 || (hours === 24 && (minutes > 0 || seconds > 0 || fraction))) return undefined;

  const cycles = Math.floor((field(1) - 2000) / CYCLE_YEARS);
  const date = new Date(Date.UTC(field(1) - cycles * CYCLE_YEARS, month - 1, day));
  if (date.getUTCMonth() !== month - 1) return undefined;
  date.setUTCHours(hours, minutes, seconds);

  const zone = match[8] ?? '';
  const zoneMinutes = (zone[0] === '-' ? -1 : 1) * (Number(zone.slice(1, 3)) * 60 + Number(zone.slice(4)));
  return {
    year: date.getUTCFullYear() + cycles * CYCLE_YEARS,
    month: date.getUTCMonth() + 1,
    day: date.getUTCDate(),
    hours: hours % 24,
    minutes,
    seconds,
    fraction,
    zone,
    zoneMinutes,
    epochSeconds: date.getTime() / 1000 + cycles * CYCLE_SECONDS - zoneMinutes * 60,
  };
}

export function orderMoments(one: Moment, other: Moment, shiftSeconds = 0): number {
  const difference = one.epochSeconds + shiftSeconds - other.epochSeconds;
  return difference || (one.fraction === other.fraction ? 0 : one.fraction < other.fraction ? -1 : 1);
}

/** XML Schema's partial order: there is no answer if it would depend on a zone that one of the two lacks. */
export function compareMoments(one: Moment, other: Moment): number | undefined {
  if (!one.zone === !other.zone) return orderMoments(one, other);
  if (orderMoments(one, other, WIDEST_ZONE_SECONDS) < 0) return -1;
  return orderMoments(one, other, -WIDEST_ZONE_SECONDS) > 0 ? 1 : undefined;
}

export function formatMoment(moment: Moment, hasTime: boolean): string {
  const pad = (number: number, length = 2): string => String(Math.abs(number)).padStart(length, '0');
  const date = `${moment.year < 0 ? '-' : ''}${pad(moment.year, 4)}-${pad(moment.month)}-${pad(moment.day)}`;
  const time = `T${pad(moment.hours)}:${pad(moment.minutes)}:${pad(moment.seconds)}`;
  const zone = moment.zone && moment.zoneMinutes === 0 ? 'Z' : moment.zone;
  return date + (hasTime ? time + (moment.fraction && `.${moment.fraction}`) : '') + zone;
}

/** As an xsd:dayTimeDuration. */
export function formatZone({ zoneMinutes }: Moment): string {
  if (zoneMinutes === 0) return 'PT0S';
  const hours = Math.floor(Math.abs(zoneMinutes) / 60);
  const minutes = Math.abs(zoneMinutes) % 60;
  return `${zoneMinutes < 0 ? '-' : ''}PT${hours ? `${hours}H` : ''}${minutes ? `${minutes}M` : ''}`;
}
