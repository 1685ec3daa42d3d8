import { createHash } from 'node:crypto';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { after } from 'node:test';
import { Deadline } from '#src/core/deadline.js';
import { rebuild } from '#src/graph/indexing/rebuild.js';
import { loadPartition } from '#src/graph/loading/load.js';
import { DEFAULT_GRAPH, idOf, indexOf, ownerOf } from '#src/graph/model/ids.js';
import type { Staged } from '#src/graph/storage/backend.js';
import { Dictionary, dictionaryWith, nodeOfKey } from '#src/graph/storage/dictionary.js';
import { emptyPartition, Side, type Partition } from '#src/graph/storage/partition.js';
import type { LoadInput, LoadOptions } from '#src/graph/types.js';

const scratch = mkdtempSync(join(tmpdir(), 'farlane-loading-'));
after(() => rmSync(scratch, { recursive: true }));

export function folderWith(files: Record<string, string | Uint8Array>): string {
  const folder = mkdtempSync(join(scratch, 'data-'));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export const fileWith = (name: string, content: string | Uint8Array) => join(folderWith({ [name]: content }), name);

export const merged = (partition: Partition) => (partition.layer ? rebuild(partition).partition : partition);

export async function load(input: LoadInput, options: LoadOptions = {}, base = emptyPartition(0, 1)) {
  using deadline = new Deadline('loading', options);
  const resolve = () => Promise.reject(new Error('one node has nobody to ask'));
  return merged((await loadPartition(base, input, options, resolve, deadline)).partition);
}

export const emptyParts = (count: number) => Array.from({ length: count }, (_, node) => emptyPartition(node, count));

/** Each node loads the input, and they look terms up in each other's new dictionaries. */
export async function loadParts(bases: Partition[], input: LoadInput, options: LoadOptions = {}): Promise<Partition[]> {
  using deadline = new Deadline('loading');
  const offers: ((dictionary: Dictionary) => void)[] = [];
  const dictionaries = Promise.all(bases.map(() => new Promise<Dictionary>((resolve) => offers.push(resolve))));
  const loadPart = async (base: Partition) => {
    const resolve = async ({ terms, foreign }: Staged) => {
      offers[base.node]!(dictionaryWith(base, new Dictionary(terms)));
      const [all, wanted] = [await dictionaries, new Dictionary({ ...terms, ...foreign })];
      return new Uint32Array(wanted.size).map((_, index) => {
        const owner = nodeOfKey(wanted.keyAt(index), bases.length);
        return idOf(all[owner]!.indexOf(wanted.keyAt(index)), owner, bases.length);
      });
    };
    return merged((await loadPartition(base, input, options, resolve, deadline)).partition);
  };
  return await Promise.all(bases.map(loadPart));
}

export const keyOfId = (parts: Partition[], id: number) =>
  new Dictionary(parts[ownerOf(id, parts.length)]!.dictionary).keyAt(indexOf(id, parts.length));

/** The keys of every quad that one side of the parts holds, without the default graph. */
export function keysOf(parts: Partition[], side: Side = Side.out): string[][] {
  const quads: string[][] = [];
  for (const { node, nodeCount, sides } of parts) {
    const { starts, records } = sides[side];
    for (let index = 0; index + 1 < starts.length; index++) {
      const record = records.subarray(starts[index], starts[index + 1]);
      const entriesEnd = 1 + 3 * (record[0] ?? 0);
      for (let entry = 1, at = entriesEnd; entry < entriesEnd; entry += 3) {
        for (; at < record[entry + 2]!; at++) {
          const ids = [idOf(index, node, nodeCount), record[entry]!, record[at]!];
          if (side === Side.in) ids.reverse();
          if (record[entry + 1] !== DEFAULT_GRAPH) ids.push(record[entry + 1]!);
          quads.push(ids.map((id) => keyOfId(parts, id)));
        }
      }
    }
  }
  return quads;
}

export const linesOf = (parts: Partition[], side?: Side) =>
  keysOf(parts, side)
    .map((keys) => keys.join(' '))
    .sort();

export const loadLines = async (input: LoadInput, options?: LoadOptions) => linesOf([await load(input, options)]);

/** The triples, with each blank node named by a hash of all that can be reached from it. */
export function shapeOf(triples: string[][]): string[] {
  const blanks = [...new Set(triples.flat().filter((key) => key.startsWith('_:')))];
  let names = new Map(blanks.map((blank) => [blank, '_']));
  const linesOf = (some: string[][], self?: string) =>
    [
      ...new Set(some.map((keys) => keys.map((key) => (key === self ? 'self' : (names.get(key) ?? key))).join(' '))),
    ].sort();
  const nameOf = (blank: string) =>
    createHash('sha256')
      .update(
        linesOf(
          triples.filter((keys) => keys.includes(blank)),
          blank,
        ).join(),
      )
      .digest('hex');
  for (let round = 0; round < blanks.length; round++) names = new Map(blanks.map((blank) => [blank, nameOf(blank)]));
  return [`${blanks.length} blank nodes`, ...linesOf(triples)];
}
