import type { MemoryCounter } from '../memory.js';
import type { Table } from '../model/table.js';
import { lowerBound } from '../storage/records.js';
import type { TupleSet } from './tuple-set.js';

/** Many or long keys lie outside the heap, so that they move between threads without a copy, and fill no heap. */
export interface PackedKeys {
  /** Sorted. */
  ids: Uint32Array;
  /** Where each key begins in `text`, and then where the last ends. */
  starts: Float64Array;
  /** UTF-16, which holds any string. */
  text: ArrayBuffer;
}

/** Packs the keys of those ids in the tables that are wanted. */
export function packKeys(
  tables: readonly Table[],
  isWanted: (id: number) => boolean,
  keyOf: (id: number) => string,
  found: TupleSet,
  memory: MemoryCounter,
): PackedKeys {
  for (const { ids, width, rowCount } of tables)
    for (let at = 0; at < rowCount * width; at++) if (isWanted(ids[at]!)) found.add(ids, at);
  memory.hold(12 * found.size);
  const ids = found.tuples.slice(0, found.size).sort();
  const starts = new Float64Array(ids.length + 1);
  ids.forEach((id, at) => (starts[at + 1] = starts[at]! + 2 * keyOf(id).length));
  memory.hold(starts[ids.length]!);
  const text = new ArrayBuffer(starts[ids.length]!);
  const viewOf = viewsOf(text);
  ids.forEach((id, at) => viewOf(starts[at]!).write(keyOf(id), starts[at]! % VIEW_STEP_BYTES, 'utf16le'));
  return { ids, starts, text };
}

/** A Buffer has a greatest length, and any key fits one that begins at most so far before it. */
const VIEW_STEP_BYTES = 2 ** 30;

/** Gives a Buffer in which that byte is at its remainder by the step. Making one for each key would be slow. */
function viewsOf(text: ArrayBuffer): (byte: number) => Buffer {
  const views: Buffer[] = [];
  return (byte) => {
    const step = Math.floor(byte / VIEW_STEP_BYTES);
    const start = step * VIEW_STEP_BYTES;
    return (views[step] ??= Buffer.from(text, start, Math.min(text.byteLength - start, 2 * VIEW_STEP_BYTES)));
  };
}

export function packedKeyReader({ ids, starts, text }: PackedKeys): (id: number) => string | undefined {
  const viewOf = viewsOf(text);
  return (id) => {
    const at = id < ids[0]! ? 0 : lowerBound(ids, 0, ids.length, id);
    if (ids[at] !== id) return undefined;
    const start = starts[at]! % VIEW_STEP_BYTES;
    return viewOf(starts[at]!).toString('utf16le', start, start + starts[at + 1]! - starts[at]!);
  };
}
