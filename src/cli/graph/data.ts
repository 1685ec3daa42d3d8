// What the graph commands have in common: the flags that name the data, and loading it.
import { createWriteStream } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { pathToFileURL } from 'node:url';
import { InvalidArgumentError, Option, type Command } from 'commander';
import {
  dataFormats,
  Graph,
  type DataFormat,
  type GraphOptions,
  type LoadOptions,
  type LoadProgress,
  type LoadResult,
  type SkippedLines,
} from '../../graph/index.js';
import { CommandError, describeFailure, wrongCall } from '../failure.js';
import { addToList, secondsValue, sizeValue } from '../options.js';
import { printNote } from '../output.js';
import { Progress } from '../progress.js';
import { formatCount, formatQuantity, formatSize } from '../units.js';

export interface DataFlags {
  readonly data?: string[];
  readonly dataFormat?: DataFormat;
  readonly base?: string;
  readonly skipBadLines?: boolean;
  readonly graph?: string;
  readonly replace?: boolean;
  readonly json?: boolean;
}

export interface LimitFlags {
  readonly timeout?: number;
  readonly memory?: number;
  readonly processMemory?: number;
  readonly threads?: number;
  readonly unionDefaultGraph?: boolean;
}

export function addDataOptions(command: Command): Command {
  const data = new Option('--data <path>', 'a file or a folder of RDF, or - for standard input; may be repeated');
  return command
    .addOption(data.argParser(addToList))
    .addOption(new Option('--data-format <name>', 'for all the data (default: by extension)').choices(dataFormats))
    .option('--base <iri>', "for relative IRIs in the files (default: each file's own URL)")
    .option('--skip-bad-lines', 'go on past them in N-Triples, N-Quads and JSON-LD, and report them');
}

/** For a command that takes files as its arguments too. */
export function withFiles<Flags extends DataFlags>(flags: Flags, files: readonly string[]): Flags {
  return files.length === 0 ? flags : { ...flags, data: [...(flags.data ?? []), ...files] };
}

function threadsValue(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('Give a whole number, 0 or more.');
  return Number(text);
}

export function addLimitOptions(command: Command): Command {
  return command
    .option('--timeout <seconds>', 'for one query or update (default: 30)', secondsValue)
    .option('--memory <size>', 'what one query may hold (default: 1GiB)', sizeValue)
    .option(
      '--process-memory <size>',
      'what all queries may hold together (default: half of what the data leaves)',
      sizeValue,
    )
    .option('--threads <count>', 'for heavy queries (default: twice the cores)', threadsValue)
    .option('--union-default-graph', 'query all graphs as one, unless a query names its own');
}

export function openGraph(
  { timeout, memory, processMemory, threads, unionDefaultGraph }: LimitFlags,
  options: GraphOptions = {},
): Promise<Graph> {
  const queryTimeoutMs = timeout && Math.ceil(timeout * 1000);
  return Graph.open({
    ...options,
    queryTimeoutMs,
    queryMemoryBytes: memory,
    processMemoryBytes: processMemory,
    threads,
    unionDefaultGraph,
  });
}

function draw(bar: Progress, { phase, doneBytes, totalBytes, quadCount }: LoadProgress): void {
  const quads = `${formatCount(quadCount)} quads`;
  if (phase === 'indexing' || totalBytes === 0) bar.show(`${phase} ${quads}`);
  else bar.show(`reading ${formatSize(doneBytes)}/${formatSize(totalBytes)}, ${quads}`, doneBytes / totalBytes);
}

/** It goes through a file, so that it is read as files are, and in the same load as they. */
async function loadWithStandardInput(
  graph: Graph,
  paths: readonly string[],
  options: LoadOptions,
): Promise<LoadResult> {
  const folder = await mkdtemp(join(tmpdir(), 'farlane-'));
  // TriG is a superset of Turtle and N-Triples.
  const file = join(folder, 'input.trig');
  try {
    await pipeline(process.stdin, createWriteStream(file), { signal: options.signal });
    const baseIri = options.baseIri ?? (paths.length === 1 ? pathToFileURL('-').href : undefined);
    const files = paths.map((path) => (path === '-' ? file : path));
    const result = await graph.load(files, { ...options, baseIri });
    for (const line of result.skipped?.first ?? []) if (line.file === file) line.file = 'standard input';
    return result;
  } catch (error) {
    const failure = describeFailure(error);
    throw new CommandError({ ...failure, message: failure.message.replaceAll(file, 'standard input') });
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

function printSkipped({ count, first }: SkippedLines): void {
  for (const { file, line, cause } of first) printNote(`skipped ${file}${line ? `, line ${line}` : ''}: ${cause}`);
  const listed = count > first.length ? `, of which the first ${first.length} are listed` : '';
  if (count > 0) printNote(`Skipped ${formatQuantity(count, 'bad line')}${listed}.`);
}

export async function loadData(graph: Graph, flags: DataFlags, signal?: AbortSignal): Promise<LoadResult> {
  const { data = [], dataFormat: format, base: baseIri, skipBadLines, replace } = flags;
  using bar = new Progress();
  const onProgress = bar.isShown ? (progress: LoadProgress): void => draw(bar, progress) : undefined;
  const options = { format, baseIri, skipBadLines, graph: flags.graph, replace, onProgress, signal };
  if (data.filter((path) => path === '-').length > 1) throw wrongCall('standard input can be read only once');
  const result = await (data.includes('-') ? loadWithStandardInput(graph, data, options) : graph.load(data, options));
  bar.clear();
  if (result.skipped) printSkipped(result.skipped);
  return result;
}
