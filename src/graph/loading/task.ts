import { pathToFileURL } from 'node:url';
import { inContext } from '../../core/index.js';
import type { Resolve } from '../storage/backend.js';
import { Side, type Partition } from '../storage/partition.js';
import type { LoadProgress, SkippedLines } from '../types.js';
import { buildAdjacency, sortLabels } from './adjacency.js';
import { Collector } from './collector.js';
import { readLines } from './lines.js';
import { meaningsOf } from './meanings.js';
import type { KeyBatch } from './quads.js';
import type { Source } from './sources.js';
import { buildGraphIndex } from './graph-index.js';
import { statisticsOf } from './statistics.js';
import { readTurtle } from './turtle.js';
import { readWukong } from './wukong.js';

/** One load, as it can be posted to a thread. It has files, or the first batch of some quads. */
export interface LoadTask {
  base: Partition;
  sources: readonly Source[];
  firstBatch?: KeyBatch;
  baseIri: string | undefined;
  graph: string | undefined;
  skipBadLines?: boolean;
}

/** What only the calling thread can do. */
export interface LoadHost {
  /** It throws to end the load. */
  report: (progress: LoadProgress) => void;
  nextBatch: () => Promise<KeyBatch>;
  resolve: Resolve;
}

export interface Loaded {
  partition: Partition;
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

function withinMemory<Result>(work: () => Result): Result {
  try {
    return work();
  } catch (error) {
    throw error instanceof RangeError ? inContext('the graph is too large to index', error, 'LIMIT_EXCEEDED') : error;
  }
}

export async function runLoadTask(task: LoadTask, host: LoadHost): Promise<Loaded> {
  const { base } = task;
  const { node, nodeCount } = base;
  const collector = withinMemory(() => new Collector(base, task.graph));
  const skipped = await read(task, collector, host);
  const staged = withinMemory(() => collector.stage());
  const collected = collector.finish(nodeCount > 1 ? await host.resolve(staged) : new Uint32Array(0));
  return withinMemory(() => {
    const { generation, dictionary } = staged;
    const termCount = dictionary.starts.length - 1;
    sortLabels(collected);
    const sides = [
      buildAdjacency(base, Side.out, collected, termCount),
      buildAdjacency(base, Side.in, collected, termCount),
    ] as const;
    const { typeId } = collected;
    const meanings = meaningsOf(dictionary, base.meanings);
    const built = { node, nodeCount, loadCount: base.loadCount + 1, generation, typeId, dictionary, meanings, sides };
    const statistics = statisticsOf(built);
    const graphIndex = buildGraphIndex(built, statistics.graphs);
    return { partition: { ...built, statistics, graphIndex }, readCount: collector.readCount, skipped };
  });
}
