import assert from 'node:assert/strict';
import type { Slice, TensorData } from 'farlane/store';
import { pattern } from '../support/bytes.js';

export interface Whole {
  dtype: string;
  shape: number[];
  data: Buffer;
}

const WIDTHS: Record<string, number> = { U8: 1, BF16: 2, F32: 4, I64: 8 };
export const DTYPES = Object.keys(WIDTHS);

const productOf = (extents: number[]) => extents.reduce((total, extent) => total * extent, 1);

export function tensorOf(dtype: string, shape: number[], seed: number): Whole {
  return { dtype, shape, data: pattern(productOf(shape) * WIDTHS[dtype]!, seed) };
}

/** Written the plain way, as a check of the store's geometry. */
export function bytesOfSlice({ dtype, shape, data }: Whole, { dim, start, end }: Slice): Buffer {
  const innerBytes = productOf(shape.slice(dim + 1)) * WIDTHS[dtype]!;
  const rows = Array.from({ length: productOf(shape.slice(0, dim)) }, (_, row) => row * shape[dim]!);
  return Buffer.concat(rows.map((first) => data.subarray((first + start) * innerBytes, (first + end) * innerBytes)));
}

export const sliceOf = (whole: Whole, slice: Slice): TensorData => ({
  ...whole,
  data: bytesOfSlice(whole, slice),
  slice,
});

export function withHeader(header: string, data: Buffer = Buffer.alloc(0)): Buffer {
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(Buffer.byteLength(header)));
  return Buffer.concat([length, Buffer.from(header), data]);
}

export function safetensors(tensors: Record<string, Whole>, note = ''): Buffer {
  let end = 0;
  const entries = Object.entries(tensors).map(
    ([name, { dtype, shape, data }]) => [name, { dtype, shape, data_offsets: [end, (end += data.length)] }] as const,
  );
  const header = JSON.stringify({ __metadata__: { note }, ...Object.fromEntries(entries) });
  return withHeader(`${header}  `, Buffer.concat(Object.values(tensors).map(({ data }) => data)));
}

/** As strict as the format's own reader: the tensors fill the file, with no gap. */
export function readSafetensors(file: Buffer): Record<string, Whole> {
  const start = 8 + Number(file.readBigUInt64LE());
  const header = JSON.parse(file.toString('utf8', 8, start)) as Record<
    string,
    Whole & { data_offsets: [number, number] }
  >;
  let end = 0;
  const entries = Object.entries(header).filter(([name]) => name !== '__metadata__');
  const tensors = entries.map(([name, { dtype, shape, data_offsets: range }]) => {
    assert.equal(range[0], end);
    assert.equal((start + end) % WIDTHS[dtype]!, 0, `${name} is aligned`);
    end = range[1];
    return [name, { dtype, shape, data: file.subarray(start + range[0], start + end) }] as const;
  });
  assert.equal(start + end, file.length);
  return Object.fromEntries(tensors);
}
