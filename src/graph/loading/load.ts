import { ignore, invalid, oneOf, ProgressReporter, type Deadline } from '../../core/index.js';
import type { Resolve } from '../storage/backend.js';
import type { Partition } from '../storage/partition.js';
import { dataFormats, type LoadInput, type LoadOptions } from '../types.js';
import { runLoadTask, scopeOf, totalBytesOf, type LoadHost, type LoadTask, type Loaded } from './task.js';
import { batchesOf, isQuads, notInIri, type KeyBatch } from './quads.js';
import { findSources } from './sources.js';
import { halfCharacter } from './text.js';
import { runOnThread } from './thread.js';

// Below these a load is over in less time than a thread takes to start. Gzip may hide thirty times as much.
const INLINE_FILE_BYTES = 64 * 1024;
const INLINE_BASE_BYTES = 512 * 1024;

function checkOptions(options: LoadOptions): void {
  const { format, onProgress, skipBadLines = false } = options;
  if (typeof skipBadLines !== 'boolean') throw invalid('skipBadLines', 'true or false', skipBadLines);
  if (format !== undefined) oneOf('format', format, dataFormats);
  if (onProgress !== undefined && typeof onProgress !== 'function')
    throw invalid('onProgress', 'a function', onProgress);
  for (const name of ['baseIri', 'graph'] as const) {
    const iri = options[name];
    if (iri === undefined) continue;
    if (typeof iri !== 'string' || !/^[a-z][a-z0-9+.-]*:/i.test(iri) || notInIri.test(iri) || halfCharacter.test(iri)) {
      throw invalid(name, 'an absolute IRI', iri);
    }
  }
}

function pathsOf(input: unknown): string[] {
  const paths: unknown[] = Array.isArray(input) ? input : [input];
  return Array.from(paths, (path) => {
    if (typeof path === 'string' && path !== '' && !path.includes('\0')) return path;
    throw invalid('the input', 'a path, an array of paths, or RDF/JS quads', path);
  });
}

function isSmall({ base, sources, firstBatch }: LoadTask): boolean {
  const baseBytes = base.sides.reduce((sum, side) => sum + side.records.byteLength, base.dictionary.text.byteLength);
  if (baseBytes > INLINE_BASE_BYTES || sources.some((source) => source.isPipe)) return false;
  return firstBatch ? firstBatch.isLast : totalBytesOf(sources) <= INLINE_FILE_BYTES;
}

/** Builds a new partition with the quads of `base` and this node's part of the input. `base` stays as it is. */
export async function loadPartition(
  base: Partition,
  input: LoadInput,
  options: LoadOptions,
  resolve: Resolve,
  deadline: Deadline,
): Promise<Loaded> {
  checkOptions(options);
  deadline.throwIfExpired();
  const { format, baseIri, graph, skipBadLines, onProgress } = options;
  const isPathList = Array.isArray(input) && typeof input[0] === 'string';
  const batches = !isPathList && isQuads(input) ? batchesOf(input, scopeOf(base, 0), deadline) : undefined;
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
    const task: LoadTask = batches
      ? { base, baseIri, graph, skipBadLines, sources: [], firstBatch: await deadline.race(host.nextBatch()) }
      : { base, baseIri, graph, skipBadLines, sources: await deadline.race(findSources(pathsOf(input), format)) };
    const loaded = await (isSmall(task) ? deadline.race(runLoadTask(task, host)) : runOnThread(task, host, deadline));
    deadline.throwIfExpired();
    return loaded;
  } finally {
    batches?.return().catch(ignore);
  }
}
