import { readdir, stat } from 'node:fs/promises';
import { basename, extname, join } from 'node:path';
import { errnoName, FarlaneError, printable, systemError } from '../../core/index.js';
import type { DataFormat } from '../types.js';
import { formatByContent, type DataFile } from './text.js';
import { isWukongData, isWukongDictionary } from './wukong.js';

/** The scope of blank nodes: a file, or a Wukong folder. */
export interface Source {
  readonly path: string;
  readonly format: DataFormat;
  readonly files: readonly DataFile[];
  /** A pipe's length is not known. */
  readonly isPipe?: boolean;
}

const formats = new Map<string, DataFormat>([
  ['.nt', 'n-triples'],
  ['.ntriples', 'n-triples'],
  ['.ttl', 'turtle'],
  ['.turtle', 'turtle'],
  ['.nq', 'n-quads'],
  ['.nquads', 'n-quads'],
  ['.trig', 'trig'],
  ['.n3', 'turtle'],
  ['.rdf', 'rdf-xml'],
  ['.rdfs', 'rdf-xml'],
  ['.owl', 'rdf-xml'],
  ['.jsonld', 'json-ld'],
]);

/** In a folder, these are as likely to be something else. */
const formatsIfNamed = new Map<string, DataFormat>([
  ['.xml', 'rdf-xml'],
  ['.json', 'json-ld'],
]);
const EXTENSIONS = '.nt, .ttl, .nq, .trig, .n3, .rdf, .owl or .jsonld';

// What is packed in a way that is not read counts too, so that it is refused and not passed over.
const extensionOf = (path: string): string => extname(path.toLowerCase().replace(/\.(gz|bz2|xz|zst|zip)$/, ''));

export const formatByName = (name: string): DataFormat | undefined =>
  formats.get(extensionOf(name)) ?? formatsIfNamed.get(extensionOf(name));

const refusal = (path: string, words: string, hint?: string): FarlaneError =>
  new FarlaneError('INVALID_ARGUMENT', `${printable(path)} ${words}`, { hint });

async function look<Result>(path: string, action: (path: string) => Promise<Result>): Promise<Result> {
  try {
    return await action(path);
  } catch (error) {
    if (errnoName(error) === 'ENOENT') throw refusal(path, 'does not exist');
    throw systemError(`cannot read ${printable(path)}`, error);
  }
}

async function formatOf(file: DataFile, isPipe: boolean): Promise<DataFormat> {
  const { path } = file;
  const extension = extensionOf(path);
  const format = formatByName(path);
  // Editors of ontologies save any syntax under these names.
  if (formats.get(extension) === 'rdf-xml' && !isPipe) return (await formatByContent(file)) ?? 'rdf-xml';
  if (format) return format;
  throw refusal(path, 'has no extension that tells its format', `Give the format, or end its name in ${EXTENSIONS}.`);
}

async function wukongSource(path: string, names: string[]): Promise<Source> {
  if (!names.some(isWukongDictionary) || !names.some(isWukongData)) {
    throw refusal(path, 'is no Wukong folder: that has str_index and str_normal, and id_ or attr_ files');
  }
  const files: DataFile[] = [];
  for (const name of names.filter((each) => isWukongDictionary(each) || isWukongData(each))) {
    files.push({ path: join(path, name), byteLength: (await look(join(path, name), (file) => stat(file))).size });
  }
  return { path, format: 'wukong', files };
}

async function* walk(path: string, format: DataFormat | undefined, isNamed: boolean): AsyncGenerator<Source> {
  const stats = await look(path, (file) => stat(file));
  if (stats.isDirectory()) {
    const names = (await look(path, (folder) => readdir(folder))).filter((name) => !name.startsWith('.')).sort();
    if (format === 'wukong' || (!format && names.some(isWukongDictionary))) yield await wukongSource(path, names);
    else for (const name of names) yield* walk(join(path, name), format, false);
  } else if (format === 'wukong') {
    throw refusal(path, "is a file, and Wukong's format is a folder");
  } else {
    const extension = extensionOf(basename(path));
    const isData = stats.isFile() && (format !== undefined || formats.has(extension));
    const [file, isPipe] = [{ path, byteLength: stats.size }, !stats.isFile()];
    if (isNamed || isData) yield { path, format: format ?? (await formatOf(file, isPipe)), files: [file], isPipe };
  }
}

/** Folders are read to any depth in sorted order, but for hidden files and, unless a format is given, what is not RDF. */
export async function findSources(paths: readonly string[], format: DataFormat | undefined): Promise<Source[]> {
  const sources: Source[] = [];
  for (const path of paths) {
    const countBefore = sources.length;
    for await (const source of walk(path, format, true)) sources.push(source);
    if (sources.length === countBefore)
      throw refusal(path, format ? 'has no file' : `has no file that ends in ${EXTENSIONS}`);
  }
  return sources;
}
