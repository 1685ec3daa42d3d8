import { FarlaneError } from '../core/index.js';
import type { Engine } from '../transfer/index.js';
import { arrange, fitInto } from './copies/parts.js';
import { RangeCopy, type Range } from './copies/range-copy.js';
import { fetched } from './fetch-buffers.js';
import { quote } from './manifest/layout.js';
import { selectFiles } from './manifest/select.js';
import type { Retrieval } from './retrieval.js';
import {
  headerBytesOf,
  isIndex,
  LENGTH_BYTES,
  malformedIndex,
  MAX_HEADER_BYTES,
  parseHeader,
  parseIndex,
  readEntry,
  type TensorEntry,
} from './safetensors.js';
import type { Fetched, Part, Tensor } from './types.js';

/** Headers are read for this many files at a time, which bounds the memory that they take. */
const FILES_AT_ONCE = 8;

export interface TensorRequest {
  names: readonly string[];
  only: readonly string[] | undefined;
  into: ReadonlyMap<string, Part>;
}

type Located = TensorEntry & { file: number };

/** A tensor's entry in one file's header, unchecked. */
interface Candidate {
  file: number;
  path: string;
  headerBytes: number;
  value: unknown;
}

const rangeOf = (file: number, offset: number, bytes: Buffer): Range => ({
  file,
  offset,
  byteLength: bytes.length,
  write: (piece, at) => bytes.set(piece, at),
});

function readRanges(retrieval: Retrieval, ranges: Range[]): Promise<void> {
  const copy = new RangeCopy(retrieval.manifest.layout, ranges);
  return retrieval.download(copy, copy.shards);
}

/** The first shard holds the length, and most often all of the header. */
async function readHeaders(retrieval: Retrieval, files: number[]): Promise<Buffer[]> {
  const { layout } = retrieval.manifest;
  const starts = files.map((file) => Buffer.alloc(Math.min(layout.shardBytes, layout.files[file]!.byteLength)));
  await readRanges(
    retrieval,
    files.map((file, index) => rangeOf(file, 0, starts[index]!)),
  );
  const heads = starts.map((start, index) =>
    Buffer.concat([start], LENGTH_BYTES + headerBytesOf(layout.files[files[index]!]!, start)),
  );
  const rests = files.map((file, index) => rangeOf(file, layout.shardBytes, heads[index]!.subarray(layout.shardBytes)));
  await readRanges(retrieval, rests);
  return heads.map((head) => head.subarray(LENGTH_BYTES));
}

async function readIndex(retrieval: Retrieval, file: number): Promise<Map<string, string>> {
  const { path, byteLength } = retrieval.manifest.layout.files[file]!;
  if (byteLength > MAX_HEADER_BYTES)
    throw malformedIndex(path, `it has ${byteLength} bytes, and the limit is ${MAX_HEADER_BYTES}`);
  const bytes = Buffer.alloc(byteLength);
  await readRanges(retrieval, [rangeOf(file, 0, bytes)]);
  return parseIndex(path, bytes);
}

/** Chooses among the files that have one tensor. An index is read when it is first needed. */
class Indexes {
  readonly #retrieval: Retrieval;
  readonly #indexes: { file: number; path: string; pathsByTensor?: Map<string, string> }[];

  constructor(retrieval: Retrieval) {
    this.#retrieval = retrieval;
    this.#indexes = retrieval.manifest.layout.files.flatMap(({ path }, file) => (isIndex(path) ? { file, path } : []));
  }

  async choose(name: string, candidates: Candidate[]): Promise<Candidate> {
    /** An index for each file that is named. */
    const named = new Map<string, string>();
    for (const index of this.#indexes) {
      // It says nothing of files outside its folder, which may be another model with the same names for its tensors.
      const folder = index.path.slice(0, index.path.lastIndexOf('/') + 1);
      if (!candidates.every(({ path }) => path.startsWith(folder))) continue;
      const path = (index.pathsByTensor ??= await readIndex(this.#retrieval, index.file)).get(name);
      if (path !== undefined) named.set(path, index.path);
    }
    const chosen = candidates.find(({ path }) => named.has(path));
    if (chosen && named.size === 1) return chosen;
    const claims = [...named].slice(0, 2).map(([path, index]) => `${quote(index)} puts it in ${quote(path)}`);
    const what = `the tensor ${quote(name)} is in both ${quote(candidates[0]!.path)} and ${quote(candidates[1]!.path)}`;
    throw new FarlaneError(
      'INVALID_ARGUMENT',
      `${what}, and ${claims.join(', while ') || 'no index chooses between them'}`,
      {
        hint: 'Choose the files with `only`.',
      },
    );
  }
}

async function locateTensors(retrieval: Retrieval, { names, only }: TensorRequest): Promise<Located[]> {
  const { layout, checkpoint } = retrieval.manifest;
  const pathOf = (file: number): string => layout.files[file]!.path;
  const holdsTensors = (path: string): boolean => (only ? !isIndex(path) : /\.safetensors$/i.test(path));
  const files = selectFiles(layout, only, checkpoint.name).filter((file) => holdsTensors(pathOf(file)));
  const found = new Map(names.map((name): [string, Candidate[]] => [name, []]));
  for (let start = 0; start < files.length; start += FILES_AT_ONCE) {
    const some = files.slice(start, start + FILES_AT_ONCE);
    for (const [index, header] of (await readHeaders(retrieval, some)).entries()) {
      const file = some[index]!;
      for (const [name, value] of parseHeader(layout.files[file]!, header))
        found.get(name)?.push({ file, path: pathOf(file), headerBytes: header.length, value });
    }
  }
  const indexes = new Indexes(retrieval);
  const located: Located[] = [];
  for (const [name, candidates] of found) {
    if (candidates.length === 0) {
      const message = `no tensor is named ${quote(name)} in the ${files.length} safetensors files of ${quote(checkpoint.name)}`;
      throw new FarlaneError('INVALID_ARGUMENT', message);
    }
    const { file, headerBytes, value } =
      candidates.length > 1 ? await indexes.choose(name, candidates) : candidates[0]!;
    located.push({ ...readEntry(layout.files[file]!, headerBytes, name, value), file });
  }
  return located;
}

/** It moves the shards that the tensors and the files' headers touch, and keeps only the tensors. */
export async function fetchTensors(
  engine: Engine,
  retrieval: Retrieval,
  request: TensorRequest,
): Promise<Fetched<Tensor>> {
  const located = await locateTensors(retrieval, request);
  const entries = located.map(({ byteLength }, index) => ({ path: request.names[index]!, byteLength }));
  const { parts, allocated } = await arrange(engine, entries, fitInto(entries, request.into));
  const ranges = located.map(({ file, offset, byteLength }, index): Range => {
    const part = parts[index]!;
    return {
      file,
      offset,
      byteLength,
      write: (piece, at) => part.region.view(part.offset + at, piece.length).set(piece),
    };
  });
  await readRanges(retrieval, ranges).catch(async (error: unknown) => {
    await allocated?.close();
    throw error;
  });
  const tensors = located.map(
    ({ dtype, shape }, index) => [request.names[index]!, { ...parts[index]!, dtype, shape }] as const,
  );
  return fetched(retrieval.receipt(), new Map(tensors), async () => allocated?.close());
}
