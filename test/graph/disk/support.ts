import assert from 'node:assert/strict';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { DataFactory } from 'rdf-data-factory';
import { Deadline, FarlaneError, type ErrorCode } from '#src/core/index.js';
import { GraphFolder } from '#src/graph/disk/folder.js';
import { loadPartition } from '#src/graph/loading/load.js';
import type { Change } from '#src/graph/storage/change.js';
import { emptyPartition, type Partition } from '#src/graph/storage/partition.js';

export type Files = Record<string, Buffer>;

export const never = new Deadline('the test');
export const make = new DataFactory();

// The tests open thousands of folders, and work out for themselves what a sync has kept, so they need not wait for a disk.
const scratch = realpathSync(mkdtempSync(join(existsSync('/dev/shm') ? '/dev/shm' : tmpdir(), 'farlane-graph-')));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));

export function folderWith(files: Files = {}): string {
  const root = mkdtempSync(join(scratch, 'folder-'));
  for (const [path, bytes] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), bytes);
  }
  return root;
}

export async function inFolderWith<Result>(files: Files, work: (root: string) => Promise<Result>): Promise<Result> {
  const root = folderWith(files);
  try {
    return await work(root);
  } finally {
    rmSync(root, { recursive: true });
  }
}

export function filesIn(root: string): Files {
  const paths = readdirSync(root, { recursive: true, encoding: 'utf8' }).sort();
  const files = paths.filter((path) => statSync(join(root, path)).isFile());
  return Object.fromEntries(files.map((path) => [path, readFileSync(join(root, path))]));
}

/** Its generation is its name. */
export function changeOf(name: string, quadCount = 1): Change {
  const text = Buffer.from(`<x:${name}>"é"`);
  return {
    terms: { text, starts: Uint32Array.of(0, text.length - 4, text.length) },
    deleted: Uint32Array.of(2, 3, 4, 1),
    added: Uint32Array.from({ length: 4 * quadCount }, (_, at) => at + 2),
    loadCount: name.length,
    generation: name,
  };
}

/** Likewise. */
export async function flatOf(name: string, quadCount = 2): Promise<Partition> {
  const type = make.namedNode('http://www.w3.org/1999/02/22-rdf-syntax-ns#type');
  const quads = Array.from({ length: quadCount }, (_, at) =>
    at % 2
      ? make.quad(make.namedNode(`x:${at}`), type, make.namedNode(`x:${name}`))
      : make.quad(
          make.blankNode('b'),
          make.namedNode('x:p'),
          make.literal(`${at}.5`, make.namedNode('http://www.w3.org/2001/XMLSchema#decimal')),
          make.namedNode('x:g'),
        ),
  );
  const { partition } = await loadPartition(emptyPartition(0, 1), quads, {}, () => assert.fail(), never);
  return { ...partition, generation: name };
}

/** The names of the arrays and of the changes that a folder opens with. */
export async function namesIn(path: string): Promise<string[]> {
  const { folder, base, changes } = await GraphFolder.open(path, never);
  await folder.close();
  return [...(base ? [base] : []), ...changes].map(({ generation }) => generation);
}

export function failsWith(code: ErrorCode, ...parts: string[]): (error: unknown) => true {
  return (error) => {
    assert.ok(error instanceof FarlaneError, String(error));
    assert.equal(error.code, code, error.message);
    for (const part of parts) assert.ok(error.message.includes(part), `${error.message} lacks ${part}`);
    return true;
  };
}
