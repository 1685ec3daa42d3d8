// A cluster's node notes in its log whose the folder is, and which loads count. A note is a change of nothing, with a load count
// that no graph has, and JSON in place of the generation.
import type { Change } from '../storage/change.js';

const NOTE = 2 ** 32 - 1;

export interface Owner {
  graph: string;
  node: number;
  nodeCount: number;
}

export interface CommittedLoad {
  generation: string;
  /** Of all nodes, after the load. */
  quadCount: number;
}

export interface Note {
  owner: Owner;
  /** They follow those of the notes before. */
  loads: readonly CommittedLoad[];
}

export const isNote = ({ loadCount }: Change): boolean => loadCount === NOTE;

export const noteOf = ({ generation }: Change): Note => JSON.parse(generation) as Note;

export function changeOfNote(note: Note): Change {
  const [terms, none] = [{ text: new Uint8Array(0), starts: new Uint32Array(1) }, new Uint32Array(0)];
  return { terms, deleted: none, added: none, loadCount: NOTE, generation: JSON.stringify(note) };
}
