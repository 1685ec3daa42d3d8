// The four SPARQL 1.1 Query Results formats, and a table. Each gives one piece of text for each row.
import type * as RDF from '@rdfjs/types';
import { printable } from '../../core/index.js';
import type { QueryResult } from '../types.js';
import { datatypeOf, escaped, labelOf, shortTermText, xmlText } from './term-text.js';

type Select = Extract<QueryResult, { type: 'select' }>;
type SelectOrAsk = Exclude<QueryResult, { type: 'graph' }>;

const quote = (text: string): string => JSON.stringify(text);

function jsonTerm(term: RDF.Term): string {
  if (term.termType === 'BlankNode') return `{"type":"bnode","value":"${labelOf(term)}"}`;
  if (term.termType !== 'Literal') return `{"type":"uri","value":${quote(term.value)}}`;
  const start = `{"type":"literal","value":${quote(term.value)}`;
  if (term.language) return `${start},"xml:lang":${quote(term.language)}}`;
  const datatype = datatypeOf(term);
  return datatype === undefined ? `${start}}` : `${start},"datatype":${quote(datatype)}}`;
}

export function* writeJson(result: SelectOrAsk): Generator<string, void, void> {
  if (result.type === 'ask') return yield `{"head":{},"boolean":${result.value}}\n`;
  const { variables, rows } = result;
  const columns = variables.map((name) => ({ name, key: `${quote(name)}:` }));
  yield `{"head":{"vars":${JSON.stringify(variables)}},"results":{"bindings":[`;
  let separator = '\n';
  for (const row of rows) {
    let members = '';
    for (const { name, key } of columns) {
      const term = row[name];
      if (term) members += `${members && ','}${key}${jsonTerm(term)}`;
    }
    yield `${separator}{${members}}`;
    separator = ',\n';
  }
  yield '\n]}}\n';
}

const XML_START = '<?xml version="1.0" encoding="UTF-8"?>\n<sparql xmlns="http://www.w3.org/2005/sparql-results#">\n';

function xmlTerm(term: RDF.Term): string {
  if (term.termType === 'BlankNode') return `<bnode>${labelOf(term)}</bnode>`;
  if (term.termType !== 'Literal') return `<uri>${xmlText(term.value)}</uri>`;
  const datatype = datatypeOf(term);
  const language = term.language && ` xml:lang="${xmlText(term.language)}"`;
  const attribute = datatype === undefined ? language : ` datatype="${xmlText(datatype)}"`;
  return `<literal${attribute}>${xmlText(term.value)}</literal>`;
}

export function* writeXml(result: SelectOrAsk): Generator<string, void, void> {
  if (result.type === 'ask') return yield `${XML_START}<head/>\n<boolean>${result.value}</boolean>\n</sparql>\n`;
  const columns = result.variables.map((name) => ({ name, attribute: `name="${xmlText(name)}"` }));
  yield `${XML_START}<head>${columns.map(({ attribute }) => `<variable ${attribute}/>`).join('')}</head>\n<results>\n`;
  for (const row of result.rows) {
    let bindings = '';
    for (const { name, attribute } of columns) {
      const term = row[name];
      if (term) bindings += `<binding ${attribute}>${xmlTerm(term)}</binding>`;
    }
    yield `<result>${bindings}</result>\n`;
  }
  yield '</results>\n</sparql>\n';
}

/** What a spreadsheet would run, also once it has trimmed the cell, or narrowed a full-width sign. */
const FORMULA = /^(?:[\t\r\n]|\s*[=+\-@＝＋－＠])/;
const NUMBER = /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?$/;

function csvField(term: RDF.Term | undefined, defuses: boolean): string {
  if (!term) return '';
  if (term.termType === 'BlankNode') return `_:${labelOf(term)}`;
  const text = defuses && FORMULA.test(term.value) && !NUMBER.test(term.value) ? `'${term.value}` : term.value;
  // Some spreadsheets split a line at semicolons or tabs too.
  const needsQuotes = /[",\r\n]|^$/.test(text) || (defuses && /[;\t]/.test(text));
  return needsQuotes ? `"${escaped(text, /"/g, () => '""')}"` : text;
}

export function* writeCsv({ variables, rows }: Select, defuses: boolean): Generator<string, void, void> {
  yield `${variables.join(',')}\r\n`;
  for (const row of rows) yield `${variables.map((name) => csvField(row[name], defuses)).join(',')}\r\n`;
}

export function* writeTsv({ variables, rows }: Select): Generator<string, void, void> {
  const field = (term: RDF.Term | undefined): string => (term ? shortTermText(term) : '');
  yield `${variables.map((name) => `?${name}`).join('\t')}\n`;
  for (const row of rows) yield `${variables.map((name) => field(row[name])).join('\t')}\n`;
}

/** A table's column widths come from its first rows, and no more than those are ever held. */
const SAMPLE_ROWS = 1000;
const SAMPLE_CHARACTERS = 2 ** 20;
const MAX_COLUMN_WIDTH = 100;

/** Aligned columns, for people. */
export function* writeTable(result: SelectOrAsk): Generator<string, void, void> {
  if (result.type === 'ask') return yield `${result.value}\n`;
  const { variables, rows } = result;
  const held = [variables.map((name) => `?${name}`)];
  let widths: number[] | undefined;
  function* flush(): Generator<string, void, void> {
    widths ??= variables.map((_, column) =>
      Math.min(Math.max(...held.map((cells) => cells[column]!.length)), MAX_COLUMN_WIDTH),
    );
    for (const cells of held.splice(0)) {
      const line = cells.map((cell, column) => cell.padEnd(widths![column]!)).join('  ');
      yield `${line.trimEnd()}\n`;
    }
  }
  let heldLength = 0;
  for (const row of rows) {
    held.push(variables.map((name) => printable(row[name] ? shortTermText(row[name]) : '')));
    for (const cell of held.at(-1)!) heldLength += cell.length;
    if (held.length <= SAMPLE_ROWS && heldLength <= SAMPLE_CHARACTERS) continue;
    yield* flush();
    heldLength = 0;
  }
  yield* flush();
}
