// An ordinary buffer could be detached at any moment, so only this thread touches it, and its bytes pass through a pool.
import { addon, FarlaneError, finishAll, type Handle } from '../../core/index.js';
import type { Binding } from '../peer/bindings.js';
import type { Operation } from '../peer/operation.js';
import { LARGEST_SLOT_BYTES, type Slot } from '../peer/staging-pool.js';
import { planFlagsOf, type Call } from './call.js';
import { runJob } from './retry.js';

/** So that one chunk is copied while others travel. */
const CHUNKS_IN_FLIGHT = 3;

/** As much of a call as fits one staging slot, packed. */
export interface Chunk {
  pieces: { localOffset: number; chunkOffset: number; remoteOffset: number; length: number }[];
  bytes: number;
}

/** The call's ranges, in a copy of their own. */
export function triplesOf({ layout, bytes }: Pick<Call, 'layout' | 'bytes'>): Float64Array {
  if (layout.kind === 'list') return layout.triples.slice();
  if (layout.kind === 'range') return Float64Array.of(layout.localOffset, layout.remoteOffset, bytes);
  const triples = new Float64Array(3 * layout.localPages.length);
  layout.localPages.forEach((localPage, index) => {
    triples[3 * index] = layout.localOffset + localPage * layout.localStride;
    triples[3 * index + 1] = layout.remoteOffset + layout.remotePages[index]! * layout.remoteStride;
    triples[3 * index + 2] = layout.pageSize;
  });
  return triples;
}

export function* chunksOf(triples: Float64Array, maxBytes: number): Generator<Chunk, void> {
  let chunk: Chunk = { pieces: [], bytes: 0 };
  for (let at = 0; at < triples.length; at += 3) {
    for (let done = 0; done < triples[at + 2]!;) {
      const length = Math.min(triples[at + 2]! - done, maxBytes - chunk.bytes);
      chunk.pieces.push({
        localOffset: triples[at]! + done,
        chunkOffset: chunk.bytes,
        remoteOffset: triples[at + 1]! + done,
        length,
      });
      chunk.bytes += length;
      done += length;
      if (chunk.bytes < maxBytes) continue;
      yield chunk;
      chunk = { pieces: [], bytes: 0 };
    }
  }
  if (chunk.bytes > 0) yield chunk;
}

function copyChunk({ isWrite, local }: Call, buffer: Uint8Array, { pieces }: Chunk, { bytes, offset }: Slot): void {
  if (buffer.byteLength < local.byteLength) {
    throw new FarlaneError('INVALID_ARGUMENT', 'the local buffer was detached or shrunk while the call was in flight');
  }
  for (const { localOffset, chunkOffset, length } of pieces) {
    const at = offset + chunkOffset;
    if (isWrite) bytes.set(buffer.subarray(localOffset, localOffset + length), at);
    else buffer.set(bytes.subarray(at, at + length), localOffset);
  }
}

function planChunk(call: Call, { pieces }: Chunk, { memory, offset }: Slot): Handle<'job'> {
  const flags = planFlagsOf(call);
  // Handing a new typed array to native code costs a small call several microseconds.
  if (pieces.length === 1)
    return addon.planRange(memory.handle, flags, offset, pieces[0]!.remoteOffset, pieces[0]!.length);
  const triples = new Float64Array(3 * pieces.length);
  pieces.forEach(({ chunkOffset, remoteOffset, length }, index) =>
    triples.set([chunkOffset, remoteOffset, length], 3 * index),
  );
  return addon.planRanges(memory.handle, flags, offset, triples);
}

async function moveChunk(
  call: Call,
  buffer: Uint8Array,
  chunk: Chunk,
  binding: Binding,
  operation: Operation,
): Promise<void> {
  const { link } = call.handle;
  const slot = await link.staging.take(chunk.bytes, operation);
  let job: Handle<'job'> | undefined;
  try {
    job = planChunk(call, chunk, slot);
    if (call.isWrite) copyChunk(call, buffer, chunk, slot);
    await runJob(call, job, slot.memory, chunk.bytes, binding, operation);
    if (!call.isWrite) copyChunk(call, buffer, chunk, slot);
  } finally {
    if (job) operation.forgetJob(job);
    if (job) link.runtime.release(job);
    slot.release();
  }
}

/** Moves all the bytes of the call, whose ranges are `triples`, to or from one region. */
export async function moveStaged(
  call: Call,
  buffer: Uint8Array,
  triples: Float64Array,
  binding: Binding,
  operation: Operation,
): Promise<void> {
  const chunks = chunksOf(triples, LARGEST_SLOT_BYTES);
  // A failure leaves the loop, which ends the generator for the others too.
  const work = async (): Promise<void> => {
    for (const chunk of chunks) await moveChunk(call, buffer, chunk, binding, operation);
  };
  await (call.bytes <= LARGEST_SLOT_BYTES ? work() : finishAll(Array.from({ length: CHUNKS_IN_FLIGHT }, work)));
}
