// Farlane and oxigraph behind one interface, with which every term of every result is read.
import { closeSync, openSync, readSync } from 'node:fs';
import { createHash } from 'node:crypto';
import { runInNewContext } from 'node:vm';
import { XSD } from '#src/graph/model/terms.js';
import { median } from '../report.js';

const LEAST_RUNS = 3;
/** A run of this length has warmed up long before its end, and is not repeated. */
const LONG_RUN_MS = 2000;
/** oxigraph has no timeout of its own, and would take minutes over some queries. */
const LIMIT_MS = 15_000;
const READ_BYTES = 2 ** 20;

export type GraphEngine = 'Farlane' | 'oxigraph';

export interface Term {
  termType: string;
  value: string;
  language?: string;
  datatype?: { value: string };
}

/** A quad is a row of `subject`, `predicate` and `object`, and the answer to ASK a row of `value`. */
interface Reader {
  term: (name: string, term: Term) => void;
  endRow: () => void;
}

export interface Store {
  readonly quadCount: number;
  query: (text: string, reader: Reader) => Promise<void> | void;
  update: (text: string) => unknown;
}

function readQuad(
  { subject, predicate, object }: Record<'subject' | 'predicate' | 'object', Term>,
  reader: Reader,
): void {
  reader.term('subject', subject);
  reader.term('predicate', predicate);
  reader.term('object', object);
  reader.endRow();
}

function readTruth(truth: boolean, reader: Reader): void {
  reader.term('value', { termType: 'Literal', value: String(truth) });
  reader.endRow();
}

async function farlaneLoader(): Promise<(path: string) => Promise<Store>> {
  const { Graph } = await import('farlane/graph');
  return async (path) => {
    const graph = await Graph.open();
    const { addedCount } = await graph.load(path);
    const query: Store['query'] = async (text, reader) => {
      const result = await graph.query(text);
      if (result.type === 'ask') return readTruth(result.value, reader);
      if (result.type === 'graph') {
        for (const quad of result.quads) readQuad(quad, reader);
        return;
      }
      for (const row of result.rows) {
        for (const name of result.variables) {
          const term = row[name];
          if (term) reader.term(name, term);
        }
        reader.endRow();
      }
    };
    return { quadCount: addedCount, query, update: (text) => graph.update(text) };
  };
}

function* piecesOf(path: string): Generator<Uint8Array> {
  const file = openSync(path, 'r');
  const piece = new Uint8Array(READ_BYTES);
  for (let length; (length = readSync(file, piece)) > 0;) yield piece.subarray(0, length);
  closeSync(file);
}

async function oxigraphLoader(): Promise<(path: string) => Store> {
  const oxigraph = await import('oxigraph');
  return (path) => {
    const store = new oxigraph.Store();
    const format = path.endsWith('.nq') ? 'application/n-quads' : 'application/n-triples';
    store.load(piecesOf(path), { format, no_transaction: true });
    const query: Store['query'] = (text, reader) => {
      const result = store.query(text) as boolean | (Map<string, Term> | Parameters<typeof readQuad>[0])[];
      if (typeof result === 'boolean') return readTruth(result, reader);
      for (const row of result) {
        if (row instanceof Map) {
          row.forEach((term, name) => reader.term(name, term));
          reader.endRow();
        } else readQuad(row, reader);
      }
    };
    return {
      get quadCount() {
        return store.size;
      },
      query,
      update: (text) => store.update(text),
    };
  };
}

/** Imports the engine, so that the time of a load does not include that. */
export const loaderOf = (engine: GraphEngine): Promise<(path: string) => Store | Promise<Store>> =>
  engine === 'Farlane' ? farlaneLoader() : oxigraphLoader();

export type Row = Record<string, Term>;

/** Gives nothing if the store kept the thread for too long. */
async function collect(store: Store, text: string): Promise<Row[] | undefined> {
  const rows: Row[] = [];
  let row: Row = {};
  const reader: Reader = {
    term(name, { termType, value, language, datatype }) {
      row[name] = { termType, value, language, datatype: datatype && { value: datatype.value } };
    },
    endRow() {
      rows.push(row);
      row = {};
    },
  };
  try {
    await runInNewContext('run()', { run: () => store.query(text, reader) }, { timeout: LIMIT_MS });
    return rows;
  } catch (error) {
    if ((error as { code?: unknown }).code !== 'ERR_SCRIPT_EXECUTION_TIMEOUT') throw error;
    return undefined;
  }
}

export interface Timed {
  ms: number;
  rows?: Row[];
}

/** The first run. Unless that took long, `again` times another, which must give as much text. */
async function runFirst(store: Store, text: string): Promise<Timed & { again?: () => Promise<number> }> {
  const firstMs = performance.now();
  const rows = await collect(store, text);
  const ms = performance.now() - firstMs;
  if (ms >= LONG_RUN_MS || !rows) return { ms, rows };
  const expectedLength = rows
    .flatMap((row) => Object.values(row))
    .reduce((total, { value }) => total + value.length, 0);
  let length = 0;
  const reader: Reader = { term: (_, term) => (length += term.value.length), endRow() {} };
  const again = async (): Promise<number> => {
    length = 0;
    const startMs = performance.now();
    await store.query(text, reader);
    const runMs = performance.now() - startMs;
    if (length !== expectedLength) throw new Error(`${text} gave ${length} characters, and at first ${expectedLength}`);
    return runMs;
  };
  return { ms, rows, again };
}

/**
 * For each store the median run, and the rows of a run before those. They take turns run by run, so that a change in the
 * host's speed favours none. A query that is stopped has no rows, and counts as if it had finished then.
 */
export async function timeQuery(stores: Store[], text: string, seconds: number): Promise<Timed[]> {
  const timings = [];
  for (const store of stores) timings.push({ ...(await runFirst(store, text)), runsMs: [] as number[] });
  const repeated = timings.filter(({ again }) => again);
  const endMs = performance.now() + 1000 * seconds * repeated.length;
  for (let count = 0; count < LEAST_RUNS || performance.now() < endMs; count++)
    for (const { again, runsMs } of repeated) runsMs.push(await again!());
  return timings.map(({ ms, rows, runsMs }) => ({ ms: runsMs.length > 0 ? median(runsMs) : ms, rows }));
}

/** The stores keep different numbers of a quotient's digits. */
function textOf({ termType, value, language, datatype }: Term): string {
  const digits = datatype?.value === `${XSD}decimal` ? Number(value).toPrecision(14) : value;
  return JSON.stringify([termType, digits, language || datatype?.value]);
}

export function digestOf(rows: Row[], isOrdered: boolean): string {
  const lines = rows.map((row) =>
    Object.keys(row)
      .sort()
      .map((name) => name + textOf(row[name]!))
      .join(),
  );
  return createHash('sha256')
    .update((isOrdered ? lines : lines.sort()).join('\n'))
    .digest('hex');
}
