import { createHash } from 'node:crypto';
import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import * as v from 'valibot';
import { failAs, FarlaneError, hasCode, hex, quote, unlessAbsent, whole } from '../../core/index.js';
import { RECORD_FILE, storeLimits } from '../limits.js';
import { encodeTensors, fitIn, tensorsSchema } from '../manifest/entries.js';
import type { Layout } from '../manifest/layout.js';
import { Manifest, RECORD_BYTES } from '../manifest/manifest.js';
import { problemWithPath } from '../manifest/paths.js';
import type { TensorEntry } from '../manifest/shards.js';

const FORMAT_VERSION = 2;
const DIGEST_DIGITS = 32;
/** A trainer may publish one folder under a new name at every step. */
const MAX_PUBLISHED = 8;

/** A folder may come from anywhere, and its record decides what is removed. */
const innerPath = v.pipe(
  v.string(),
  v.check((path) => problemWithPath(path) === undefined),
);
const shardBytes = v.pipe(whole(storeLimits.maxShardBytes), v.minValue(1));
const fileSchema = v.pipe(
  v.tuple([innerPath, whole(), shardBytes, hex(DIGEST_DIGITS), whole(1), v.optional(tensorsSchema)]),
  v.transform(([path, byteLength, shardBytes, digest, brought, tensors]): RecordedFile => {
    return { path, byteLength, shardBytes, tensors, digest, wasBrought: brought === 1 };
  }),
  v.check(({ tensors, byteLength }) => fitIn(tensors, byteLength)),
);
const recordSchema = v.object({
  format: v.picklist([1, FORMAT_VERSION]),
  checkpoints: v.array(
    v.object({
      unfinished: v.optional(v.object({ only: v.optional(v.array(innerPath)) })),
      files: v.array(fileSchema),
      folders: v.array(innerPath),
      manifest: v.string(),
    }),
  ),
  published: v.optional(v.array(v.object({ manifest: v.string() })), []),
});

/** What decides how a file is cut into shards. */
export interface Cutting {
  shardBytes: number;
  tensors?: readonly TensorEntry[];
}

/** The digests of two files can be compared only if this is the same for both. */
export const keyOfCutting = ({ shardBytes, tensors = [] }: Cutting): string =>
  JSON.stringify([shardBytes, encodeTensors(tensors)]);

/** A file as a pull left it. It goes by the content, so it holds after the folder has been copied or restored. */
export interface PulledFile extends Cutting {
  path: string;
  byteLength: number;
  digest: string;
}

export interface RecordedFile extends PulledFile {
  /** A pull wrote it. One that was there and had the right bytes is the user's, and is never removed. */
  wasBrought: boolean;
}

/** What a folder holds of one name. */
export interface RecordEntry {
  /** Of the version that was pulled last. */
  manifest: Manifest;
  /** Some may be of earlier versions, after a pull with `only` or while one is unfinished. */
  files: readonly RecordedFile[];
  /** The empty ones that pulls have made. */
  folders: readonly string[];
  /** All its files have arrived, and some may not have their names yet. */
  unfinished?: { only?: string[] };
}

/** `records` are those of the layout's shards, as a manifest has them. */
export function describeFile(layout: Layout, records: Buffer, file: number): PulledFile {
  const { path, byteLength, tensors } = layout.files[file]!;
  const shards = layout.shardsOf(file);
  const start = (shards[0] ?? 0) * RECORD_BYTES;
  const hash = createHash('sha256').update(records.subarray(start, start + shards.length * RECORD_BYTES));
  return {
    path,
    byteLength,
    shardBytes: layout.shardBytes,
    tensors,
    digest: hash.digest('hex').slice(0, DIGEST_DIGITS),
  };
}

interface Contents {
  entries: readonly RecordEntry[];
  /** The last version of each name that was made from the folder. The latest comes last. */
  published: readonly Manifest[];
}

const NOTHING: Contents = { entries: [], published: [] };

// The shards of a Mooncake payload may be smaller than any of ours.
const decodeManifest = (text: string): Manifest => Manifest.decode(Buffer.from(text, 'base64'), { minShardBytes: 1 });

function encode({ entries, published }: Contents): string {
  // These two are for people, and are not read back.
  const titleOf = ({ checkpoint: { name, version } }: Manifest): object => ({ name, version });
  const checkpoints = entries.map(({ manifest, unfinished, files, folders }) => ({
    ...titleOf(manifest),
    unfinished,
    files: files.map(({ path, byteLength, shardBytes, digest, wasBrought, tensors }) => {
      return [path, byteLength, shardBytes, digest, Number(wasBrought), ...(tensors ? [encodeTensors(tensors)] : [])];
    }),
    folders,
    manifest: manifest.bytes.toString('base64'),
  }));
  const made = published.map((manifest) => ({ ...titleOf(manifest), manifest: manifest.bytes.toString('base64') }));
  return `${JSON.stringify({ format: FORMAT_VERSION, checkpoints, published: made.length > 0 ? made : undefined })}\n`;
}

function decode(path: string, text: string): Contents {
  try {
    const value: unknown = JSON.parse(text);
    if (v.is(v.object({ format: v.pipe(whole(), v.gtValue(FORMAT_VERSION)) }), value)) {
      const message = `${quote(path)} is in format ${value.format}, and this Farlane reads formats up to ${FORMAT_VERSION}`;
      throw new FarlaneError('UNSUPPORTED', message, { hint: 'Upgrade Farlane here.' });
    }
    const { checkpoints, published } = v.parse(recordSchema, value);
    const entries = checkpoints.map((entry) => ({ ...entry, manifest: decodeManifest(entry.manifest) }));
    return { entries, published: published.map(({ manifest }) => decodeManifest(manifest)) };
  } catch (error) {
    if (hasCode(error, 'UNSUPPORTED')) throw error;
    throw new FarlaneError('INVALID_ARGUMENT', `the folder's record ${quote(path)} is damaged`);
  }
}

/** What pulls have put into a folder, and what was published from it, by name. docs/wire-format.md has its bytes. */
export class FolderRecord {
  private constructor(
    private readonly contents: Contents,
    /** Why it is empty though its file is there. */
    readonly damage?: FarlaneError,
  ) {}

  /** It is empty for a folder that has none, or is not there. */
  static async read(root: string): Promise<FolderRecord> {
    const path = join(root, RECORD_FILE);
    const fail = failAs(`cannot read ${quote(path)}`);
    const handle = await open(path, constants.O_RDONLY | constants.O_NONBLOCK)
      .catch(unlessAbsent)
      .catch(fail);
    if (!handle) return new FolderRecord(NOTHING);
    try {
      const status = await handle.stat();
      const text = status.isFile() ? await handle.readFile('utf8').catch(fail) : '';
      return new FolderRecord(decode(path, text));
    } catch (error) {
      if (!hasCode(error, 'INVALID_ARGUMENT')) throw error;
      return new FolderRecord(NOTHING, error);
    } finally {
      await handle.close();
    }
  }

  get entries(): readonly RecordEntry[] {
    return this.contents.entries;
  }

  publishedAs(name: string): Manifest | undefined {
    return this.contents.published.find(({ checkpoint }) => checkpoint.name === name);
  }

  entryOf(name: string): RecordEntry | undefined {
    return this.entries.find(({ manifest }) => manifest.checkpoint.name === name);
  }

  entriesBeside(name: string): RecordEntry[] {
    return this.entries.filter(({ manifest }) => manifest.checkpoint.name !== name);
  }

  /** The record's text, with this entry in place of the one of its name, and of another version that was published. */
  encodeWith(entry: RecordEntry): string {
    const { name, version } = entry.manifest.checkpoint;
    return encode({
      entries: [...this.entriesBeside(name), entry],
      published: this.contents.published.filter(
        ({ checkpoint }) => checkpoint.name !== name || checkpoint.version === version,
      ),
    });
  }

  encodeWithPublished(manifest: Manifest): string {
    const others = this.contents.published.filter(({ checkpoint }) => checkpoint.name !== manifest.checkpoint.name);
    return encode({ entries: this.entries, published: [...others, manifest].slice(-MAX_PUBLISHED) });
  }
}
