// Reads the manifests and the expected results of the W3C's suites.
import type * as RDF from '@rdfjs/types';
import { Parser, Store } from 'n3';
import { readFileSync } from 'node:fs';
import { parse } from 'oxigraph';
import { factory, RDF_NAMESPACE } from '#src/graph/model/terms.js';
import { type Answer, answerOfBoolean, answerOfQuads, rowOf } from './w3c-answers.js';

const MF = 'http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#';
const QT = 'http://www.w3.org/2001/sw/DataAccess/tests/test-query#';
const RS = 'http://www.w3.org/2001/sw/DataAccess/tests/result-set#';
const UT = 'http://www.w3.org/2009/sparql/tests/test-update#';
const LABEL = 'http://www.w3.org/2000/01/rdf-schema#label';

/** Files are `file:` URLs. */
export interface Entry {
  name: string;
  type: string;
  query: string;
  data: string[];
  graphData: string[];
  result: string | undefined;
  allowsFewerRepeats: boolean;
  /** For an update. */
  before: StoredFile[];
  after: StoredFile[];
}

export interface StoredFile {
  url: string;
  graph?: string;
}

export const readText = (url: string) => readFileSync(new URL(url), 'utf8');

const readRdfXml = (url: string) =>
  parse(readText(url), { format: 'application/rdf+xml', base_iri: url }) as RDF.Quad[];

export const readQuads = (url: string): RDF.Quad[] =>
  url.endsWith('.rdf') ? readRdfXml(url) : new Parser({ baseIRI: url }).parse(readText(url));

function readDocument(url: string) {
  const store = new Store<RDF.Quad>(readQuads(url));
  const all = (subject: RDF.Term | null, predicate: string): RDF.Term[] => store.getObjects(subject, predicate, null);
  const one = (subject: RDF.Term | null, predicate: string) => all(subject, predicate).at(0);
  const list = (head: RDF.Term | undefined): RDF.Term[] => {
    const first = head && one(head, `${RDF_NAMESPACE}first`);
    return first ? [first, ...list(one(head, `${RDF_NAMESPACE}rest`))] : [];
  };
  return { store, all, one, list };
}

export function readManifest(url: string): Entry[] {
  const { all, one, list } = readDocument(url);
  const filesOf = (store: RDF.Term | undefined): StoredFile[] => [
    ...(store ? all(store, `${UT}data`) : []).map(({ value }) => ({ url: value })),
    ...(store ? all(store, `${UT}graphData`) : []).map((named) => ({
      url: one(named, `${UT}graph`)!.value,
      graph: one(named, LABEL)!.value,
    })),
  ];
  const entries = list(one(null, `${MF}entries`)).map((entry): Entry => {
    const action = one(entry, `${MF}action`)!;
    return {
      name: `${url.split('/').slice(-3, -1).join('/')}#${entry.value.split('#').at(-1)}`,
      type: one(entry, `${RDF_NAMESPACE}type`)!.value.slice(MF.length),
      query: (one(action, `${QT}query`) ?? one(action, `${UT}request`) ?? action).value,
      data: all(action, `${QT}data`).map(({ value }) => value),
      graphData: all(action, `${QT}graphData`).map(({ value }) => value),
      result: one(entry, `${MF}result`)?.value,
      allowsFewerRepeats: one(entry, `${MF}resultCardinality`) !== undefined,
      before: filesOf(action),
      after: filesOf(one(entry, `${MF}result`)),
    };
  });
  return [...list(one(null, `${MF}include`)).flatMap(({ value }) => readManifest(value)), ...entries];
}

function readRdfAnswer(url: string): Answer {
  const { store, all, one } = readDocument(url);
  const boolean = one(null, `${RS}boolean`);
  if (boolean) return answerOfBoolean(boolean.value === 'true');
  if (store.countQuads(null, null, `${RS}ResultSet`, null) === 0) return answerOfQuads(store);
  const indexOf = (solution: RDF.Term) => Number(one(solution, `${RS}index`)?.value ?? 0);
  const read = (binding: RDF.Term) => [one(binding, `${RS}variable`)!.value, one(binding, `${RS}value`)] as const;
  return {
    variables: all(null, `${RS}resultVariable`).map(({ value }) => value),
    rows: all(null, `${RS}solution`)
      .sort((left, right) => indexOf(left) - indexOf(right))
      .map((solution) => rowOf(all(solution, `${RS}binding`).map(read))),
  };
}

interface JsonTerm {
  type: string;
  value: string;
  'xml:lang'?: string | undefined;
  datatype?: string | undefined;
}

function termOfJson({ type, value, 'xml:lang': language, datatype }: JsonTerm): RDF.Term {
  if (type === 'uri') return factory.namedNode(value);
  if (type === 'bnode') return factory.blankNode(value);
  return factory.literal(value, language ?? (datatype === undefined ? undefined : factory.namedNode(datatype)));
}

function parseJson(text: string): Answer {
  const { head, results, boolean } = JSON.parse(text) as {
    head: { vars: string[] };
    results: { bindings: Record<string, JsonTerm>[] };
    boolean?: boolean;
  };
  if (boolean !== undefined) return answerOfBoolean(boolean);
  const rows = results.bindings.map((row) =>
    rowOf(Object.entries(row).map(([name, term]) => [name, termOfJson(term)])),
  );
  return { variables: head.vars, rows };
}

const ENTITIES: Record<string, string> = { amp: '&', lt: '<', gt: '>', quot: '"' };
const unescapeXml = (text: string) =>
  text.replace(/&#?(\w+);/g, (_, name: string) => ENTITIES[name] ?? String.fromCodePoint(Number(name)));

/** Enough for the suites' files and ours, which have no prefixed elements. */
function parseXml(text: string): Answer {
  const elements = (inside: string, names: string) =>
    [...inside.matchAll(new RegExp(`<(${names})\\b([^>]*?)(?:/>|>(.*?)</\\1>)`, 'gs'))].map(
      ([, name = '', attributes = '', content = '']) => ({
        name,
        content,
        get: (attribute: string) => new RegExp(`${attribute}=(["'])(.*?)\\1`).exec(attributes)?.[2],
      }),
    );
  const xml = text.replace(/<!--.*?-->/gs, '');
  const [boolean] = elements(xml, 'boolean');
  if (boolean) return answerOfBoolean(boolean.content.trim() === 'true');
  const termOf = (binding: string) => {
    const { name, content, get } = elements(binding, 'uri|bnode|literal')[0]!;
    return termOfJson({
      type: name,
      value: unescapeXml(content),
      'xml:lang': get('xml:lang'),
      datatype: get('datatype'),
    });
  };
  return {
    variables: elements(xml, 'variable').map(({ get }) => get('name')!),
    rows: elements(xml, 'result').map((result) =>
      rowOf(elements(result.content, 'binding').map(({ get, content }) => [get('name')!, termOf(content)])),
    ),
  };
}

function parseLines(text: string, split: (line: string) => string[], termOf: (field: string) => RDF.Term): Answer {
  const [variables = [], ...lines] = text
    .replace(/\r?\n$/, '')
    .split(/\r?\n/)
    .map(split);
  const rows = lines.map((line) => rowOf(line.map((field, at) => [variables[at]!, field ? termOf(field) : undefined])));
  return { variables, rows };
}

export const parsers = {
  xml: parseXml,
  json: parseJson,
  tsv: (text: string) =>
    parseLines(
      text,
      (line) => line.split('\t').map((field) => field.replace(/^\?/, '')),
      (field) => new Parser({ blankNodePrefix: '' }).parse(`<s:> <p:> ${field} .`)[0]!.object,
    ),
  csv: (text: string) =>
    parseLines(
      text,
      (line) => [...`${line},`.matchAll(/("(?:[^"]|"")*"|[^,]*),/g)].map(([, field]) => field!),
      (field) => (field.startsWith('_:') ? factory.blankNode(field.slice(2)) : factory.literal(field)),
    ),
};

const formatsOfExtensions: Partial<Record<string, keyof typeof parsers>> = {
  srx: 'xml',
  srj: 'json',
  tsv: 'tsv',
  csv: 'csv',
};

export const formatOf = (url: string) => formatsOfExtensions[url.slice(-3)];

export function readAnswer(url: string): Answer {
  const format = formatOf(url);
  return format ? parsers[format](readText(url)) : readRdfAnswer(url);
}
