import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Parser } from 'n3';
import { Graph, type QueryPlan } from 'farlane/graph';
import { expectAgreement } from '../oracle.js';
import { narrowGraphQueries, narrowQueries, wideQueries } from './planning-cases.js';
import { SHOP_PROLOGUE, shopText } from '../shop.js';
import { openOneNode, startThreeNodes } from '../w3c-subjects.js';

const PRODUCT_COUNT = 300;
const triples = [...shopText(PRODUCT_COUNT)].join('');
const quadsOf = (productCount: number) => [...shopText(productCount, 'n-quads')].join('');

const mostRowsIn = ({ rows, children }: QueryPlan): number => Math.max(rows, ...children.map(mostRowsIn));

async function expectAtMost(data: string, queries: string[], mostRows: number) {
  await using graph = await Graph.open({ threads: 0 });
  await graph.load(new Parser().parse(data));
  for (const query of queries) {
    const plan = await graph.explain(SHOP_PROLOGUE + query);
    assert.ok(mostRowsIn(plan) <= mostRows, `${query} had ${mostRowsIn(plan)} rows at some step`);
  }
}

test('bindings reach every part of a query, and a test or a LIMIT stops early', async () => {
  await expectAtMost(triples, narrowQueries, PRODUCT_COUNT - 1);
  await expectAtMost(quadsOf(PRODUCT_COUNT), narrowGraphQueries, 30);
});

test('no cross product is made where something connects its sides', () =>
  expectAtMost(triples, wideQueries, 5 * PRODUCT_COUNT));

test('those queries agree with oxigraph, on one node and on three', async () => {
  await using nodes = await startThreeNodes();
  const withPrologue = (queries: string[]) => queries.map((query) => SHOP_PROLOGUE + query);
  for (const open of [openOneNode, nodes.open]) {
    await expectAgreement(open, [...shopText(60)].join(''), withPrologue([...narrowQueries, ...wideQueries]));
    const trig = quadsOf(20).replace(/^(.*) (<\S+>) \.$/gm, '$2 { $1 }');
    await expectAgreement(open, trig, withPrologue(narrowGraphQueries));
  }
});

test('an equality joins all terms of one value, and no others', async () => {
  const terms = [
    ...['1', '01', '1.0', '1e0', '0.1', '0.1e0', '16777217', '9007199254740993', '9007199254740992', '-0e0', '0'],
    ...['"0.1"^^xsd:float', '"16777216"^^xsd:float', '"NaN"^^xsd:double', '"x"^^xsd:integer', '"1"', '"1"@en', ':a'],
    ...['true', '"1"^^xsd:boolean', '"P1D"^^xsd:dayTimeDuration', '"PT24H"^^xsd:duration', '"2000-01-01"^^xsd:date'],
    ...['"2000-01-01T00:00:00Z"^^xsd:dateTime', '"2000-01-01T01:00:00+01:00"^^xsd:dateTime'],
  ].join(', ');
  await using graph = await Graph.open({ threads: 0 });
  const filler = Array.from({ length: 200 }, (_, at) => `:s${at} :q ${at + 100} .`).join(' ');
  await graph.load(new Parser().parse(`${SHOP_PROLOGUE} :a :p ${terms} . :b :q ${terms} . ${filler}`));
  const queryOf = (condition: string) => `${SHOP_PROLOGUE} SELECT ?x ?y { ?a :p ?x . ?b :q ?y FILTER (${condition}) }`;
  const pairsOf = async (condition: string) => {
    const result = await graph.query(queryOf(condition));
    assert.ok(result.type === 'select');
    return Array.from(result.rows, (row) => JSON.stringify(row)).sort();
  };
  for (const condition of ['?x = ?y', 'sameTerm(?x, ?y)', 'COALESCE(?x) = COALESCE(?y)']) {
    assert.match(JSON.stringify(await graph.explain(queryOf(condition))), /bind by equality/);
    // The planner makes nothing of this form.
    assert.deepEqual(await pairsOf(condition), await pairsOf(`IF(${condition}, true, false)`), condition);
  }
});

test('a test that stops early still gives whole lists to what counts, sorts or negates them', async () => {
  const numbers = Array.from({ length: 40 }, (_, at) => at);
  const ring = numbers.map((at) => `:k${at} :t :k${(at + 1) % numbers.length} .`).join(' ');
  const queries = [
    'FILTER EXISTS { { SELECT (COUNT(*) AS ?n) { :long :m ?o } } FILTER (?n = 40) }',
    'FILTER EXISTS { SELECT ?s { ?s :m ?o } GROUP BY ?s HAVING (COUNT(*) < 10) }',
    'MINUS { SELECT ?s { ?s :m ?o } GROUP BY ?s HAVING (COUNT(*) < 10) }',
    'FILTER NOT EXISTS { { SELECT ?o { :long :m ?o } ORDER BY DESC(?o) LIMIT 1 } FILTER (?o < 39) }',
    'FILTER EXISTS { ?s :m ?o FILTER NOT EXISTS { ?s :m ?u FILTER (?u > ?o) } FILTER (?o < 39) }',
    'FILTER EXISTS { ?s :m 2 OPTIONAL { ?s :m ?u FILTER (?u = 39) } FILTER (!BOUND(?u)) }',
    'FILTER EXISTS { ?s :m 2 MINUS { ?s :m ?u FILTER (?u = 39) } }',
    'FILTER EXISTS { ?s :m 2 BIND (EXISTS { ?s :m ?u FILTER (?u = 39) } AS ?has) FILTER (!?has) }',
    '?k :t :k1 FILTER EXISTS { ?k :t+ ?o . ?o :t ?k }',
  ].map((rest) => `SELECT * { ?s :m 1 . ${rest} }`);
  const data = `:long :m ${numbers.join(', ')} . :short :m 1, 2 . ${ring}`;
  assert.equal(await expectAgreement(openOneNode, data, queries), queries.length);
});
