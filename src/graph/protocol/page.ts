// The page that a browser gets, and the start of a result as that page shows it.
import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import type * as RDF from '@rdfjs/types';
import { formatsFor, type ResultFormat } from '../formats/index.js';
import { datatypeOf } from '../formats/term-text.js';
import { factory, XSD } from '../model/terms.js';
import type { GraphStats, QueryResult } from '../types.js';
import { MEDIA_TYPES, type Document } from './answer.js';
import type { ServiceTraits } from './description.js';

const previewLimits = { rows: 1000, cells: 10_000, termLength: 1000 } as const;

/** There is no TSV, since a spreadsheet takes the quotes off a literal and runs it. */
const DOWNLOADS: Partial<Record<ResultFormat, { label: string; extension: string }>> = {
  csv: { label: 'CSV', extension: 'csv' },
  json: { label: 'JSON', extension: 'json' },
  xml: { label: 'XML', extension: 'srx' },
  turtle: { label: 'Turtle', extension: 'ttl' },
  'n-triples': { label: 'N-Triples', extension: 'nt' },
  'rdf-xml': { label: 'RDF/XML', extension: 'rdf' },
  'json-ld': { label: 'JSON-LD', extension: 'jsonld' },
};

let assembled: { html: string; policy: string } | undefined;

/** Style and script are inside it, so that it works at whatever path a proxy gives it. */
async function assemble(): Promise<{ html: string; policy: string }> {
  const read = (extension: string): Promise<string> =>
    readFile(new URL(`assets/page.${extension}`, import.meta.url), 'utf8');
  const [html, style, script] = await Promise.all([read('html'), read('css'), read('js')]);
  const hashOf = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;
  const policy = [
    "default-src 'none'",
    `script-src ${hashOf(script)}`,
    `style-src ${hashOf(style)}`,
    "connect-src 'self'",
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ];
  return {
    html: html.replace('</script>', () => `${script}</script>`).replace('</style>', () => `${style}</style>`),
    policy: policy.join('; '),
  };
}

export async function pageFor(
  stats: GraphStats | undefined,
  { isUnion, takesUpdates, needsToken }: ServiceTraits & { needsToken: boolean },
): Promise<Document> {
  const { html, policy } = (assembled ??= await assemble());
  const counts = stats ? `&amp;quads=${stats.quadCount}&amp;nodes=${stats.nodeCount}` : '';
  return {
    contentType: 'text/html; charset=utf-8',
    body: html.replace(
      'data-facts=""',
      `data-facts="union=${isUnion}&amp;updates=${takesUpdates}&amp;token=${needsToken}${counts}"`,
    ),
    headers: { 'content-security-policy': policy },
  };
}

function cellOf(term: RDF.Term | undefined): object | null {
  if (!term) return null;
  const cut = (text: string | undefined): string | undefined => text?.slice(0, previewLimits.termLength) || undefined;
  const { termType, value } = term;
  const cutLength = Math.max(0, value.length - previewLimits.termLength) || undefined;
  const literal = term.termType === 'Literal' && { language: cut(term.language), datatype: cut(datatypeOf(term)) };
  return { termType, value: cut(value) ?? '', cutLength, ...literal };
}

function tableOf(result: QueryResult): [variables: string[], rows: Iterable<object>] {
  if (result.type === 'select') return [result.variables, result.rows];
  if (result.type === 'graph') return [['subject', 'predicate', 'object'], result.quads];
  return [['answer'], [{ answer: factory.literal(String(result.value), factory.namedNode(`${XSD}boolean`)) }]];
}

/** Pieces of JSON. However large the result, a browser can show this much of it. */
export function* writePreview(result: QueryResult): Generator<string> {
  const [variables, rows] = tableOf(result);
  const formats = (Object.keys(DOWNLOADS) as ResultFormat[])
    .filter((format) => formatsFor[result.type].includes(format))
    .map((format) => ({ format, mediaType: MEDIA_TYPES[format][0], ...DOWNLOADS[format] }));
  const maxRows = Math.min(previewLimits.rows, Math.floor(previewLimits.cells / variables.length));
  yield `{"type":"${result.type}","variables":${JSON.stringify(variables)},"formats":${JSON.stringify(formats)},"rows":[`;
  let count = 0;
  for (const row of rows as Iterable<Record<string, RDF.Term | undefined>>) {
    if (count++ === maxRows) break;
    yield `${count > 1 ? ',' : ''}${JSON.stringify(variables.map((name) => cellOf(row[name])))}`;
  }
  yield `],"hasMore":${count > maxRows}}\n`;
}
