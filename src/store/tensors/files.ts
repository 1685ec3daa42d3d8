// The safetensors files that published tensors become. Every node derives the same ones from the same tensors.
import { bitsOf } from '../manifest/boxes.js';
import { totalOf } from '../manifest/layout.js';
import type { FileEntry, TensorEntry } from '../manifest/shards.js';
import { encodeHeader } from './safetensors.js';

const FILE_BYTES = 4 * 2 ** 30;
/** Their header stays well below the format's limit. */
const TENSORS_PER_FILE = 50_000;
const INDEX_PATH = 'model.safetensors.index.json';

export type LooseTensor = Omit<TensorEntry, 'offset'>;

function fileOf(path: string, group: readonly LooseTensor[]): FileEntry {
  // With the widest types first each tensor is aligned, though the format allows no padding.
  const ordered = group.toSorted((one, other) => bitsOf(other.dtype)! - bitsOf(one.dtype)!);
  let end = encodeHeader(ordered).length;
  const tensors = ordered.map((tensor) => ({ ...tensor, offset: (end += tensor.byteLength) - tensor.byteLength }));
  return { path, byteLength: end, isExecutable: false, tensors };
}

function encodeIndex(files: readonly FileEntry[]): Buffer {
  const pairs = files.flatMap(({ path, tensors = [] }) => tensors.map(({ name }) => [name, path] as const));
  const metadata = { total_size: totalOf(files.flatMap(({ tensors = [] }) => tensors)) };
  return Buffer.from(`${JSON.stringify({ metadata, weight_map: Object.fromEntries(pairs) }, undefined, 2)}\n`);
}

/** They are named as transformers names them. */
export function planFiles(tensors: readonly LooseTensor[]): FileEntry[] {
  const groups: LooseTensor[][] = [];
  let groupBytes = Infinity;
  for (const tensor of tensors.toSorted((one, other) => (one.name < other.name ? -1 : 1))) {
    if (groupBytes + tensor.byteLength > FILE_BYTES || groups.at(-1)!.length === TENSORS_PER_FILE) {
      groups.push([]);
      groupBytes = 0;
    }
    groups.at(-1)!.push(tensor);
    groupBytes += tensor.byteLength;
  }
  if (groups.length <= 1) return groups.map((group) => fileOf('model.safetensors', group));
  const padded = (number: number): string => String(number).padStart(5, '0');
  const files = groups.map((group, index) =>
    fileOf(`model-${padded(index + 1)}-of-${padded(groups.length)}.safetensors`, group),
  );
  return [...files, { path: INDEX_PATH, byteLength: encodeIndex(files).length, isExecutable: false }];
}

/** For each of those files, the bytes that are no tensor's: a header, or the index. */
export const framingOf = (files: readonly FileEntry[]): Buffer[] =>
  files.map(({ tensors }) => (tensors ? encodeHeader(tensors) : encodeIndex(files)));
