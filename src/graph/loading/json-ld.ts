import type * as RDF from '@rdfjs/types';
import { JsonLdParser } from 'jsonld-streaming-parser';
import { FarlaneError, messageOf, printable } from '../../core/index.js';
import { inChunks } from '../formats/index.js';
import { halfCharacter } from '../model/terms.js';
import { addChecked, scopedFactory } from './quads.js';
import { SKIP_OPTION, skipLine } from './skipping.js';
import { faultAt, readUtf8, type DataFile } from './text.js';
import type { Reading } from './turtle.js';

// The library takes linear time only if each object has its context first and its types next, which few files do. It also
// keeps all that it has read. So a file is read whole, and passed on in that order.

const MAX_FILE_BYTES = 256 * 2 ** 20;
const MAX_DEPTH = 256;
const TOKENS = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[{}[\]]|[-\d][\d.eE+-]*/g;

/** The library's messages for what the standard lets a reader leave out in silence. */
const LEFT_OUT = /^(?:Invalid (predicate|resource|term) IRI: (.*)|Unknown keyword '(.*?)' with .*)$/s;

const lineAt = (text: string, index: number): number => 1 + (text.slice(0, index).match(/\r\n?|\n/g)?.length ?? 0);

async function readWhole(file: DataFile, { onBytes }: Reading): Promise<string> {
  let [text, byteCount] = ['', 0];
  for await (const bytes of readUtf8(file, onBytes, { syntax: 'JSON' })) {
    if ((byteCount += bytes.length) > MAX_FILE_BYTES) {
      const hint = 'Split it, or convert it to N-Quads.';
      throw new FarlaneError('LIMIT_EXCEEDED', `${printable(file.path)} has more than 256 MiB of JSON-LD`, { hint });
    }
    text += bytes.toString();
  }
  return text;
}

/** Refuses what JSON.parse would change in silence. */
function parseExactly(path: string, text: string): unknown {
  let document: unknown;
  try {
    document = JSON.parse(text);
  } catch (error) {
    const [, words, position] = /^(.*?)(?: at position (\d+).*)?$/s.exec(messageOf(error))!;
    const isAtEnd = words!.includes('end of JSON');
    throw faultAt(path, position || isAtEnd ? lineAt(text, Number(position ?? text.length)) : undefined, words);
  }
  const open: Set<string>[] = [];
  for (const { 0: token, 1: quoted, 2: isKey, index } of text.matchAll(TOKENS)) {
    const fault = (cause: unknown): FarlaneError => faultAt(path, lineAt(text, index), cause);
    if (quoted) {
      const string = quoted.includes('\\') ? (JSON.parse(quoted) as string) : quoted.slice(1, -1);
      if (halfCharacter.test(string)) throw fault('a string holds half of a surrogate pair');
      if (isKey && open.at(-1)!.has(string)) throw fault(`an object has the key ${quoted} twice`);
      if (isKey) open.at(-1)!.add(string);
    } else if (token === '}' || token === ']') open.pop();
    else if (token === '{' || token === '[') {
      if (open.push(new Set()) <= MAX_DEPTH) continue;
      throw fault(new FarlaneError('LIMIT_EXCEEDED', `JSON nests over ${MAX_DEPTH} deep`));
    } else if (!Number.isFinite(+token) || (/^-?\d{16,21}$/.test(token) && String(+token) !== token)) {
      throw fault(`a number of JSON cannot hold ${token}; write it as a string with a @type`);
    }
  }
  return document;
}

/** Which keys come first. It does no harm that a name counts where its context does not hold, since order means nothing. */
function rankKeys(value: unknown, ranks: Map<string, number>): void {
  if (typeof value !== 'object' || value === null) return;
  for (const [key, inner] of Object.entries(value as Record<string, { '@id'?: unknown } | string | null>)) {
    if ((typeof inner === 'object' ? inner?.['@id'] : inner) === '@type' && !ranks.has(key)) ranks.set(key, 1);
    rankKeys(inner, ranks);
  }
}

function* inStreamingOrder(value: unknown, ranks: Map<string, number>): Generator<string, void, void> {
  if (typeof value !== 'object' || value === null) return yield JSON.stringify(value);
  const isArray = Array.isArray(value);
  const entries = Object.entries(value);
  if (!isArray) entries.sort(([one], [other]) => (ranks.get(one) ?? 3) - (ranks.get(other) ?? 3));
  yield isArray ? '[' : '{';
  for (const [at, [key, inner]] of entries.entries()) {
    yield `${at > 0 ? ',' : ''}${isArray ? '' : `${JSON.stringify(key)}:`}`;
    yield* inStreamingOrder(inner, ranks);
  }
  yield isArray ? ']' : '}';
}

function remoteContext(url: string): FarlaneError {
  const message = `the context ${printable(url)} is not in the file, and nothing is fetched for a context`;
  return new FarlaneError('UNSUPPORTED', message, {
    hint: 'Download it, and put its @context in place of its address.',
  });
}

export async function readJsonLd(file: DataFile, reading: Reading): Promise<void> {
  const { path } = file;
  const { collector, skipped, baseIri, scope } = reading;
  const text = await readWhole(file, reading);
  const document = parseExactly(path, text);
  if (typeof document !== 'object' || document === null) throw faultAt(path, 1, 'JSON-LD is an object or an array');
  const lineOf = (name: string): number | undefined => {
    const index = text.indexOf(JSON.stringify(name));
    return index < 0 ? undefined : lineAt(text, index);
  };
  let fault: FarlaneError | undefined;
  const load = (url: string): Promise<never> => {
    fault ??= faultAt(path, lineOf(url), remoteContext(url));
    return Promise.reject(fault);
  };
  const parser = new JsonLdParser({
    baseIRI: baseIri,
    dataFactory: scopedFactory(scope),
    documentLoader: { load },
    streamingProfile: true,
    streamingProfileAllowOutOfOrderPlainType: true,
    strictValues: true,
    rdfstar: false,
  });
  const leftOut = new Set<string>();
  const onError = (error: unknown): void => {
    const [isLeftOut, role, iri, keyword] = LEFT_OUT.exec(messageOf(error)) ?? [];
    if (!isLeftOut) return void (fault ??= faultAt(path, undefined, error));
    const name = iri ?? keyword!;
    if (fault || leftOut.has(name)) return;
    leftOut.add(name);
    const cause =
      role === 'resource' || role === 'term' ? `"${name}" is no IRI` : `the key "${name}" stands for no IRI`;
    const hint = `Correct it, or define it in the context. To leave out what needs it, ${SKIP_OPTION}.`;
    if (skipped) skipLine(skipped, path, () => lineOf(name), cause);
    else fault = faultAt(path, lineOf(name), cause, hint);
  };
  const isLeftOut = (term: RDF.Term): boolean =>
    term.termType === 'Literal' ? isLeftOut(term.datatype) : term.termType === 'NamedNode' && leftOut.has(term.value);
  parser.on('error', onError);
  // Quads are taken as they are made, and not through the stream, so that none is still on its way at the end.
  parser.push = (quad: RDF.Quad) => {
    if (leftOut.size === 0 || ![quad.subject, quad.object, quad.graph].some(isLeftOut)) addChecked(collector, quad);
    return true;
  };
  const ranks = new Map(Object.entries({ '@context': 0, '@type': 1, '@id': 2 }));
  rankKeys(document, ranks);
  for (const chunk of inChunks(inStreamingOrder(document, ranks))) {
    const error = await new Promise((resolve) => parser._transform(Buffer.from(chunk.text), 'buffer', resolve));
    if (error) fault ??= faultAt(path, undefined, error);
    if (fault) throw fault;
    reading.onBytes(path, 0);
  }
}
