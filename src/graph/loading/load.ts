import { checkFunction, ignore, invalid, oneOf, ProgressReporter, type Deadline } from '../../core/index.js';
import { isAbsoluteIri } from '../model/terms.js';
import type { Built, Resolve } from '../storage/backend.js';
import { applyChange } from '../storage/layer-writer.js';
import type { Partition } from '../storage/partition.js';
import { runOnThread } from '../threads/task-thread.js';
import { dataFormats, type LoadInput, type LoadOptions } from '../types.js';
import {
  runLoadTask,
  scopeOf,
  totalBytesOf,
  type LoadHost,
  type LoadTask,
  type Loaded,
  type ThreadMessage,
} from './task.js';
import { batchesOf, isQuads, type KeyBatch } from './quads.js';
import { findSources } from './sources.js';

// Below this a load is over in less time than a thread takes to start. Gzip may hide thirty times as much.
const INLINE_FILE_BYTES = 64 * 1024;

function checkOptions(options: LoadOptions): void {
  const { format, onProgress, skipBadLines = false } = options;
  if (typeof skipBadLines !== 'boolean') throw invalid('skipBadLines', 'true or false', skipBadLines);
  if (format !== undefined) oneOf('format', format, dataFormats);
  if (onProgress !== undefined) checkFunction('onProgress', onProgress);
  for (const name of ['baseIri', 'graph'] as const) {
    const iri = options[name];
    if (iri !== undefined && !(typeof iri === 'string' && isAbsoluteIri(iri)))
      throw invalid(name, 'an absolute IRI', iri);
  }
}

function pathsOf(input: unknown): string[] {
  const paths: unknown[] = Array.isArray(input) ? input : [input];
  return Array.from(paths, (path) => {
    if (typeof path === 'string' && path !== '' && !path.includes('\0')) return path;
    throw invalid('the input', 'a path, an array of paths, or RDF/JS quads', path);
  });
}

function isSmall({ sources, firstBatch }: LoadTask): boolean {
  if (sources.some((source) => source.isPipe)) return false;
  return firstBatch ? firstBatch.isLast : totalBytesOf(sources) <= INLINE_FILE_BYTES;
}

function loadOnThread(task: LoadTask, host: LoadHost, deadline: Deadline): Promise<Loaded> {
  return runOnThread(new URL('./thread-main.js', import.meta.url), task, deadline, (message: ThreadMessage) => {
    if (message.type === 'progress') return host.report(message.progress);
    return message.type === 'batch' ? host.nextBatch() : host.resolve(message.staged);
  });
}

/** Builds a new partition with the quads of `base` and this node's part of the input. `base` stays as it is. */
export async function loadPartition(
  base: Partition,
  input: LoadInput,
  options: LoadOptions,
  resolve: Resolve,
  deadline: Deadline,
): Promise<Built & Omit<Loaded, 'outcome'>> {
  checkOptions(options);
  deadline.throwIfExpired();
  const { format, baseIri, graph, oneGraph, skipBadLines, onProgress } = options;
  const isPathList = Array.isArray(input) && typeof input[0] === 'string';
  const batches =
    !isPathList && isQuads(input) ? batchesOf(input, { scope: scopeOf(base, 0), baseIri }, deadline) : undefined;
  const progress = new ProgressReporter(onProgress, deadline);
  const host: LoadHost = {
    report: (latest) => {
      progress.report(latest);
      deadline.throwIfExpired();
    },
    nextBatch: async () => (await batches!.next()).value as KeyBatch,
    resolve,
  };
  try {
    const common = { base, baseIri, graph, oneGraph, skipBadLines };
    const task: LoadTask = batches
      ? { ...common, sources: [], firstBatch: await deadline.race(host.nextBatch()) }
      : { ...common, sources: await deadline.race(findSources(pathsOf(input), format)) };
    const { outcome, ...report } = await (isSmall(task)
      ? deadline.race(runLoadTask(task, host))
      : loadOnThread(task, host, deadline));
    deadline.throwIfExpired();
    if ('sides' in outcome) return { ...report, partition: outcome, change: undefined };
    return { ...report, ...(await applyChange(base, outcome, deadline)) };
  } finally {
    batches?.return().catch(ignore);
  }
}
