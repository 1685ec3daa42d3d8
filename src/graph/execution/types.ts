import type { MemoryLimits } from '../memory.js';
import type { Table } from '../model/table.js';
import type { Plan } from '../query/plan.js';
import type { PlannerCache } from '../query/planner.js';
import type { Step } from '../storage/explore.js';
import type { QueryPlan } from '../types.js';
import type { PackedKeys } from './result-keys.js';

/** Takes rows. It ends the flow early by throwing. */
export type Emit = (table: Table) => void | Promise<void>;

/** The graph that patterns match in. */
export type Scope = Pick<Step, 'graph' | 'graphs' | 'sample'> & {
  /** Inside an EXISTS, the columns that the outer row has bound, which count as constants. */
  substituted?: number[];
};

/** A plan at one generation of the data. */
export interface Prepared {
  readonly plan: Plan;
  /** The ids of the plan's constants. One that the data lacks is `FIRST_TRANSIENT` plus its index. */
  readonly constants: Uint32Array;
  readonly orders: PlannerCache;
  /** When it last ran, it was too much for the calling thread. */
  isHeavy: boolean;
}

export interface Request {
  limits: MemoryLimits;
  explains: boolean;
}

/** What a query gives, as ids. It can be posted between threads. */
export interface Outcome {
  /** A column for each selected variable, or the three of a triple. For ASK it has a row if the answer is yes. */
  tables: Table[];
  /** From `FIRST_TRANSIENT` on. */
  transientKeys: string[];
  /** It has all the other nodes' terms that the tables have. */
  foreignKeys: Map<number, string> | undefined;
  /** If it is there, it takes the place of those two. */
  packedKeys: PackedKeys | undefined;
  work: number;
  takenBytes: number;
  explanation: QueryPlan | undefined;
}
