import assert from 'node:assert/strict';
import { after } from 'node:test';
import { Graph } from 'farlane/graph';
import { keyOf, XSD } from '#src/graph/model/terms.js';

export const PROLOGUE = `PREFIX : <http://e/> PREFIX xsd: <${XSD}>\n`;

/** It has no data, and closes with the test file. */
export const graph = await Graph.open();
after(() => graph.close());

/** `date'2000-01-01'` is short for the literal of that type. */
export const expand = (text: string): string => text.replace(/(\w+)'([^']*)'/g, '"$2"^^xsd:$1');

/** The keys of each row's terms. */
export async function select(query: string): Promise<(string | undefined)[][]> {
  const result = await graph.query(PROLOGUE + expand(query));
  assert.ok(result.type === 'select');
  return Array.from(result.rows, (row) => result.variables.map((name) => row[name] && keyOf(row[name])));
}

/** Each line is an expression, `→`, and the very term that it gives, or `?error`. */
export async function expectAll({ raw }: TemplateStringsArray): Promise<void> {
  for (const line of raw[0]!.trim().split('\n')) {
    const [expression, term] = line.split('→');
    const [row] = await select(`SELECT (${expression} AS ?actual) (${term} AS ?expected) {}`);
    assert.equal(row![0], row![1], `${line} gave ${row![0]}`);
  }
}
