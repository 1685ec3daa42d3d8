import { pathToFileURL } from 'node:url';
import { rebuild, withinMemory, type Addition } from '../indexing/rebuild.js';
import type { Resolve, Staged } from '../storage/backend.js';
import { QUAD_WORDS, type Change } from '../storage/change.js';
import { byteLengthOf, EDIT_BYTES, MERGE_SHARE } from '../storage/layer.js';
import type { Partition } from '../storage/partition.js';
import type { LoadProgress, SkippedLines } from '../types.js';
import { Collector } from './collector.js';
import { readLines } from './lines.js';
import type { KeyBatch } from './quads.js';
import type { Source } from './sources.js';
import { readTurtle } from './turtle.js';
import { readWukong } from './wukong.js';

/** One load, as it can be posted to a thread. It has files, or the first batch of some quads. */
export interface LoadTask {
  base: Partition;
  sources: readonly Source[];
  firstBatch?: KeyBatch;
  baseIri: string | undefined;
  graph: string | undefined;
  oneGraph?: boolean;
  skipBadLines?: boolean;
}

/** What only the calling thread can do. */
export interface LoadHost {
  /** It throws to end the load. */
  report: (progress: LoadProgress) => void;
  nextBatch: () => Promise<KeyBatch>;
  resolve: Resolve;
}

/** A thread's calls to its host. `batch` and `resolve` each get one answer. */
export type ThreadMessage =
  { type: 'progress'; progress: LoadProgress } | { type: 'batch' } | { type: 'resolve'; staged: Staged };

export interface Loaded {
  /** A change for the layer, or new flat arrays. */
  outcome: Change | Partition;
  readCount: number;
  skipped: SkippedLines | undefined;
}

export const scopeOf = (base: Partition, sourceIndex: number): string => `b${base.loadCount}_${sourceIndex}`;

export const totalBytesOf = (sources: readonly Source[]): number =>
  sources.flatMap(({ files }) => files).reduce((sum, file) => sum + file.byteLength, 0);

async function read(
  { base, sources, firstBatch, baseIri, skipBadLines }: LoadTask,
  collector: Collector,
  host: LoadHost,
): Promise<SkippedLines | undefined> {
  const skipped = skipBadLines ? { count: 0, first: [] } : undefined;
  const totalBytes = totalBytesOf(sources);
  let doneBytes = 0;
  const report = (phase: LoadProgress['phase'], file?: string): void =>
    host.report({
      phase,
      file,
      doneBytes,
      totalBytes: Math.max(totalBytes, doneBytes),
      quadCount: collector.readCount,
    });
  const onBytes = (path: string, byteCount: number): void => {
    doneBytes += byteCount;
    report('reading', path);
  };
  for (const [index, { path, format, files }] of sources.entries()) {
    const reading = {
      collector,
      onBytes,
      skipped,
      scope: scopeOf(base, index),
      baseIri: baseIri ?? pathToFileURL(path).href,
    };
    if (format === 'wukong') await readWukong(files, reading);
    else if (format === 'turtle' || format === 'trig') await readTurtle(files[0]!, format, reading);
    else if (format === 'rdf-xml') await (await import('./rdf-xml.js')).readRdfXml(files[0]!, reading);
    else if (format === 'json-ld') await (await import('./json-ld.js')).readJsonLd(files[0]!, reading);
    else await readLines(files[0]!, format, reading);
  }
  for (let batch = firstBatch; batch; batch = batch.isLast ? undefined : await host.nextBatch()) {
    const { keys } = batch;
    for (let at = 0; at < keys.length; at += 4)
      collector.addKeys(keys[at]!, keys[at + 1]!, keys[at + 2]!, keys[at + 3]!);
    report('reading');
  }
  report('indexing');
  return skipped;
}

/** Whether new flat arrays would cost time in proportion to so many bytes of changes. */
const isWorthRebuilding = (base: Partition, weightBytes: number): boolean =>
  weightBytes >= MERGE_SHARE * byteLengthOf(base);

function quadsOf({ quads, labels }: Addition): Uint32Array {
  const added = new Uint32Array((quads.length / 3) * QUAD_WORDS);
  for (let from = 0, to = 0; from < quads.length; from += 3) {
    added[to++] = quads[from]!;
    added[to++] = labels[2 * quads[from + 1]!]!;
    added[to++] = quads[from + 2]!;
    added[to++] = labels[2 * quads[from + 1]! + 1]!;
  }
  return added;
}

export async function runLoadTask(task: LoadTask, host: LoadHost): Promise<Loaded> {
  const { base } = task;
  const collector = new Collector(base, task.graph, task.oneGraph);
  const skipped = await read(task, collector, host);
  const staged = withinMemory(() => collector.stage());
  const { terms, generation } = staged;
  const addition = { terms, ...collector.finish(base.nodeCount > 1 ? await host.resolve(staged) : new Uint32Array(0)) };
  const version = { loadCount: base.loadCount + 1, generation };
  const outcome = withinMemory((): Change | Partition => {
    if (isWorthRebuilding(base, (addition.quads.length / 3) * EDIT_BYTES + terms.text.length))
      return { ...rebuild(base, addition).partition, ...version };
    const { text, starts } = terms;
    return { terms: { text, starts }, deleted: new Uint32Array(0), added: quadsOf(addition), ...version };
  });
  return { outcome, readCount: collector.readCount, skipped };
}
