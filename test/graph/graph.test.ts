import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Graph } from 'farlane/graph';
import { DataFactory } from 'rdf-data-factory';
import { withCode } from '../support/errors.js';

const make = new DataFactory();
const graph = await Graph.open({ threads: 2 });
await graph.load(Array.from({ length: 300 }, (_, n) => make.quad(make.namedNode(`x:${n}`), make.namedNode('x:p'), make.literal(`${n}`))));
after(() => graph.close());
const ENDLESS = 'SELECT (SUM(STRLEN(CONCAT(?a, ?b, ?c, ?d))) AS ?n) { ?s ?p ?a . ?t ?p ?b . ?u ?p ?c . ?v ?p ?d }';

test('a light query finishes while a heavy one runs, and an abort gives its reason', async () => {
  const [controller, reason] = [new AbortController(), new Error('enough')];
  const heavy = assert.rejects(graph.query(ENDLESS, { signal: controller.signal }), reason);
  assert.deepEqual(await graph.query('ASK { <x:1> ?p "1" }'), { type: 'ask', value: true });
  controller.abort(reason);
  await heavy;
});

test('a timeout ends a heavy query and a catastrophic regex', async () => {
  await assert.rejects(graph.query(ENDLESS, { timeoutMs: 100 }), withCode('TIMEOUT'));
  await assert.rejects(graph.query(`ASK { FILTER REGEX("${'a'.repeat(50)}!", "^(a+)+\\\\1$") }`, { timeoutMs: 300 }), withCode('TIMEOUT'));
});

test('memory, size and nesting have limits', async () => {
  await assert.rejects(graph.query('SELECT * { ?s ?p ?a . ?t ?p ?b }', { memoryBytes: 100_000 }), withCode('LIMIT_EXCEEDED'));
  await assert.rejects(graph.query(`ASK {}${' '.repeat(2 ** 20)}`), withCode('LIMIT_EXCEEDED'));
  await assert.rejects(graph.query(`ASK ${'{'.repeat(65)}${'}'.repeat(65)}`), withCode('LIMIT_EXCEEDED'));
});

test('variables may be named like the properties of an object', async () => {
  const result = await graph.query('SELECT ?__proto__ ?constructor { <x:1> ?p ?__proto__ }');
  assert.ok(result.type === 'select');
  const [row] = [...result.rows];
  assert.deepEqual(result.variables.map((name) => row![name] && row![name].value), ['1', undefined]);
  assert.equal(row![result.variables[1]!], undefined);
});

test('updates, unknown options and a closed graph are refused', async () => {
  await assert.rejects(graph.query('CLEAR ALL'), withCode('UNSUPPORTED'));
  await assert.rejects(Graph.open({ thread: 1 } as never), withCode('INVALID_ARGUMENT'));
  const other = await Graph.open();
  await other.close();
  await assert.rejects(other.query('ASK {}'), withCode('CLOSED'));
});
