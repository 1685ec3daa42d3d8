import type { WorkMeter } from '../storage/explore.js';
import type { Statistics } from '../storage/partition.js';
import { isWithin } from './columns.js';
import { countsOfPath } from './estimates.js';
import { bestOrder, firstFlow, type Flow, type GraphUse, type Move, type Setting } from './join-order.js';
import { canBeEmpty } from './paths.js';
import type { Formula, Operator, OperatorOf, Slot } from './plan.js';

const MAX_CACHED = 1024;
/** Costs are in rows looked at. */
const [PATH_COST, HASH_COST, FORMULA_COST] = [6, 3, 10];
/** A test ends at its first match, so it is thought to cost no more than this for a row. */
const MOST_TEST_COST = 200;
/** A join runs by itself, and is kept for all rows that come, only if it is thought to give no more than this. */
const MOST_KEPT_ROWS = 1_000_000;

/** What an operator does for each row that flows through it. Its fixed cost is paid once. */
type Effect = Pick<Flow, 'rows' | 'cost' | 'fixedCost' | 'domains' | 'unsure'>;

export interface JoinPlan {
  moves: Move[];
  /** It costs less to match it by itself, and look the rows up in that. */
  runsAlone: boolean;
}

/** Plain data, since it goes to other threads with its plan. */
export type PlannerCache = Map<string, Effect | JoinPlan>;

/** It gives the same for some values of its variables whether it is told of them or not. */
export const takesSeeds = ({ type }: Operator): boolean =>
  type === 'project' || type === 'distinct' || type === 'group' || type === 'order';

const totalOf = ({ cost, fixedCost }: Effect): number => cost + fixedCost;

/** Chooses how a query's operators run, from the data's statistics and from the rows that come to them. */
export class Planner implements Setting {
  constructor(
    readonly statistics: Statistics,
    /** Any two lists are at hand together, which in a cluster they are not. */
    readonly canIntersect: boolean,
    private readonly constants: Uint32Array,
    private readonly cache: PlannerCache,
    private readonly meter: WorkMeter,
  ) {}

  operandOf(slot: Slot): number {
    return slot < 0 ? slot : this.constants[slot]!;
  }

  /** `bound` are the columns that all rows have, and `rowCount` how many rows have come so far. */
  planJoin(join: OperatorOf<'join'>, bound: number[], graph: GraphUse, rowCount: number): JoinPlan {
    const rows = rowCount === 1 ? 1 : 4 ** Math.round(Math.log2(rowCount) / 2);
    return this.#cached(`${join.id} ${bound.join()} ${graph} ${rows}`, () => {
      const flow = this.#order(join, firstFlow(bound, graph, rows));
      const isClosed =
        !join.isVolatile && join.conditions.every(({ formula }) => isWithin(formula.mentioned, join.certain));
      if (rows < 16 || !isClosed) return { moves: flow.moves, runsAlone: false };
      const alone = this.#effectOf(join, [], graph === 'known' ? 'unknown' : graph);
      const aloneCost = totalOf(alone) + HASH_COST * (alone.rows + rows) + flow.rows;
      return { moves: flow.moves, runsAlone: alone.rows < MOST_KEPT_ROWS && 2 * aloneCost < totalOf(flow) };
    });
  }

  /** For a subquery: whether to run it for just the values that the rows have in those columns. */
  prefersSeeds(operator: Operator, bound: number[], graph: GraphUse, rowCount: number): boolean {
    const seeded = this.#effectOf(operator, bound, graph);
    return seeded.fixedCost + rowCount * (seeded.cost + HASH_COST) < totalOf(this.#effectOf(operator, [], graph));
  }

  /** How many vertices a walk from one vertex is thought to reach, forwards and backwards. */
  reachOf({ path }: OperatorOf<'path'>): [forward: number, backward: number] {
    const { quads, subjects, objects } = countsOfPath(path, (slot) => this.operandOf(slot), this.statistics);
    return [quads / subjects, quads / objects];
  }

  after(flow: Flow, operator: Operator): Flow {
    const { privateColumns, mentioned, certain } = operator;
    const isBound = (column: number): boolean => flow.domains.has(~column);
    if (operator.type !== 'values' && privateColumns !== 'all' && !privateColumns.some(isBound))
      return this.#through(flow, this.#effectOf(operator, mentioned.filter(isBound), flow.graph));
    const joined = this.#joined(flow, this.#effectOf(operator, [], flow.graph));
    const keys = takesSeeds(operator) ? certain.filter(isBound) : [];
    if (keys.length === 0) return joined;
    const seeded = this.#through(flow, this.#effectOf(operator, keys, flow.graph));
    return totalOf(seeded) < totalOf(joined) ? seeded : joined;
  }

  costOf({ tests }: Formula, flow: Flow): number {
    const costs = tests.map(({ pattern }) => {
      const bound = pattern.outerColumns.filter((column) => flow.domains.has(~column));
      return Math.min(this.#effectOf(pattern, bound, flow.graph).cost, MOST_TEST_COST);
    });
    return costs.reduce((total, cost) => total + cost, FORMULA_COST);
  }

  #cached<Entry extends Effect | JoinPlan>(key: string, make: () => Entry): Entry {
    let entry = this.cache.get(key) as Entry | undefined;
    if (entry) return entry;
    entry = make();
    if (this.cache.size >= MAX_CACHED) this.cache.clear();
    this.cache.set(key, entry);
    return entry;
  }

  #order(join: OperatorOf<'join'>, flow: Flow): Flow {
    this.meter.spend(20 * (join.patterns.length + join.inputs.length + join.conditions.length) ** 2);
    return bestOrder(join, flow, this);
  }

  #through(flow: Flow, { rows, cost, fixedCost, domains, unsure }: Effect): Flow {
    const merged = new Map([...domains, ...flow.domains]);
    return {
      ...flow,
      from: undefined,
      rows: flow.rows * rows,
      cost: flow.cost + flow.rows * cost,
      fixedCost: flow.fixedCost + fixedCost,
      domains: merged,
      unsure: [...merged.keys()].filter(
        (operand) =>
          (!domains.has(operand) || unsure.includes(operand)) &&
          (!flow.domains.has(operand) || flow.unsure.includes(operand)),
      ),
    };
  }

  /** The operator runs once by itself, and the rows are looked up in what it gives. */
  #joined(flow: Flow, alone: Effect): Flow {
    let { rows } = alone;
    for (const [operand, range] of alone.domains) {
      const known = flow.domains.get(operand);
      if (known !== undefined) rows /= Math.max(known, Math.min(range, alone.rows), 1);
    }
    return this.#through(flow, {
      ...alone,
      rows,
      cost: HASH_COST + rows,
      fixedCost: totalOf(alone) + HASH_COST * alone.rows,
    });
  }

  #effectOf(operator: Operator, bound: number[], graph: GraphUse): Effect {
    return this.#cached(`${operator.id} ${bound.join()} ${graph}`, () => {
      this.meter.spend(20 + operator.mentioned.length);
      const { rows, cost, fixedCost, domains, unsure } = this.#estimate(operator, firstFlow(bound, graph, 1));
      const [possible, certain] = [new Set(operator.possible), new Set(operator.certain)];
      const visible = new Map(
        [...domains].filter(
          ([operand]) => possible.has(~operand) && (certain.has(~operand) || unsure.includes(operand)),
        ),
      );
      for (const column of certain) if (!visible.has(~column)) visible.set(~column, Math.max(1, rows));
      return {
        rows,
        cost,
        fixedCost,
        domains: visible,
        unsure: [...visible.keys()].filter((operand) => !certain.has(~operand)),
      };
    });
  }

  #estimate(operator: Operator, flow: Flow): Effect {
    switch (operator.type) {
      case 'join':
        return this.#order(operator, flow);
      case 'path':
        return this.#estimatePath(operator, flow);
      case 'values':
        return { ...flow, rows: operator.rows.length, cost: 1 };
      case 'union':
        return this.#estimateUnion(operator.inputs.map((input) => this.after(flow, input)));
      case 'graph': {
        const isKnown = operator.name >= 0 || flow.domains.has(operator.name);
        const inner = this.after({ ...flow, graph: isKnown ? 'known' : 'unknown' }, operator.input);
        if (!isKnown) inner.domains.set(operator.name, Math.max(1, this.statistics.graphs.length));
        return inner;
      }
      default:
        return this.#estimateAbove(operator, this.after(flow, operator.input));
    }
  }

  #estimateAbove(operator: Operator, input: Flow): Effect {
    const { rows, cost, domains, unsure } = input;
    switch (operator.type) {
      case 'optional': {
        const both = this.after(input, operator.right);
        return { ...both, rows: Math.max(rows, both.rows), cost: both.cost + rows, domains, unsure };
      }
      case 'minus':
        return { ...input, rows: 0.7 * rows, cost: cost + FORMULA_COST * rows };
      case 'extend': {
        const added = operator.bindings.map(({ column }) => ~column).filter((operand) => !domains.has(operand));
        const all = new Map([...domains, ...added.map((operand) => [operand, Math.max(1, rows)] as const)]);
        return { ...input, cost: cost + 2 * FORMULA_COST * rows, domains: all, unsure: [...unsure, ...added] };
      }
      case 'group': {
        const groups = operator.columns.reduce((total, column) => total * (domains.get(~column) ?? rows), 1);
        return {
          ...input,
          rows: operator.columns.length > 0 ? Math.min(rows, groups) : 1,
          cost: cost + HASH_COST * rows,
        };
      }
      case 'slice':
        return { ...input, rows: Math.min(rows, operator.length) };
      default:
        return { ...input, cost: cost + (operator.type === 'project' ? 1 : HASH_COST) * rows };
    }
  }

  #estimateUnion(branches: Flow[]): Effect {
    const sum = (measure: (branch: Flow) => number): number =>
      branches.reduce((total, branch) => total + measure(branch), 0);
    const operands = [...(branches[0]?.domains.keys() ?? [])];
    return {
      rows: sum(({ rows }) => rows),
      cost: sum(({ cost }) => cost),
      fixedCost: sum(({ fixedCost }) => fixedCost),
      domains: new Map(operands.map((operand) => [operand, sum(({ domains }) => domains.get(operand) ?? 0)])),
      unsure: [],
    };
  }

  #estimatePath({ subject, object, path }: OperatorOf<'path'>, flow: Flow): Effect {
    const { statistics } = this;
    const { quads, subjects, objects } = countsOfPath(path, (slot) => this.operandOf(slot), statistics);
    const [hasSubject, hasObject] = [subject, object].map((slot) => slot >= 0 || flow.domains.has(slot));
    const own = Number(canBeEmpty(path));
    const reaches = [hasSubject ? own + quads / subjects : Infinity, hasObject ? own + quads / objects : Infinity];
    const walked = Math.min(...reaches, quads + own * (statistics.subjectCount + statistics.objectCount));
    const rows = hasSubject && hasObject ? Math.min(1, Math.max(quads / subjects / objects, 0.1)) : walked;
    const domains = new Map(flow.domains);
    if (!hasSubject) domains.set(subject, Math.max(subjects, 1));
    if (!hasObject) domains.set(object, Math.max(objects, 1));
    return { ...flow, rows, cost: PATH_COST * (1 + walked), domains };
  }
}
