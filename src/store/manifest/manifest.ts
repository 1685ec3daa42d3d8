import { createHash } from 'node:crypto';
import * as v from 'valibot';
import { decodeJson, FarlaneError, listUpTo, printable, protocolError, whole } from '../../core/index.js';
import { storeLimits } from '../limits.js';
import type { Checkpoint } from '../types.js';
import { encodeFiles, filesSchema } from './entries.js';
import { Layout } from './layout.js';
import { problemWithPaths } from './paths.js';

const MAGIC = Buffer.from('FLCK');
const FORMAT_VERSION = 2;
const HEAD_BYTES = 12;
export const DIGEST_BYTES = 16;
/** A shard's record is its digest, and then this much of the digest of its beginning. */
export const PREFIX_DIGEST_BYTES = 4;
export const RECORD_BYTES = DIGEST_BYTES + PREFIX_DIGEST_BYTES;
export const VERSION_DIGITS = 24;

export const checkpointName = v.pipe(v.string(), v.minLength(1), v.maxLength(storeLimits.nameLength));
/** The most that a Date holds. */
export const timeMs = whole(8.64e15);

const indexSchema = v.object({
  name: checkpointName,
  publishedAtMs: timeMs,
  amendedAtMs: v.optional(timeMs),
  step: v.optional(whole()),
  shardBytes: v.pipe(whole(storeLimits.maxShardBytes), v.minValue(1)),
  files: filesSchema,
  folders: listUpTo(storeLimits.entries, v.string()),
});

export type Title = Pick<Checkpoint, 'name' | 'publishedAtMs' | 'amendedAtMs' | 'step'>;

export const versionOf = (bytes: Buffer): string =>
  createHash('sha256').update(bytes).digest('hex').slice(0, VERSION_DIGITS);

/** All that is needed to check one version of a checkpoint. docs/wire-format.md has its bytes. */
export class Manifest {
  readonly checkpoint: Readonly<Checkpoint>;
  /** Shard after shard. */
  readonly records: Buffer;

  private constructor(
    readonly bytes: Buffer,
    readonly layout: Layout,
    { name, publishedAtMs, amendedAtMs, step }: Title,
  ) {
    const { byteLength, files, shardCount } = layout;
    const dates = { publishedAtMs, ...(amendedAtMs !== undefined && { amendedAtMs }) };
    this.checkpoint = {
      name,
      version: versionOf(bytes),
      ...(step !== undefined && { step }),
      ...dates,
      byteLength,
      fileCount: files.length,
    };
    this.records = bytes.subarray(bytes.length - shardCount * RECORD_BYTES);
  }

  static create(title: Title, layout: Layout, records: Buffer): Manifest {
    const { name, publishedAtMs, amendedAtMs, step } = title;
    const { shardBytes, folders } = layout;
    const files = encodeFiles(layout.files);
    const index = Buffer.from(JSON.stringify({ name, publishedAtMs, amendedAtMs, step, shardBytes, files, folders }));
    const head = Buffer.concat([MAGIC], HEAD_BYTES);
    head.writeUInt32LE(FORMAT_VERSION, 4);
    head.writeUInt32LE(index.length, 8);
    const bytes = Buffer.concat([head, index, records]);
    if (bytes.length > storeLimits.manifestBytes) {
      const message = `its manifest has ${bytes.length} bytes; the limit is ${storeLimits.manifestBytes}`;
      throw new FarlaneError('LIMIT_EXCEEDED', message);
    }
    return new Manifest(bytes, layout, title);
  }

  /** The bytes come from a peer, or from a folder's record. */
  static decode(bytes: Buffer, { minShardBytes }: { minShardBytes: number } = storeLimits): Manifest {
    if (bytes.length < HEAD_BYTES || !bytes.subarray(0, 4).equals(MAGIC)) throw protocolError('no manifest');
    const format = bytes.readUInt32LE(4);
    // Format 1 lacks only steps and what files hold.
    if (format < 1 || format > FORMAT_VERSION) {
      const message = `the manifest is in format ${format}, and this Farlane reads formats up to ${FORMAT_VERSION}`;
      throw new FarlaneError('UNSUPPORTED', message, { hint: 'Upgrade Farlane here.' });
    }
    const indexEnd = HEAD_BYTES + bytes.readUInt32LE(8);
    const index = decodeJson(indexSchema, bytes.subarray(HEAD_BYTES, indexEnd), 'manifest');
    if (index.shardBytes < minShardBytes) throw protocolError(`a manifest with shards of ${index.shardBytes} bytes`);
    const { files } = index;
    const paths = files.map(({ path }) => path);
    const problem = problemWithPaths(paths, index.folders);
    if (problem) throw protocolError(`a manifest that is refused: ${printable(problem)}`);
    const layout = new Layout(files, index.folders, index.shardBytes);
    if (indexEnd + layout.shardCount * RECORD_BYTES !== bytes.length) {
      throw protocolError('a manifest whose hashes do not match its files in number');
    }
    return new Manifest(bytes, layout, index);
  }
}

/** Orders the versions of a name, the same way on every node. */
export function isNewer(one: Checkpoint, other: Checkpoint): boolean {
  if (one.publishedAtMs !== other.publishedAtMs) return one.publishedAtMs > other.publishedAtMs;
  if (one.amendedAtMs === other.amendedAtMs) return one.version > other.version;
  // A date that a version has of its own counts for more than one that was borrowed.
  return (one.amendedAtMs ?? Infinity) > (other.amendedAtMs ?? Infinity);
}

export const newerOf = (one: Checkpoint | undefined, other: Checkpoint | undefined): Checkpoint | undefined =>
  !one || (other && isNewer(other, one)) ? other : one;
