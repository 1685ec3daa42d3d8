// The JSON of files and tensors, as manifests, records and parts have it. docs/wire-format.md describes it.
import * as v from 'valibot';
import { listUpTo, shownText, whole } from '../../core/index.js';
import { storeLimits } from '../limits.js';
import { bytesOfShape, problemWithSlice } from './boxes.js';
import type { FileEntry, TensorEntry } from './shards.js';

export const MAX_PROBLEM_LENGTH = 2000;
export const dtypeSchema = v.pipe(v.string(), v.regex(/^\w{1,32}$/));
export const shapeSchema = v.pipe(v.array(whole()), v.maxLength(storeLimits.dimensions));

function isSound(tensor: TensorEntry): boolean {
  const { dtype, shape, byteLength, split } = tensor;
  if ((bytesOfShape(dtype, shape) ?? byteLength) !== byteLength) return false;
  if (!split) return true;
  const [dim = Infinity, ...bounds] = split;
  return [0, ...bounds].every((start, index) => {
    const end = bounds[index] ?? shape[dim]!;
    return start < end && !problemWithSlice(tensor, { dim, start, end });
  });
}

const endOf = (tensor: TensorEntry | undefined): number => (tensor ? tensor.offset + tensor.byteLength : 0);

/** They are in order, apart from one another, and inside their file. */
export const fitIn = (tensors: readonly TensorEntry[] | undefined, byteLength: number): boolean =>
  !tensors ||
  (tensors.every(({ offset }, index) => offset >= endOf(tensors[index - 1])) && endOf(tensors.at(-1)) <= byteLength);

export const tensorsSchema = listUpTo(
  storeLimits.tensors,
  v.pipe(
    v.tuple([v.string(), dtypeSchema, shapeSchema, whole(), whole(), v.optional(listUpTo(storeLimits.parts, whole()))]),
    v.transform(([name, dtype, shape, offset, byteLength, split]): TensorEntry => {
      return { name, dtype, shape, offset, byteLength, split };
    }),
    v.check(isSound),
  ),
);

export const encodeTensors = (tensors: readonly TensorEntry[]): unknown[] =>
  tensors.map(({ name, dtype, shape, offset, byteLength, split }) => {
    return [name, dtype, shape, offset, byteLength, ...(split ? [split] : [])];
  });

const contentsSchema = v.object({
  tensors: v.optional(tensorsSchema),
  weightMap: v.optional(v.array(v.tuple([v.string(), v.string()]))),
  problem: v.optional(shownText(MAX_PROBLEM_LENGTH)),
});

export const filesSchema = listUpTo(
  storeLimits.entries,
  v.pipe(
    v.tuple([v.string(), whole(), whole(1), v.optional(contentsSchema)]),
    v.transform(([path, byteLength, mode, contents]): FileEntry => {
      return { path, byteLength, isExecutable: mode === 1, ...contents };
    }),
    v.check(({ tensors, byteLength }) => fitIn(tensors, byteLength)),
  ),
);

export const encodeFiles = (files: readonly FileEntry[]): unknown[] =>
  files.map(({ path, byteLength, isExecutable, tensors, weightMap, problem }) => {
    const contents = (tensors ?? weightMap ?? problem) && {
      tensors: tensors && encodeTensors(tensors),
      weightMap,
      problem,
    };
    return [path, byteLength, Number(isExecutable), ...(contents ? [contents] : [])];
  });
