// The bytes of the log. A record holds the changes of one write, and counts whole or not at all.
import type { Change } from '../storage/change.js';
import { checksumOf } from './disk-file.js';

/** The words before a record's changes. With its own checksum and position, it can be found behind damage. */
const Header = { ownChecksum: 0, position: 1, bodyWords: 2, checksum: 3, words: 4 } as const;
/** Those before each change's arrays. */
const COUNT_WORDS = 6;

export const EMPTY_RECORD_BYTES = 4 * Header.words;

/** A place between two records. */
export interface LogPosition {
  readonly byteLength: number;
  /** Of the bodies of all records before it. */
  readonly checksum: number;
}

const wordsFor = (byteLength: number): number => Math.ceil(byteLength / 4);

const wordsOf = ({ terms: { starts }, deleted, added, generation }: Change): number =>
  COUNT_WORDS +
  starts.length +
  deleted.length +
  added.length +
  wordsFor(starts.at(-1)!) +
  wordsFor(Buffer.byteLength(generation));

const ownChecksumOf = (log: Uint32Array, at: number, salt: number): number =>
  checksumOf(log.subarray(at + Header.position, at + Header.words), salt);

export function encodeRecord(
  changes: readonly Change[],
  start: LogPosition,
  salt: number,
): { record: Uint32Array; end: LogPosition } {
  const bodyWords = changes.reduce((total, change) => total + wordsOf(change), 0);
  const record = new Uint32Array(Header.words + bodyWords);
  let at: number = Header.words;
  for (const { terms, deleted, added, loadCount, generation } of changes) {
    const [text, digest] = [terms.text.subarray(0, terms.starts.at(-1)), Buffer.from(generation)];
    const counts = [loadCount, terms.starts.length, deleted.length, added.length, text.length, digest.length];
    for (const words of [counts, terms.starts, deleted, added]) {
      record.set(words, at);
      at += words.length;
    }
    for (const bytes of [text, digest]) {
      new Uint8Array(record.buffer, 4 * at, bytes.length).set(bytes);
      at += wordsFor(bytes.length);
    }
  }
  const checksum = checksumOf(record.subarray(Header.words), start.checksum);
  record.set([start.byteLength, bodyWords, checksum], Header.position);
  record[Header.ownChecksum] = ownChecksumOf(record, 0, salt);
  return { record, end: { byteLength: start.byteLength + record.byteLength, checksum } };
}

const hasHeaderAt = (log: Uint32Array, at: number, salt: number): boolean =>
  log[at + Header.position] === (4 * at) >>> 0 &&
  at + Header.words <= log.length &&
  log[at + Header.ownChecksum] === ownChecksumOf(log, at, salt);

/** Adds the record's changes, which are views of the log, and gives its end. Undefined if it is not whole and sound. */
export function decodeRecord(
  log: Uint32Array,
  start: LogPosition,
  salt: number,
  into: Change[],
): LogPosition | undefined {
  const first = start.byteLength / 4;
  if (!hasHeaderAt(log, first, salt)) return undefined;
  let at = first + Header.words;
  const end = at + log[first + Header.bodyWords]!;
  const checksum = log[first + Header.checksum]!;
  if (end > log.length || checksumOf(log.subarray(at, end), start.checksum) !== checksum) return undefined;
  const words = (count: number): Uint32Array => log.subarray(at, (at += count));
  const bytes = (count: number): Buffer => Buffer.from(log.buffer, words(wordsFor(count)).byteOffset, count);
  while (at < end) {
    const counts = words(COUNT_WORDS);
    const [starts, deleted, added] = [words(counts[1]!), words(counts[2]!), words(counts[3]!)];
    const [text, generation] = [bytes(counts[4]!), bytes(counts[5]!).toString()];
    into.push({ terms: { text, starts }, deleted, added, loadCount: counts[0]!, generation });
  }
  return { byteLength: 4 * end, checksum };
}

/** A record is begun only once the one before it is synced, so this shows that the one at `start` was. */
export function hasRecordAfter(log: Uint32Array, start: LogPosition, salt: number): boolean {
  for (let at = start.byteLength / 4 + Header.words; at < log.length; at++) if (hasHeaderAt(log, at, salt)) return true;
  return false;
}
