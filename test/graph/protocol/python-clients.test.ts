import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { after, test } from 'node:test';
import { promisify } from 'node:util';
import { Graph, serveSparql } from 'farlane/graph';
import { needs, python } from '../../support/requirements.js';
import { quadsOf } from '../cluster/rig.js';
import { startEndpoint } from './endpoint-rig.js';

const AWKWARD = 'a "b", <c> & \\ \t\n é😀';
const graph = await Graph.open({ threads: 0 });
await graph.load(quadsOf(`:s :says ${JSON.stringify(AWKWARD)}@en; :count 5 . :g { :s :count 6 }`));
const server = await serveSparql(graph);
after(() => server.close().then(() => graph.close()));

const PRELUDE = `
import json, sys, warnings
warnings.simplefilter('error', RuntimeWarning)
url = sys.argv[1]
SELECT, ASK = 'SELECT ?o { ?s ?p ?o } ORDER BY ?p', 'ASK { ?s ?p 5 }'
GRAPHS = ['CONSTRUCT WHERE { ?s ?p ?o }', 'DESCRIBE <urn:s>']
def triples(graph): return sorted([str(s), str(p), o.toPython() if o.datatype else str(o), o.language] for s, p, o in graph)
`;
const TRIPLES = [
  ['urn:s', 'urn:count', 5, null],
  ['urn:s', 'urn:says', AWKWARD, 'en'],
];

async function printedBy(program: string, url = server.url): Promise<unknown> {
  const options = { env: { ...process.env, no_proxy: '*' } };
  return JSON.parse((await promisify(execFile)(python, ['-c', PRELUDE + program, url], options)).stdout);
}

test('SPARQLWrapper gets all four forms with its defaults', needs('python3-sparqlwrapper'), async () => {
  const printed = await printedBy(`
from SPARQLWrapper import SPARQLWrapper, JSON, POST
def run(text, format=None, method=None):
    client = SPARQLWrapper(url)
    client.setQuery(text)
    if format: client.setReturnFormat(format)
    if method: client.setMethod(method)
    return client.queryAndConvert()
def texts(document, tag): return [each.firstChild.data for each in document.getElementsByTagName(tag)]
print(json.dumps({
    'select': texts(run(SELECT), 'literal'),
    'ask': [texts(run(ASK), 'boolean'), run(ASK, JSON, POST)['boolean']],
    'graphs': [triples(run(text)) for text in GRAPHS],
}))`);
  assert.deepEqual(printed, { select: ['5', AWKWARD], ask: [['true'], true], graphs: [TRIPLES, TRIPLES] });
});

test("rdflib's SPARQLStore does too, and reads the service description", needs('python3-rdflib'), async () => {
  const printed = await printedBy(`
from rdflib import Graph, URIRef
from rdflib.plugins.stores.sparqlstore import SPARQLStore
graph = Graph(SPARQLStore(url))
endpoint = URIRef('http://www.w3.org/ns/sparql-service-description#endpoint')
print(json.dumps({
    'select': [str(row.o) for row in graph.query(SELECT)],
    'ask': graph.query(ASK).askAnswer,
    'graphs': [triples(graph.query(text)) for text in GRAPHS],
    'named': triples(Graph(SPARQLStore(url), identifier=URIRef('urn:g'))),
    'endpoints': list(Graph().parse(url).objects(None, endpoint)),
}))`);
  assert.deepEqual(printed, {
    select: ['5', AWKWARD],
    ask: true,
    graphs: [TRIPLES, TRIPLES],
    named: [['urn:s', 'urn:count', 6, null]],
    endpoints: [server.url],
  });
});

test('both write with a token as their password', needs('python3-rdflib', 'python3-sparqlwrapper'), async (context) => {
  const { server: own, contents } = await startEndpoint(context, { token: 'token' });
  const program = `
from rdflib import Graph, Literal, URIRef
from rdflib.plugins.stores.sparqlstore import SPARQLUpdateStore
from SPARQLWrapper import SPARQLWrapper, POST, POSTDIRECTLY, URLENCODED
s, p = URIRef('urn:s'), URIRef('urn:p')
graph = Graph(SPARQLUpdateStore(url, url, auth=('user', 'token')), identifier=URIRef('urn:g'))
graph.add((s, p, Literal(${JSON.stringify(AWKWARD)})))
graph.remove((s, p, Literal('b')))
graph.update('INSERT { ?s ?p "copy" } WHERE { ?s ?p ?o }')
for way in [URLENCODED, POSTDIRECTLY]:
    client = SPARQLWrapper(url)
    client.setCredentials('user', 'token')
    client.setMethod(POST)
    client.setRequestMethod(way)
    client.setQuery('INSERT DATA { <urn:s> <urn:p> "%s é" }' % way)
    client.query()
print(len(graph))`;
  assert.equal(await printedBy(program, own.url), 2);
  assert.deepEqual(await contents(), ['a', `${AWKWARD} in urn:g`, 'copy in urn:g', 'postdirectly é', 'urlencoded é']);
});
