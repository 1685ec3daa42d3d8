import type { DictionaryArrays } from '../storage/partition.js';
import type { Fresh, Plan } from './plan.js';

/** In place of a key, for the default graph. */
export const DEFAULT_KEY = '';

/** A term's key, a column of the WHERE part's rows, or a new blank node. */
export type TemplatePart = string | number | Fresh;

/** INSERT DATA or DELETE DATA, with those of its kind that follow it. It has that range of the plan's `quads`. */
export interface DataOperation {
  type: 'insert data' | 'delete data';
  start: number;
  end: number;
}

/** A quad of a template is a subject, a predicate, an object and a graph. */
export interface ModifyOperation {
  type: 'modify';
  where: Plan;
  deleted: TemplatePart[][];
  added: TemplatePart[][];
}

/** Graphs go by their keys. */
export type GraphOperation = { isSilent: boolean } & (
  | { type: 'load'; source: string; graphIri: string | undefined }
  | { type: 'create'; graph: string }
  /** DROP too, since an empty graph is not recorded. */
  | { type: 'clear'; graphs: 'all' | 'named' | { key: string } }
  | { type: 'add' | 'copy' | 'move'; from: string; to: string }
);

export type UpdateOperation = DataOperation | ModifyOperation | GraphOperation;

/** An update request as plain data, which holds nothing of any graph. */
export interface UpdatePlan {
  operations: UpdateOperation[];
  /** Of the data operations. Their blank nodes have got new labels, so a plan that has any data is run only once. */
  terms: Pick<DictionaryArrays, 'text' | 'starts'>;
  /** Four indexes into `terms` for each. */
  quads: Uint32Array;
  /** About what it takes of the heap. */
  byteLength: number;
}
