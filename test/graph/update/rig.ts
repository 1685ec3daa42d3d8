import type * as RDF from '@rdfjs/types';
import type { Graph } from 'farlane/graph';
import { Parser } from 'n3';
import { type Row, rowOf } from '../w3c-answers.js';

export async function dumpedText(graph: Graph): Promise<string> {
  let text = '';
  for await (const chunk of graph.dump()) text += chunk;
  return text;
}

export const parseNQuads = (text: string): RDF.Quad[] => new Parser({ format: 'n-quads' }).parse(text);

export const dumpedQuads = async (graph: Graph) => parseNQuads(await dumpedText(graph));

export const rowsOfQuads = (quads: RDF.Quad[]): Row[] =>
  quads.map(({ subject: s, predicate: p, object: o, graph }) =>
    rowOf(Object.entries({ s, p, o, g: graph.termType === 'DefaultGraph' ? undefined : graph })),
  );
