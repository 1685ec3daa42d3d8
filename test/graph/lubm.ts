import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { sharedData } from '../support/requirements.js';

const folder = join(sharedData, 'lubm');

/** One university, gzipped. */
export const lubmFile = join(folder, 'lubm-1-0.nt.gz');

export interface LubmAnswer {
  rows: number;
  sha256: string;
}

interface Expected {
  triples: number;
  queries: Record<string, LubmAnswer>;
}

type Row = Record<string, { termType: string; value: string } | undefined>;

/** As N-Triples. Each copy is another university. */
export async function writeLubm(path: string, copyCount: number): Promise<void> {
  const pieces = gunzipSync(readFileSync(lubmFile))
    .toString()
    .split(/University0\b/);
  function* copies() {
    for (let copy = 0; copy < copyCount; copy++) yield pieces.join(`University${copy}`);
  }
  await writeFile(path, copies());
}

export const lubmQuery = (name: string): string => readFileSync(join(folder, 'queries', `${name}.rq`), 'utf8');

/** Oxigraph's answers, by the query's name. */
export function lubmExpected(copyCount: 1 | 2 | 10): Expected {
  const { copies } = JSON.parse(readFileSync(join(folder, 'expected.json'), 'utf8')) as {
    copies: Record<number, Expected>;
  };
  return copies[copyCount]!;
}

/** LUBM is all ASCII, and has only IRIs and plain literals. */
export function lubmAnswer({ variables, rows }: { variables: readonly string[]; rows: Iterable<Row> }): LubmAnswer {
  const textOf = (term: Row[string]) => (term?.termType === 'NamedNode' ? `<${term.value}>` : `"${term?.value}"`);
  const lines = Array.from(rows, (row) => `${variables.map((name) => textOf(row[name])).join('\t')}\n`);
  return { rows: lines.length, sha256: createHash('sha256').update(lines.sort().join('')).digest('hex') };
}
