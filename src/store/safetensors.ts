import { posix } from 'node:path';
import * as v from 'valibot';
import { decodeText, FarlaneError, hasCode, messageOf, printable, whole } from '../core/index.js';
import { quote } from './manifest/layout.js';
import type { FileEntry } from './manifest/shards.js';

export const LENGTH_BYTES = 8;
/** The limit of the format's own reader. */
export const MAX_HEADER_BYTES = 100_000_000;

const entrySchema = v.object({
  dtype: v.pipe(v.string(), v.regex(/^\w{1,32}$/)),
  shape: v.array(whole()),
  data_offsets: v.strictTuple([whole(), whole()]),
});

const indexSchema = v.object({ weight_map: v.record(v.string(), v.string()) });

export interface TensorEntry {
  dtype: string;
  shape: number[];
  /** In the file. */
  offset: number;
  byteLength: number;
}

function malformed({ path }: FileEntry, problem: string): FarlaneError {
  return new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is not a sound safetensors file: ${problem}`);
}

/** Each type but one has its width in its name, as in `BF16` or `F8_E4M3`. */
function bitsOf(dtype: string): number | undefined {
  return dtype === 'BOOL' ? 8 : Number(/^[A-Z]+(\d+)/.exec(dtype)?.[1]) || undefined;
}

/** From the first bytes of the file. */
export function headerBytesOf(file: FileEntry, start: Buffer): number {
  if (start.length < LENGTH_BYTES) throw malformed(file, `it has only ${file.byteLength} bytes`);
  if (start.toString('latin1', 0, LENGTH_BYTES) === 'version ') throw malformed(file, 'it is a pointer of Git LFS');
  const length = Number(start.readBigUInt64LE());
  if (length <= Math.min(MAX_HEADER_BYTES, file.byteLength - LENGTH_BYTES)) return length;
  throw malformed(file, `it has ${file.byteLength} bytes, and claims a header of ${length}`);
}

/** The entries of the header, unchecked. */
export function parseHeader(file: FileEntry, header: Buffer): Map<string, unknown> {
  let value: unknown;
  try {
    value = JSON.parse(header.toString());
  } catch {
    throw malformed(file, 'its header is not JSON');
  }
  if (typeof value !== 'object' || !value || Array.isArray(value)) throw malformed(file, 'its header is not an object');
  return new Map(Object.entries(value).filter(([name]) => name !== '__metadata__'));
}

export function readEntry(file: FileEntry, headerBytes: number, name: string, value: unknown): TensorEntry {
  if (!v.is(entrySchema, value)) throw malformed(file, `${quote(name)} lacks a proper dtype, shape or data_offsets`);
  const { dtype, shape, data_offsets: range } = value;
  const [offset, byteLength] = [LENGTH_BYTES + headerBytes + range[0], range[1] - range[0]];
  if (byteLength < 0 || offset + byteLength > file.byteLength) throw malformed(file, `${quote(name)} lies outside it`);
  const bits = bitsOf(dtype);
  if (bits && shape.reduce((total, extent) => total * extent, bits) !== byteLength * 8) {
    throw malformed(
      file,
      `${quote(name)} has ${byteLength} bytes, which is not ${dtype} of shape [${shape.join(', ')}]`,
    );
  }
  return { dtype, shape, offset, byteLength };
}

/** As in `model.safetensors.index.json`. */
export const isIndex = (path: string): boolean => /\.safetensors\.index\.json$/i.test(path);

export function malformedIndex(path: string, problem: string): FarlaneError {
  return new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is not a sound index of tensors: ${problem}`, {
    hint: 'Mend it, or choose the files with `only`.',
  });
}

/** The path of each tensor's file in the checkpoint. An index gives them from its own folder. */
export function parseIndex(path: string, bytes: Buffer): Map<string, string> {
  if (bytes.toString('latin1', 0, LENGTH_BYTES) === 'version ')
    throw malformedIndex(path, 'it is a pointer of Git LFS');
  let value: unknown;
  try {
    value = JSON.parse(decodeText(bytes, quote(path)));
  } catch (error) {
    if (hasCode(error, 'INVALID_ARGUMENT')) throw error;
    throw malformedIndex(path, `it is not JSON: ${printable(messageOf(error))}`);
  }
  if (!v.is(indexSchema, value)) throw malformedIndex(path, 'it has no weight_map from names to files');
  return new Map(Object.entries(value.weight_map).map(([name, file]) => [name, posix.join(path, '..', file)]));
}
