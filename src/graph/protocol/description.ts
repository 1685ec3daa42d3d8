// The SPARQL 1.1 Service Description.
import type * as RDF from '@rdfjs/types';
import { factory } from '../model/terms.js';
import { formatsFor, type ResultFormat } from '../formats/index.js';

const SD = 'http://www.w3.org/ns/sparql-service-description#';
const FORMATS = 'http://www.w3.org/ns/formats/';

/** As https://www.w3.org/ns/formats/ names them. */
const FORMAT_NAMES: Record<ResultFormat, string> = {
  json: 'SPARQL_Results_JSON',
  xml: 'SPARQL_Results_XML',
  csv: 'SPARQL_Results_CSV',
  tsv: 'SPARQL_Results_TSV',
  turtle: 'Turtle',
  'n-triples': 'N-Triples',
  'n-quads': 'N-Quads',
  'rdf-xml': 'RDF_XML',
  'json-ld': 'JSON-LD',
};

export interface ServiceTraits {
  readonly isUnion: boolean;
  readonly takesUpdates: boolean;
}

export function describeService(url: string, { isUnion, takesUpdates }: ServiceTraits): RDF.Quad[] {
  const service = factory.blankNode('service');
  const facts: (readonly [predicate: string, object: string])[] = [
    ['http://www.w3.org/1999/02/22-rdf-syntax-ns#type', `${SD}Service`],
    [`${SD}endpoint`, url],
    [`${SD}supportedLanguage`, `${SD}SPARQL11Query`],
    [`${SD}defaultEntailmentRegime`, 'http://www.w3.org/ns/entailment/Simple'],
    ...Object.values(FORMAT_NAMES).map((name) => [`${SD}resultFormat`, FORMATS + name] as const),
  ];
  if (isUnion) facts.push([`${SD}feature`, `${SD}UnionDefaultGraph`]);
  if (takesUpdates) {
    const inputs = [...formatsFor.graph.map((format) => FORMAT_NAMES[format]), 'TriG'];
    facts.push([`${SD}supportedLanguage`, `${SD}SPARQL11Update`]);
    facts.push(...inputs.map((name) => [`${SD}inputFormat`, FORMATS + name] as const));
  }
  return facts.map(([predicate, object]) =>
    factory.quad(service, factory.namedNode(predicate), factory.namedNode(object)),
  );
}
