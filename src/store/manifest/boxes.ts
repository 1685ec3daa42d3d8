// The geometry of tensors. The last dimension always counts bytes, so that nothing beyond this file knows of types.
import type { Slice } from '../types.js';

/** The indexes from `starts` up to `ends`, in each dimension of a tensor. */
export interface Box {
  readonly starts: readonly number[];
  readonly ends: readonly number[];
}

/** `length` bytes that begin at `offset`. With `steps` they lie in equal runs: a count and a stride for each level, innermost first. */
export interface Range {
  readonly offset: number;
  readonly length: number;
  readonly steps?: readonly number[];
}

export interface Shaped {
  readonly dtype: string;
  readonly shape: readonly number[];
  readonly byteLength: number;
}

/** A model has few types, and they are asked about for each shard. */
let last: { dtype: string; bits: number | undefined } | undefined;

/** Each type but one has its width in its name, as in `BF16` or `F8_E4M3`. */
export function bitsOf(dtype: string): number | undefined {
  if (last?.dtype !== dtype)
    last = { dtype, bits: dtype === 'BOOL' ? 8 : Number(/^[A-Z]+(\d+)/.exec(dtype)?.[1]) || undefined };
  return last.bits;
}

/** Undefined for a type whose width is not known. */
export function bytesOfShape(dtype: string, shape: readonly number[]): number | undefined {
  const bits = bitsOf(dtype);
  return bits && (shape.includes(0) ? 0 : shape.reduce((total, extent) => total * extent, bits) / 8);
}

function hasWholeRows({ dtype, shape }: Shaped): boolean {
  return shape.length > 0 && (shape.at(-1)! * (bitsOf(dtype) ?? NaN)) % 8 === 0;
}

/** Why the tensor has no such slice, if so. */
export function problemWithSlice(tensor: Shaped, { dim, start, end }: Slice): string | undefined {
  const { dtype, shape } = tensor;
  if (dim >= shape.length) return `its shape [${shape.join(', ')}] has no dimension ${dim}`;
  if (start > end || end > shape[dim]!)
    return `dimension ${dim} of its shape [${shape.join(', ')}] has no range from ${start} to ${end}`;
  const bits = bitsOf(dtype);
  if (!bits) return `the width of ${dtype} is not known`;
  const cutsByte = dim === shape.length - 1 && [start, end].some((index) => (index * bits) % 8 !== 0);
  return cutsByte || !hasWholeRows(tensor) ? `it would cut through a byte of ${dtype}` : undefined;
}

export const shapeOfSlice = (shape: readonly number[], slice: Slice | undefined): number[] =>
  shape.map((extent, dim) => (dim === slice?.dim ? slice.end - slice.start : extent));

/** A tensor that has no slices is one row of bytes. */
export function boxOf(tensor: Shaped, slice?: Slice): Box {
  if (!hasWholeRows(tensor)) return { starts: [0], ends: [tensor.byteLength] };
  const [starts, ends] = [tensor.shape.map(() => 0), [...tensor.shape]];
  if (slice) [starts[slice.dim], ends[slice.dim]] = [slice.start, slice.end];
  for (const bounds of [starts, ends]) bounds[bounds.length - 1]! *= bitsOf(tensor.dtype)! / 8;
  return { starts, ends };
}

export const extentsOf = ({ starts, ends }: Box): number[] => ends.map((end, dim) => Math.max(0, end - starts[dim]!));

export const bytesIn = (box: Box): number => extentsOf(box).reduce((total, extent) => total * extent, 1);

/** It may be empty. */
export function overlapOf(one: Box, other: Box): Box {
  return {
    starts: one.starts.map((start, dim) => Math.max(start, other.starts[dim]!)),
    ends: one.ends.map((end, dim) => Math.min(end, other.ends[dim]!)),
  };
}

/** Where a box lies in memory that holds a box around it, in row-major order from `offset` on. */
export function rangeIn(container: Box, offset: number, box: Box): Range {
  const [outer, extents] = [extentsOf(container), extentsOf(box)];
  const steps: number[] = [];
  let runBytes = 1;
  for (let dim = extents.length - 1, stride = 1; dim >= 0; stride *= outer[dim--]!) {
    const count = extents[dim]!;
    offset += (box.starts[dim]! - container.starts[dim]!) * stride;
    if (count === 1) continue;
    if (steps.length === 0 && runBytes === stride) runBytes *= count;
    else if (steps.at(-2)! * steps.at(-1)! === stride) steps[steps.length - 2]! *= count;
    else steps.push(count, stride);
  }
  return { offset, length: bytesIn(box), ...(steps.length > 0 && { steps }) };
}

/** Just past its last byte. */
export function endOf({ offset, length, steps = [] }: Range): number {
  for (let level = 0; level < steps.length; level += 2) {
    offset += (steps[level]! - 1) * steps[level + 1]!;
    length /= steps[level]!;
  }
  return offset + length;
}
