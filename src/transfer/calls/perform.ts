// From a checked call to the native job that carries it out.
import {
  addon,
  systemError,
  Deadline,
  FarlaneError,
  Outcome,
  type Handle,
  type Memory,
  type WaitOptions,
} from '../../core/index.js';
import { planFlagsOf, type Call } from './call.js';
import { INLINE_COPY_BYTES, onCurrentRegion, runJob } from './retry.js';
import { moveStaged, triplesOf } from './staging.js';

/** Above this a copy between regions is better done past the cache, which takes a plan. */
const SMALL_COPY_BYTES = 64 * 2 ** 10;
/** Reading the clock twice would add a fifth to a copy up to this size, so it counts as taking no time. */
const UNTIMED_COPY_BYTES = 16 * 2 ** 10;
const DONE = Promise.resolve();

/** Throws what is known to be wrong with the call before it begins. */
export function checkCall({ handle, isWrite, lastOffset, lastLength, notification }: Call): void {
  if (notification) handle.link.checkNotification?.(notification);
  if (handle.closed) throw new FarlaneError('CLOSED', `the handle of ${handle.title} is closed`);
  const binding = handle.link.refusal ? undefined : handle.current();
  if (binding) handle.checkAccess(binding, isWrite, lastOffset, lastLength);
}

/** Carries out a call that has passed `checkCall`. */
export function perform(call: Call, options: WaitOptions): Promise<void> {
  const { refusal } = call.handle.link;
  if (refusal) return explainLoss(call, refusal, options);
  return copyAtOnce(call) ?? performWatched(call, options);
}

function count({ handle, isWrite, bytes, requests }: Call, elapsedMs: number): void {
  const { counts, latencies } = handle.link;
  counts.requests += requests;
  if (isWrite) counts.bytesWritten += bytes;
  else counts.bytesRead += bytes;
  (isWrite ? latencies.write : latencies.read).record(elapsedMs);
}

/** One small range of shared memory needs no job and no deadline: it is over before anything else could happen. */
function copyAtOnce(call: Call): Promise<void> | undefined {
  const { handle, isWrite, local, layout, bytes } = call;
  const { link, binding } = handle;
  if (layout.kind !== 'range' || call.notification || bytes > (local.memory ? SMALL_COPY_BYTES : INLINE_COPY_BYTES))
    return;
  const route = binding.isStale || (isWrite && link.unfencedLanes.size > 0) ? undefined : link.router.ready(binding);
  if (route?.transport.name !== 'shm' || local.memory?.isDevice) return;
  const hasTime = link.runtime.spendInline(bytes);
  if (!hasTime && bytes > SMALL_COPY_BYTES) return;
  const { lanes } = route.transport;
  const { localOffset, remoteOffset } = layout;
  const startedAtMs = bytes > UNTIMED_COPY_BYTES ? performance.now() : 0;
  const outcome = local.memory
    ? addon.copyRange(
        lanes.channel!,
        route.target,
        isWrite,
        local.memory.handle,
        local.base + localOffset,
        remoteOffset,
        bytes,
      )
    : addon.copyBytes(lanes.channel!, route.target, isWrite, local.bytes, localOffset, remoteOffset, bytes);
  if (local.memory?.hasFailed() || (outcome === Outcome.regionGoneMidway && isWrite)) {
    link.counts.errors++;
    return Promise.reject(local.memory?.failure ?? handle.goneMidway());
  }
  if (outcome !== Outcome.done) return;
  lanes.countInline(bytes);
  count(call, startedAtMs && performance.now() - startedAtMs);
  return hasTime ? DONE : link.runtime.nextTurn();
}

function plan(call: Call, { handle }: Memory): Handle<'job'> {
  const { local, layout, bytes } = call;
  const flags = planFlagsOf(call);
  try {
    switch (layout.kind) {
      case 'range':
        return addon.planRange(handle, flags, local.base + layout.localOffset, layout.remoteOffset, bytes);
      case 'list':
        return addon.planRanges(handle, flags, local.base, layout.triples);
      case 'pages':
        return addon.planPages(
          handle,
          flags,
          layout.pageSize,
          local.base + layout.localOffset,
          layout.localStride,
          layout.localPages,
          layout.remoteOffset,
          layout.remoteStride,
          layout.remotePages,
        );
    }
  } catch (error) {
    throw systemError('cannot plan the call', error);
  }
}

async function performWatched(call: Call, options: WaitOptions): Promise<void> {
  const { handle, local, notification } = call;
  const { link } = handle;
  const startedAtMs = performance.now();
  const operation = link.watchdog.begin(call.isWrite ? handle.writeSubject : handle.readSubject, options);
  handle.calls.add(operation);
  local.memory?.calls.add(operation);
  let job: Handle<'job'> | undefined;
  try {
    if (local.memory) {
      const planned = (job = plan(call, local.memory));
      await onCurrentRegion(call, operation, (binding) =>
        runJob(call, planned, local.memory, call.bytes, binding, operation),
      );
    } else {
      const triples = triplesOf(call);
      await onCurrentRegion(call, operation, (binding) => moveStaged(call, local.bytes, triples, binding, operation));
    }
    if (notification) await link.notify(notification, operation);
    count(call, performance.now() - startedAtMs);
  } catch (error) {
    link.counts.errors += call.requests;
    throw error === link.refusal ? await link.explainLoss(link.refusal!, handle.binding.name, operation) : error;
  } finally {
    if (job) operation.forgetJob(job);
    if (job) link.runtime.release(job);
    local.memory?.calls.delete(operation);
    handle.calls.delete(operation);
    link.watchdog.end(operation);
  }
}

async function explainLoss({ handle }: Call, error: FarlaneError, options: WaitOptions): Promise<never> {
  using deadline = new Deadline(`asking after ${handle.title}`, options);
  throw await handle.link.explainLoss(error, handle.binding.name, deadline);
}
