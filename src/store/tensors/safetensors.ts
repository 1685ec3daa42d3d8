// The safetensors format, and the index that names the file of each tensor.
import { posix } from 'node:path';
import * as v from 'valibot';
import { decodeText, FarlaneError, hasCode, messageOf, printable, quote, whole } from '../../core/index.js';
import { bytesOfShape, type Shaped } from '../manifest/boxes.js';
import { dtypeSchema, fitIn, shapeSchema } from '../manifest/entries.js';
import type { FileEntry, TensorEntry } from '../manifest/shards.js';

const LENGTH_BYTES = 8;
/** The limit of the format's own reader. */
const MAX_HEADER_BYTES = 100_000_000;
export const METADATA_KEY = '__metadata__';

/** Those that the format's own reader knows. A file may have others, which are moved as they are. */
export const DTYPES = [
  ...['BOOL', 'U8', 'I8', 'U16', 'I16', 'U32', 'I32', 'U64', 'I64', 'F16', 'BF16', 'F32', 'F64', 'C64'],
  ...['F8_E4M3', 'F8_E5M2', 'F8_E8M0', 'F8_E4M3FNUZ', 'F8_E5M2FNUZ', 'F6_E2M3', 'F6_E3M2', 'F4'],
];

const entrySchema = v.object({
  dtype: dtypeSchema,
  shape: shapeSchema,
  data_offsets: v.strictTuple([whole(), whole()]),
});
const indexSchema = v.object({ weight_map: v.record(v.string(), v.string()) });

type File = Pick<FileEntry, 'path' | 'byteLength'>;
/** It may give fewer bytes, where the file ends. */
export type ReadBytes = (offset: number, length: number) => Promise<Buffer>;

/** macOS leaves `._NAME` beside each file on a disk of another kind, and in its archives. */
const isSidecar = (path: string): boolean => posix.basename(path).startsWith('._');
export const isSafetensors = (path: string): boolean => /\.safetensors$/i.test(path) && !isSidecar(path);
/** As in `model.safetensors.index.json`. */
export const isIndex = (path: string): boolean => /\.safetensors\.index\.json$/i.test(path) && !isSidecar(path);

const isLfsPointer = (start: Buffer): boolean => start.toString('latin1', 0, LENGTH_BYTES) === 'version ';

function malformed({ path }: File, problem: string): FarlaneError {
  return new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is not a sound safetensors file: ${problem}`);
}

function readEntry(file: File, headerBytes: number, name: string, value: unknown): TensorEntry {
  if (!v.is(entrySchema, value)) throw malformed(file, `${quote(name)} lacks a proper dtype, shape or data_offsets`);
  const { dtype, shape, data_offsets: range } = value;
  const [offset, byteLength] = [LENGTH_BYTES + headerBytes + range[0], range[1] - range[0]];
  if (byteLength < 0 || offset + byteLength > file.byteLength) throw malformed(file, `${quote(name)} lies outside it`);
  if ((bytesOfShape(dtype, shape) ?? byteLength) === byteLength) return { name, dtype, shape, offset, byteLength };
  throw malformed(file, `${quote(name)} has ${byteLength} bytes, which is not ${dtype} of shape [${shape.join(', ')}]`);
}

/** The tensors of a file, in the order in which they lie. It rejects with `INVALID_ARGUMENT` if that is no sound one. */
export async function readTensors(file: File, read: ReadBytes): Promise<TensorEntry[]> {
  const start = await read(0, Math.min(LENGTH_BYTES + 1, file.byteLength));
  if (start.length < LENGTH_BYTES) throw malformed(file, `it has only ${start.length} bytes`);
  if (isLfsPointer(start)) throw malformed(file, 'it is a pointer of Git LFS');
  const headerBytes = Number(start.readBigUInt64LE());
  if (headerBytes > Math.min(MAX_HEADER_BYTES, file.byteLength - LENGTH_BYTES))
    throw malformed(file, `it has ${file.byteLength} bytes, and claims a header of ${headerBytes}`);
  if (!/[{\s]/.test(start.toString('latin1', LENGTH_BYTES))) throw malformed(file, 'its header is not an object');
  const header = await read(LENGTH_BYTES, headerBytes);
  let value: unknown;
  try {
    value = JSON.parse(header.toString());
  } catch {
    throw malformed(file, 'its header is not JSON');
  }
  if (typeof value !== 'object' || !value || Array.isArray(value)) throw malformed(file, 'its header is not an object');
  const tensors = Object.entries(value)
    .filter(([name]) => name !== METADATA_KEY)
    .map(([name, entry]) => readEntry(file, headerBytes, name, entry))
    .sort((one, other) => one.offset - other.offset || one.byteLength - other.byteLength);
  if (!fitIn(tensors, file.byteLength)) throw malformed(file, 'its tensors overlap');
  return tensors;
}

/** All that comes before tensors that follow one another in this order. */
export function encodeHeader(tensors: readonly (Shaped & { name: string })[]): Buffer {
  let end = 0;
  const entries = tensors.map(({ name, dtype, shape, byteLength }) => {
    return `,${JSON.stringify(name)}:${JSON.stringify({ dtype, shape, data_offsets: [end, (end += byteLength)] })}`;
  });
  // Many releases of transformers refuse a file that does not name its framework.
  const text = `{"${METADATA_KEY}":{"format":"pt"}${entries.join('')}}`;
  const header = Buffer.alloc(LENGTH_BYTES + Math.ceil(Buffer.byteLength(text) / 8) * 8, ' ');
  header.writeBigUInt64LE(BigInt(header.length - LENGTH_BYTES));
  header.write(text, LENGTH_BYTES);
  return header;
}

/** The path of each tensor's file in the checkpoint. An index gives them from its own folder. */
export async function readIndex({ path, byteLength }: File, read: ReadBytes): Promise<[string, string][]> {
  const unsound = (problem: string): FarlaneError =>
    new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is not a sound index of tensors: ${problem}`);
  if (byteLength > MAX_HEADER_BYTES) throw unsound(`it has ${byteLength} bytes, and the limit is ${MAX_HEADER_BYTES}`);
  const bytes = await read(0, byteLength);
  if (isLfsPointer(bytes)) throw unsound('it is a pointer of Git LFS');
  let value: unknown;
  try {
    value = JSON.parse(decodeText(bytes, quote(path)));
  } catch (error) {
    if (hasCode(error, 'INVALID_ARGUMENT')) throw error;
    throw unsound(`it is not JSON: ${printable(messageOf(error))}`);
  }
  if (!v.is(indexSchema, value)) throw unsound('it has no weight_map from names to files');
  return Object.entries(value.weight_map).map(([name, file]) => [name, posix.join(path, '..', file)]);
}
